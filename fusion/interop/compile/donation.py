"""Lets a region write a large result over an operand that nothing needs afterwards."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import accumulate

import torch
from torch import Tensor, fx

from fusion.interop.compile.convolutions import CHANNELS_LAST
from fusion.interop.compile.nodes import (
    base_of,
    example,
    is_dense,
    is_library_call,
    is_part,
    nbytes,
)
from fusion.interop.compile.regions import Region

NEAR_PEAK = 0.7
SMALLEST_BYTES = 2**24  # below which the host's check of a write in place would show; not swept

Step = fx.Node | Region


def saved_alone(forward: fx.Graph, for_the_caller: int) -> set[str]:
    """The names of the saved values whose memory no input, result or other saved value shares."""
    results = forward.output_node().args[0]
    assert isinstance(results, tuple | list)
    bases = Counter(base_of(node) for node in results if isinstance(node, fx.Node))
    saved = (x for x in results[for_the_caller:] if isinstance(x, fx.Node))
    return {x.name for x in saved if bases[base_of(x)] == 1 and base_of(x).op == "call_function"}


def with_donations(steps: list[Step], spare_inputs: Collection[fx.Node]) -> list[Step]:
    """Only where memory is near its peak, since each takes a second plan to check."""
    last_use = {base_of(x): at for at, step in enumerate(steps) for x in _operands(step)}
    live = _live_bytes(steps, last_use)
    ours, near_peak = {*spare_inputs}, NEAR_PEAK * max(live)
    for at, step in enumerate(steps):
        if isinstance(step, Region):
            dead = [x for x in _operands(step) if x in ours and last_use[x] == at]
            steps[at] = step._replace(donors=_matched(step, dead if live[at] > near_peak else []))
            ours.update(step.outputs)
        elif is_library_call(step.all_input_nodes[0] if is_part(step) else step):
            ours.add(step)
    return steps


def _live_bytes(steps: list[Step], last_use: Mapping[fx.Node, int]) -> list[int]:
    changes = [0] * (len(steps) + 1)
    for at, step in enumerate(steps):
        for node in step.outputs if isinstance(step, Region) else [step]:
            if node in last_use and isinstance(example(node), Tensor):
                changes[at] += nbytes(node)
                changes[last_use[node] + 1] -= nbytes(node)
    return [*accumulate(changes)]


def format_of(tensor: Tensor) -> torch.memory_format | None:
    """None unless its sizes are fixed, and it lies in one of torch's two usual orders."""
    if not all(isinstance(size, int) for size in tensor.shape):
        return None
    if is_dense(tensor, tuple(range(tensor.ndim))):
        return torch.contiguous_format
    return torch.channels_last if tensor.ndim == 4 and is_dense(tensor, CHANNELS_LAST) else None


def _operands(step: Step) -> list[fx.Node]:
    if isinstance(step, fx.Node):
        return step.all_input_nodes
    inside = {*step.nodes}
    return [*dict.fromkeys(x for y in step.nodes for x in y.all_input_nodes if x not in inside)]


def _matched(region: Region, dead: list[fx.Node]) -> dict[fx.Node, fx.Node]:
    donors = {}
    for node in (x for x in reversed(region.outputs) if nbytes(x) >= SMALLEST_BYTES):
        if donor := next(
            (x for x in dead if isinstance(example(x), Tensor) and _fits(node, x)), None
        ):
            dead.remove(donor)
            donors[node] = donor
    return donors


def _fits(node: fx.Node, donor: fx.Node) -> bool:
    new, old = example(node), example(donor)
    form = format_of(new)
    if not form or form != format_of(old) or (new.dtype, new.numel()) != (old.dtype, old.numel()):
        return False
    return form == torch.contiguous_format or new.shape == old.shape
