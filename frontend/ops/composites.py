"""Softmax, the norms and gelu: computed in Float or Double, returned in the operand's dtype.

The compiler recognises these very forms, and on long rows takes a maximum and the sum of
exponentials that depends on it in one pass.
"""

import math
from collections.abc import Sequence

import torch

from frontend.builder import Builder
from frontend.dtypes import FLOATS, DataType, Kind, arithmetic_dtype, kind_of, optional_dtype
from frontend.errors import FusionError
from frontend.ir import Dims, Node
from frontend.ops.base import check_kind
from frontend.ops.moments import mean_of
from frontend.ops.reductions import FoldFamily, named_dims
from frontend.pointwise.composed import is_infinite
from frontend.sized import EndsIn
from frontend.values import Operand, ShapeLike, TensorView

GELU_CUBIC = 0.044715


class CompositeOps(FoldFamily):
    def softmax(
        self,
        arg: TensorView,
        dim: int | Sequence[int],
        dtype: DataType | torch.dtype | None = None,
    ) -> TensorView:
        """`exp(arg) / sum(exp(arg))` along `dim`, with `arg` cast to `dtype` first."""
        build, x, result = self._widened("softmax", arg, dtype)
        dims = named_dims("softmax", dim, x)
        powers = build.map("exp", build.map("sub", x, _peak(build, x, dims)))
        shares = build.map("div", powers, build.reduce("add", powers, dims))
        return self._tensor(build.cast(shares, result))

    def log_softmax(
        self,
        arg: TensorView,
        dim: int | Sequence[int],
        dtype: DataType | torch.dtype | None = None,
    ) -> TensorView:
        """`arg - log(sum(exp(arg)))` along `dim`, with `arg` cast to `dtype` first."""
        build, x, result = self._widened("log_softmax", arg, dtype)
        dims = named_dims("log_softmax", dim, x)
        shifted = build.map("sub", x, _peak(build, x, dims))
        logs = build.map("sub", shifted, _log_sum_exp(build, shifted, dims))
        return self._tensor(build.cast(logs, result))

    def logsumexp(
        self, arg: TensorView, dim: int | Sequence[int], keepdim: bool = False
    ) -> TensorView:
        """`log(sum(exp(arg)))` over `dim`, without overflow. Bool and ints give Float."""
        is_whole = kind_of(self._tensor_node("logsumexp", arg).dtype) <= Kind.INT
        build, x, result = self._widened("logsumexp", arg, torch.float32 if is_whole else None)
        dims = named_dims("logsumexp", dim, x)
        peak = _peak(build, x, dims)
        # An infinite shift would turn its own element into NaN.
        shift = build.map("where", is_infinite(build, peak), build.constant(0.0, x.dtype), peak)
        total = build.map("add", _log_sum_exp(build, build.map("sub", x, shift), dims), shift)
        return self._folded("logsumexp", build.cast(total, result), dims, keepdim)

    def layer_norm(
        self,
        arg: TensorView,
        normalized_shape: ShapeLike,
        weight: TensorView | None = None,
        bias: TensorView | None = None,
        eps: Operand = 1e-5,
    ) -> TensorView:
        """`(arg - mean) / sqrt(var + eps) * weight + bias` over the last dims."""
        return self._norm("layer_norm", arg, normalized_shape, weight, bias, eps, is_centred=True)

    def rms_norm(
        self,
        arg: TensorView,
        normalized_shape: ShapeLike,
        weight: TensorView | None = None,
        eps: Operand | None = None,
    ) -> TensorView:
        """`arg / sqrt(mean(arg**2) + eps) * weight` over the last dims.

        By default `eps` is the machine epsilon of the dtype in which that is computed.
        """
        if eps is None:
            eps = torch.finfo(self._widened("rms_norm", arg)[1].dtype).eps
        return self._norm("rms_norm", arg, normalized_shape, weight, None, eps, is_centred=False)

    def gelu(self, arg: TensorView, approximate: str = "none") -> TensorView:
        """`arg` times the normal distribution function of it, exactly or by `"tanh"`."""
        build, x, result = self._widened("gelu", arg)
        if not isinstance(approximate, str):
            raise TypeError(f"gelu: approximate must be a str; got {approximate!r}")

        def times(factor: float, node: Node) -> Node:
            return build.map(
                "mul", build.cast(build.constant(factor, torch.float64), x.dtype), node
            )

        if approximate == "none":
            gate = build.map("erfc", times(-math.sqrt(0.5), x))  # 1 + erf would cancel below 0
        elif approximate == "tanh":
            cube = build.map("mul", build.map("mul", x, x), x)
            inner = times(math.sqrt(2 / math.pi), build.map("add", x, times(GELU_CUBIC, cube)))
            gate = build.map("add", build.constant(1.0, x.dtype), build.map("tanh", inner))
        else:
            raise FusionError(f'gelu: approximate must be "none" or "tanh"; got {approximate!r}')
        return self._tensor(build.cast(build.map("mul", times(0.5, x), gate), result))

    def _widened(
        self, op: str, arg: TensorView, dtype: object = None
    ) -> tuple[Builder, Node, torch.dtype]:
        """`arg` in the dtype to compute in, and the dtype to return."""
        build, node = self._builder(op), self._tensor_node(op, arg)
        node = build.cast(node, optional_dtype(op, dtype) or node.dtype)
        check_kind(op, kind_of(node.dtype), FLOATS, node)
        return build, build.cast(node, arithmetic_dtype(node.dtype)), node.dtype

    def _norm(
        self,
        op: str,
        arg: TensorView,
        normalized_shape: ShapeLike,
        weight: TensorView | None,
        bias: TensorView | None,
        eps: Operand,
        is_centred: bool,
    ) -> TensorView:
        build, x, result = self._widened(op, arg)
        sizes = self._sizes(op, "normalized_shape", normalized_shape)
        if not sizes:
            raise FusionError(f"{op}: normalized_shape must hold at least one size; got []")
        epsilon = self._real_scalar(op, "eps", eps)
        x = build.apply(EndsIn("arg"), x, *sizes)
        dims = tuple(range(arg.ndim - len(sizes), arg.ndim))
        if is_centred:
            x = build.map("sub", x, mean_of(build, x, dims))
        power = mean_of(build, build.map("mul", x, x), dims)
        scale = build.map("rsqrt", build.map("add", power, build.cast(epsilon, x.dtype)))
        x = build.map("mul", x, scale)
        for name, tensor, combine in (("weight", weight, "mul"), ("bias", bias, "add")):
            if tensor is not None:
                node = self._tensor_node(op, tensor, name)
                check_kind(op, kind_of(node.dtype), FLOATS, node)
                if tensor.ndim != len(sizes):
                    raise FusionError(
                        f"{op}: {name} must have rank {len(sizes)}, as normalized_shape does; "
                        f"got shape {list(node.shape)}"
                    )
                node = build.apply(EndsIn(name), node, *sizes)
                x = build.map(combine, x, build.cast(node, x.dtype))
        return self._tensor(build.cast(x, result))


def _peak(build: Builder, x: Node, dims: Dims) -> Node:
    return build.reduce("maximum", x, dims, allow_empty=True)


def _log_sum_exp(build: Builder, shifted: Node, dims: Dims) -> Node:
    return build.map("log", build.reduce("add", build.map("exp", shifted), dims))
