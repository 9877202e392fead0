"""Running sums, products and extremes."""

import torch

from frontend.arguments import as_int, wrap_dim
from frontend.dtypes import DATA_TYPES, arithmetic_dtype, kind_of
from frontend.errors import FusionError
from frontend.ir import Combine
from frontend.ops.base import OpFamily, check_real
from frontend.values import Operand, TensorView


class ScanOps(OpFamily):
    def cumsum(self, arg: TensorView, dim: int, init: Operand | None = None) -> TensorView:
        """Each element plus all before it along `dim`, and `init`. Only Bool is widened."""
        return self._scan("cumsum", "add", arg, dim, init)

    def cumprod(self, arg: TensorView, dim: int, init: Operand | None = None) -> TensorView:
        """Each element times all before it along `dim`, and `init`. Only Bool is widened."""
        return self._scan("cumprod", "mul", arg, dim, init)

    def cummin(self, arg: TensorView, dim: int, init: Operand | None = None) -> TensorView:
        """The least value so far along `dim`, `init` included. NaN propagates."""
        return self._scan("cummin", "minimum", arg, dim, init)

    def cummax(self, arg: TensorView, dim: int, init: Operand | None = None) -> TensorView:
        """The greatest value so far along `dim`, `init` included. NaN propagates."""
        return self._scan("cummax", "maximum", arg, dim, init)

    def _scan(
        self, op: str, combine: Combine, arg: TensorView, dim: int, init: Operand | None
    ) -> TensorView:
        build, node = self._builder(op), self._tensor_node(op, arg)
        if combine in ("minimum", "maximum"):
            check_real(op, node)
        elif node.dtype == torch.bool:
            node = build.cast(node, torch.int64)
        dim = wrap_dim(op, as_int(op, "dim", dim), arg.ndim)
        result = build.scan(combine, build.cast(node, arithmetic_dtype(node.dtype)), dim)
        if init is not None:
            first = self._scalar_node(op, "init", init)
            if kind_of(first.dtype) > kind_of(node.dtype):
                raise FusionError(
                    f"{op}: init must not be of a higher kind than the tensor; "
                    f"got a {kind_of(first.dtype)} init for {DATA_TYPES[node.dtype].name}"
                )
            result = build.map(combine, build.cast(first, result.dtype), result)
        return self._tensor(build.cast(result, node.dtype))
