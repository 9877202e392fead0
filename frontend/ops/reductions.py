"""Sums and extremes over any dims."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from frontend.arguments import as_dims, as_flag, listed_dims
from frontend.dtypes import DataType, Kind, as_dtype, kind_of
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
        build, node = self._builder("sum"), self._tensor_node("sum", arg)
        if isinstance(dims, DataType | torch.dtype):
            dims, dtype = None, dims
        if dims is not None and dim is not None:
            raise TypeError(f"sum: takes dim or dims, not both; got {dim!r} and {dims!r}")
        dims = dim if dims is None else dims
        if dims is not None and not listed_dims("sum", dims):
            raise FusionError("sum: dims must name a dimension; got []. Leave it out to sum all")
        if dtype is None or dtype is DataType.Null:
            dtype = torch.int64 if kind_of(node.dtype) <= Kind.INT else node.dtype
        reduced = dims_or_all("sum", dims if node.shape else None, node)
        total = build.reduce("add", build.cast(node, as_dtype("sum", dtype)), reduced)
        return self._folded("sum", total, reduced, keepdim)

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
