"""The torch back end: runs a bound graph one node at a time, unfused."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from frontend.dtypes import SIGNED_OF_SIZE, WIDEST, kind_of
from frontend.ir import (
    Constant,
    Dims,
    Graph,
    Input,
    Locate,
    Map,
    Median,
    Node,
    Parameter,
    Reduce,
    Squeeze,
)
from fusion.passes.simplify import median_of_nothing
from fusion.runtime.torch_maps import TORCH_MAPS, extreme


class Evaluator:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        self._graph, self._device = graph, device
        self._last_user = {operand: node for node in graph.nodes for operand in node.operands}
        for output in graph.outputs:
            self._last_user.pop(output.value, None)

    @torch.no_grad()
    def __call__(self, arguments: list[Any]) -> list[Tensor]:
        graph = self._graph
        values: dict[Node, Tensor] = {}
        for node in graph.nodes:
            values[node] = self._evaluate(node, [values[o] for o in node.operands], arguments)
            for operand in {o for o in node.operands if self._last_user.get(o) is node}:
                del values[operand]
        # Copies first: a value may be a view of an input, or of another output.
        results = [values[output.value].detach().clone() for output in graph.outputs]
        with torch.inference_mode():  # like a kernel, this writes any tensor
            for output, result in zip(graph.outputs, results, strict=True):
                if output.destination is not None:
                    arguments[output.destination].copy_(result)
        places = arguments + results
        return [places[position] for position in graph.returns]

    def _evaluate(self, node: Node, operands: Sequence[Tensor], arguments: list[Any]) -> Tensor:
        match node.op:
            case Input(position) if isinstance(arguments[position], Tensor):
                return arguments[position].to(self._device)
            case Input(position):
                return self._number(arguments[position], node)
            case Constant(value) | Parameter(value):
                return self._number(value, node)
            case Map("cast"):
                return operands[0].to(node.dtype)
            case Map(name):
                function: Callable[..., Tensor] = TORCH_MAPS.get(name) or getattr(torch, name)
                return function(*operands)
            case Squeeze():
                return operands[0].reshape(node.shape)
            case Reduce(dims, combine="add"):
                return _rows(operands[0], dims).sum(-1, dtype=node.dtype).reshape(node.shape)
            case Reduce(dims, combine=combine):
                return extreme(_rows(operands[0], dims), combine).reshape(node.shape)
            case Median() if node.fold_length == 0:
                return self._number(median_of_nothing(node.dtype), node)
            case Median(dims):
                return _median(_rows(operands[0], dims)).reshape(node.shape)
            case Locate(dims):
                row, wanted = (_bits(_rows(operand, dims)) for operand in operands)
                return _first(row == wanted).reshape(node.shape)
        raise AssertionError(f"{node.op} is not in a bound graph")

    def _number(self, value: Any, node: Node) -> Tensor:
        wide = torch.full(node.shape, value, dtype=WIDEST[kind_of(node.dtype)], device=self._device)
        return wide.to(node.dtype)


def _rows(tensor: Tensor, dims: Dims) -> Tensor:
    """With `dims` flattened into one last dim."""
    if not dims:
        return tensor.unsqueeze(-1)
    return tensor.movedim(dims, tuple(range(-len(dims), 0))).flatten(-len(dims))


def _bits(tensor: Tensor) -> Tensor:
    return tensor.resolve_neg().view(SIGNED_OF_SIZE[tensor.dtype.itemsize])


def _first(found: Tensor) -> Tensor:
    return found.to(torch.uint8).argmax(-1, keepdim=True)


def _median(rows: Tensor) -> Tensor:
    ordered = rows.to(torch.uint8) if rows.dtype == torch.bool else rows
    value = ordered.median(-1, keepdim=True).values
    return _bits(rows).gather(-1, _first((ordered == value) | ordered.isnan())).view(rows.dtype)
