"""Chains of views as strides over the memory of what they start from."""

from typing import NamedTuple

import torch
from torch import Tensor

from frontend.ir import Arrange, Expand, Node, Permute, Reshape, Shape, View, Window


class Strided(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]
    offset: int  # in elements, from the first of the tensor that it views

    def of(self, tensor: Tensor) -> Tensor:
        offset = tensor.storage_offset() + self.offset
        return tensor.detach().as_strided(self.shape, self.strides, offset)


def view_base(node: Node) -> Node:
    return _chain(node)[-1]


def as_strided(node: Node, base_strides: tuple[int, ...]) -> Strided | None:
    """None if no strides describe it."""
    *chain, first = _chain(node)
    view = base = torch.empty_strided(first.shape, base_strides, dtype=torch.uint8, device="meta")
    for step in reversed(chain):
        view = apply_view(step, view)
        if view.untyped_storage() is not base.untyped_storage():
            return None
    return Strided(tuple(view.shape), view.stride(), int(view.storage_offset()))


def _chain(node: Node) -> list[Node]:
    chain = [node]
    while isinstance(chain[-1].op, View) and not isinstance(chain[-1].op, Arrange):
        chain.append(chain[-1].operands[0])
    return chain


def apply_view(node: Node, tensor: Tensor) -> Tensor:
    """In torch, which copies where no strides describe the result."""
    match node.op:
        case Reshape():
            return tensor.reshape(node.shape)
        case Expand():
            return tensor.expand(node.shape)
        case Permute(dims):
            return tensor.permute(dims)
        case Window(starts, steps):
            spans = []
            for start, step, size in zip(starts, steps, node.shape, strict=True):
                lowest = min(start, start + step * (size - 1)) if size else 0
                spans.append(slice(lowest, lowest + abs(step) * size, abs(step)))
            backwards = [dim for dim, step in enumerate(steps) if step < 0]
            return tensor[tuple(spans)].flip(backwards) if backwards else tensor[tuple(spans)]
    raise AssertionError(f"{node.op} is not a view")
