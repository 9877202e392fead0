"""What kernels and their values are called.

Kernels are cached by their text, so a name tells only what that text does. Sizes stay out, and so
does whether a pointer is an input or a temporary: equal layers of a model differ in just that.
"""

import re

from frontend.ir import InRange, Map
from fusion.codegen.spellings import signature_type
from fusion.schedule.body import Accumulate, Body, Inside, Numbering, Placed, Running, Step
from fusion.schedule.indexing import Linear
from fusion.schedule.instructions import instructions

MAX_OPS_IN_NAME = 4

_OF_MAPS = {
    "eq": "is_equal",
    "ne": "is_unequal",
    "lt": "is_less",
    "le": "is_at_most",
    "gt": "is_greater",
    "ge": "is_at_least",
    "where": "chosen",
    "minimum": "smaller",
    "maximum": "larger",
    "sort_key": "key",
    "of_rank": "selected",
    "random_bits": "random",
    "div_zeros": "div",
    "div_sparse": "div",
    "to_float8_natively": "float8",
}
_OF_OTHERS = {Linear: "index", Inside: "is_inside", InRange: "is_in_range"}
_TYPE_SUFFIX = re.compile(r"(_(fp|bf|i|u)\d+(_\d+)?)?(_re)?$")


def value_name(step: Step, first_operand: str) -> str:
    """After its primitive, except that a cast keeps its operand's name and adds the type."""
    if not isinstance(step.op, Map):
        return _OF_OTHERS[type(step.op)]
    if step.op.name == "cast" and first_operand.isidentifier():
        return f"{_TYPE_SUFFIX.sub('', first_operand, count=1)}_{signature_type(step.dtype)}"
    return _OF_MAPS.get(step.op.name) or step.op.name.removesuffix("_fast")


def kernel_name(body: Body, follows_a_sweep: bool) -> str:
    """The ops that say most about it, in the order of their work, and its stage among several."""
    weights = dict.fromkeys(body.ops, 0)
    for step in body.steps:
        if step.operands and step.origin:
            weights[step.origin] = max(weights[step.origin], _weight(step))
    telling = [op for op in body.ops if weights[op]] or body.ops
    chosen = sorted(telling, key=lambda op: -weights[op])[:MAX_OPS_IN_NAME]
    ops = [op for op in telling if op in chosen] or ["copy" if body.loads else "fill"]
    return "_".join(filter(None, ["fused", *ops, _stage(body, follows_a_sweep)]))


def _weight(step: Step) -> int:
    match step.op:
        case Map("cast"):
            return 0
        case Map(name):
            return 2 if instructions(step) > 3 or name.endswith("_fast") else 1
        case InRange() | Placed() | Numbering():
            return 3
        case Accumulate() | Running():
            return 5 if step.selects else 4
    return 1


def _stage(body: Body, follows_a_sweep: bool) -> str:
    """A merge has none: it is often the very kernel of a small reduction, and shares its code."""
    if body.tickets:
        return "narrow"
    if body.folds and all(fold.selects and fold.is_skippable for fold in body.folds):
        return "fallback"
    if body.folds or body.crossed:
        return "partial" if body.part else ""
    return "finish" if follows_a_sweep else ""
