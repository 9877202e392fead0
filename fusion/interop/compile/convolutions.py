"""Runs convolutions channels-last, which tensor cores take directly.

The copies that this adds fuse with their neighbours. Each node's fake tensor keeps telling its
strides, and the caller and torch's other ops get those of eager torch.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, fx

from fusion.interop.compile.nodes import (
    RESHAPES,
    aliases,
    aten,
    example,
    example_result,
    insert_before,
    is_dense,
    is_part,
    is_write,
)
from fusion.interop.compile.support import Support

CHANNELS_LAST = (0, 2, 3, 1)
# How many of the first arguments are images or filters.
_CONVOLUTIONS = {aten.convolution.default: 2, aten.convolution_backward.default: 3}


def convolve_channels_last(graph: fx.Graph, support: Support) -> None:
    """The images stay so from one convolution to the next, and in what the backward pass saves."""
    convolutions = {x for x in graph.nodes if _prefers_channels_last(x, support.device_types)}
    if not convolutions:
        return
    exposed = support.left_to_torch(graph).seen
    follows: set[fx.Node] = set()  # from a convolution
    original: dict[fx.Node, Tensor] = {}  # for the nodes whose strides changed
    restored: dict[fx.Node, fx.Node] = {}
    for node in [*graph.nodes]:
        if node in convolutions:
            for at, operand in enumerate(node.args[: _CONVOLUTIONS[node.target]]):
                if not is_dense(example(operand), CHANNELS_LAST):
                    form = {"memory_format": torch.channels_last}
                    node.update_arg(at, insert_before(node, aten.clone.default, operand, **form))
        elif node in exposed and not is_part(node):
            _restore_operands(node, original, restored)
            continue
        elif follows.isdisjoint(node.all_input_nodes) or is_write(node):
            continue
        follows.add(node)
        if node.target in RESHAPES:  # the partitioner may yet save it, and so expose it
            _restore_operands(node, original, restored)
        elif isinstance(value := example(node), Tensor):
            if aliases(node) and node.args[0] in original:
                original[node], node.meta["val"] = value, example_result(node)
            elif not aliases(node) and value.ndim == 4 and not is_dense(value, CHANNELS_LAST):
                original[node] = value
                node.meta["val"] = torch.empty_like(value, memory_format=torch.channels_last)


def _restore_operands(
    node: fx.Node, original: Mapping[fx.Node, Tensor], restored: dict[fx.Node, fx.Node]
) -> None:
    """One copy for each, so that views of it share their memory as before."""
    for operand in (x for x in node.all_input_nodes if x in original):
        if operand not in restored:
            restored[operand] = copy = insert_before(operand.next, aten.clone.default, operand)
            copy.meta = {**operand.meta, "val": torch.empty_like(original[operand])}
        node.replace_input_with(operand, restored[operand])


def _prefers_channels_last(node: fx.Node, device_types: tuple[str, ...]) -> bool:
    if node.target not in _CONVOLUTIONS:
        return False
    image: Tensor = example(node.args[0])
    groups = node.args[-1 if node.target is aten.convolution.default else -2]
    is_fast = image.dtype.itemsize == 2 or (image.dtype == torch.float32 and bool(groups == 1))
    return image.ndim == 4 and image.device.type in device_types and is_fast
