"""Medians, k-th values and quantiles: the rank that each asks for, and its rules for NaN."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from frontend.dtypes import extremes
from frontend.ir import Cat, Interpolation, Kth, Median, Node
from frontend.shapes import with_size
from fusion.passes.order import narrowing
from fusion.passes.order.rows import Rows, Stack


def value_of_statistic(rows: Rows, op: Median | Kth) -> Node:
    """As a number of 32 bits or more: the sign of a zero and the bits of a NaN are any."""
    build, is_float = rows.build, rows.x.dtype.is_floating_point
    fixed = rows.number(op.rank if isinstance(op, Kth) else (rows.length - 1) // 2)
    skips_nan = isinstance(op, Median) and op.skips_nan and is_float

    def rank_among(numbers: Node) -> Node:
        last = build.map("maximum", build.map("sub", numbers, 1), 0)
        return build.map("bitwise_right_shift", last, 1) if skips_nan else fixed

    (value,), numbers = select(rows, rank_among)
    if not is_float:
        return value
    spreads_nan = isinstance(op, Median) and not skips_nan
    deciding = rows.number(rows.length - 1) if spreads_nan else rank_among(numbers)
    return build.map("where", build.compare("le", numbers, deciding), math.nan, value)


def select(
    rows: Rows, rank_among: narrowing.RankAmong, with_next: bool = False
) -> tuple[list[Node], Node]:
    """The value of a rank, then that of the next; and how many elements are not NaN."""
    if narrowing.is_long(rows):
        return narrowing.select(rows, rank_among, with_next)
    build, numbers = rows.build, narrowing.count_numbers(rows)
    rank = rank_among(numbers)
    value = rows.of_rank(rank, numbers)
    if not with_next:
        return [value], numbers
    beyond = narrowing.highest(value)
    above = rows.fold(
        "minimum", lambda x, _: build.map("where", build.compare("gt", x, value), x, beyond)
    )
    through = rows.count(lambda x: build.compare("le", x, value))
    repeats = build.compare("gt", through, build.map("add", rank, 1))
    return [value, build.map("where", repeats, value, above)], numbers


def with_own_bits(rows: Rows, value: Node) -> tuple[Node, Node]:
    """The first element that equals `value`, and its position. Zeros and NaNs differ in bits."""
    build = rows.build
    element = build.cast(value, rows.x.dtype)
    if not value.dtype.is_floating_point:
        return element, _first(rows, partial(build.compare, "eq", value))

    equals = partial(build.is_same, b=value)
    if isinstance(rows, Stack):
        return rows.first_match(equals)
    is_zero = build.compare("eq", value, 0)
    if narrowing.is_long(rows):  # one more read at the most, which the position shares
        is_unsure = build.map("bitwise_or", build.is_nan(value), is_zero)
        first = narrowing.element_at(rows, _first(rows, equals, is_unsure))
        return build.map("where", is_unsure, first, element), _first(rows, equals)

    # Rows of zeros are common, but seldom hold a -0.0, whose bits are the lowest int.
    least = rows.fold("minimum", lambda x, _: build.bits(x), is_zero)
    has_minus_zero = build.compare("eq", least, extremes(least.dtype)[0])
    is_unsure = build.map("where", is_zero, has_minus_zero, build.is_nan(value))
    first = rows.element_at(_first(rows, equals, is_unsure), is_unsure)
    element = build.cast(build.map("add", value, 0.0), rows.x.dtype)
    element = build.map("where", is_unsure, first, element)
    bits = build.bits(build.widen(element))
    return element, _first(rows, lambda x: build.compare("eq", build.bits(x), bits))


def _first(rows: Rows, matches: Callable[[Node], Node], is_needed: Node | None = None) -> Node:
    def place(x: Node, at: Node) -> Node:
        return rows.build.map("where", matches(x), at, narrowing.highest(at))

    return rows.fold("minimum", place, is_needed)


def quantile(rows: Rows, fractions: Node, how: Interpolation, dtype: torch.dtype) -> Node:
    """Long rows take as many fractions at once as there is room for their candidates."""
    build, total, last = rows.build, fractions.numel, len(rows.shape) - 1
    batch = narrowing.most_ranks(rows) if narrowing.is_long(rows) else total
    results: list[Node] = []
    for start in range(0, total, batch):
        some = build.narrow(fractions, 0, start, min(batch, total - start))
        x, shape = rows.x, with_size(rows.shape, last, some.numel)
        if results:  # as if it needed the batch before, so that it waits for that one's memory
            x = build.map("where", build.is_nan(build.narrow(results[-1], last, 0, 1)), x, x)
        results.append(_quantile(replace(rows, x=x, shape=shape), some, how, dtype))
    return build.apply(Cat(last), *results) if total > batch else results[0]


def _quantile(rows: Rows, fractions: Node, how: Interpolation, dtype: torch.dtype) -> Node:
    build, last = rows.build, rows.number(rows.length - 1)
    place = build.map("mul", fractions, build.cast(last, fractions.dtype))
    whole = build.map({"higher": "ceil", "nearest": "round"}.get(how, "floor"), place)
    rank = build.cast(whole, rows.counts_in)
    found, numbers = select(rows, lambda _: rank, with_next=how in ("linear", "midpoint"))
    value, higher = (build.cast(each, dtype) for each in (found[0], found[-1]))
    if len(found) > 1:
        share = build.map("sub", place, whole)
        is_between = build.map(
            "bitwise_and", build.compare("gt", share, 0), build.compare("ne", value, higher)
        )
        weight = build.cast(share, dtype) if how == "linear" else build.constant(0.5, dtype)
        value = build.map("where", is_between, _between(rows, value, higher, weight), value)
    value = build.map("add", value, 0.0)  # either zero could be selected
    return build.map("where", build.compare("le", numbers, last), math.nan, value)


def _between(rows: Rows, low: Node, high: Node, weight: Node) -> Node:
    """From the nearer end, as torch's `lerp`."""
    build, is_early = rows.build, rows.build.compare("lt", weight, 0.5)
    share = build.map("where", is_early, weight, build.map("sub", weight, 1))
    nearer = build.map("where", is_early, low, high)
    return build.map("fma", share, build.map("sub", high, low), nearer)
