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
    Iota,
    Kth,
    Locate,
    Median,
    Node,
    Quantile,
    Stored,
    Top,
)
from fusion.interop.dtensor.sharding import Part, Sharding, splits_of
from fusion.interop.dtensor.transfers import RankBuilder
from fusion.passes.order.narrowing import element_at, highest
from fusion.passes.order.rows import OfElement, Rows, positions
from fusion.passes.order.statistics import quantile, value_of_statistic

# Of the answer, in each round. An element is then compared with 15 pivots for each read.
BITS = 4
PIVOTS = 2**BITS - 1


@dataclass(frozen=True)
class _SpreadRows(Rows):
    """`x` is this rank's part, and all that is asked of them holds for the whole rows."""

    build: RankBuilder
    part: Part
    splits: Dims
    is_large: bool
    is_whole = False

    @property
    def length(self) -> int:
        return math.prod(self.part.shape[dim] for dim in self.dims)

    @cached_property
    def values(self) -> Node:
        return self.build.widen(self.x)

    @property
    def places(self) -> Node:
        return self.build.positions(self.part.shape, self.part.sharding, self.dims, self.counts_in)

    def fold(self, combine: Combine, term: OfElement, is_needed: Node | None = None) -> Node:
        return self.across(combine, self.own(combine, term(self.values, self.places)))

    def of_rank(self, rank: Node, count: Node) -> Node:
        return _of_rank(self, rank)

    def own(self, combine: Combine, terms: Node) -> Node:
        return self.build.reduce(combine, terms, self.dims, allow_empty=True)

    def own_first(self, x: Node, value: Node, at: Node) -> Node:
        """The least of `at` where this rank's `x` is `value`."""
        build = self.build
        return self.own("minimum", build.map("where", build.is_same(x, value), at, highest(at)))

    def across(self, combine: Combine, own: Node) -> Node:
        return self.build.reduced(combine, own, self.splits, self.is_large)


def statistic(build: RankBuilder, node: Node, parts: list[Part], sharding: Sharding) -> Node:
    assert isinstance(node.op, Fold)
    x, dims = parts[0], tuple(sorted(node.op.dims))
    splits = splits_of([x.sharding[dim] for dim in dims])
    is_large = build.is_large(node.shape, sharding, node.dtype, splits)
    shape = build.place.local_shape(node.shape, sharding)
    rows = _SpreadRows(build, x.local, dims, shape, 1, x, splits, is_large)
    match node.op:
        case Median() | Kth():
            return _element(rows, value_of_statistic(rows, node.op))
        case Quantile(interpolation=how):
            return quantile(rows, parts[1].local, how, node.dtype)
        case Locate():
            value = build.widen(parts[1].local)
        case ArgExtreme(combine=combine):
            value = rows.fold(combine, lambda x, _: x)
    first = rows.own_first(rows.values, value, rows.places)
    return build.cast(rows.across("minimum", first), node.dtype)


def _of_rank(rows: _SpreadRows, rank: Node) -> Node:
    """The greatest value that has at most `rank` elements below it, found digit by digit.

    The digits are those of an int key that orders as the values do. No NaN is below anything.
    """
    build, dtype = rows.build, rows.x.dtype
    keys_in = SIGNED_OF_SIZE[dtype.itemsize] if dtype.is_floating_point else dtype
    key = lowest = build.constant(int(extremes(keys_in)[0]), torch.int64, (1, *rows.shape))
    digits = build.leaf(Iota(), torch.int32, (PIVOTS, *[1] * len(rows.shape)))
    digits = build.map("add", build.cast(digits, torch.int64), 1)
    for shift in reversed(range(0, 1 if dtype == torch.bool else 8 * dtype.itemsize, BITS)):
        unit = build.parameter(1 << shift, torch.int64, "unit")
        pivots = _value_of(rows, build.map("add", key, build.map("mul", digits, unit)))
        if key is not lowest:  # or their arithmetic may split the kernel that reads the shard
            pivots = build.apply(Stored(()), pivots)
        counts = []
        for at in range(PIVOTS):  # not along a dim, which the torch back end would hold in memory
            pivot = build.squeeze(build.narrow(pivots, 0, at, 1), (0,))
            is_below = build.cast(build.compare("lt", rows.values, pivot), rows.counts_in)
            counts.append(build.unsqueeze(rows.own("add", is_below), (0,)))
        below = rows.across("add", build.apply(Cat(0), *counts))
        digit = build.reduce("add", build.cast(build.compare("le", below, rank), torch.int64), (0,))
        key = build.map("add", key, build.map("mul", digit, unit))
    return build.squeeze(_value_of(rows, key), (0,))


def _value_of(rows: _SpreadRows, key: Node) -> Node:
    """Undoes the kernels' `sort_key`. Keys beyond an infinity give that infinity."""
    build, dtype = rows.build, rows.x.dtype
    if not dtype.is_floating_point:
        return build.cast(key, rows.values.dtype)
    keys_in = SIGNED_OF_SIZE[dtype.itemsize]
    infinity = int(torch.tensor(math.inf, dtype=dtype, device="cpu").view(keys_in))
    key = build.map("maximum", build.map("minimum", key, infinity), -infinity)
    sign = build.map("bitwise_and", key, extremes(keys_in)[0])
    bits = build.cast(build.map("bitwise_or", build.map("abs", key), sign), keys_in)
    return build.widen(build.map("bitcast", bits, dtype=dtype))


def _element(rows: _SpreadRows, value: Node) -> Node:
    """The first that equals `value`, since equal zeros and NaNs differ in bits."""
    build, x = rows.build, rows.x
    if not x.dtype.is_floating_point:
        return build.cast(value, x.dtype)
    for dim in rows.dims:
        x = build.padded(x, dim, max(x.shape[dim], 1))
    own = Rows(build, x, rows.dims, value.shape, columns=1)
    at = rows.own_first(build.widen(x), value, positions(build, x.shape, rows.dims))
    element = element_at(own, build.map("minimum", at, own.number(own.length - 1)))
    first = rows.own_first(rows.values, value, rows.places)
    for mesh_dim in rows.splits:
        stacks = build.stacked(element, mesh_dim), build.stacked(first, mesh_dim)
        earliest = build.arg_extreme("minimum", stacks[1], (0,))
        element, first = (build.squeeze(build.gather(x, earliest, 0), (0,)) for x in stacks)
    return element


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
    values, at = build.gather(x.local, order, dim), build.map("add", order, start)
    for depth, mesh_dim in reversed([*enumerate(splits, start=1)]):
        spans = (peer.span(size, splits[:depth]) for peer in build.place.peers(mesh_dim))
        counts = [min(count, len(span)) for span in spans]
        values, at = (
            build.gathered(x, dim, mesh_dim, counts[0], sum(counts)) for x in (values, at)
        )
        order = best(values)
        values, at = build.gather(values, order, dim), build.gather(at, order, dim)
    return at
