"""`torch.quantile` as one op. AOTAutograd would turn it into a sort of each row."""

from typing import Any

import torch
from torch import Tensor, fx

_TARGETS = (torch.quantile, Tensor.quantile, "quantile")
_NUMPY_NAMES = {"a": "input", "x": "input", "axis": "dim", "keepdims": "keepdim"}


def keep_quantiles_whole(module: fx.GraphModule, device_types: tuple[str, ...]) -> None:
    """In Dynamo's graph, for tensors on these devices."""
    for graph_module in (each for each in module.modules() if isinstance(each, fx.GraphModule)):
        for node in graph_module.graph.nodes:
            is_call = node.op in ("call_function", "call_method") and node.target in _TARGETS
            if is_call and _can_replace(node.meta["example_value"], device_types):
                node.op, node.target = "call_function", _quantile
                node.kwargs = {_NUMPY_NAMES.get(key, key): x for key, x in node.kwargs.items()}
                graph_module.recompile()


def _can_replace(result: Tensor, device_types: tuple[str, ...]) -> bool:
    """The transforms of `torch.func` have no rule for our op."""
    is_transformed = torch._C._functorch.is_functorch_wrapped_tensor(result)
    return result.device.type in device_types and not is_transformed


def _quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
) -> Tensor:
    if out is not None or getattr(q, "requires_grad", False):
        return torch.quantile(input, q, dim, keepdim, interpolation=interpolation, out=out)
    if not isinstance(q, Tensor):
        q = input.new_full((), q, dtype=torch.float64)
    if dim is None or not input.ndim:
        result = quantiles(input.reshape(-1), q.reshape(-1), 0, interpolation)
        return result.reshape((*q.shape, *[1] * input.ndim * keepdim))
    dim %= input.ndim
    result = quantiles(input, q.reshape(-1), dim, interpolation)
    result = result if keepdim else result.squeeze(dim + 1)
    return result if q.ndim else result.squeeze(0)


@torch.library.custom_op("fusion::quantile", mutates_args=())
def quantiles(x: Tensor, q: Tensor, dim: int, interpolation: str) -> Tensor:
    """With `dim` kept, and a first dim for the 1-d `q`, which lies innermost as in torch."""
    found = x.quantile(q.to(x.dtype), dim, keepdim=True, interpolation=interpolation)
    return _empty_result(x, q, dim, interpolation).copy_(found)


def _empty_result(x: Tensor, q: Tensor, dim: int, interpolation: str) -> Tensor:
    return x.new_empty((*x.shape[:dim], 1, *x.shape[dim + 1 :], *q.shape)).movedim(-1, 0)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, q, ctx.dim, ctx.interpolation = inputs
    ctx.save_for_backward(x, q)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """It goes to the elements that a stable sort puts at the ranks, as in torch."""
    x, q = ctx.saved_tensors
    last = x.shape[ctx.dim] - 1
    place = (q.double() * last).reshape(-1, *[1] * x.ndim)
    ranks = {"lower": place.floor(), "higher": place.ceil(), "nearest": place.round()}
    weights: dict[str, Any] = {ctx.interpolation: 1}
    if ctx.interpolation not in ranks:
        share = place.frac().to(x.dtype) if ctx.interpolation == "linear" else 0.5
        weights = {"lower": 1 - share, "higher": share}
    total = torch.zeros_like(x)
    for how, weight in weights.items():
        value = quantiles(x, q, ctx.dim, how)
        is_tied = (x == value) | (x.isnan() & value.isnan())
        below = (~(x >= value) & ~x.isnan()).sum(ctx.dim + 1, keepdim=True)
        among_ties = torch.where(value.isnan(), last, ranks[how].long()) - below
        is_hit = is_tied & (is_tied.cumsum(ctx.dim + 1, dtype=torch.int32) == among_ties + 1)
        total = total + torch.where(is_hit, gradient * weight, 0).sum(0)
    return total, None, None, None


quantiles.register_fake(_empty_result)
quantiles.register_autograd(_backward, setup_context=_save)
