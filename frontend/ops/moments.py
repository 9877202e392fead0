"""Means and variances.

The compiler recognises these very forms, and on long rows takes mean and variance in one pass.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import torch

from frontend.arguments import as_int, as_ints
from frontend.builder import Builder
from frontend.dtypes import DATA_TYPES, FLOATS, Kind, arithmetic_dtype, kind_of
from frontend.errors import FusionError
from frontend.ir import Dims, Node
from frontend.ops.base import check_kind
from frontend.ops.reductions import DimsLike, FoldFamily, dims_or_all, named_dims
from frontend.sized import ExpandTo
from frontend.values import IndexTensor, TensorView


class VarMean(NamedTuple):
    var: TensorView
    mean: TensorView


class Welford(NamedTuple):
    mean: TensorView
    var_sum: TensorView
    n: TensorView


class MomentOps(FoldFamily):
    def mean(self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False) -> TensorView:
        """The mean over `dim` (all by default), in the dtype of `arg`. Of nothing, NaN."""
        build, node = self._builder("mean"), self._tensor_node("mean", arg)
        check_kind("mean", kind_of(node.dtype), FLOATS | {Kind.COMPLEX}, node)
        dims = dims_or_all("mean", dim, node)
        mean = mean_of(build, build.cast(node, arithmetic_dtype(node.dtype)), dims)
        return self._folded("mean", build.cast(mean, node.dtype), dims, keepdim)

    def var(
        self, arg: TensorView, dims: Sequence[int], correction: int = 1, keepdim: bool = False
    ) -> TensorView:
        """The squared deviations from the mean, summed and divided by `max(N - correction, 0)`."""
        return self._var_mean("var", arg, dims, correction, keepdim).var

    def std(
        self, arg: TensorView, dim: DimsLike = None, *, correction: int = 1, keepdim: bool = False
    ) -> TensorView:
        """The root of `var` over `dim` (all by default), in the real dtype of `arg`."""
        build, node = self._builder("std"), self._tensor_node("std", arg)
        check_kind("std", kind_of(node.dtype), FLOATS | {Kind.COMPLEX}, node)
        var = self._var_mean("std", arg, dims_or_all("std", dim, node), correction, keepdim).var
        # As in torch, a constant row has the gradient 0, where that of the root is infinite.
        is_zero = build.compare("eq", var.node, 0.0)
        root = build.map("sqrt", build.map("where", is_zero, 1.0, var.node))
        return self._tensor(
            build.cast(build.map("where", is_zero, 0.0, root), node.dtype.to_real())
        )

    def var_mean(
        self, arg: TensorView, dims: Sequence[int], correction: int = 1, keepdim: bool = False
    ) -> VarMean:
        """`var` and the mean. Half and BFloat16 must be cast first."""
        dtype = self._tensor_node("var_mean", arg).dtype
        if arithmetic_dtype(dtype) != dtype:
            raise FusionError(
                f"var_mean: takes no narrow floats; got {DATA_TYPES[dtype].name}. Cast it to Float"
            )
        return self._var_mean("var_mean", arg, dims, correction, keepdim)

    def welford(self, arg: TensorView, dims: Sequence[int]) -> Welford:
        """The mean, the sum of squared deviations from it, and the number of elements."""
        build, x, folded = self._operands_of_variance("welford", arg, dims)
        mean, squares = (build.squeeze(n, folded) for n in mean_and_squares(build, x, folded))
        sizes = (build.size(x, (dim,)) for dim in range(arg.ndim) if dim not in folded)
        count = build.apply(ExpandTo(), build.size(x, folded), *sizes)
        return Welford(self._tensor(mean), self._tensor(squares), IndexTensor(arg.ops, count))

    def _var_mean(
        self, op: str, arg: TensorView, dims: Sequence[int], correction: int, keepdim: bool
    ) -> VarMean:
        build, x, folded = self._operands_of_variance(op, arg, dims)
        if (correction := as_int(op, "correction", correction)) < 0:
            raise FusionError(f"{op}: correction must not be negative; got {correction}")
        mean, squares = mean_and_squares(build, x, folded)
        count = build.size(x, folded)
        if correction:
            count = build.map("sub", count, build.constant(correction, count.dtype))
            count = build.map("maximum", count, build.constant(0, count.dtype))
        var = build.map("div", squares, build.cast(count, squares.dtype))
        return VarMean(*(self._folded(op, node, folded, keepdim) for node in (var, mean)))

    def _operands_of_variance(
        self, op: str, arg: TensorView, dims: Sequence[int]
    ) -> tuple[Builder, Node, Dims]:
        build, node = self._builder(op), self._tensor_node(op, arg)
        folded = named_dims(op, as_ints(op, "dims", dims), node)
        dtype = torch.float64 if kind_of(node.dtype) <= Kind.INT else arithmetic_dtype(node.dtype)
        return build, build.cast(node, dtype), folded


def mean_of(build: Builder, x: Node, dims: Dims) -> Node:
    if x.dtype.is_complex:
        return build.complex(*(mean_of(build, part, dims) for part in build.parts(x)))
    return build.map("div", build.reduce("add", x, dims), build.cast(build.size(x, dims), x.dtype))


def mean_and_squares(build: Builder, x: Node, dims: Dims) -> tuple[Node, Node]:
    means, squares = [], []
    for part in build.reals(x):
        means.append(mean_of(build, part, dims))
        deviation = build.map("sub", part, means[-1])
        squares.append(build.reduce("add", build.map("mul", deviation, deviation), dims))
    return reduce(build.complex, means), reduce(partial(build.map, "add"), squares)
