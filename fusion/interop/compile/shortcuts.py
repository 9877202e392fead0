"""Cheaper calls for the host. A chain of views into a product can cost it more than the product."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from fusion.interop.compile.aten import TABLE
from fusion.interop.compile.nodes import aliases, aten, example

# The same ops, which the host calls faster by these names.
DIRECT: dict[Any, Callable[..., Tensor]] = {
    aten.mm.default: torch.mm,
    aten.addmm.default: torch.addmm,
    aten.bmm.default: torch.bmm,
    aten.convolution.default: torch.convolution,
}


def view_in_one_step(node: fx.Node) -> tuple[Callable[[Tensor], Tensor], fx.Node] | None:
    """A function that takes this view of its base, and that base. Autograd does not know of it."""
    chain: list[Any] = []
    while node.target in TABLE and aliases(node) and len(node.all_input_nodes) == 1:
        chain.insert(0, node)
        node = node.all_input_nodes[0]
    tensors = example([node, *chain])
    if not (chain and all(map(_is_plain, tensors))):
        return None
    steps = [(each.target, each.args[1:], each.kwargs) for each in chain]

    def step_by_step(tensor: Tensor) -> Tensor:
        for take, arguments, keywords in steps:
            tensor = take(tensor, *arguments, **keywords)
        return tensor

    expected = tensors[0].stride()
    found = step_by_step(torch.empty_strided(tensors[0].shape, expected, device="meta"))
    shape, strides, offset = tuple(found.shape), found.stride(), found.storage_offset()
    reinterpret = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]

    def view(base: Tensor) -> Tensor:
        if base.stride() != expected:  # torch does not promise the strides of its results
            return step_by_step(base)
        return reinterpret(base, shape, strides, offset)

    return view, node


def _is_plain(tensor: Tensor) -> bool:
    is_fixed = all(isinstance(number, int) for number in (*tensor.shape, *tensor.stride()))
    return is_fixed and tensor.is_floating_point() and not tensor.is_neg()
