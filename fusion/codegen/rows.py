"""Writes the sweeps over a program's rows, whether they are resident or looped."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fusion.codegen.flag_folds import fold_writer
from fusion.codegen.folds import FoldWriter
from fusion.codegen.selection import SelectionWriter
from fusion.codegen.steps import EARLY_ELEMENTS, StepWriter
from fusion.codegen.writer import Scope
from fusion.schedule.body import Access, Numbering, Running, Step, Sweep
from fusion.schedule.nest import Loop, Role
from fusion.schedule.tiles import WARP, blocks

Folds = dict[Step, FoldWriter]


class RowWriter:
    """Each tile of a row has a scope of its own. Those of a resident row outlive a sweep.

    A peeled row is tiled from its first 16-byte boundary to its last. One more tile, the rim, takes
    the elements at both ends.
    """

    def __init__(self, steps: StepWriter, loop: Loop) -> None:
        self._steps, self._loop = steps, loop
        self._text, self._address = steps.text, steps.address
        self._body, self._nest = steps.body, steps.nest
        self._part = self._nest.named("part")
        self._ends_a_split = self._nest.first_sweep and not (self._body.folds or self._body.scans)
        self._rims: list[Scope] = []
        self._selections = SelectionWriter(steps, loop)

    def open_pieces(self) -> list[Scope]:
        """The tiles of a resident row; none for a looped one."""
        loop = self._loop
        if self._nest.peeled:
            self._rims = [self._open_rim()]
        if loop.role is Role.LOOPED:
            return []
        is_ragged = not loop.is_exact or bool(self._nest.peeled)
        whole = loop.whole_pieces if loop.is_padded else loop.pieces - is_ragged
        return [self._open_piece("", at, at >= whole) for at in range(loop.pieces)]

    def write(self, pieces: Sequence[Scope], crossed: Sequence[Folds] = ()) -> None:
        """`crossed` has the column folds of each piece."""
        body, steps = self._body, self._steps
        if pieces and not body.crossed:
            steps.evictions = self._read_once()
        if self._is_light():
            for sweep in body.sweeps:
                self._load(sweep, pieces)
        for level, sweep in enumerate(body.sweeps):
            steps.compute(step for step in body.per_row if step.level == level)
            self._load(sweep, [*self._rims, *pieces])
            # A looped row that is read anyway may as well serve the folds that could be skipped.
            skips = bool(pieces) or all(fold.selects or fold.is_skippable for fold in sweep.folds)
            apart = [fold for fold in sweep.folds if fold.selects or (skips and fold.is_skippable)]
            for fold in apart:
                write = self._write_if_needed if self._is_worth_a_branch(fold) else self._write_fold
                write(level, fold, pieces)
            others = [fold for fold in sweep.folds if fold not in apart]
            rest = body.sweep_for(others, sweep.crossed, sweep.stores) if apart else sweep
            if rest.folds or rest.crossed or rest.stores:
                self._write_sweep(level, rest, pieces, crossed)
        later = body.tail.stores if body.ranked else ()
        steps.compute_and_store(
            [s for s in body.stores if not body.is_swept_store(s) and s not in later]
        )

    def _write_sweep(
        self,
        level: int,
        sweep: Sweep,
        pieces: Sequence[Scope],
        crossed: Sequence[Folds] = (),
        finishes: bool = True,
    ) -> Folds:
        folds = {fold: fold_writer(self._steps, fold, self._loop) for fold in sweep.folds}
        scans = {
            step: FoldWriter(self._steps, step, self._loop)
            for step in sweep.steps
            if isinstance(step.op, Running) and not (pieces and step in pieces[0])
        }
        for scan in scans.values():
            scan.start_scan()
        if pieces:
            self._write_tiles(sweep, pieces, folds, scans, crossed)
        else:
            self._write_loops(level, sweep, folds, scans)
        if finishes:
            self._finish(sweep, pieces, folds)
        return folds

    def _write_fold(self, level: int, fold: Step, pieces: Sequence[Scope]) -> None:
        sweep = self._body.sweep_for([fold])

        def write_sweep(folds: Sequence[Step], finishes: bool) -> Folds:
            return self._write_sweep(level, self._body.sweep_for(folds), (), (), finishes)

        if not fold.selects:
            self._write_sweep(level, sweep, pieces)
        elif pieces:
            self._write_sweep(level, replace(sweep, folds=()), pieces)
            self._text.known[fold] = self._selections.resident(fold, pieces)
        else:
            self._text.known[fold] = self._selections.looped(fold, write_sweep)

    def _is_worth_a_branch(self, fold: Step) -> bool:
        """Triton 3.6 repeats small loads in other layouts, and can then fail on the branch."""
        if not fold.is_skippable or fold.selects:
            return fold.is_skippable
        nest, steps = self._nest, self._body.sweep_for([fold]).steps
        is_full = math.prod(loop.tile for loop in nest.tiled) >= WARP * nest.warps
        return is_full and any(
            isinstance(x.op, Access) and self._steps.fills_tile(x) for x in steps
        )

    def _write_if_needed(self, level: int, fold: Step, pieces: Sequence[Scope]) -> None:
        """What the branch computes stays in copies of the tiles' scopes."""
        text, rims, tiled = self._text, self._rims, self._nest.tiled
        result = FoldWriter(self._steps, fold, self._loop).for_no_elements()
        (is_needed,) = self._steps.value(fold.operands[-1])
        axis = tiled.index(self._loop) if self._loop in tiled else 0
        with text.block(f"if any_row({is_needed}, {axis}):"):
            self._rims = list(map(dict, rims))
            self._write_fold(level, fold, list(map(dict, pieces)))
            text.update(result, ", ".join(text.known[fold]))
        self._rims, text.known[fold] = rims, result

    def _is_light(self) -> bool:
        """Whether registers have room for the loads of all sweeps, which then wait together."""
        elements = math.prod(loop.step for loop in self._nest.loops) * len(self._body.loads)
        is_plain = self._loop.role is Role.RESIDENT and not self._nest.peeled
        return is_plain and elements <= EARLY_ELEMENTS * WARP * min(self._nest.warps, 4)

    def _write_loops(self, level: int, sweep: Sweep, folds: Folds, scans: Folds) -> None:
        """Whole steps go unmasked. Every other sweep runs backwards, to find its start in cache."""
        loop, text = self._loop, self._text
        for fold in folds.values():
            fold.start()
        first, whole, end = self._stretch()
        is_ordered = self._body.scans or any(fold.shares_count for fold in folds.values())
        earlier = self._nest.first_sweep + level or any(f.follows_a_sweep for f in folds.values())
        backwards = earlier % 2 and not is_ordered
        self._steps.evictions = self._evictions(level)

        def write_steps() -> None:
            with text.block(f"for r_start in range({first}, {whole}, {loop.step}):"):
                start = "r_start"
                if backwards:
                    start = text.shared("r_back", f"{first} + {whole} - {loop.step} - r_start")
                pieces = [self._open_piece(start, at, False) for at in range(loop.pieces)]
                self._write_tiles(sweep, pieces, folds, scans)

        def write_rest() -> None:
            if not loop.is_exact or self._nest.peeled:
                with text.block(f"for r_start in range({whole}, {end}, {loop.tile}):"):
                    piece = self._open_piece("r_start", 0, loop.tile > 1)
                    self._write_tiles(sweep, [piece], folds, scans)

        for write in (write_rest, write_steps) if backwards else (write_steps, write_rest):
            write()
        self._steps.evictions = {}

    def _write_tiles(
        self,
        sweep: Sweep,
        pieces: Sequence[Scope],
        folds: Folds,
        scans: Folds,
        crossed: Sequence[Folds] = (),
    ) -> None:
        self._load(sweep, pieces)
        for step in sweep.steps:
            if isinstance(step.op, Numbering):
                self._selections.draw_tickets(step, pieces)
        for piece in pieces:
            with self._text.scope(piece):
                for step in sweep.steps if scans else ():
                    if step in scans:
                        piece[step] = scans[step].scan()
                    self._steps.compute([step])
                self._steps.compute(sweep.steps)
        for writer in folds.values():
            writer.add(pieces)
        for piece, writers in zip(pieces, crossed, strict=False):
            for fold in sweep.crossed:
                writers[fold].add([piece])
        self._steps.wait_for_reads(sweep.stores)
        for piece in pieces:
            with self._text.scope(piece):
                self._steps.store(sweep.stores)

    def _finish(self, sweep: Sweep, pieces: Sequence[Scope], folds: Folds) -> None:
        lanes = 2 * self._nest.vector
        rims = {fold: FoldWriter(self._steps, fold, self._loop, lanes) for fold in folds}
        if self._rims:
            self._write_tiles(sweep, self._rims, rims, {})
        for fold, writer in folds.items():
            rim = rims[fold].finish((), *self._rims[0][self._loop, "mask"]) if self._rims else ()
            self._text.known[fold] = writer.finish(rim, self._in_last_tile() if not pieces else "")

    def _in_last_tile(self) -> str:
        """The lanes of a looped row's last tile that hold elements; "" for all."""
        loop = self._loop
        if loop.is_exact and not self._nest.peeled:
            return ""
        return f"{self._address.lanes(loop)} <= ({self._stretch()[2]} - 1 & {loop.tile - 1})"

    def _load(self, sweep: Sweep, pieces: Sequence[Scope]) -> None:
        """All at once, so that they are in flight together."""
        for piece in pieces:
            with self._text.scope(piece):
                self._steps.compute(
                    s for s in sweep.steps if isinstance(s.op, Access) and not s.operands
                )

    def _evictions(self, level: int) -> dict[Access, str]:
        """Ask the cache to keep the rows that a later sweep reads, and nothing else."""
        sweeps = self._body.sweeps
        if len(sweeps) == 1:
            return self._read_once()
        later = {load for sweep in sweeps[level + 1 :] for load in sweep.loads}
        is_last = level == len(sweeps) - 1 and not sweeps[level].folds
        return {
            access: "evict_last" if access in later else "evict_first" * is_last
            for access in filter(self._is_streamed, self._body.accesses)
        }

    def _read_once(self) -> dict[Access, str]:
        """An H200 writes rows 3% faster when the stores leave its cache before the loads do,
        but 2% slower if an earlier kernel has just read those rows.
        """
        body = self._body
        is_copy = body.sweeps[-1].stores and not (body.tickets or self._ends_a_split)
        return dict.fromkeys(filter(self._is_streamed, body.loads if is_copy else ()), "evict_last")

    def _is_streamed(self, access: Access) -> bool:
        return set(self._body.kept) <= set(access.offset.axes)

    def _stretch(self) -> tuple[str, str, str]:
        """Where this program starts in a looped row, where its whole steps end, and its end."""
        loop, text = self._loop, self._text
        first, end = "0", self._length()
        if self._part:
            count = blocks(loop.blocks, self._part.extent)
            steps = self._address.number((loop, "steps"), "part_steps", count, divisibility=False)
            stretch = "part"
            if self._ends_a_split and self._nest.first_sweep % 2:  # backwards, as in each stretch
                stretch = f"({self._address.size(self._part)} - 1 - part)"
            first = text.shared("r_first", f"{stretch} * {steps} * {loop.step}")
            if self._nest.peeled:  # which can leave the last part nothing
                end = f"tl.maximum({first}, {end})"
            end = text.shared("r_end", f"tl.minimum({first} + {steps} * {loop.step}, {end})")
        return first, text.shared("r_whole", f"{end} // {loop.step} * {loop.step}"), end

    def _length(self) -> str:
        return "r_length" if self._nest.peeled else self._address.size(self._loop)

    def _open_piece(self, start: str, position: int, is_masked: bool) -> Scope:
        loop, address, text = self._loop, self._address, self._text
        start = " + ".join(filter(None, [start, str(position * loop.tile or "")]))
        with text.scope({}) as piece:
            lanes = text.shared("r", address.lanes(loop, start))
            address.define_index(loop, f"r_shift + {lanes}" if self._nest.peeled else lanes)
            piece[loop, "start"] = ("r_shift + " * bool(self._nest.peeled) + (start or "0"),)
            if self._nest.peeled:
                piece[self._nest.peeled] = text.assign("offset", f"row_start + {lanes}")
            if is_masked:
                address.define_mask(loop, f"{lanes} < {self._length()}")
        return piece

    def _open_rim(self) -> Scope:
        """Multiplying by `vector` is how Triton learns that a number is a multiple of it."""
        loop, address, text, vector = self._loop, self._address, self._text, self._nest.vector
        assert self._nest.peeled
        size = address.size(loop)
        text.line(
            f"row = tl.cast({address.spell(self._nest.peeled, without=loop)}, {address.type})"
        )
        text.line(f"r_shift = (0 - row) & {vector - 1}")
        text.line(f"row_start = (row + r_shift) // {vector} * {vector}")
        text.line(f"r_length = ({size} - r_shift) // {vector} * {vector}")
        with text.scope({}) as rim:
            side = text.shared("side", address.lanes(loop, count=2 * vector))
            tail = f"r_shift + r_length + {side} - {vector}"
            at = address.define_index(loop, f"tl.where({side} < {vector}, {side}, {tail})")
            mask = f"{at} < tl.where({side} < {vector}, r_shift, {size})"
            address.define_mask(loop, f"({mask}) & (part == 0)" if self._part else mask)
        return rim
