"""Finds the value of a rank by counting. Tiles are shaped as in `folds`, and a NaN counts as inf.

A bracket is `(low, high, below, through)`: the answer is from `low` to `high`, `below` elements are
under the one, and `through` are not over the other. Each pass counts the elements up to a pivot,
which then becomes an end. All else only guides the pivots, and cannot change the answer.
"""

import triton
import triton.language as tl

from fusion.codegen.device.arithmetic import greater, lesser, unsigned
from fusion.codegen.device.fast import approximate
from fusion.codegen.device.folds import any_row, row_sum
from fusion.codegen.device.keys import (
    distance,
    halfway_in_order,
    highest_like,
    lowest_like,
    mirrored,
    moved,
    next_above,
)


@triton.jit
def row_least(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, lesser, keep_dims=len(x.shape) > 1)


@triton.jit
def log_odds(count: tl.tensor, total: tl.tensor) -> tl.tensor:
    """Most data is close to a straight line against these, in its tails too."""
    return approximate(count + 0.5, "lg2") - approximate((total + 0.5) - count, "lg2")


@triton.jit
def ends_of(tiles: tl.tuple) -> tl.tuple:
    """The least and the greatest at each place, without padding."""
    least, most = tiles[0], tiles[0]
    for i in tl.static_range(1, len(tiles)):
        is_padding = tiles[i] == highest_like(most)
        least, most = lesser(tiles[i], least), tl.where(is_padding, most, greater(tiles[i], most))
    return least, most


@triton.jit
def start_search(
    sample: tl.tuple, rank: tl.tensor, total: tl.tensor, axis: tl.constexpr
) -> tl.tuple:
    """The bracket, the guide and the aim. `sample` holds groups of tiles.

    The greatest of many minima of a few elements is near a quartile, whatever the tails.
    """
    least, most = ends_of(sample[0])
    for i in tl.static_range(1, len(sample)):
        low, high = ends_of(sample[i])
        least, most = greater(low, least), lesser(high, most)
    a, b = tl.reduce(least, axis, greater, keep_dims=len(least.shape) > 1), row_least(most, axis)
    lower, upper = lesser(a, b), greater(a, b)
    zero = tl.zeros(a.shape, rank.dtype)
    # Until a pass confirms `through`, it must not say that the answer is the greatest.
    bracket = lowest_like(a), highest_like(a), zero, zero + tl.maximum(total, rank + 2)
    size = (zero + total).to(tl.float32)
    goal = log_odds(rank.to(tl.float32) + 0.5, size)
    quartile: tl.constexpr = 1.585  # its log odds
    slope = distance(lower, upper) * (0.5 / quartile)
    guess = moved(lower, slope * (goal + quartile))
    return bracket, (guess, slope, guess, goal + float("nan")), (lower, upper, rank, size, goal)


@triton.jit
def next_pivot(bracket: tl.tuple, guide: tl.tuple, aim: tl.tuple, passes: tl.tensor) -> tl.tensor:
    """From `low` to under `high`. Late passes bisect by turns, which bounds their number."""
    low, high, below, through = bracket
    guess, rank = guide[0], aim[2]
    share = ((rank - below).to(tl.float32) + 0.5) * approximate(
        (through - below).to(tl.float32), "rcp"
    )
    pivot = tl.where(
        (low <= guess) & (guess < high), guess, moved(low, distance(low, high) * share)
    )
    if (passes > 10) & (passes % 2 == 1):
        pivot = halfway_in_order(low, high)
    return tl.where((low <= pivot) & (pivot < high), pivot, low)


@triton.jit
def narrowed(
    bracket: tl.tuple,
    rank: tl.tensor,
    count: tl.tensor,
    up_to: tl.tensor,
    beyond: tl.tensor,
    is_open: tl.tensor,
) -> tl.tuple:
    """`count` elements are `up_to` that value, and the others from `beyond` on."""
    low, high, below, through = bracket
    is_over, is_under = is_open & (count > rank), is_open & (count <= rank)
    return (
        tl.where(is_under, beyond, low),
        tl.where(is_over, up_to, high),
        tl.where(is_under, count, below),
        tl.where(is_over, count, through),
    )


@triton.jit
def guided(
    bracket: tl.tuple, guide: tl.tuple, aim: tl.tuple, pivot: tl.tensor, count: tl.tensor
) -> tl.tuple:
    """A secant step. It stops at a quartile, where skewed data would make it overshoot."""
    low, high = bracket[:2]
    _, slope, last_pivot, last_odds = guide
    lower, upper, _, size, goal = aim
    odds = log_odds(count.to(tl.float32), size)
    change = odds - last_odds
    secant = distance(last_pivot, pivot) * approximate(change, "rcp")
    is_noise = (tl.abs(change) * size > 20) ^ True  # fewer than four elements, in mid-row
    slope = tl.where(is_noise, tl.where(change == 0, 2 * slope, slope), secant)
    guess = moved(pivot, slope * (goal - odds))
    guess = tl.where((low <= lower) & (guess < lower), lower, guess)
    return tl.where((upper < high) & (guess > upper), upper, guess), slope, pivot, odds


@triton.jit
def is_undecided(bracket: tl.tuple, rank: tl.tensor) -> tl.tensor:
    """Whether the answer may be neither the least nor the greatest element inside."""
    low, high, below, through = bracket
    return (low < high) & (below < rank) & (through > rank + 1)


@triton.jit
def nearest_inside(
    row: tl.tuple, end: tl.tensor, is_high: tl.tensor, axis: tl.constexpr
) -> tl.tensor:
    """The element next to an end of the bracket. Mirroring lets rows take either end at once."""
    end = mirrored(end, is_high)
    if end.dtype.is_floating():
        nearest = highest_like(row[0])
        for i in tl.static_range(len(row)):
            x = mirrored(row[i], is_high)
            nearest = tl.where(x >= end, lesser(x, nearest), nearest)
        return mirrored(row_least(nearest, axis), is_high)
    else:  # the gap to an element outside wraps past all others
        gap = unsigned(mirrored(row[0], is_high) - end)
        for i in tl.static_range(1, len(row)):
            gap = lesser(gap, unsigned(mirrored(row[i], is_high) - end))
        return mirrored(end + row_least(gap, axis).to(end.dtype), is_high)


@triton.jit
def counted(counts: tl.tensor, x: tl.tensor, pivot: tl.tensor) -> tl.tensor:
    """Only a float32 comparison gives a float in one instruction."""
    if x.dtype == tl.float32:
        return counts + (x <= pivot).to(tl.float32)
    else:
        return tl.where(x <= pivot, counts + 1, counts)


@triton.jit
def value_of_rank(
    row: tl.tuple, sample: tl.tuple, rank: tl.tensor, total: tl.tensor, axis: tl.constexpr
) -> tl.tensor:
    """Of a row's tiles in registers. Smooth data takes about four passes.

    When passes stop telling, an end snaps to the data, and the next pass tests for ties with it.
    Counts are floats, whose adds issue beside the comparisons.
    """
    rank = tl.cast(rank, tl.float32)
    bracket, guide, aim = start_search(sample, rank, tl.cast(total, tl.float32), axis)
    passes, snaps = tl.full([], 0, tl.int32), tl.full([], 0, tl.int32)
    while (snaps == 0) | any_row(bracket[0] < bracket[1], axis):
        stalls = tl.zeros_like(bracket[2])
        is_open = is_undecided(bracket, rank)
        while any_row(is_open & (stalls < 3), axis):
            pivot = next_pivot(bracket, guide, aim, passes)
            counts = (row[0] <= pivot).to(tl.float32)
            for i in tl.static_range(1, len(row)):
                counts = counted(counts, row[i], pivot)
            count = row_sum(counts, axis)
            below, through = bracket[2:]
            weight = tl.where(through - below > 8, 2.0, 1.0)  # a gap among many elements means ties
            stalls += tl.where((count == below) | (count == through), weight, 0.0)
            bracket = narrowed(bracket, rank, count, pivot, next_above(pivot), is_open)
            guide = guided(bracket, guide, aim, pivot, count)
            is_open = is_undecided(bracket, rank)
            passes += 1
        low, high, below, through = bracket
        is_high = (through - rank - 1 < rank - below) ^ (is_open & (snaps % 2 == 1))
        end = nearest_inside(row, tl.where(is_high, high, low), is_high, axis)
        end = tl.where(low < high, lesser(greater(end, low), high), low)
        bracket = (
            tl.where(is_open & is_high, low, end),
            tl.where(is_open & ~is_high, high, end),
            below,
            through,
        )
        tie = mirrored(next_above(mirrored(end, is_high)), is_high)
        guide = tl.where(is_high, tie, end), guide[1], guide[2], guide[3]
        snaps += 1
    return bracket[0]


@triton.jit
def after_sweep(
    bracket: tl.tuple,
    guide: tl.tuple,
    aim: tl.tuple,
    pivot: tl.tensor,
    count: tl.tensor,
    up_to: tl.tensor,
    beyond: tl.tensor,
) -> tl.tuple:
    """A pass over a looped row also finds the elements on both sides of its pivot."""
    rank, is_open = aim[2], bracket[0] < bracket[1]
    low, high, below, through = narrowed(bracket, rank, count, up_to, beyond, is_open)
    low = tl.where(is_open & (count == rank + 1), high, low)
    bracket = low, tl.where(is_open & (count == rank), low, high), below, through
    return bracket, guided(bracket, guide, aim, pivot, count)
