"""Aligns the rows of large matrix products to 16 bytes, or they would run several times slower.

A vocabulary of 50,257 needs it. The copies that this adds fuse with their neighbours.
"""

import math
from typing import Any

import torch
from torch import Tensor, fx

from fusion.interop.compile.nodes import (
    arguments_of,
    aten,
    example,
    hint,
    insert_before,
    is_dense,
    order_in_memory,
)
from fusion.interop.compile.support import Support
from fusion.schedule.layout import VECTOR_BYTES

# From about here on, a product takes several times as long as the copies that pad it; not swept.
SMALLEST_SIDE = 256
FEWEST_MULTIPLICATIONS = 2**29


def align_products(graph: fx.Graph, support: Support) -> None:
    products = [x for x in graph.nodes if x.target in (aten.mm.default, aten.addmm.default)]
    products = [x for x in products if example(x).device.type in support.device_types]
    if not any(any(_missing(node)) for node in products):
        return
    exposed = support.left_to_torch(graph).seen
    for node in products:
        m, k, n = _missing(node)
        if n and not (m or k or exposed.isdisjoint(node.users)) and _is_linear(node):
            node.replace_all_uses_with(_without_padding(node))
        elif m or k or n:
            node.replace_all_uses_with(_with_padding(node, m, k, n))


def _missing(node: fx.Node) -> list[int]:
    """What m, k and n lack of whole words, where that matters."""
    result, left, right = example([node, *node.args[-2:]])
    sizes = [*left.shape, result.shape[1]]
    hints = [*map(hint, sizes)]
    is_large = min(hints) >= SMALLEST_SIDE and math.prod(hints) >= FEWEST_MULTIPLICATIONS
    if not (is_large and _uses_tensor_cores(result)):
        return [0, 0, 0]
    innermost = {order_in_memory(left)[-1], 1 + order_in_memory(right)[-1], 2}
    word = VECTOR_BYTES // result.dtype.itemsize
    return [
        -size % word if at in innermost and isinstance(size, int) else 0
        for at, size in enumerate(sizes)
    ]


def _with_padding(node: fx.Node, m: int, k: int, n: int) -> fx.Node:
    """Later kernels read the result where it lies."""
    *bias, a, b = node.args
    assert callable(node.target)
    operands = [_padded(node, *each) for each in [*((x, m, n) for x in bias), (a, m, k), (b, k, n)]]
    new = insert_before(node, node.target, *operands, **node.kwargs)
    for dim in [0] * bool(m) + [1] * bool(n):
        new = insert_before(node, aten.slice.Tensor, new, dim, 0, example(node).shape[dim])
    if n:
        return insert_before(node, aten.clone.default, new)
    if m:  # To autograd it must be no view, or the caller could not change it in place.
        return insert_before(node, aten._unsafe_view.default, new, [len(example(new)), -1])
    return new


def _is_linear(node: fx.Node) -> bool:
    *bias, a, b = example(node.args)
    has_rows = is_dense(a, (0, 1)) and is_dense(b, (1, 0)) and isinstance(b.shape[0], int)
    return has_rows and not node.kwargs and all(str(x.shape) == str(b.shape[1:]) for x in bias)


def _without_padding(node: fx.Node) -> fx.Node:
    """For a result that torch or the caller needs dense. A bias becomes one more row of weights."""
    *bias, a, b = node.args
    weight = insert_before(node, aten.permute.default, b, [1, 0])
    if bias:
        word = VECTOR_BYTES // example(node).dtype.itemsize
        column = insert_before(node, aten.unsqueeze.default, *bias, 1)
        column = insert_before(node, aten.constant_pad_nd.default, column, [0, word - 1])
        weight = insert_before(node, aten.cat.default, [weight, column], 1)
        a = insert_before(node, aten.constant_pad_nd.default, a, [0, word], 1)
    return insert_before(node, torch.ops.fusion.odd_mm.default, a, weight)


@torch.library.custom_op("fusion::odd_mm", mutates_args=())
def _odd_mm(a: Tensor, weight: Tensor) -> Tensor:
    """`a @ weight.T`. Rows that lie a word's count apart are aligned alike, from some column on."""
    result, word = _empty_result(a, weight), VECTOR_BYTES // a.dtype.itemsize
    width = len(weight)
    for ends in (slice(None, word), slice(-word, None)):
        torch.mm(a, weight[ends].T, out=result[:, ends])
    for row in range(word):
        first = -row * width % word
        body = slice(first, width - (width - first) % word)
        torch.mm(a[row::word], weight[body].T, out=result[row::word, body])
    return result


def _empty_result(a: Tensor, weight: Tensor) -> Tensor:
    return a.new_empty((a.shape[0], weight.shape[0]))


_odd_mm.register_fake(_empty_result)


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
