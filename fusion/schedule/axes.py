"""The axes of one kernel while it is traced: split by reshapes, and joined where they meet."""

from collections.abc import Iterable, Sequence

from frontend.ir import Node
from fusion.schedule.indexing import ZERO, Axis, Index, Linear, Lookup, count_points, flattened


class Axes:
    """Joining only renames, so it is always valid. Axes of one value stay apart."""

    def __init__(self) -> None:
        self._scopes: dict[Axis, set[object]] = {}
        self._successors: dict[Axis, tuple[Axis, ...]] = {}  # outermost first
        self._canonical: dict[Index, Index] = {}  # since the last join or split
        self.looked_up: list[Node] = []  # by the ids of lookups

    def lookup(self, positions: Node, index: Index, most: int) -> Linear:
        if positions not in self.looked_up:
            self.looked_up.append(positions)
        return Linear.of(Lookup(self.looked_up.index(positions), index, most))

    def new(self, extent: int) -> Linear:
        return ZERO if extent == 1 else Linear.of(self._make(extent, set()))

    def keep_apart(self, axes: Iterable[Axis]) -> None:
        scope = object()
        for axis in self.current(axes):
            self._scopes[axis].add(scope)

    def current(self, axes: Iterable[Axis]) -> tuple[Axis, ...]:
        """What these have become."""
        found, stack = [], list(axes)[::-1]
        while stack:
            if (axis := stack.pop()) in self._successors:
                stack += self._successors[axis][::-1]
            else:
                found.append(axis)
        return tuple(found)

    def resolve(self, linear: Linear) -> Linear:
        if self._successors.keys().isdisjoint(linear.axes):
            return linear
        return linear.substituted(lambda axis: flattened(self.current([axis])))

    def canonical(self, index: Index) -> Index:
        if (found := self._canonical.get(index)) is None:
            found = self._canonical[index] = tuple(map(self.resolve, index))
        return found

    def refine(self, linear: Linear, divisor: int) -> Linear:
        """Split each axis that straddles `divisor`, so that dividing by it takes no `Division`."""
        for atom, factor in self.resolve(linear).terms:
            inner, rest = divmod(divisor, abs(factor))
            if isinstance(atom, Axis) and not rest and 1 < inner < atom.extent:
                self._split(atom, inner)
        return self.resolve(linear)

    def unify(self, a: Linear, b: Linear) -> None:
        """Make two coordinates equal from their innermost axes outward, as far as that goes."""
        while (a := self.resolve(a)) != (b := self.resolve(b)):
            ours, theirs = _innermost_unshared(a, b), _innermost_unshared(b, a)
            if not ours or not theirs or a.constant != b.constant or ours[1] != theirs[1]:
                return
            small, large = sorted((ours[0], theirs[0]), key=lambda axis: axis.extent)
            if not (self._join(small, large) or self._split(large, small.extent, beside=small)):
                return

    def align(self, axes: Sequence[Axis], targets: Sequence[Axis]) -> bool:
        """Let unrelated axes ride on the targets. Says whether the two are now the same."""

        def unshared(own: Sequence[Axis], other: Sequence[Axis]) -> list[Axis]:
            return [axis for axis in self.current(own) if axis not in self.current(other)]

        if count_points(axes) != count_points(targets):
            return False
        if self.current(axes) == self.current(targets):
            return True
        self.unify(flattened(unshared(axes, targets)), flattened(unshared(targets, axes)))
        for axis in unshared(axes, targets):
            any(self._join(axis, target) for target in unshared(targets, axes))
        return not unshared(axes, targets)

    def _make(self, extent: int, scopes: set[object]) -> Axis:
        axis = Axis(len(self._scopes), extent)
        self._scopes[axis] = scopes
        return axis

    def _are_free(self, a: Axis, b: Axis) -> bool:
        return self._scopes[a].isdisjoint(self._scopes[b])

    def _join(self, a: Axis, b: Axis) -> bool:
        if a.extent != b.extent or not self._are_free(a, b):
            return False
        a, b = sorted((a, b))
        self._successors[b] = (a,)
        self._canonical.clear()
        self._scopes[a] |= self._scopes[b]
        return True

    def _split(self, axis: Axis, inner: int, beside: Axis | None = None) -> bool:
        if axis.extent % inner or (beside and not self._are_free(axis, beside)):
            return False
        scopes = self._scopes[axis] | {axis}
        extents = axis.extent // inner, inner
        self._successors[axis] = tuple(self._make(extent, set(scopes)) for extent in extents)
        self._canonical.clear()
        return True


def _innermost_unshared(own: Linear, other: Linear) -> tuple[Axis, int] | None:
    terms = [(a, f) for a, f in own.terms if isinstance(a, Axis) and (a, f) not in other.terms]
    return min(terms, key=lambda term: abs(term[1]), default=None)
