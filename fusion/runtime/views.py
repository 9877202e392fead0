"""Results that are views of an input: they share its memory and cost no kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from frontend.ir import (
    Arrange,
    Expand,
    Graph,
    Input,
    Node,
    Output,
    Permute,
    Reshape,
    Shape,
    View,
    Window,
)
from fusion.runtime.facts import TensorFacts


@dataclass(frozen=True)
class InputView:
    position: int
    shape: Shape
    strides: tuple[int, ...]
    offset: int  # in elements, from the input's first

    def of(self, tensor: Tensor) -> Tensor:
        offset = tensor.storage_offset() + self.offset
        return tensor.detach().as_strided(self.shape, self.strides, offset)


Views = list[tuple[InputView, list[int]]]  # each with its places among the results


def split_off_views(graph: Graph, unchanged: Mapping[int, TensorFacts]) -> tuple[Graph, Views]:
    """Drop the outputs that are views of these inputs. The graph returns the inputs instead."""
    first = len(graph.inputs)
    outputs: list[Output] = []
    moved: dict[int, int] = {}
    views: Views = []
    for position, output in enumerate(graph.outputs, start=first):
        if output.destination is None and (view := _as_view(output.value, unchanged)):
            moved[position] = view.position
            views.append(
                (view, [place for place, at in enumerate(graph.returns) if at == position])
            )
        else:
            moved[position] = first + len(outputs)
            outputs.append(output)
    returns = tuple(moved.get(at, at) for at in graph.returns)
    return replace(graph, outputs=tuple(outputs), returns=returns), views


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


def _as_view(node: Node, inputs: Mapping[int, TensorFacts]) -> InputView | None:
    chain = []
    while isinstance(node.op, View) and not isinstance(node.op, Arrange):
        chain.append(node)
        node = node.operands[0]
    if not chain or not isinstance(node.op, Input) or node.op.position not in inputs:
        return None
    facts = inputs[node.op.position]
    view = base = torch.empty_strided(facts.shape, facts.strides, dtype=torch.uint8, device="meta")
    for step in reversed(chain):
        view = apply_view(step, view)
        if view.untyped_storage() is not base.untyped_storage():
            return None
    return InputView(node.op.position, tuple(view.shape), view.stride(), int(view.storage_offset()))
