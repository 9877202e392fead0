"""Gives each node of a global graph a sharding, and makes one rank's part of it."""

import itertools
from collections.abc import Iterator

from frontend.errors import FusionError
from frontend.ir import (
    Cat,
    Constant,
    Dims,
    Fold,
    Gather,
    InRange,
    Iota,
    Kth,
    LibraryCall,
    Locate,
    Map,
    Median,
    Node,
    Overwrite,
    Pad,
    Quantile,
    Reduce,
    Reshape,
    Scan,
    Top,
    View,
    Window,
)
from fusion.interop.dtensor import order, partials, views
from fusion.interop.dtensor.labels import Label, Labels, Spread, labels_of, sharded
from fusion.interop.dtensor.sharding import Part, Place, Sharding, refusal, route, splits_of
from fusion.interop.dtensor.transfers import RankBuilder
from fusion.schedule.tiles import blocks

Form = tuple[Node, Sharding]
# Of these a rank computes only the part that it needs, even where it could have the whole.
_CHEAP = Map | InRange | View | Pad | Cat | Iota | Constant


class Localiser:
    def __init__(self, place: Place, is_fused: bool) -> None:
        self._place, self._is_fused, self._serials = place, is_fused, itertools.count()
        self.natural: dict[Node, Part] = {}  # as its operands' shardings leave it
        self.forms: dict[Form, Part] = {}  # and in each sharding that was asked for

    def builder(self, node: Node) -> RankBuilder:
        return RankBuilder(node.origin, node.statement, place=self._place, serials=self._serials)

    def define(self, node: Node, part: Part) -> None:
        self.natural[node] = self.forms[node, part.sharding] = part

    def add(self, node: Node) -> None:
        """Its operands must be known."""
        if isinstance(node.op, LibraryCall) and node.op.options and node.op.options[0]:
            raise FusionError(
                f"{node.origin}: torch draws the dropout of attention, which ranks cannot share, "
                f"so dropout_p must be 0; got {node.op.options[0]}. Use execute on local tensors"
            )
        labels = self._labels(node)
        spread = self._agreed(node, labels)
        sharding, splits = sharded(labels.result, spread), _worked_along(spread)
        if not node.numel:
            shape = self._place.local_shape(node.shape, sharding)
            part = Part(self.builder(node).constant(0, node.dtype, shape), node.shape, sharding)
        elif not splits:
            part = self._alone(node, labels, spread)
        elif self._prefers_whole_rows(node, labels, splits) and (
            turned := self._turned(node, labels, spread)
        ):
            part = self._alone(node, labels, turned)
            self.forms[node, part.sharding] = part
            part = self._moved(node, part, sharding, may_gather=True)
        else:
            part = Part(self._together(node, labels, spread), node.shape, sharding)
        self.define(node, part)

    def part(self, node: Node, sharding: Sharding) -> Part:
        """There must be a route to that sharding."""
        waiting = [(node, sharding)]
        while waiting:
            form = value, wanted = waiting[-1]
            if form in self.forms:
                waiting.pop()
            elif not (narrower := self._narrower(value, wanted)):
                self.forms[form] = self._moved(value, self.natural[value], wanted)
            elif missing := [x for x in _forms(value, *narrower) if x not in self.forms]:
                waiting += missing
            else:
                self.forms[form] = self._alone(value, *narrower)
        return self.forms[node, sharding]

    def _labels(self, node: Node) -> Labels:
        return labels_of(node, [self.natural[x].sharding for x in node.operands])

    def _unreachable(self, node: Node, labels: Labels, spread: Spread) -> Form | None:
        for x, wanted in _forms(node, labels, spread):
            if route(x.shape, self.natural[x].sharding, wanted) is None:
                return x, wanted
        return None

    def _agreed(self, node: Node, labels: Labels) -> Spread:
        """The largest operand that the others can follow stays where it is."""
        rows = zip(node.operands, labels.operands, strict=True)
        claims: list[dict[int, Label]] = [
            {
                mesh_dim: label
                for label, splits in zip(row, self.natural[x].sharding, strict=True)
                for mesh_dim in splits
                if isinstance(label, int) or (label and x.numel)
            }
            for x, row in sorted(rows, key=lambda pair: -pair[0].numel)
        ]
        merged = {at: label for claim in reversed(claims) for at, label in claim.items()}
        spreads = [_spread(merged | leader) for leader in claims or [{}]]
        obstacles = []
        for spread in spreads:
            if not (obstacle := self._unreachable(node, labels, spread)):
                return spread
            obstacles.append(obstacle)
        x, wanted = obstacles[0]
        pairs = enumerate(zip(self.natural[x].sharding, wanted, strict=True))
        dim = next(dim for dim, (now, then) in pairs if now != then[: len(now)])
        rule = f"needs dim {dim} of an operand whole or split otherwise, and gathers no tensor"
        raise refusal(node.origin, rule, self.natural[x], wanted, self._place)

    def _narrower(self, node: Node, wanted: Sharding) -> tuple[Labels, Spread] | None:
        """How to compute just this part of it, if that is within the part that the rank has."""
        pairs = zip(self.natural[node].sharding, wanted, strict=True)
        if not isinstance(node.op, _CHEAP) or any(now != then[: len(now)] for now, then in pairs):
            return None
        labels = self._labels(node)
        spread = {label: x for label, x in zip(labels.result, wanted, strict=True) if x}
        if not node.numel or _worked_along(spread) or self._unreachable(node, labels, spread):
            return None
        return labels, spread

    def _moved(self, node: Node, part: Part, wanted: Sharding, may_gather: bool = False) -> Part:
        steps = route(part.shape, part.sharding, wanted, may_gather)
        assert steps is not None
        for step in steps:
            part = self.builder(node).moved(part, step)
        return part

    def _prefers_whole_rows(self, node: Node, labels: Labels, splits: Dims) -> bool:
        """Whether the ranks' partial results would outweigh a shard, or take many rounds."""
        x, ranks = node.operands[0], self._place.parts(splits)
        match node.op:
            case Median() | Kth() | Quantile() | Locate():
                return True
            case Gather(dim) if isinstance(labels.result[dim], str):
                return True
            case Gather() | Top():
                return node.numel * ranks >= x.numel / ranks
            case Scan(dim):
                return x.shape[dim] <= ranks
        return False

    def _turned(self, node: Node, labels: Labels, spread: Spread) -> Spread | None:
        """With the rows dealt out whole, if one dim has enough of them for every rank."""
        kept: Spread = {label: x for label, x in spread.items() if isinstance(label, int)}
        splits = _worked_along(spread)[::-1]  # the last to split a dim must be the first to leave
        room = {
            label: node.shape[label] // self._place.parts(kept.get(label, ()))
            for label in labels.result
            if isinstance(label, int)
        }
        for label in sorted(room, key=lambda label: -room[label]):
            turned: Spread = {**kept, label: kept.get(label, ()) + splits}
            is_roomy = room[label] >= self._place.parts(splits)
            if is_roomy and not self._unreachable(node, labels, turned):
                return turned
        return None

    def _alone(self, node: Node, labels: Labels, spread: Spread) -> Part:
        """The same primitive on this rank's parts."""
        build, sharding = self.builder(node), sharded(labels.result, spread)
        shape = self._place.local_shape(node.shape, sharding)
        if not isinstance(node.op, Iota) or shape == node.shape:
            operands = tuple(self.part(*form).local for form in _forms(node, labels, spread))
            local = build.node(node.op, operands, node.dtype, shape)
        elif self._is_fused:  # only an index, in which kernels see the lanes that share a Philox
            starts = tuple(span.start for span in map(self._place.span, node.shape, sharding))
            local = build.node(Window(starts, (1,) * len(shape)), (node,), node.dtype, shape)
        else:
            local = build.positions(node.shape, sharding, (*range(len(shape)),), node.dtype)
        return Part(local, node.shape, sharding)

    def _together(self, node: Node, labels: Labels, spread: Spread) -> Node:
        """It works along a dim that stays sharded."""
        build, sharding = self.builder(node), sharded(labels.result, spread)
        parts = [self.part(*form) for form in _forms(node, labels, spread)]
        x, splits = parts[0], _worked_along(spread)
        match node.op:
            case Window():
                return views.window(build, node, x)
            case Pad():
                return views.pad(build, node, *parts)
            case Cat():
                return views.cat(build, node, parts, sharding)
            case Reshape():
                return views.reshape(build, node, x, sharding)
            case Reduce():
                return partials.reduce(build, node, x, sharding)
            case Scan():
                return partials.scan(build, node, x)
            case LibraryCall():
                return partials.product(build, node, parts, sharding, splits)
            case Overwrite():
                return partials.overwrite(build, node, *parts)
            case Gather(dim) if not isinstance(labels.result[dim], str):
                return partials.gather(build, node, x, parts[1], sharding)
            case Top((dim,)) if node.shape[dim] < blocks(x.shape[dim], self._place.parts(splits)):
                return order.top(build, node, x)
            case Gather(dim) | Top((dim,)):
                rule = (
                    f"a result of {node.shape[dim]} along the sharded dim {dim} takes whole rows, "
                    f"so another dim must have one for each of {self._place.parts(splits)} ranks"
                )
                whole = tuple(() if at == dim else own for at, own in enumerate(x.sharding))
                raise refusal(node.origin, rule, x, whole, self._place)
        assert isinstance(node.op, Fold)
        return order.statistic(build, node, parts, sharding)


def _forms(node: Node, labels: Labels, spread: Spread) -> Iterator[Form]:
    return zip(node.operands, (sharded(row, spread) for row in labels.operands), strict=True)


def _spread(claims: dict[int, Label]) -> Spread:
    """Mesh dims split a dim in their own order, as in DTensor."""
    mesh_dims = sorted(claims)
    return {claims[at]: tuple(x for x in mesh_dims if claims[x] == claims[at]) for at in mesh_dims}


def _worked_along(spread: Spread) -> Dims:
    return splits_of([splits for label, splits in spread.items() if not isinstance(label, int)])
