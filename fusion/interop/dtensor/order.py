"""Order statistics of rows that stay spread over ranks. Only counts and candidates are sent."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from frontend.dtypes import SIGNED_OF_SIZE, extremes
from frontend.ir import (
    ArgExtreme,
    Cat,
    Combine,
    Dims,
    Fold,
    Gather,
    Iota,
    Kth,
    Locate,
    Median,
    Node,
    Quantile,
    Top,
)
from frontend.shapes import broadcast
from fusion.interop.dtensor.sharding import Part, Sharding, splits_of
from fusion.interop.dtensor.transfers import RankBuilder
from fusion.passes.order.narrowing import element_at, highest
from fusion.passes.order.rows import Rows, counting_dtype, positions

# Of the answer, in each round. An element is then compared with 15 pivots for each read.
BITS = 4
PIVOTS = 2**BITS - 1


@dataclass(frozen=True)
class _SpreadRows:
    build: RankBuilder
    x: Part
    dims: Dims
    splits: Dims
    is_large: bool

    @property
    def length(self) -> int:
        return math.prod(self.x.shape[dim] for dim in self.dims)

    @property
    def counts_in(self) -> torch.dtype:
        return counting_dtype(self.length)

    @cached_property
    def values(self) -> Node:
        return self.build.widen(self.x.local)

    def number(self, value: int, role: str) -> Node:
        return self.build.parameter(value, self.counts_in, role)

    def own(self, combine: Combine, terms: Node) -> Node:
        return self.build.reduce(combine, terms, self.dims, allow_empty=True)

    def own_count(self, holds: Node) -> Node:
        return self.own("add", self.build.cast(holds, self.counts_in))

    def own_first(self, value: Node) -> Node:
        """The position in the whole row of this rank's first element that equals `value`."""
        at = self.build.positions(self.x.shape, self.x.sharding, self.dims, self.counts_in)
        return self.least_where_equal(self.values, value, at)

    def least_where_equal(self, x: Node, value: Node, at: Node) -> Node:
        build = self.build
        matches = build.compare("eq", x, value)
        if value.dtype.is_floating_point:
            both_nan = build.map("bitwise_and", build.is_nan(x), build.is_nan(value))
            matches = build.map("bitwise_or", matches, both_nan)
        return self.own("minimum", build.map("where", matches, at, highest(at)))

    def across(self, combine: Combine, own: Node) -> Node:
        return self.build.reduced(combine, own, self.splits, self.is_large)

    def count_numbers(self) -> Node:
        """The elements that are not NaN."""
        return self.across("add", self.own_count(self.build.compare("eq", *[self.values] * 2)))


def statistic(build: RankBuilder, node: Node, parts: list[Part], sharding: Sharding) -> Node:
    assert isinstance(node.op, Fold)
    x, dims = parts[0], tuple(sorted(node.op.dims))
    splits = splits_of([x.sharding[dim] for dim in dims])
    is_large = build.is_large(node.shape, sharding, node.dtype, splits)
    rows = _SpreadRows(build, x, dims, splits, is_large)
    match node.op:
        case Median() | Kth():
            return _element(rows, node.op)
        case Quantile():
            return _quantile(rows, node, parts[1].local)
        case Locate():
            value = build.widen(parts[1].local)
        case ArgExtreme(combine=combine):
            value = rows.across(combine, rows.own(combine, rows.values))
    return build.cast(rows.across("minimum", rows.own_first(value)), node.dtype)


def _of_rank(rows: _SpreadRows, rank: Node) -> Node:
    """The greatest value that has at most `rank` elements below it, found digit by digit.

    The digits are those of an int key that orders as the values do. No NaN is below anything.
    """
    build, dtype = rows.build, rows.x.local.dtype
    shape = tuple(1 if dim in rows.dims else size for dim, size in enumerate(rows.values.shape))
    shape = broadcast(build.origin, [shape, rank.shape])
    keys_in = SIGNED_OF_SIZE[dtype.itemsize] if dtype.is_floating_point else dtype
    key = build.constant(int(extremes(keys_in)[0]), torch.int64, (1, *shape))
    digits = build.leaf(Iota(), torch.int32, (PIVOTS, *[1] * len(shape)))
    digits = build.map("add", build.cast(digits, torch.int64), 1)
    for shift in reversed(range(0, 1 if dtype == torch.bool else 8 * dtype.itemsize, BITS)):
        unit = build.parameter(1 << shift, torch.int64, "unit")
        pivots = _value_of(rows, build.map("add", key, build.map("mul", digits, unit)))
        counts = []
        for at in range(PIVOTS):  # not along a dim, which the torch back end would hold in memory
            pivot = build.squeeze(build.narrow(pivots, 0, at, 1), (0,))
            count = rows.own_count(build.compare("lt", rows.values, pivot))
            counts.append(build.unsqueeze(count, (0,)))
        below = rows.across("add", build.apply(Cat(0), *counts))
        digit = build.reduce("add", build.cast(build.compare("le", below, rank), torch.int64), (0,))
        key = build.map("add", key, build.map("mul", digit, unit))
    return build.squeeze(_value_of(rows, key), (0,))


def _value_of(rows: _SpreadRows, key: Node) -> Node:
    """Undoes the kernels' `sort_key`. Keys beyond an infinity give that infinity."""
    build, dtype = rows.build, rows.x.local.dtype
    if not dtype.is_floating_point:
        return build.cast(key, rows.values.dtype)
    keys_in = SIGNED_OF_SIZE[dtype.itemsize]
    infinity = int(torch.tensor(math.inf, dtype=dtype, device="cpu").view(keys_in))
    key = build.map("maximum", build.map("minimum", key, infinity), -infinity)
    sign = build.map("bitwise_and", key, extremes(keys_in)[0])
    bits = build.cast(build.map("bitwise_or", build.map("abs", key), sign), keys_in)
    return build.widen(build.reinterpreted(bits, dtype))


def _element(rows: _SpreadRows, op: Median | Kth) -> Node:
    build, dtype = rows.build, rows.x.local.dtype
    rank = rows.number(op.rank if isinstance(op, Kth) else (rows.length - 1) // 2, "rank")
    if not dtype.is_floating_point:
        return build.cast(_of_rank(rows, rank), dtype)
    numbers, deciding = rows.count_numbers(), rank  # a NaN of that rank makes the result one
    if isinstance(op, Median) and op.skips_nan:
        last = build.map("maximum", build.map("sub", numbers, 1), 0)
        rank = deciding = build.map("bitwise_right_shift", last, 1)
    elif isinstance(op, Median):
        deciding = rows.number(rows.length - 1, "last")
    is_nan = build.compare("le", numbers, deciding)
    return _first_equal(rows, build.map("where", is_nan, math.nan, _of_rank(rows, rank)))


def _first_equal(rows: _SpreadRows, value: Node) -> Node:
    """The element itself, since equal zeros and NaNs differ in bits."""
    build, x = rows.build, rows.x.local
    for dim in rows.dims:
        x = build.padded(x, dim, max(x.shape[dim], 1))
    own = Rows(build, x, rows.dims, value.shape, columns=1)
    at = rows.least_where_equal(build.widen(x), value, positions(build, x.shape, rows.dims))
    element = element_at(own, build.map("minimum", at, own.number(own.length - 1)))
    first = rows.own_first(value)
    for mesh_dim in rows.splits:
        stacks = build.stacked(element, mesh_dim), build.stacked(first, mesh_dim)
        earliest = build.arg_extreme("minimum", stacks[1], (0,))
        element, first = (build.squeeze(_taken(build, x, earliest, 0), (0,)) for x in stacks)
    return element


def _quantile(rows: _SpreadRows, node: Node, fractions: Node) -> Node:
    """Finds the two elements around each place, of which the primitive then makes the result."""
    assert isinstance(node.op, Quantile)
    build, how, count = rows.build, node.op.interpolation, fractions.numel
    last, dim, inner = rows.number(rows.length - 1, "last"), rows.dims[0], len(node.shape) - 1
    place = build.map("mul", fractions, build.cast(last, fractions.dtype))
    only = {"lower": ["floor"], "higher": ["ceil"], "nearest": ["round"]}
    ends = [build.map(name, place) for name in only.get(how, ["floor", "ceil"])]
    found = _of_rank(rows, build.cast(build.apply(Cat(0), *ends), rows.counts_in))
    if found.dtype.is_floating_point:
        found = build.map("where", build.compare("le", rows.count_numbers(), last), math.nan, found)
    shares, results = build.map("sub", place, build.map("floor", place)), []
    for at in range(count):
        pair = [build.narrow(found, inner, at + count * end, 1) for end in range(len(ends))]
        operands = build.apply(Cat(dim), *pair), build.narrow(shares, 0, at, 1)
        results.append(build.apply(node.op, *operands, dtype=node.dtype))
    return build.apply(Cat(inner), *results)


def top(build: RankBuilder, node: Node, x: Part) -> Node:
    """The best of each rank's best. Candidates stay in the ranks' order, so the first tie wins."""
    assert isinstance(node.op, Top)
    op, (dim,) = node.op, node.op.dims
    size, splits, count = x.shape[dim], x.sharding[dim], node.shape[dim]

    def best(values: Node) -> Node:
        return build.apply(
            replace(op, count=min(count, values.shape[dim])), values, dtype=node.dtype
        )

    start = build.parameter(build.place.span(size, splits).start, node.dtype, "start")
    order = best(x.local)
    values, at = _taken(build, x.local, order, dim), build.map("add", order, start)
    for depth, mesh_dim in reversed([*enumerate(splits, start=1)]):
        spans = (peer.span(size, splits[:depth]) for peer in build.place.peers(mesh_dim))
        counts = [min(count, len(span)) for span in spans]
        values, at = (
            build.gathered(x, dim, mesh_dim, counts[0], sum(counts)) for x in (values, at)
        )
        order = best(values)
        values, at = _taken(build, values, order, dim), _taken(build, at, order, dim)
    return at


def _taken(build: RankBuilder, x: Node, at: Node, dim: int) -> Node:
    return build.apply(Gather(dim), x, at, dtype=x.dtype)
