"""The torch back end: runs a bound graph one node at a time, unfused."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from frontend.arguments import check_index
from frontend.builder import identity_of
from frontend.dtypes import WIDEST, converted, is_float8, kind_of
from frontend.errors import blaming
from frontend.ir import (
    ArgExtreme,
    Arrange,
    Cat,
    Combine,
    Constant,
    Dims,
    Gather,
    Graph,
    Input,
    InRange,
    Iota,
    Kth,
    LibraryCall,
    Locate,
    Map,
    Median,
    Node,
    Overwrite,
    Pad,
    Parameter,
    Quantile,
    Reduce,
    Scan,
    Shape,
    Top,
    View,
)
from frontend.shapes import with_size
from frontend.torch_maps import apply_map, extreme, filled
from fusion.passes.simplify import median_of_nothing
from fusion.runtime import torch_order as order
from fusion.runtime.library import call_library
from fusion.schedule.strided import apply_view


class Evaluator:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        self._graph, self._device = graph, device
        self._last_user = {operand: node for node in graph.nodes for operand in node.operands}
        for output in graph.outputs:
            self._last_user.pop(output.value, None)
        self._siblings: defaultdict[Hashable, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if isinstance(node.op, LibraryCall):
                self._siblings[node.op.shared_by(node)].append(node)

    @torch.no_grad()
    def __call__(self, arguments: list[Any]) -> list[Tensor]:
        graph = self._graph
        values: dict[Node, Tensor] = {}
        for node in graph.nodes:
            if node not in values:
                with blaming(node.statement):
                    values |= self._results(node, [values[o] for o in node.operands], arguments)
            for operand in {o for o in node.operands if self._last_user.get(o) is node}:
                del values[operand]
        # Copies first: a value may be a view of an input, or of another output.
        results = [_copy(output.value, values[output.value]) for output in graph.outputs]
        with torch.inference_mode():  # like a kernel, this writes any tensor
            for output, result in zip(graph.outputs, results, strict=True):
                if output.destination is not None:
                    arguments[output.destination].copy_(result)
        places = arguments + results
        return [places[position] for position in graph.returns]

    def _results(
        self, node: Node, operands: Sequence[Tensor], arguments: list[Any]
    ) -> dict[Node, Tensor]:
        """Of this node, and of the others that its call of torch gives."""
        if not isinstance(node.op, LibraryCall):
            return {node: self._evaluate(node, operands, arguments)}
        results, found = call_library(node.op, operands), {}
        for each in self._siblings[node.op.shared_by(node)]:
            assert isinstance(each.op, LibraryCall)
            result = results[each.op.result]
            found[each] = filled(each, 0, self._device) if result is None else result
            if each.op.like is not None:
                like = torch.empty_like(operands[each.op.like])
                found[each] = like.copy_(found[each])
        return found

    def _evaluate(self, node: Node, operands: Sequence[Tensor], arguments: list[Any]) -> Tensor:
        match node.op:
            case Input(position) if isinstance(arguments[position], Tensor):
                return arguments[position].to(self._device)
            case Input(position):
                return filled(node, arguments[position], self._device)
            case Constant(value) | Parameter(value):
                return filled(node, value, self._device)
            case Iota():
                return torch.arange(node.numel, dtype=node.dtype, device=self._device).view(
                    node.shape
                )
            case Map():
                return apply_map(node, operands)
            case View() if is_float8(node.dtype):
                return apply_view(node, order.as_bits(operands[0])).view(node.dtype)
            case View():
                return apply_view(node, operands[0])
            case Pad(before):
                return _padded(operands[0], operands[1], before, node.shape)
            case Cat(dim):
                return torch.cat(list(operands), dim)
            case Scan(dim, combine):
                return _scan(operands[0], dim, combine)
            case Reduce(combine=combine) if node.fold_length == 0:
                return filled(node, identity_of(combine, node.dtype), self._device)
            case Reduce(dims, combine=combine):
                return _reduce(_rows(operands[0], dims), combine).reshape(node.shape)
            case ArgExtreme(dims, combine=combine):
                rows = _rows(operands[0], dims)
                return order.first_equal(rows, extreme(rows, combine)[..., None]).reshape(
                    node.shape
                )
            case Median() if node.fold_length == 0:
                return filled(node, median_of_nothing(node.dtype), self._device)
            case Median(dims, skips_nan=skips_nan):
                return order.median(_rows(operands[0], dims), skips_nan).reshape(node.shape)
            case Kth(dims, rank=rank):
                return order.kth(_rows(operands[0], dims), rank).reshape(node.shape)
            case Quantile(dims, interpolation=how):
                rows = _rows(operands[0], dims)
                return order.quantile(rows, operands[1], how, node.dtype).reshape(node.shape)
            case Top(()):
                return filled(node, 0, self._device)
            case Top((dim,), descending=descending):
                return order.argsort(operands[0], dim, descending).narrow(dim, 0, node.shape[dim])
            case Gather(dim):
                x = operands[0].expand(with_size(node.shape, dim, operands[0].shape[dim]))
                return order.take(x, operands[1].expand(node.shape), dim)
            case InRange():
                index, size = operands[0], int(operands[1])
                for end in index.aminmax() if index.numel() else ():
                    check_index(node.origin, int(end), size)
                return filled(node, True, self._device)
            case Overwrite(dim, accumulates):
                return _overwritten(*operands, dim=dim, accumulates=accumulates)
            case Locate(dims):
                return order.first_equal(*(_rows(x, dims) for x in operands)).reshape(node.shape)
        raise AssertionError(f"{node.op} is not in a bound graph")


def _copy(value: Node, tensor: Tensor) -> Tensor:
    if not isinstance(value.op, Arrange) or not value.op.order:
        return tensor.detach().clone()
    dense = torch.empty_permuted(
        value.shape, value.op.order, dtype=value.dtype, device=tensor.device
    )
    return dense.copy_(tensor)


def _padded(tensor: Tensor, ground: Tensor, before: Sequence[int], shape: Shape) -> Tensor:
    result = overlap = ground.expand(shape).clone()
    for dim, shift in enumerate(before):
        start, end = max(shift, 0), min(shift + tensor.shape[dim], shape[dim])
        if end <= start:
            return result
        overlap = overlap.narrow(dim, start, end - start)
        tensor = tensor.narrow(dim, start - shift, end - start)
    overlap.copy_(tensor)
    return result


def _overwritten(
    base: Tensor, values: Tensor, positions: Tensor, *, dim: int, accumulates: bool
) -> Tensor:
    if not accumulates:
        bits = order.as_bits(base).scatter(dim, positions.expand_as(values), order.as_bits(values))
        return bits.view(base.dtype)
    wide = WIDEST[kind_of(values.dtype)]  # torch adds one term after another
    total = base.to(wide).index_put([positions.flatten()], values.to(wide), accumulate=True)
    return converted(total, values.dtype)


def _scan(tensor: Tensor, dim: int, combine: Combine) -> Tensor:
    if combine in ("add", "mul"):
        return (torch.cumsum if combine == "add" else torch.cumprod)(
            tensor, dim, dtype=tensor.dtype
        )
    running = torch.cummin if combine == "minimum" else torch.cummax
    result = running(tensor, dim).values
    if not tensor.is_floating_point():
        return result
    # Torch does not order zeros. The extreme's sign is the extreme of the signs.
    return result.copysign(running(torch.where(tensor.signbit(), -1, 1), dim).values)


def _reduce(rows: Tensor, combine: Combine) -> Tensor:
    if combine in ("add", "mul"):
        return (torch.sum if combine == "add" else torch.prod)(rows, -1, dtype=rows.dtype)
    return extreme(rows, combine)


def _rows(tensor: Tensor, dims: Dims) -> Tensor:
    """With `dims` flattened into one last dim."""
    if not dims:
        return tensor.unsqueeze(-1)
    return tensor.movedim(dims, tuple(range(-len(dims), 0))).flatten(-len(dims))
