"""What one kernel computes at each point of its axes, before any tile is chosen."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import torch

from frontend.dtypes import SIGNED_OF_SIZE, Number, extremes
from frontend.ir import Combine, Constant, Input, InRange, Manner, Map, Parameter, walk
from fusion.schedule.indexing import (
    Axis,
    Guard,
    Index,
    Linear,
    Lookup,
    count_points,
    divide,
    guards_of,
    lookups_of,
    offset_of,
)
from fusion.schedule.layout import Buffer

# What an `Accumulate` keeps, where that is more than one running result:
#   argmin, argmax  the extreme and its position
#   sum_exp         the maximum m, and the sum of exp(x - m)
#   moments         the count, the mean, and the sum of squared deviations from it
# `rank` and `top` keep no state that parts of a row could merge: see `Rank` and `Top` in the IR.
Accumulator = Combine | Literal["argmin", "argmax", "sum_exp", "moments", "rank", "top"]


@dataclass(frozen=True)
class Access:
    """A place in memory. As the op of a step it loads from there."""

    buffer: Buffer
    index: Index
    lanes: int = 1  # if more, it is the int that holds so many elements, among them that one

    @cached_property
    def dtype(self) -> torch.dtype:
        element = self.buffer.dtype
        return element if self.lanes == 1 else SIGNED_OF_SIZE[self.lanes * element.itemsize]

    @cached_property
    def offset(self) -> Linear:
        """In units of its dtype."""
        offset = offset_of(self.index, self.buffer.strides)
        return offset if self.lanes == 1 else divide(offset, self.lanes)[0]

    @cached_property
    def guards(self) -> tuple[Guard, ...]:
        dims = zip(self.index, self.buffer.shape, self.buffer.strides, strict=True)
        return guards_of((at, size) for at, size, stride in dims if stride)

    @cached_property
    def nbytes(self) -> int:
        return min(count_points(self.offset.axes) * self.dtype.itemsize, self.buffer.nbytes)


@dataclass(frozen=True)
class Inside:
    guards: tuple[Guard, ...]


@dataclass(frozen=True)
class Accumulate:
    """A fold. If it `merges`, its operands are the components of partial results."""

    kind: Accumulator
    over: frozenset[Axis]
    merges: bool = False
    is_skippable: bool = False  # its last operand marks the rows that need it
    onto: frozenset[Axis] = frozenset()  # that the results of a `top` lie along


@dataclass(frozen=True)
class Component:
    """One of the values that a fold keeps."""

    position: int


@dataclass(frozen=True)
class Running:
    """A scan. A second operand is what came before this program's part."""

    kind: Combine
    over: frozenset[Axis]


@dataclass(frozen=True)
class Numbering:
    """A `Ticket`. Programs draw them from a `counter` for each row, once it is scheduled."""

    over: frozenset[Axis]
    counter: Access | None = None


@dataclass(frozen=True)
class Placed:
    """What a scatter stores: its operands are the value, its position, and whether it is stored."""

    manner: Manner


# A `Linear` is the value of an iota.
Op = (Map | Constant | Parameter | Input | Access | Linear | Inside | InRange | Placed) | (
    Accumulate | Component | Running | Numbering
)


def lookups_in(op: Op) -> tuple[Lookup, ...]:
    """A step with an index that holds lookups has their values as its operands."""
    match op:
        case Access() if any(at.lookups for at in op.index):
            return lookups_of([op.offset, *(guard.coordinate for guard in op.guards)])
        case Inside(guards):
            return lookups_of(guard.coordinate for guard in guards)
    return lookups_of([op]) if isinstance(op, Linear) else ()


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """One node at one index. Views have no step: they only change the index."""

    op: Op
    dtype: torch.dtype
    operands: tuple["Step", ...]
    axes: frozenset[Axis]  # those that it varies along
    level: int  # how many folds must finish, one after another, before it is known
    origin: str

    @property
    def is_fold(self) -> bool:
        return isinstance(self.op, Accumulate)

    @property
    def kind(self) -> Accumulator | None:
        return self.op.kind if isinstance(self.op, Accumulate) else None

    @property
    def selects(self) -> bool:
        return self.kind in ("rank", "top")

    @property
    def is_skippable(self) -> bool:
        return isinstance(self.op, Accumulate) and self.op.is_skippable

    @property
    def terms(self) -> tuple["Step", ...]:
        """What a fold takes in."""
        return self.operands[:-1] if self.is_skippable else self.operands


_NO_AXES = frozenset[Axis]()


def make_step(op: Op, dtype: torch.dtype, *operands: Step, origin: str = "") -> Step:
    axes, level = _NO_AXES, 0
    for operand in operands:
        if not operand.axes <= axes:
            axes = axes | operand.axes if axes else operand.axes
        level = max(level, operand.level)
    match op:
        case Map():
            pass
        case Access():
            axes = frozenset(op.offset.axes)
        case Linear():
            axes = frozenset(op.axes)
        case Inside(guards):
            axes = frozenset(axis for guard in guards for axis in guard.coordinate.axes)
        case Accumulate():
            axes, level = axes - op.over | op.onto, level + 1
        case Running() | Numbering():
            axes |= op.over
    return Step(op, dtype, operands, axes, level, origin)


def identity(kind: Accumulator, dtype: torch.dtype) -> Number:
    """Of the first value that a fold keeps."""
    if kind in ("minimum", "argmin", "rank", "top"):
        return extremes(dtype)[1]
    return extremes(dtype)[0] if kind in ("maximum", "argmax", "sum_exp") else int(kind == "mul")


def state_dtypes(fold: Step) -> tuple[torch.dtype, ...]:
    assert isinstance(fold.op, Accumulate)
    if fold.op.kind in ("argmin", "argmax"):
        return fold.dtype, fold.operands[1].dtype
    return (fold.dtype,) * {"sum_exp": 2, "moments": 3}.get(fold.op.kind, 1)


def components(fold: Step) -> tuple[Step, ...]:
    dtypes = state_dtypes(fold)
    parts = (make_step(Component(at), dtype, fold) for at, dtype in enumerate(dtypes))
    return (fold,) if len(dtypes) == 1 else tuple(parts)


@dataclass(frozen=True)
class Store:
    value: Step
    access: Access


def rewrite_stores(
    stores: Sequence[Store], rule: Callable[[Step, dict[Step, Step]], Step | None]
) -> tuple[Store, ...]:
    """`rule` gets a step and what the earlier ones became. It gives a replacement, or None."""
    new: dict[Step, Step] = {}
    for step in walk(store.value for store in stores):
        if replacement := rule(step, new):
            new[step] = replacement
        elif (operands := tuple(map(new.__getitem__, step.operands))) == step.operands:
            new[step] = step
        else:
            new[step] = make_step(step.op, step.dtype, *operands, origin=step.origin)
    return tuple(replace(store, value=new[store.value]) for store in stores)


@dataclass(frozen=True)
class Sweep:
    """One run over the reduced axes."""

    steps: tuple[Step, ...]
    folds: tuple[Step, ...]
    crossed: tuple[Step, ...]
    stores: tuple[Store, ...]

    @cached_property
    def loads(self) -> tuple[Access, ...]:
        return loads_of(self.steps)

    @property
    def is_skippable(self) -> bool:
        return not (self.stores or self.crossed) and all(fold.is_skippable for fold in self.folds)


@dataclass(frozen=True, eq=False)
class Body:
    """Folds and scans run over all the reduced axes, except that `crossed` ones take the kept."""

    stores: tuple[Store, ...]
    kept: tuple[Axis, ...]
    reduced: tuple[Axis, ...] = ()  # in the order of a scan, if there is one
    part: tuple[Axis, ...] = ()  # one axis, if several programs share each result
    totals_a_scan: bool = False  # then its parts must be the scan's, whatever the order in memory
    ranked: tuple[Axis, ...] = ()  # along the results of a `top`

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """Operands first."""
        return tuple(walk(store.value for store in self.stores))

    @cached_property
    def loads(self) -> tuple[Access, ...]:
        return loads_of(self.steps)

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return (*self.loads, *(store.access for store in self.stores))

    @cached_property
    def ops(self) -> tuple[str, ...]:
        """The ops that the user called, as far as this kernel does their work."""
        origins = (step.origin for step in self.steps if step.operands)
        return tuple(dict.fromkeys(filter(None, origins)))

    @cached_property
    def scans(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if isinstance(step.op, Running))

    @cached_property
    def tickets(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if isinstance(step.op, Numbering))

    @cached_property
    def folds(self) -> tuple[Step, ...]:
        return self._folds_over(self.reduced)

    @cached_property
    def crossed(self) -> tuple[Step, ...]:
        return self._folds_over(self.kept)

    @cached_property
    def late(self) -> frozenset[Step]:
        """What follows from crossed folds or lies along `ranked`: it comes after the sweeps."""
        if not (self.crossed or self.ranked):
            return frozenset()
        late = {*self.crossed, *(s for s in self.steps if not s.axes.isdisjoint(self.ranked))}
        late.update(self._folds_over(self.ranked) if self.ranked else ())
        for step in self.steps:
            if not late.isdisjoint(step.operands):
                late.add(step)
        return frozenset(late)

    @cached_property
    def tail(self) -> "Body":
        """What comes after a `top`, as a body whose rows are the results of that."""
        stores = (s for s in self.stores if s.value in self.late or _moves(s, self.ranked))
        return Body(tuple(stores), self.kept, self.ranked)

    @cached_property
    def per_row(self) -> tuple[Step, ...]:
        kept = {*self.kept, *self.part}
        return tuple(step for step in self.steps if step.axes <= kept and step not in self.late)

    def is_swept(self, step: Step) -> bool:
        """Whether it varies along the reduced axes."""
        return not step.axes.isdisjoint(self.reduced)

    def is_swept_store(self, store: Store) -> bool:
        return _moves(store, self.reduced)

    @cached_property
    def sweeps(self) -> tuple[Sweep, ...]:
        """One for each level of folds. Stores wait for the last, as they may be in place."""
        stores = tuple(
            s for s in self.stores if self.is_swept_store(s) and s.value not in self.late
        )
        levels = [fold.level for fold in self.folds + self.crossed]
        count = max([0, *levels, *(store.value.level + 1 for store in stores)])
        sweeps = []
        for level in range(1, count + 1):
            folds = tuple(fold for fold in self.folds if fold.level == level)
            crossed = tuple(fold for fold in self.crossed if fold.level == level)
            sweeps.append(self.sweep_for(folds, crossed, stores * (level == count)))
        return tuple(sweeps)

    def sweep_for(
        self, folds: Sequence[Step], crossed: Sequence[Step] = (), stores: Sequence[Store] = ()
    ) -> Sweep:
        roots = [x for fold in (*folds, *crossed) for x in fold.operands]
        roots += [store.value for store in stores]
        steps = filter(self.is_swept, walk(roots, lambda step: not self.is_swept(step)))
        return Sweep(tuple(steps), tuple(folds), tuple(crossed), tuple(stores))

    def _folds_over(self, axes: Sequence[Axis]) -> tuple[Step, ...]:
        over = frozenset(axes)
        return tuple(s for s in self.steps if isinstance(s.op, Accumulate) and s.op.over == over)


def _moves(store: Store, axes: Sequence[Axis]) -> bool:
    return not set(axes).isdisjoint(store.access.offset.axes)


def loads_of(steps: Iterable[Step]) -> tuple[Access, ...]:
    return tuple(dict.fromkeys(step.op for step in steps if isinstance(step.op, Access)))
