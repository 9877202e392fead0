"""Turns a traced body into the kernels that run it: one, or several if its folds are split."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from frontend.ir import InRange, LibraryCall
from fusion.schedule import heuristics
from fusion.schedule.body import Body, lookups_in
from fusion.schedule.cards import Card
from fusion.schedule.hoisting import in_loops
from fusion.schedule.indexing import count_points
from fusion.schedule.layout import VECTOR_BYTES, Buffer, count_distinct
from fusion.schedule.nest import Loop, Nest, Role
from fusion.schedule.online import fold_online
from fusion.schedule.split import (
    Split,
    part_axis,
    split_crossed,
    split_folds,
    split_scans,
    with_counters,
)
from fusion.schedule.strided import Strided
from fusion.schedule.tiles import Reach, Tiles, blocks, fitted, overflow, round_up
from fusion.schedule.visits import Refusal
from fusion.schedule.work import Work, streams_of


@dataclass(frozen=True)
class Stage:
    """One launch."""

    body: Body
    nest: Nest
    why_cut: str = ""  # why it is not part of an earlier one


@dataclass(frozen=True)
class LibraryStage:
    """A call of torch between launches."""

    call: LibraryCall
    operands: tuple[tuple[Buffer, Strided], ...]
    results: Mapping[int, Buffer]  # those that are used, by their position among the call's

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer, _ in self.operands)

    @property
    def sources(self) -> tuple[Buffer, ...]:
        return *self.reads, *self.results.values()

    @property
    def bytes_moved(self) -> int:
        """At the least."""
        read = sum(count_distinct(v.shape, v.strides) * b.dtype.itemsize for b, v in self.operands)
        return read + sum(buffer.nbytes for buffer in self.results.values())


@dataclass(frozen=True)
class Schedulable:
    """A body that some tiles fit."""

    body: Body
    online: Body  # the same with fewer sweeps, for rows that are not resident
    work: Work
    card: Card

    @property
    def can_be_timed(self) -> bool:
        """On random numbers. As positions they would be out of range, and as ranks misleading."""
        body = self.body
        looks_up = any(map(lookups_in, [*body.accesses, *(step.op for step in body.steps)]))
        looks_up |= any(isinstance(step.op, InRange) for step in body.steps)
        scratch = (load.buffer for load in body.loads if load.buffer.argument is None)
        is_steered = any(fold.kind == "rank" or fold.is_skippable for fold in body.folds)
        return not (looks_up or (is_steered and any(scratch)))

    @cached_property
    def default_stages(self) -> list[Stage]:
        return self.stages()

    def stages(self, tiles: Tiles | None = None) -> list[Stage]:
        work = self.work
        tiles = fitted(work, tiles or heuristics.choose_tiles(work, self.card))
        role = Role.RESIDENT if tiles.is_resident(work) else Role.LOOPED
        body = self.body if role is Role.RESIDENT else self.online
        if not body.tickets:
            return self._launches(body, tiles, role)
        clearing, body = with_counters(body)
        first, *rest = self._launches(body, tiles, role)
        first = replace(first, why_cut="numbers what it copies, from counters that were cleared")
        return [*self._unsplit(clearing), first, *rest]

    def _unsplit(self, body: Body) -> list[Stage]:
        work = replace(streams_of(body).work(body), can_split=False, inner=1)
        return Schedulable(body, body, work, self.card).stages()

    def _sweep(self, body: Body, tiles: Tiles, role: Role, earlier: int) -> Stage:
        """One kernel of a split, after so many others that sweep."""
        is_last = earlier and not (body.folds or body.scans or body.tickets)
        if is_last and not tiles.reach and heuristics.outgrows_cache(self.work):
            work = streams_of(body).work(body)
            tiles = fitted(work, heuristics.last_sweep(work, self.card))
            body = replace(body, part=part_axis(tiles.parts))
        why_cut = "needs the finished results of the kernel before" if earlier else ""
        return Stage(body, replace(_nest(body, tiles, role), first_sweep=earlier), why_cut)

    def _launches(self, body: Body, tiles: Tiles, role: Role) -> list[Stage]:
        if tiles.parts == 1 and not tiles.defers:
            return [Stage(body, _nest(body, tiles, role))]
        stages: list[Stage] = []
        for kernel, is_sweep in _split(body, tiles):
            if is_sweep:
                stages.append(self._sweep(kernel, tiles, role, len(stages) // 2))
            else:
                (merge,) = self._unsplit(kernel)
                stages.append(replace(merge, why_cut=_why_split(self.work, tiles)))
        return stages


def prepare(body: Body, card: Card, limited: bool = True) -> Schedulable | Refusal:
    if body.crossed and streams_of(body).columns:
        body = replace(body, kept=body.reduced, reduced=body.kept)
    if body.ranked and not any(fold.kind == "top" for fold in body.folds):
        return Refusal("no result depends on the sort")
    if not body.sweeps:  # or a fold
        body = in_loops(replace(body, reduced=()))
    if body.tickets and body.scans:
        return Refusal("a scan needs a row in order, and its copy does not keep that")
    if body.ranked and not _is_tail_last(body):
        return Refusal("whole rows need the results of a sort")
    if not body.ranked and not _are_columns_last(body):
        names = " and ".join(fold.origin for fold in body.folds[:1] + body.crossed[:1])
        return Refusal(f"{names} run over different axes, and one needs the other's result")
    online = fold_online(body)
    work = streams_of(body).work(online)
    if limited and (reason := overflow(work)):
        return Refusal(reason)
    if limited and work.is_backup and not _only_backs_up(body):
        return Refusal("the search for rows that a sample misses has a kernel of its own")
    if limited and work.crossed and work.kept <= card.multiprocessors and work.reduced >= 1024:
        return Refusal(f"partial results for the columns would outweigh these {work.kept} rows")
    return Schedulable(body, online, work, card)


def _only_backs_up(body: Body) -> bool:
    are_backups = all(fold.selects and fold.is_skippable for fold in body.folds)
    return are_backups and not any(map(body.is_swept_store, body.stores))


def _is_tail_last(body: Body) -> bool:
    """What follows a sort comes after the sweeps, so nothing that runs along rows can need it."""
    waits = any(map(body.is_swept, body.late)) or any(map(body.is_swept_store, body.tail.stores))
    return not (waits or any(x in body.late for fold in body.folds for x in fold.operands))


def _are_columns_last(body: Body) -> bool:
    """Crossed folds end after the last row, so nothing that runs along rows can wait for them."""
    kept, late = set(body.kept), body.late
    if any(
        kept and (s.value in late) != kept.isdisjoint(s.access.offset.axes) for s in body.stores
    ):
        return False
    for step in late:
        if step in body.crossed:
            is_refused = step.selects or step.is_skippable or not late.isdisjoint(step.operands)
        else:
            needs_a_row = any(x.level and x not in late for x in step.operands)
            is_refused = step.is_fold or needs_a_row or not kept.isdisjoint(step.axes)
        if is_refused:
            return False
    return not (body.crossed and (body.scans or body.tickets or streams_of(body).columns))


def _why_split(work: Work, tiles: Tiles) -> str:
    if work.crossed:
        return f"merges the column results of {tiles.parts} programs, which each took some rows"
    if tiles.defers:
        return (
            f"finishes the reduction: its runs of {work.inner} elements are too short to load apart"
        )
    doing = "scans the totals of" if work.scans else "merges"
    return (
        f"{doing} {tiles.parts} parts of {work.reduced} elements: unsplit, the kernel before would "
        f"have a grid of {blocks(work.kept, tiles.kept)}, too small for the card"
    )


def _split(body: Body, tiles: Tiles) -> Iterable[tuple[Body, bool]]:
    streams, part = streams_of(body), part_axis(tiles.parts)
    if body.crossed:
        return split_crossed(body, Split((), part, streams.reduced))
    deferred = streams.inner if tiles.defers else ()
    split = Split(streams.kept, part, deferred, deferred)
    splitter: Callable[..., Iterable[tuple[Body, bool]]] = (
        split_scans if body.scans else split_folds
    )
    return splitter(body, Split((), part, streams.kept) if streams.columns else split)


def _nest(body: Body, tiles: Tiles, role: Role) -> Nest:
    streams = streams_of(body)
    if streams.across:
        rest = tuple(axis for axis in streams.order if axis not in streams.across)
        across = Loop("y", streams.across, tiles.reduced, Role.GRID)
        loops = [across, Loop("x", rest, tiles.kept, Role.GRID)]
    else:
        rows = Loop("x", streams.kept, tiles.kept, Role.LOOPED if body.crossed else Role.GRID)
        padding = tiles.reach >= Reach.LENGTHS, tiles.whole_pieces
        within = Loop("r", streams.reduced, tiles.reduced, role, tiles.pieces, *padding)
        inner = [within, rows] if streams.columns else [rows, within]
        loops = [Loop("part", body.part, 1, Role.GRID), *inner]
    ranked = Loop("k", body.ranked, round_up(count_points(body.ranked)), Role.RESIDENT)
    divisors: tuple[int, ...] = ()
    if tiles.reach is Reach.ALIGNMENTS:
        divisors = (1,)
    elif tiles.reach and len(body.reduced) == 1 and not tiles.defers:
        # Odd rows are tiled for narrow accesses or peeled, and gain little by lesser divisors.
        divisors = (1, VECTOR_BYTES // streams.widest.dtype.itemsize, streams.vector)
    return Nest(
        tuple(loop for loop in loops if loop.axes),
        tiles.warps,
        1 if tiles.is_scalar else streams.vector,
        streams.widest.offset if tiles.peels and streams.can_peel else None,
        streams.run,
        tiles.stages,
        tiles.registers,
        ranked if body.ranked else None,
        tiles.is_network,
        is_general=bool(tiles.reach),
        divisors=divisors,
    )
