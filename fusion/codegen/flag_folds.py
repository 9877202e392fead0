"""Cheaper lanes for two folds of flags: how many are true, and where the first one is."""

import torch

from frontend.dtypes import extremes
from frontend.ir import Constant, Map
from fusion.codegen.folds import FoldWriter
from fusion.codegen.spellings import Parts, spell_constant, type_name
from fusion.codegen.steps import StepWriter
from fusion.schedule.body import Step
from fusion.schedule.indexing import flattened
from fusion.schedule.nest import Loop


def fold_writer(steps: StepWriter, fold: Step, loop: Loop) -> FoldWriter:
    term = fold.operands[0]
    if fold.kind == "add" and term.op == Map("cast") and term.operands[0].dtype == torch.bool:
        is_exact = not fold.dtype.is_floating_point and loop.blocks * loop.pieces <= 2**24
        return (_CountWriter if is_exact else FoldWriter)(steps, fold, loop)
    if fold.kind == "minimum" and term.op == Map("where") and loop.tile > 1:
        _, found, otherwise = term.operands
        if found.op == flattened(loop.axes) and otherwise.op == Constant(extremes(fold.dtype)[1]):
            return _FirstWriter(steps, fold, loop)
    return FoldWriter(steps, fold, loop)


class _FlagWriter(FoldWriter):
    def _flag(self) -> str:
        flag = self._steps.value(self._fold.operands[0].operands[0])
        return " & ".join(filter(None, [*flag, self._steps.address.mask(self._loop.axes)]))


class _CountWriter(_FlagWriter):
    """Lanes count in floats, whose adds issue beside the comparisons."""

    def start(self) -> None:
        self._state = self._assign(self._accumulator, spell_constant(0, torch.float32, self._shape))

    def _padded(self) -> Parts:
        return (f"({self._flag()}).to(tl.float32)",)

    def _collapsed(self, state: Parts) -> Parts:
        exact = self._assign("count", f"{state[0]}.to({type_name(self._fold.dtype)})")
        return super()._collapsed(exact)


class _FirstWriter(_FlagWriter):
    """Lanes keep where their first tile with a flag starts, which takes no register for each."""

    follows_a_sweep = True  # the selection's

    def _padded(self) -> Parts:
        (start,), (nowhere,) = self._text.known[self._loop, "start"], self._identity()
        start = f"tl.cast({start}, {type_name(self._fold.dtype)})"
        return (f"tl.broadcast_to(tl.where({self._flag()}, {start}, {nowhere}), {self._shape})",)

    def _collapsed(self, state: Parts) -> Parts:
        (start,), (nowhere,) = state, self._identity()
        lane = f"({self._steps.address.lanes(self._loop)}).to({type_name(self._fold.dtype)})"
        return super()._collapsed((f"tl.where({start} < {nowhere}, {start} + {lane}, {nowhere})",))
