"""Finds the axes that the folds, scans and writes of one kernel all run over."""

from collections.abc import Sequence
from dataclasses import dataclass

from frontend.ir import Fold, Node, Scan, Ticket, Top
from fusion.schedule.axes import Axes
from fusion.schedule.indexing import Axis, Index, Linear, axes_of, count_points, flattened
from fusion.schedule.visits import Refusal, Visit


@dataclass(frozen=True)
class Domain:
    """The axes of a fold or a scan, or of a kernel that has neither."""

    all: tuple[Axis, ...]  # kept and reduced, in the order of their dims
    reduced: tuple[Axis, ...] = ()
    name: str = ""
    is_ordered: bool = False
    ranked: tuple[Axis, ...] = ()  # along the results of a `Top`, outermost first

    @property
    def kept(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.all if axis not in self.reduced)


def common_domain(
    roots: Sequence[tuple[Node, Index]], visits: Sequence[Visit], axes: Axes
) -> Domain | Refusal:
    """Each write covers all its axes, or those that some fold keeps, or those and the ranked."""
    domains = []
    for visit in visits:
        if visit.operand_indices and isinstance(visit.node.op, (Fold, Scan, Ticket)):
            if isinstance(found := _domain_of(visit, axes), Refusal):
                return found
            domains.append(found)
    widest = max((axes_of(root) for _, root in roots), key=count_points)
    plain = Domain(widest, name=f"shape {[axis.extent for axis in widest]}")
    domain = max(domains, key=lambda each: (bool(each.ranked), each.is_ordered), default=plain)
    extents = [domain.all, domain.kept] + [domain.kept + domain.ranked] * bool(domain.ranked)
    for other in domains:
        if axes.align(other.kept, domain.kept) and _runs_along(other, domain, axes):
            continue
        if domain.is_ordered or domain.ranked or not _cross(domain, other, axes):
            if other.name == domain.name:
                return Refusal(f"{domain.name} occurs twice, on rows that do not line up")
            return Refusal(f"{other.name} and {domain.name} run over different axes")
        extents[2:] = [domain.reduced]
    for node, index in roots:
        root = axes_of(index)
        own = set(axes.current(root))
        nearest_first = sorted(extents, key=lambda extent: own != set(axes.current(extent)))
        nearest_first.sort(key=lambda extent: own.isdisjoint(axes.current(extent)))
        if not any(axes.align(root, extent) for extent in nearest_first):
            shape = list(node.shape)
            return Refusal(f"a result of shape {shape} cannot share a grid with {domain.name}")
    return domain


def _runs_along(other: Domain, domain: Domain, axes: Axes) -> bool:
    """Whether it takes the domain's rows, or else the results of its `Top`."""

    def fits(own: Sequence[Axis], along: Sequence[Axis], in_order: bool) -> bool:
        return axes.align(own, along) and (not in_order or axes.current(own) == axes.current(along))

    if other.ranked:
        return fits(other.reduced, domain.reduced, False) and fits(
            other.ranked, domain.ranked, True
        )
    return any(
        fits(other.reduced, along, other.is_ordered) for along in (domain.reduced, domain.ranked)
    )


def _cross(a: Domain, b: Domain, axes: Axes) -> bool:
    """Whether one folds the rows and the other the columns of the same elements."""
    pairs = (a.kept, b.reduced), (a.reduced, b.kept)
    return all(set(axes.current(ours)) == set(axes.current(theirs)) for ours, theirs in pairs)


def _domain_of(visit: Visit, axes: Axes) -> Domain | Refusal:
    node, index = visit.node, axes.canonical(visit.operand_indices[0])
    assert isinstance(node.op, Fold | Scan | Ticket)
    dims = node.op.dims if isinstance(node.op, Fold) else (node.op.dim,)
    name = f"{node.origin} over dims {list(dims)} of {list(node.operands[0].shape)}"
    reduced = axes_of(index[dim] for dim in dims)
    if not isinstance(node.op, Scan | Top):
        return Domain(axes_of(index), reduced, name)
    in_order = _in_order(axes.resolve(visit.index[dims[0]]), node.shape[dims[0]])
    others = axes_of(at for dim, at in enumerate(index) if dim not in dims)
    if not in_order or not set(in_order).isdisjoint(others):
        return Refusal(f"{name} is not read whole and in its own order")
    if isinstance(node.op, Top):
        return Domain(axes_of(index), reduced, name, ranked=in_order)
    return Domain(axes_of(index), in_order, name, is_ordered=True)


def _in_order(along: Linear, size: int) -> tuple[Axis, ...]:
    """The axes of a coordinate that counts through `size`, outermost first; else none."""
    found = tuple(sorted(along.axes, key=lambda axis: -along.stride(axis)))
    return found if along == flattened(found) and count_points(found) == size else ()
