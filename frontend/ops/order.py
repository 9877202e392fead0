"""Order statistics and sorting. Among equal values the first wins, and -0.0 equals 0.0."""

from collections.abc import Sequence
from typing import NamedTuple, get_args, overload

import torch

from frontend.arguments import as_dims, as_flag, as_int, listed_dims
from frontend.dtypes import is_float8
from frontend.errors import FusionError
from frontend.ir import (
    Cat,
    Dims,
    InRange,
    Interpolation,
    Locate,
    Median,
    Node,
    Permute,
    Quantile,
    Top,
    Unsqueeze,
)
from frontend.ops.base import check_rank, check_real
from frontend.ops.reductions import DimsLike, FoldFamily, dims_or_all
from frontend.promotion import Promotion, Tier, promote
from frontend.sized import Fraction, KthOf, TopOf
from frontend.values import Operand, TensorView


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
        return self._median("median", arg, dim, keepdim)

    @overload
    def nanmedian(self, arg: TensorView, dim: None = None, keepdim: bool = False) -> TensorView: ...

    @overload
    def nanmedian(
        self, arg: TensorView, dim: int | Sequence[int], keepdim: bool = False
    ) -> ValuesAndIndices: ...

    def nanmedian(
        self, arg: TensorView, dim: DimsLike = None, keepdim: bool = False
    ) -> TensorView | ValuesAndIndices:
        """As `median`, of the elements that are not NaN. A row of NaNs gives its first."""
        return self._median("nanmedian", arg, dim, keepdim)

    def kthvalue(
        self, arg: TensorView, k: Operand, dim: int | Sequence[int] = -1, keepdim: bool = False
    ) -> ValuesAndIndices:
        """The `k`-th least value, from 1, and the first index that holds it. NaN ranks last."""
        build, node = self._builder("kthvalue"), self._real_tensor("kthvalue", arg)
        listed_dims("kthvalue", dim)
        dims = _selected_dims("kthvalue", dim, node)
        value = build.apply(KthOf(dims), node, self._int_scalar("kthvalue", "k", k))
        return self._located("kthvalue", arg, node, value, dims, keepdim)

    def quantile(
        self,
        arg: TensorView,
        q: Operand | Sequence[Operand],
        dim: DimsLike = None,
        keepdim: bool = False,
        interpolation: Interpolation = "linear",
    ) -> TensorView:
        """The value a fraction `q` of the way through the sorted row; NaN if the row holds one.

        A list or a 1-d tensor of `q` adds a first dim. The result is Double for Double, else Float.
        """
        build, node = self._builder("quantile"), self._real_tensor("quantile", arg)
        if interpolation not in get_args(Interpolation):
            raise FusionError(
                f"quantile: interpolation must be one of {', '.join(get_args(Interpolation))}; "
                f"got {interpolation!r}"
            )
        dims, rank = _selected_dims("quantile", dim, node), arg.ndim
        if isinstance(q, TensorView):
            is_list, fractions = bool(q.ndim), self._fractions_in_memory(q)
        elif getattr(q, "ndim", 0) or isinstance(q, torch.Tensor):
            raise FusionError(
                "quantile: q must be a value of this definition, a number or a list, "
                f"such as q.tolist(); got a {type(q).__name__}"
            )
        else:
            is_list = isinstance(q, list | tuple)
            fractions = self._fractions(q if is_list else [q])
        dtype = promote(Promotion.TO_FLOAT, [(Tier.TENSOR, node.dtype)])
        # With the fractions innermost, the programs that share a row are neighbours.
        rows = build.apply(Unsqueeze((rank,)), node)
        op = Quantile(dims, interpolation=interpolation)
        result = build.apply(op, rows, fractions, dtype=dtype)
        if not is_list:
            return self._folded("quantile", build.squeeze(result, (rank,)), dims, keepdim)
        result = build.apply(Permute((rank, *range(rank))), result)
        return self._folded("quantile", result, tuple(dim + 1 for dim in dims), keepdim)

    def topk(
        self, arg: TensorView, k: Operand, dim: int = -1, largest: bool = True, sorted: bool = False
    ) -> ValuesAndIndices:
        """The `k` greatest (or least) values and their indices, always sorted. NaN is greatest."""
        build, node = self._builder("topk"), self._real_tensor("topk", arg)
        dims = as_dims("topk", as_int("topk", "dim", dim), arg.ndim)
        as_flag("topk", "sorted", sorted)
        op = TopOf(dims, as_flag("topk", "largest", largest))
        positions = build.apply(op, node, self._int_scalar("topk", "k", k), dtype=torch.int64)
        return self._taken("topk", arg, node, positions, dims)

    def sort(
        self, arg: TensorView, dim: int = -1, descending: bool = False, stable: bool = False
    ) -> ValuesAndIndices:
        """Always stable, in either direction. NaN is greatest."""
        return self._sort("sort", arg, dim, descending, stable)

    def argsort(
        self, arg: TensorView, dim: int = -1, descending: bool = False, stable: bool = False
    ) -> TensorView:
        """The indices of `sort`, which is always stable."""
        return self._sort("argsort", arg, dim, descending, stable).indices

    def _real_tensor(self, op: str, arg: TensorView) -> Node:
        node = self._tensor_node(op, arg)
        check_real(op, node)
        return self._builder(op).widen(node) if is_float8(node.dtype) else node

    def _restored(self, op: str, node: Node, arg: TensorView) -> Node:
        """A Float8 is selected as the Float that it equals."""
        return self._builder(op).cast(node, arg.node.dtype)

    def _fractions(self, entries: object) -> Node:
        build, listed = self._builder("quantile"), []
        for node in self._sizes("quantile", "q", entries):
            checked = build.apply(Fraction(), *[build.cast(node, torch.float64)] * 2)
            listed.append(build.apply(Unsqueeze((0,)), checked))
        if not listed:
            raise FusionError("quantile: q must hold a number; got []")
        while len(listed) > 1:  # in pairs, since a wide cat takes a kernel of its own
            listed = [build.apply(Cat(0), *listed[at : at + 2]) for at in range(0, len(listed), 2)]
        return listed[0]

    def _fractions_in_memory(self, q: TensorView) -> Node:
        """The host cannot see them, so one outside 0 to 1 is checked as an index out of range."""
        build, node = self._builder("quantile"), self._real_tensor("quantile", q)
        check_rank("quantile", "q", node, 0, 1)
        node = build.unsqueeze(build.cast(node, torch.float64), range(1 - q.ndim))
        is_outside = build.map("bitwise_not", build.compare("ge", node, 0))
        is_outside = build.map("bitwise_or", is_outside, build.compare("gt", node, 1))
        index, one = build.cast(is_outside, torch.int64), build.constant(1, torch.int64)
        return build.map("where", build.apply(InRange(), index, one, dtype=torch.bool), node, 0.0)

    def _median(
        self, op: str, arg: TensorView, dim: DimsLike, keepdim: bool
    ) -> TensorView | ValuesAndIndices:
        build, node = self._builder(op), self._real_tensor(op, arg)
        dims = _selected_dims(op, dim, node)
        value = build.apply(Median(dims, dim is None, skips_nan=op == "nanmedian"), node)
        if dim is None:
            return self._folded(op, self._restored(op, value, arg), dims, keepdim)
        return self._located(op, arg, node, value, dims, keepdim)

    def _located(
        self, op: str, arg: TensorView, node: Node, value: Node, dims: Dims, keepdim: bool
    ) -> ValuesAndIndices:
        position = self._builder(op).apply(Locate(dims), node, value, dtype=torch.int64)
        value = self._restored(op, value, arg)
        return ValuesAndIndices(*(self._folded(op, x, dims, keepdim) for x in (value, position)))

    def _sort(
        self, op: str, arg: TensorView, dim: int, descending: bool, stable: bool
    ) -> ValuesAndIndices:
        as_flag(op, "stable", stable)
        build, node = self._builder(op), self._real_tensor(op, arg)
        dims = as_dims(op, as_int(op, "dim", dim), arg.ndim)
        top = Top(dims, allow_empty=True, descending=as_flag(op, "descending", descending))
        return self._taken(op, arg, node, build.apply(top, node, dtype=torch.int64), dims)

    def _taken(
        self, op: str, arg: TensorView, node: Node, positions: Node, dims: Dims
    ) -> ValuesAndIndices:
        build = self._builder(op)
        values = build.gather(node, positions, *dims) if dims else node
        return ValuesAndIndices(
            self._tensor(self._restored(op, values, arg)), self._tensor(positions)
        )


def _selected_dims(op: str, dim: DimsLike, node: Node) -> Dims:
    if dim is not None and not listed_dims(op, dim):
        raise FusionError(f"{op}: dim must name a dimension; got []")
    return dims_or_all(op, dim, node)
