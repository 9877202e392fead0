"""What one kernel computes at each point of its axes, before any tile is chosen."""

from dataclasses import dataclass
from functools import cached_property

from frontend.ir import Fold, Node
from fusion.schedule.indexing import Axis, Index, Linear, offset_of
from fusion.schedule.layout import Buffer


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    index: Index

    @cached_property
    def offset(self) -> Linear:
        return offset_of(self.index, self.buffer.strides)


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One node at one index. Views have no step: they only change the index."""

    node: Node
    operands: tuple["Step", ...]
    axes: frozenset[Axis]  # those that it varies along
    level: int  # how many folds must finish, one after another, before it is known
    load: Access | None = None
    position: Linear | None = None  # the value of an Iota

    @property
    def is_fold(self) -> bool:
        return self.load is None and isinstance(self.node.op, Fold)


@dataclass(frozen=True)
class Store:
    value: Step
    access: Access


@dataclass(frozen=True)
class Sweep:
    """One run over the reduced axes, for a kernel that cannot hold them in registers."""

    steps: tuple[Step, ...]
    folds: tuple[Step, ...]
    stores: tuple[Store, ...]


@dataclass(frozen=True)
class Body:
    steps: tuple[Step, ...]  # operands first
    stores: tuple[Store, ...]
    kept: tuple[Axis, ...]
    reduced: tuple[Axis, ...]  # every fold runs over exactly these
    part: tuple[Axis, ...]  # one axis if the folds are split

    @cached_property
    def loads(self) -> tuple[Access, ...]:
        return tuple(dict.fromkeys(step.load for step in self.steps if step.load))

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return (*self.loads, *(store.access for store in self.stores))

    @cached_property
    def ops(self) -> tuple[str, ...]:
        """The ops that the user called, as far as this kernel does their work."""
        origins = (step.node.origin for step in self.steps if step.operands)
        return tuple(dict.fromkeys(filter(None, origins)))

    def is_swept(self, step: Step) -> bool:
        """Whether it varies along the reduced axes."""
        return not step.axes.isdisjoint(self.reduced)

    @cached_property
    def sweeps(self) -> tuple[Sweep, ...]:
        """One for each level of folds. Stores wait for the last, as they may be in place."""
        reduced = set(self.reduced)
        stores = tuple(store for store in self.stores if reduced & set(store.access.offset.axes))
        folds = [step for step in self.steps if step.is_fold]
        count = max([0, *(fold.level for fold in folds), *(s.value.level + 1 for s in stores)])
        return tuple(
            self._sweep([fold for fold in folds if fold.level == level], stores * (level == count))
            for level in range(1, count + 1)
        )

    def _sweep(self, folds: list[Step], stores: tuple[Store, ...]) -> Sweep:
        needed = {step for fold in folds for step in fold.operands} | {s.value for s in stores}
        steps = []
        for step in reversed(self.steps):
            if step in needed and self.is_swept(step):
                needed.update(step.operands)
                steps.append(step)
        return Sweep(tuple(steps[::-1]), tuple(folds), stores)
