"""Gives torch's matrix products and convolutions the layouts that tensor cores take directly.

The copies that this adds fuse with their neighbours. The fake tensor of each node keeps telling its
strides, so the caller and all other ops see what they would in eager torch.
"""

import math
from collections.abc import Container, Mapping
from typing import Any

import torch
from torch import Tensor, fx

from fusion.interop.compile.nodes import (
    RESHAPES,
    aliases,
    arguments_of,
    aten,
    example,
    example_result,
    hint,
    insert_before,
    is_dense,
    is_part,
    is_write,
    order_in_memory,
)
from fusion.schedule.layout import VECTOR_BYTES

# From about here on, a product takes several times as long as the copies that pad it.
SMALLEST_PADDED_SIDE = 256
FEWEST_PADDED_PRODUCTS = 2**29
CHANNELS_LAST = (0, 2, 3, 1)
# How many of the first arguments are images or filters.
_CONVOLUTIONS = {aten.convolution.default: 2, aten.convolution_backward.default: 3}


def pad_products(graph: fx.Graph, device_types: tuple[str, ...]) -> None:
    """With zeros, up to rows of whole 16-byte words. A vocabulary of 50,257 needs it."""
    for node in [x for x in graph.nodes if x.target in (aten.mm.default, aten.addmm.default)]:
        *bias, a, b = node.args
        result, left, right = example([node, a, b])
        sizes = [*left.shape, result.shape[1]]
        hints = [*map(hint, sizes)]
        is_large = min(hints) >= SMALLEST_PADDED_SIDE and math.prod(hints) >= FEWEST_PADDED_PRODUCTS
        if not (is_large and _uses_tensor_cores(result) and result.device.type in device_types):
            continue
        innermost = {order_in_memory(left)[-1], 1 + order_in_memory(right)[-1], 2}
        word = VECTOR_BYTES // result.dtype.itemsize
        m, k, n = extra = [
            -size % word if at in innermost and isinstance(size, int) else 0
            for at, size in enumerate(sizes)
        ]
        if any(extra):
            operands = [
                _padded(node, *each) for each in [*((x, m, n) for x in bias), (a, m, k), (b, k, n)]
            ]
            new = insert_before(node, node.target, *operands, **node.kwargs)
            for dim, size in [(0, sizes[0])] * bool(m) + [(1, sizes[2])] * bool(n):
                new = insert_before(node, aten.slice.Tensor, new, dim, 0, size)
            if n:
                new = insert_before(node, aten.clone.default, new)
            node.replace_all_uses_with(new)
            graph.erase_node(node)


def _sum_padded_columns(padded: fx.Node) -> None:
    """The gradient of a bias then comes from the kernel that pads."""
    matrix, widths = padded.all_input_nodes[0], arguments_of(padded)["pad"]
    sums = [x for x in matrix.users if x.target is aten.sum.dim_IntList and x.args[1] == [0]]
    for total in sums if widths[2:] == [0, 0] else ():
        again = insert_before(total, aten.constant_pad_nd.default, *padded.args)
        new = insert_before(total, aten.sum.dim_IntList, again, *total.args[1:], **total.kwargs)
        new = insert_before(total, aten.slice.Tensor, new, -1, 0, example(matrix).shape[1])
        total.replace_all_uses_with(insert_before(total, aten.clone.default, new))
        total.graph.erase_node(total)


def _uses_tensor_cores(result: Tensor) -> bool:
    if result.dtype == torch.float32:
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return result.dtype in (torch.float16, torch.bfloat16)


def _padded(user: fx.Node, node: Any, rows: int, columns: int) -> fx.Node:
    """Before a transposition, so that both passes come to share one copy."""
    if node.target is aten.permute.default and [*node.args[1]] == [1, 0] and (rows or columns):
        return insert_before(user, node.target, _padded(user, node.args[0], columns, rows), [1, 0])
    sizes = zip(reversed(example(node).shape), (columns, rows), strict=False)
    widths = [width for size, extra in sizes for width in (0, 0 if hint(size) == 1 else extra)]
    if any(widths):
        _sum_padded_columns(node := insert_before(user, aten.constant_pad_nd.default, node, widths))
    return node


def convolve_channels_last(
    graph: fx.Graph, in_torch: Container[fx.Node], device_types: tuple[str, ...]
) -> None:
    """The images stay so from one convolution to the next, and in what the backward pass saves."""
    exposed: set[fx.Node] = set()  # to torch, which relies on their operands' strides
    for node in reversed(graph.nodes):
        if node in in_torch or (aliases(node) and not exposed.isdisjoint(node.users)):
            exposed.add(node)
    follows: set[fx.Node] = set()  # from a convolution
    original: dict[fx.Node, Tensor] = {}  # for the nodes whose strides changed
    for node in [*graph.nodes]:
        if _prefers_channels_last(node, device_types):
            for at, operand in enumerate(node.args[: _CONVOLUTIONS[node.target]]):
                if not is_dense(example(operand), CHANNELS_LAST):
                    form = {"memory_format": torch.channels_last}
                    node.update_arg(at, insert_before(node, aten.clone.default, operand, **form))
        elif node in exposed and not is_part(node):
            _restore_operands(node, original)
            continue
        elif follows.isdisjoint(node.all_input_nodes) or is_write(node):
            continue
        follows.add(node)
        if node.target in RESHAPES:  # the partitioner may yet save it, and so expose it
            _restore_operands(node, original)
        elif isinstance(value := example(node), Tensor):
            if aliases(node) and node.args[0] in original:
                original[node], node.meta["val"] = value, example_result(node)
            elif not aliases(node) and value.ndim == 4 and not is_dense(value, CHANNELS_LAST):
                original[node] = value
                node.meta["val"] = torch.empty_like(value, memory_format=torch.channels_last)


def _restore_operands(node: fx.Node, original: Mapping[fx.Node, Tensor]) -> None:
    for operand in (x for x in node.all_input_nodes if x in original):
        copy = insert_before(operand.next, aten.clone.default, operand)
        copy.meta = {**operand.meta, "val": torch.empty_like(original[operand])}
        node.replace_input_with(operand, copy)


def _prefers_channels_last(node: fx.Node, device_types: tuple[str, ...]) -> bool:
    if node.target not in _CONVOLUTIONS:
        return False
    image: Tensor = example(node.args[0])
    groups = node.args[-1 if node.target is aten.convolution.default else -2]
    is_fast = image.dtype.itemsize == 2 or (image.dtype == torch.float32 and bool(groups == 1))
    return image.ndim == 4 and image.device.type in device_types and is_fast
