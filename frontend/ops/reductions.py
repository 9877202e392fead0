"""Sums, products and extremes over any dims."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from frontend.arguments import as_dims, as_flag, listed_dims
from frontend.dtypes import DataType, Kind, kind_of, optional_dtype
from frontend.errors import FusionError
from frontend.ir import Combine, Dims, Node
from frontend.ops.base import OpFamily, check_real
from frontend.values import TensorView

DimsLike = int | Sequence[int] | None


class MinMax(NamedTuple):
    min: TensorView
    max: TensorView


class FoldFamily(OpFamily):
    def _folded(self, op: str, node: Node, dims: Dims, keepdim: object) -> TensorView:
        keep = as_flag(op, "keepdim", keepdim)
        return self._tensor(node if keep else self._builder(op).squeeze(node, dims))


class ReductionOps(FoldFamily):
    def sum(
        self,
        arg: TensorView,
        dims: DimsLike | DataType | torch.dtype = None,
        keepdim: bool = False,
        dtype: DataType | torch.dtype | None = DataType.Null,
        *,
        dim: DimsLike = None,
    ) -> TensorView:
        """The sum over `dims` (or `dim`; all by default), with `arg` cast to `dtype` first.

        Without a dtype, Bool and ints give Int. Half and BFloat16 accumulate in Float.
        """
        return self._reduction("sum", "add", arg, dims, keepdim, dtype, dim)

    def prod(
        self,
        arg: TensorView,
        dims: DimsLike | DataType | torch.dtype = None,
        keepdim: bool = False,
        dtype: DataType | torch.dtype | None = DataType.Null,
        *,
        dim: DimsLike = None,
    ) -> TensorView:
        """The product, with the arguments and the dtypes of `sum`."""
        return self._reduction("prod", "mul", arg, dims, keepdim, dtype, dim)

    def min(
        self,
        arg: TensorView,
        dims: DimsLike | DataType | torch.dtype = None,
        keepdim: bool = False,
        dtype: DataType | torch.dtype | None = DataType.Null,
        *,
        dim: DimsLike = None,
    ) -> TensorView:
        """As `amin`, with the dims of `sum`. Of nothing, the dtype's highest value."""
        return self._reduction("min", "minimum", arg, dims, keepdim, dtype, dim)

    def max(
        self,
        arg: TensorView,
        dims: DimsLike | DataType | torch.dtype = None,
        keepdim: bool = False,
        dtype: DataType | torch.dtype | None = DataType.Null,
        *,
        dim: DimsLike = None,
    ) -> TensorView:
        """As `amax`, with the dims of `sum`. Of nothing, the dtype's lowest value."""
        return self._reduction("max", "maximum", arg, dims, keepdim, dtype, dim)

    def amin(self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False) -> TensorView:
        """The least value over `dim` (all by default). NaN propagates."""
        return self._extreme("amin", "minimum", arg, dim, keepdim)

    def amax(self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False) -> TensorView:
        """The greatest value over `dim` (all by default). NaN propagates."""
        return self._extreme("amax", "maximum", arg, dim, keepdim)

    def aminmax(self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False) -> MinMax:
        """`amin` and `amax`, from one read."""
        return MinMax(
            self._extreme("aminmax", "minimum", arg, dim, keepdim),
            self._extreme("aminmax", "maximum", arg, dim, keepdim),
        )

    def argmin(self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False) -> TensorView:
        """The index of the first NaN, or else of the first least value, in row-major order."""
        return self._arg_extreme("argmin", "minimum", arg, dim, keepdim)

    def argmax(self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False) -> TensorView:
        """The index of the first NaN, or else of the first greatest value, in row-major order."""
        return self._arg_extreme("argmax", "maximum", arg, dim, keepdim)

    def any(self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False) -> TensorView:
        """Whether some element over `dim` (all by default) is not zero."""
        return self._truth("any", "maximum", arg, dim, keepdim)

    def all(self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False) -> TensorView:
        """Whether no element over `dim` (all by default) is zero."""
        return self._truth("all", "minimum", arg, dim, keepdim)

    def _reduction(
        self,
        op: str,
        combine: Combine,
        arg: TensorView,
        dims: DimsLike | DataType | torch.dtype,
        keepdim: bool,
        dtype: DataType | torch.dtype | None,
        dim: DimsLike,
    ) -> TensorView:
        build, node = self._builder(op), self._tensor_node(op, arg)
        if isinstance(dims, DataType | torch.dtype):
            dims, dtype = None, dims
        if dims is not None and dim is not None:
            raise TypeError(f"{op}: takes dim or dims, not both; got {dim!r} and {dims!r}")
        dims = dim if dims is None else dims
        if dims is not None and not listed_dims(op, dims):
            raise FusionError(f"{op}: dims must name a dimension; got []. Leave it out for all")
        chosen = optional_dtype(op, dtype)
        if combine in ("minimum", "maximum"):
            check_real(op, node)
            if chosen:
                raise FusionError(f"{op}: keeps the dtype, so dtype must be Null; got {dtype}")
        elif not chosen and kind_of(node.dtype) <= Kind.INT:
            chosen = torch.int64
        reduced = dims_or_all(op, dims if node.shape else None, node)
        node = build.cast(node, chosen or node.dtype)
        result = build.reduce(combine, node, reduced, allow_empty=True)
        return self._folded(op, result, reduced, keepdim)

    def _arg_extreme(
        self, op: str, combine: Combine, arg: TensorView, dim: DimsLike, keepdim: bool
    ) -> TensorView:
        build, node = self._builder(op), self._tensor_node(op, arg)
        check_real(op, node)
        dims = dims_or_all(op, dim, node)
        return self._folded(op, build.arg_extreme(combine, node, dims), dims, keepdim)

    def _truth(
        self, op: str, combine: Combine, arg: TensorView, dim: DimsLike, keepdim: bool
    ) -> TensorView:
        """As in torch, `[]` reduces no dim here, and UInt8 gives UInt8."""
        build, node = self._builder(op), self._tensor_node(op, arg)
        dims = tuple(range(arg.ndim)) if dim is None else as_dims(op, dim, arg.ndim)
        truth = build.reduce(combine, build.cast(node, torch.bool), dims, allow_empty=True)
        dtype = torch.uint8 if node.dtype == torch.uint8 else torch.bool
        return self._folded(op, build.cast(truth, dtype), dims, keepdim)

    def _extreme(
        self, op: str, combine: Combine, arg: TensorView, dim: DimsLike, keepdim: bool
    ) -> TensorView:
        build, node = self._builder(op), self._tensor_node(op, arg)
        check_real(op, node)
        dims = dims_or_all(op, dim, node)
        return self._folded(op, build.reduce(combine, node, dims), dims, keepdim)


def dims_or_all(op: str, dims: DimsLike, node: Node) -> Dims:
    """As in torch, naming no dim means all of them."""
    rank = len(node.shape)
    named = () if dims is None else as_dims(op, dims, rank)
    return named or tuple(range(rank))


def named_dims(op: str, dims: object, node: Node) -> Dims:
    """For the ops that have no default: only a 0-d tensor may go without a dim."""
    named = as_dims(op, dims, len(node.shape))
    if node.shape and not named:
        raise FusionError(f"{op}: dims must name a dimension of {list(node.shape)}; got []")
    return named
