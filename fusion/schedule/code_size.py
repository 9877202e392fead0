"""About how many instructions a kernel compiles to, which is what its compile time follows."""

import math

from frontend.ir import Map
from fusion.schedule.body import Running, Step
from fusion.schedule.instructions import instructions
from fusion.schedule.scheduler import Stage
from fusion.schedule.tiles import WARP, blocks

# With Triton 3.6, 10,000 lines of PTX take about 1 s, 50,000 take 15 s and 150,000 a minute.
MAX_INSTRUCTIONS = 50_000

_OF_A_FOLD = {"rank": 2500, "top": 8000}  # by their time to compile
_OF_A_SCAN = 700  # for each piece of a row
# Triton visits the whole kernel for each load and store: 120 loads among 1,250 steps took it 31 s.
_VISITS_AN_INSTRUCTION = 16


def _triton_ops(step: Step) -> int:
    """Most real functions are still one call when Triton lays a kernel out."""
    return instructions(step) if step.dtype.is_complex or step.op == Map("random_bits") else 1


def code_size(stage: Stage) -> int:
    """Each step is written out for each element that a thread holds, and in each looped sweep."""
    body, nest = stage.body, stage.nest
    steps = [s for sweep in body.sweeps for s in sweep.steps] if nest.is_looped else body.steps
    each = blocks(math.prod(loop.step for loop in nest.loops), WARP * nest.warps)
    inner = nest.reduction.axes if nest.reduction else body.kept
    maps = sum(instructions(step) for step in steps if not step.axes.isdisjoint(inner))
    copies = nest.reduction.pieces if nest.reduction else 1 + nest.has_odd_end
    scans = _OF_A_SCAN * copies * sum(isinstance(step.op, Running) for step in steps)
    visits = copies * len(body.accesses) * copies * sum(map(_triton_ops, steps))
    layouts = visits // _VISITS_AN_INSTRUCTION
    return (
        each * maps
        + scans
        + layouts
        + sum(_OF_A_FOLD.get(fold.kind or "", 0) for fold in body.folds)
    )
