"""Writes the folds that need a whole row at once, by rank or by sorting, and draws tickets."""

import math
from collections.abc import Callable, Sequence

import torch

from frontend.dtypes import extremes
from frontend.ir import Constant, Map
from fusion.codegen.folds import FoldWriter
from fusion.codegen.spellings import Parts, spell_constant
from fusion.codegen.steps import StepWriter
from fusion.codegen.writer import Scope
from fusion.schedule.body import Accumulate, Accumulator, Numbering, Step, make_step
from fusion.schedule.nest import Loop
from fusion.schedule.tiles import WARP, clamp, round_up

# For a first guess. Eight rows of 65 then take 6 passes together, and 16 with four places.
SAMPLED_PLACES = 64

# Writes a loop over the row for these folds. Unless it finishes them, each lane keeps its state.
WriteSweep = Callable[[Sequence[Step], bool], dict[Step, FoldWriter]]


class SelectionWriter:
    def __init__(self, steps: StepWriter, loop: Loop) -> None:
        self._steps, self._text, self._loop = steps, steps.text, loop

    def resident(self, fold: Step, pieces: Sequence[Scope]) -> Parts:
        row = self._tiles(fold.operands[0], pieces)
        if fold.kind == "top":
            places = self._tiles(fold.operands[1], pieces)
            return self._text.assign("top_places", self._sorted(row, places))
        (rank,), (total,) = map(self._steps.value, fold.operands[1:3])
        if self._loop.tile == 1:
            return self._text.assign("selected", f"of_rank({_tuple([rank, *row])})")
        if self._steps.nest.is_network:
            values = f"taken_apart({_tuple(row)}, {self._axis})"
            return self._text.assign("selected", f"of_rank(({rank},) + {values})")
        arguments = f"{_tuple(row)}, {self._sample(row, pieces)}, {rank}, {total}, {self._axis}"
        return self._text.assign("selected", f"value_of_rank({arguments})")

    def looped(self, fold: Step, write_sweep: WriteSweep) -> Parts:
        """One sweep for a first guess, and one for each pass of the search."""
        assert isinstance(fold.op, Accumulate)
        text, over, x = self._text, fold.op.over, fold.operands[0]

        def folded(kind: Accumulator, term: Step) -> Step:
            return make_step(Accumulate(kind, over), term.dtype, term)

        def only(holds: Step, otherwise: float) -> Step:
            return make_step(
                Map("where"), x.dtype, holds, x, make_step(Constant(otherwise), x.dtype)
            )

        lowest, highest = extremes(x.dtype)
        is_number = make_step(Map("eq"), torch.bool, x, x)
        ends = (
            folded("minimum", only(is_number, highest)),
            folded("maximum", only(is_number, lowest)),
        )
        sample = [writer.lanes[0] for writer in write_sweep(ends, False).values()]
        (rank,), (total,) = map(self._steps.value, fold.operands[1:3])
        start = f"start_search(({_tuple(sample)},), {rank}, {total}, {self._axis})"
        bracket, guide, aim = text.assign("search", start, ("_bracket", "_guide", "_aim"))
        (passes,) = text.assign("passes", spell_constant(0, torch.int32))
        with text.block(f"while any_row({bracket}[0] < {bracket}[1], {self._axis}):"):
            state, pivot = f"{bracket}, {guide}, {aim}", make_step(Map("pivot"), x.dtype, fold)
            text.known[pivot] = text.assign("pivot", f"next_pivot({state}, {passes})")
            is_up_to, is_beyond = (
                make_step(Map(name), torch.bool, x, pivot) for name in ("le", "gt")
            )
            tallies = (
                folded("add", make_step(Map("cast"), fold.operands[1].dtype, is_up_to)),
                folded("maximum", only(is_up_to, lowest)),
                folded("minimum", only(is_beyond, highest)),
            )
            write_sweep(tallies, True)
            found = ", ".join(text.known[step][0] for step in (pivot, *tallies))
            text.update((bracket, guide), f"after_sweep({state}, {found})")
            text.line(f"{passes} += 1")
        return text.assign("selected", f"{bracket}[0]")

    def draw_tickets(self, step: Step, pieces: Sequence[Scope]) -> None:
        assert isinstance(step.op, Numbering)
        assert step.op.counter
        wants, counter = self._tiles(step.operands[0], pieces, False), step.op.counter
        pointer, offset, _, _ = self._steps.locate("counter", counter)
        address = f"{pointer} + {offset or 0}"
        call = f"draw_tickets({_tuple(wants)}, {address}, {self._axis})"
        (tickets,) = self._text.assign("tickets", call)
        for at, piece in enumerate(pieces):
            piece[step] = (f"{tickets}[{at}]",)

    @property
    def _axis(self) -> int:
        return self._steps.nest.tiled.index(self._loop)

    def _sample(self, row: Sequence[str], pieces: Sequence[Scope]) -> str:
        """Groups of so many tiles that about one place has them all in the row's top quarter."""
        tiles = row if self._loop.is_exact or len(row) < 3 else row[:-1]
        if self._loop.is_padded:  # where each lane then repeats its last element
            tiles = [*row[: max(self._loop.whole_pieces, 1)]]
            for tile, piece in [*zip(row, pieces, strict=True)][len(tiles) :]:
                (mask,) = piece[self._loop, "mask"]
                tiles += self._text.assign("sample", f"tl.where({mask}, {tile}, {tiles[-1]})")
        groups = clamp(SAMPLED_PLACES // self._loop.tile, 1, max(len(tiles) // 3, 1))
        count = min(groups * max((groups * self._loop.tile).bit_length() // 2, 2), len(tiles))
        spread = [tiles[at * (len(tiles) - 1) // max(count - 1, 1)] for at in range(count)]
        return _tuple([_tuple(spread[first::groups]) for first in range(groups)])

    def _sorted(self, keys: Sequence[str], places: Sequence[str]) -> str:
        assert self._steps.nest.ranked
        tiles, run = round_up(len(keys)), self._steps.nest.ranked.tile
        bits, halvings = run.bit_length() - 1, (tiles * self._loop.tile // run).bit_length() - 1
        nest = self._steps.nest
        # A guess at how many neighbours one thread holds. It changes only the speed.
        each = math.prod(loop.tile for loop in nest.tiled) // (WARP * nest.warps)
        sizes = f"{tiles}, {tiles * clamp(each, 1, nest.vector)}, {bits}, {halvings}"
        arguments = f"{_tuple(keys)}, {_tuple(places)}, {sizes}, {self._axis}"
        return f"first_in_order({arguments})"

    def _tiles(self, step: Step, pieces: Sequence[Scope], filler: float | None = None) -> list[str]:
        """At the whole tile's shape. Past a row's end they hold `filler`, or the highest value."""
        steps, tiles = self._steps, []
        padding = spell_constant(extremes(step.dtype)[1] if filler is None else filler, step.dtype)
        for piece in pieces:
            with self._text.scope(piece):
                (tile,) = steps.value(step)
                # A row past the last must draw no ticket. To select from it is harmless.
                mask = steps.address.mask(self._loop.axes + steps.body.kept * (filler is not None))
                if mask:
                    (tile,) = self._text.assign("padded", f"tl.where({mask}, {tile}, {padding})")
                    if steps.fills_tile(step):
                        piece[step] = (tile,)  # so that registers hold one copy
                if self._loop.tile > 1 and not steps.fills_tile(step):
                    tile = f"tl.broadcast_to({tile}, {self._shape(piece)})"
                tiles.append(tile)
        return tiles

    def _shape(self, piece: Scope) -> str:
        index = piece[self._loop, "index"][0]
        sizes = (
            f"{index}.shape[{self._axis}]" if loop is self._loop else str(loop.tile)
            for loop in self._steps.nest.tiled
        )
        return f"[{', '.join(sizes)}]"


def _tuple(entries: Sequence[str]) -> str:
    return f"({', '.join(entries)}{',' * (len(entries) == 1)})"
