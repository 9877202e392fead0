"""Splits folds across programs: one kernel stores partial results, and the next merges them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from frontend.ir import Constant, Map
from fusion.schedule.body import (
    Access,
    Accumulate,
    Body,
    Inside,
    Numbering,
    Running,
    Step,
    Store,
    components,
    identity,
    make_step,
    rewrite_stores,
    state_dtypes,
)
from fusion.schedule.indexing import Axis, Linear, guards_of
from fusion.schedule.layout import Buffer, dense_strides

Axes = tuple[Axis, ...]


@dataclass(frozen=True)
class Split:
    """Partial results lie in memory as (outer, part, inner). Each tuple is outermost first."""

    outer: Axes
    part: Axes  # one axis or none
    inner: Axes
    deferred: Axes = ()  # reduced axes among `inner`, which only the merge folds

    @property
    def axes(self) -> Axes:
        return self.outer + self.part + self.inner

    @property
    def kept(self) -> Axes:
        return tuple(axis for axis in self.outer + self.inner if axis not in self.deferred)


def part_axis(parts: int) -> Axes:
    return (Axis(-1, parts),) if parts > 1 else ()


def with_counters(body: Body) -> tuple[Body, Body]:
    """A kernel that clears a counter for each row's tickets, and the body that draws from them."""
    counters = {ticket: _temporary(ticket.dtype, body.kept) for ticket in body.tickets}

    def counted(step: Step, new: dict[Step, Step]) -> Step | None:
        if not isinstance(step.op, Numbering):
            return None
        op = replace(step.op, counter=counters[step])
        return make_step(op, step.dtype, new[step.operands[0]], origin=step.origin)

    zeros = (Store(make_step(Constant(0), t.dtype), home) for t, home in counters.items())
    return Body(tuple(zeros), body.kept), replace(body, stores=rewrite_stores(body.stores, counted))


def split_folds(body: Body, split: Split) -> Iterator[tuple[Body, bool]]:
    """A kernel for each sweep, and one to merge each level of folds. True marks the sweeps."""
    kept = split.kept + split.deferred
    reduced = tuple(axis for axis in body.reduced if axis not in split.deferred)
    stored: dict[Step, Step] = {}  # what earlier kernels computed, and its load

    def loaded(stores: Sequence[Store]) -> tuple[Store, ...]:
        return rewrite_stores(stores, lambda step, _: stored.get(step))

    for level, sweep in enumerate(body.sweeps, start=1):
        partials, merged = _partials(sweep.folds, reduced, split)
        yield Body(loaded([*partials, *sweep.stores]), kept, reduced, split.part), True
        if not sweep.folds:
            continue
        stored |= merged
        results = [s for s in body.stores if not body.is_swept_store(s)]
        results = [s for s in results if max(s.value.level, 1) == level]
        passed_on = _frontier(body, level)
        homes = {step: _temporary(step.dtype, split.kept) for step in passed_on}
        results += [Store(step, home) for step, home in homes.items()]
        yield Body(loaded(results), split.kept, split.part + split.deferred), False
        stored |= {step: make_step(home, step.dtype) for step, home in homes.items()}


def split_scans(body: Body, split: Split) -> Iterator[tuple[Body, bool]]:
    """Total each part, scan the totals, then scan each part from the total before it."""
    (part,) = split.part
    totals, prefixes, starts = [], [], {}
    for scan in body.scans:
        assert isinstance(scan.op, Running)
        kind, dtype = scan.op.kind, scan.dtype
        total, prefix = _temporary(dtype, split.axes), _temporary(dtype, split.axes)
        fold = make_step(Accumulate(kind, scan.op.over), dtype, *scan.operands, origin=scan.origin)
        totals.append(Store(fold, total))
        across = Running(kind, frozenset(split.part))
        running = make_step(across, dtype, make_step(total, dtype), origin=scan.origin)
        prefixes.append(Store(running, prefix))
        before = replace(prefix, index=tuple(at + -(at.axes == (part,)) for at in prefix.index))
        starts[scan] = make_step(
            Map("where"),
            dtype,
            make_step(Inside(guards_of([(Linear.of(part) + -1, part.extent)])), torch.bool),
            make_step(before, dtype),
            make_step(Constant(identity(kind, dtype)), dtype),
        )

    def started(step: Step, new: dict[Step, Step]) -> Step | None:
        if step not in starts:
            return None
        operands = new[step.operands[0]], starts[step]
        return make_step(step.op, step.dtype, *operands, origin=step.origin)

    swept = [store for store in body.stores if body.is_swept_store(store)]
    prefixes += [store for store in body.stores if store not in swept]
    yield Body(tuple(totals), body.kept, body.reduced, split.part, totals_a_scan=True), True
    yield Body(tuple(prefixes), body.kept, split.part), False
    yield Body(rewrite_stores(swept, started), body.kept, body.reduced, split.part), True


def split_crossed(body: Body, split: Split) -> Iterator[tuple[Body, bool]]:
    """Each program folds the columns of its share of the rows."""
    partials, merged = _partials(body.crossed, body.kept, split)
    early = [store for store in body.stores if store.value not in body.late]
    late = [store for store in body.stores if store.value in body.late]
    yield replace(body, stores=(*early, *partials), part=split.part), True
    yield (
        Body(rewrite_stores(late, lambda step, _: merged.get(step)), split.kept, split.part),
        False,
    )


def _partials(
    folds: Sequence[Step], over: Axes, split: Split
) -> tuple[list[Store], dict[Step, Step]]:
    """The stores of partial results, and for each fold the one that merges them."""
    stores: list[Store] = []
    merged = {}
    for fold in folds:
        assert isinstance(fold.op, Accumulate)
        op = replace(fold.op, over=frozenset(over))
        partial = make_step(op, fold.dtype, *fold.operands, origin=fold.origin)
        homes = [_temporary(dtype, split.axes) for dtype in state_dtypes(fold)]
        stores += map(Store, components(partial), homes)
        op = Accumulate(op.kind, frozenset(split.part + split.deferred), merges=True)
        loads = (make_step(home, home.buffer.dtype) for home in homes)
        merged[fold] = make_step(op, fold.dtype, *loads, origin=fold.origin)
    return stores, merged


def _frontier(body: Body, level: int) -> list[Step]:
    """The values of this level, one a row, that later kernels use."""
    later = [step for step in body.steps if body.is_swept(step) or step.level > level]
    used = [operand for step in later for operand in step.operands]
    used += [store.value for store in body.stores if body.is_swept_store(store)]
    return [step for step in dict.fromkeys(used) if step.level == level and not body.is_swept(step)]


def _temporary(dtype: torch.dtype, axes: Axes) -> Access:
    shape = tuple(axis.extent for axis in axes)
    buffer = Buffer(dtype, shape, dense_strides(shape, tuple(range(len(shape)))))
    return Access(buffer, tuple(map(Linear.of, axes)))
