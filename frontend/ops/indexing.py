"""Ops that read or write where the data says. A negative index counts from the end."""

import math

import torch

from frontend.arguments import as_int, wrap_dim
from frontend.builder import Builder
from frontend.dtypes import DATA_TYPES, FLOATS, arithmetic_dtype, kind_of
from frontend.errors import FusionError
from frontend.ir import Constant, Input, InRange, Node, Overwrite
from frontend.ops.base import OpFamily, check_kind, check_one_dtype, check_rank
from frontend.sized import Count, Element, ExpandTo, ReshapeTo, Within
from frontend.values import Operand, TensorView

RENORM_EPSILON = 1e-7  # torch's


class IndexingOps(OpFamily):
    def index_select(self, arg: TensorView, index: TensorView, dim: int) -> TensorView:
        """The slices of `arg` along `dim` that the 1-d or 0-d `index` lists."""
        build, x, at, dim = self._indexed("index_select", arg, index, dim)
        others = tuple(each for each in range(arg.ndim) if each != dim)
        if index.ndim > 1:  # already broadcast
            check_rank("index_select", "an index that is not 0-d or 1-d", at, arg.ndim)
            at = build.squeeze(at, others)
        at = build.unsqueeze(at, others if index.ndim else range(arg.ndim))
        return self._tensor(_gathered(build, x, at, dim))

    def select(self, arg: TensorView, index: Operand, dim: int) -> TensorView:
        """The slice of `arg` at the scalar `index` along `dim`, without that dim."""
        build, x = self._builder("select"), self._tensor_node("select", arg)
        at = self._int_scalar("select", "index", index)
        dim = wrap_dim("select", as_int("select", "dim", dim), arg.ndim)
        if isinstance(at.op, Constant):  # which torch can then read where it lies
            taken = build.map("set", build.apply(Element(dim, int(at.op.value.real)), x))
        else:
            taken = _gathered(build, x, at, dim)
        return self._tensor(build.squeeze(taken, (dim,)))

    def gather(self, arg: TensorView, index: TensorView, dim: int) -> TensorView:
        """`arg` at `index` along `dim`, in the shape of `index`, which is no larger elsewhere."""
        build, x, at, dim = self._indexed("gather", arg, index, dim)
        check_rank("gather", "index", at, arg.ndim)
        corner = build.apply(Within("arg", whole=dim), x, *build.sizes(at))
        return self._tensor(_gathered(build, corner, at, dim))

    def take_along_axis(self, arg: TensorView, index: TensorView, dim: int) -> TensorView:
        """`arg` at `index` along `dim`. They have one rank, and their other dims broadcast."""
        build, x, at, dim = self._indexed("take_along_axis", arg, index, dim)
        check_rank("take_along_axis", "index", at, arg.ndim)
        return self._tensor(_gathered(build, x, at, dim))

    def scatter(self, arg: TensorView, index: TensorView, src: Operand, dim: int) -> TensorView:
        """`arg`, with `src` put at `index` along `dim`. Of repeated indices, any one wins."""
        build, x, at, dim = self._indexed("scatter", arg, index, dim)
        check_rank("scatter", "index", at, arg.ndim)
        source = self._value("scatter", src, "src")
        if source.is_tensor():
            check_rank("scatter", "src", source.node, arg.ndim)
            check_one_dtype("scatter", arg=x, src=source.node)
            values = build.apply(Within("src"), source.node, *build.sizes(at))
        else:
            values = build.apply(ExpandTo(), build.cast(source.node, x.dtype), *build.sizes(at))
        return self._tensor(_overwritten(build, Overwrite(dim), x, values, at))

    def index_put_accumulate(
        self, acc: TensorView, index: TensorView, value: TensorView
    ) -> TensorView:
        """`acc`, with `value[i]` added to `acc[index[i]]` for each `i`. Results repeat exactly."""
        op = "index_put_accumulate"
        build, x, at, _ = self._indexed(op, acc, index, 0)
        check_rank(op, "index", at, 1)
        terms = self._tensor_node(op, value, "value")
        check_rank(op, "value", terms, 0, acc.ndim)
        check_one_dtype(op, acc=x, value=terms)
        terms = build.apply(ExpandTo(), terms, *build.sizes(at), *build.sizes(x)[1:])
        at = build.unsqueeze(at, range(1, acc.ndim))
        return self._tensor(_overwritten(build, Overwrite(0, accumulates=True), x, terms, at))

    def embedding_fwd(
        self,
        input: TensorView,
        weight: TensorView,
        padding_idx: Operand | None = None,
        max_norm: Operand | None = None,
        norm_type: Operand | None = None,
        scale_grad_by_freq: Operand | None = None,
        sparse: Operand | None = None,
    ) -> TensorView:
        """The rows of `weight` at `input`.

        With `max_norm`, those rows are first scaled down to it, in place if `weight` is an input.
        The other options only concern gradients.
        """
        op = "embedding_fwd"
        build, table = self._builder(op), self._tensor_node(op, weight, "weight")
        at = self._index(op, "input", input)
        check_rank(op, "input", at, 1, math.inf)
        check_rank(op, "weight", table, 2)
        if padding_idx is not None:
            self._int_scalar(op, "padding_idx", padding_idx)
        for name, flag in {"scale_grad_by_freq": scale_grad_by_freq, "sparse": sparse}.items():
            if flag is not None:
                self._real_scalar(op, name, flag)
        power = self._real_scalar(op, "norm_type", 2.0 if norm_type is None else norm_type)
        rank = input.ndim
        rows = _gathered(
            build, build.unsqueeze(table, range(rank - 1)), build.unsqueeze(at, [rank]), rank - 1
        )
        if max_norm is None:
            return self._tensor(rows)
        check_kind(op, kind_of(table.dtype), FLOATS, table)
        limit = self._real_scalar(op, "max_norm", max_norm)
        rows = _renormed(build, rows, limit, power)
        if isinstance(table.op, Input):
            count = build.size(at, tuple(range(rank)))
            listed = build.apply(ReshapeTo(), rows, count, build.size(table, (1,)))
            at = build.unsqueeze(build.apply(ReshapeTo(), at, count), [1])
            new = _overwritten(build, Overwrite(0), table, listed, at)
            self._overwrite(op, "weight", table.op.position, self._tensor(new))
        return self._tensor(rows)

    def triu(self, arg: TensorView, diagonal: int = 0) -> TensorView:
        """With zeros below this diagonal of the last two dims; 1 is the first above the main."""
        build, x = self._builder("triu"), self._tensor_node("triu", arg)
        check_rank("triu", "arg", x, 2, math.inf)
        row, column = (build.apply(Count(), size) for size in build.sizes(x)[-2:])
        above = build.map("sub", column, build.unsqueeze(row, [1]))
        is_kept = build.compare("ge", above, as_int("triu", "diagonal", diagonal))
        return self._tensor(build.map("where", is_kept, x, build.constant(0, x.dtype)))

    def _index(self, op: str, name: str, index: TensorView) -> Node:
        node = self._tensor_node(op, index, name)
        if node.dtype not in (torch.int32, torch.int64):
            raise FusionError(
                f"{op}: {name} must be Int or Int32; got {DATA_TYPES[node.dtype].name}"
            )
        return node

    def _indexed(
        self, op: str, arg: TensorView, index: TensorView, dim: int
    ) -> tuple[Builder, Node, Node, int]:
        build, x = self._builder(op), self._tensor_node(op, arg)
        at = self._index(op, "index", index)
        return build, x, at, wrap_dim(op, as_int(op, "dim", dim), arg.ndim)


def _checked(build: Builder, x: Node, index: Node, dim: int) -> tuple[Node, Node]:
    """Whether each index is in range, and its position from 0; or else the size, which is safe."""
    size, index = build.size(x, (dim,)), build.cast(index, torch.int64)
    is_valid = build.apply(InRange(is_scalar=not index.shape), index, size, dtype=torch.bool)
    wrapped = build.map(
        "where", build.compare("lt", index, 0), build.map("add", index, size), index
    )
    return is_valid, build.map("where", is_valid, wrapped, size)


def _gathered(build: Builder, x: Node, index: Node, dim: int) -> Node:
    """The result depends on the check, which so stays where `x` is the same at every position."""
    is_valid, positions = _checked(build, x, index, dim)
    found = build.gather(x, positions, dim)
    return build.map("where", is_valid, found, build.constant(0, x.dtype))


def _overwritten(build: Builder, op: Overwrite, x: Node, values: Node, index: Node) -> Node:
    return build.apply(op, x, values, _checked(build, x, index, op.dim)[1], dtype=x.dtype)


def _renormed(build: Builder, rows: Node, limit: Node, power: Node) -> Node:
    x, last = build.cast(rows, arithmetic_dtype(rows.dtype)), (len(rows.shape) - 1,)
    limit, power, sizes = (
        build.cast(limit, x.dtype),
        build.cast(power, x.dtype),
        build.map("abs", x),
    )
    peak = build.reduce("maximum", sizes, last, allow_empty=True)
    # Over the peak, so that no power overflows. An infinite one then gives the peak itself.
    total = build.reduce("add", build.map("pow", build.map("div", sizes, peak), power), last)
    norm = build.map("mul", peak, build.map("pow", total, build.map("div", 1.0, power)))
    nonzeros = build.reduce("add", build.cast(build.compare("ne", x, 0), x.dtype), last)
    for special, value in {
        0: nonzeros,
        -math.inf: build.reduce("minimum", sizes, last, True),
    }.items():
        norm = build.map("where", build.compare("eq", power, special), value, norm)
    scale = build.map("div", limit, build.map("add", norm, RENORM_EPSILON))
    scaled = build.map("where", build.compare("gt", norm, limit), build.map("mul", x, scale), x)
    return build.cast(scaled, rows.dtype)
