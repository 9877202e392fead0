"""Order statistics."""

from collections.abc import Sequence
from typing import NamedTuple, overload

import torch

from frontend.arguments import listed_dims
from frontend.errors import FusionError
from frontend.ir import Locate, Median
from frontend.ops.base import check_real
from frontend.ops.reductions import DimsLike, FoldFamily, dims_or_all
from frontend.values import TensorView


class ValuesAndIndices(NamedTuple):
    values: TensorView
    indices: TensorView


class OrderOps(FoldFamily):
    @overload
    def median(self, arg: TensorView, dim: None = None, keepdim: bool = False) -> TensorView: ...

    @overload
    def median(
        self, arg: TensorView, dim: int | Sequence[int], keepdim: bool = False
    ) -> ValuesAndIndices: ...

    def median(
        self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False
    ) -> TensorView | ValuesAndIndices:
        """The lower median of all elements, or along `dim` with the first index that holds it.

        A row with a NaN gives its first NaN. Over several dims, indices count in row-major order.
        """
        build, node = self._builder("median"), self._tensor_node("median", arg)
        check_real("median", node)
        if dim is not None and not listed_dims("median", dim):
            raise FusionError("median: dim must name a dimension; got []. Leave it out for all")
        dims = dims_or_all("median", dim, node)
        median = build.apply(Median(dims, allow_empty=dim is None), node)
        values = self._folded("median", median, dims, keepdim)
        if dim is None:
            return values
        position = build.apply(Locate(dims), node, median, dtype=torch.int64)
        return ValuesAndIndices(values, self._folded("median", position, dims, keepdim))
