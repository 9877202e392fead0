"""Where a 16-bit value is rounded, as in eager torch. Elsewhere it stays Float inside a region."""

from collections.abc import Container

import torch
from torch import fx

from fusion.interop.compile.aten import TABLE
from fusion.interop.compile.nodes import aten, is_library_call, is_part, is_write, tensors_of

_DECISIVE = "fusion_decisive"


def mark_decisive(graph: fx.Graph, in_torch: Container[fx.Node]) -> None:
    """All that leads to a comparison, a selection, an int or an op that we do not know.

    It takes both passes at once: the backward pass of `amax` looks for the saved maximum among
    values that it computes again, and must find it.
    """
    for node in reversed(graph.nodes):
        if node.op != "call_function" or is_library_call(node) or not tensors_of(node):
            continue
        if is_part(node) or is_write(node):
            is_smooth = True
        else:
            is_smooth = node not in in_torch and TABLE[node.target].is_smooth
            is_smooth &= all(_has_16_bits_or_more(x.dtype) for x in tensors_of(node))
        if _DECISIVE in node.meta or not is_smooth:
            for operand in node.all_input_nodes:
                operand.meta[_DECISIVE] = True


def must_round(node: fx.Node) -> bool:
    """Also what the user casts, or writes into another tensor."""
    written = str(node.meta.get("original_aten", node.target))  # FX copies the op
    is_cast = written == "aten._to_copy.default" or node.target is aten.copy.default
    return is_cast or _DECISIVE in node.meta or any(map(is_write, node.users))


def _has_16_bits_or_more(dtype: torch.dtype) -> bool:
    return (dtype.is_floating_point or dtype.is_complex) and dtype.itemsize > 1
