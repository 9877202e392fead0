"""Order statistics of rows that are held in registers. Tiles are shaped as in `folds`."""

import triton
import triton.language as tl

from fusion.codegen.device.arithmetic import greater, lesser, maximum, minimum, unsigned
from fusion.codegen.device.folds import row_max, row_min, row_sum


@triton.jit
def any_row(holds: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    if len(holds.shape) == 0:
        return holds
    else:
        return tl.max(tl.max(holds.to(tl.int32), axis), 0) != 0


@triton.jit
def float_bits(x: tl.tensor) -> tl.tensor:
    if x.dtype.primitive_bitwidth == 16:
        return x.to(tl.int16, bitcast=True)
    elif x.dtype.primitive_bitwidth == 32:
        return x.to(tl.int32, bitcast=True)
    else:
        return x.to(tl.int64, bitcast=True)


@triton.jit
def key_of_float(x: tl.tensor) -> tl.tensor:
    """An int that orders as the float does. Both zeros give 0."""
    bits = float_bits(x)
    size = bits & bits.dtype.get_int_max_value()
    return tl.where(bits < 0, 0 - size, size)


@triton.jit
def float_of_key(key: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Keys beyond those of the infinities give the infinities."""
    sign: tl.constexpr = key.dtype.get_int_min_value()
    infinity: tl.constexpr = -sign - 2**dtype.fp_mantissa_width
    size = tl.where((key > infinity) | (key < -infinity), infinity, tl.abs(key))
    return (size | (key & sign)).to(dtype, bitcast=True)


@triton.jit
def comparable(x: tl.tensor) -> tl.tensor:
    """At the 32 bits or more in which a GPU compares."""
    if x.dtype.primitive_bitwidth >= 32:
        return x
    elif x.dtype.is_floating():
        return x.to(tl.float32)
    else:
        return x.to(tl.int32)


@triton.jit
def lowest(x: tl.tensor) -> tl.tensor:
    if x.dtype.is_floating():
        return tl.full([], float("-inf"), x.dtype)
    else:
        return tl.full([], x.dtype.get_int_min_value(), x.dtype)


@triton.jit
def next_above(x: tl.tensor) -> tl.tensor:
    if x.dtype.is_floating():
        bits = float_bits(x + 0.0)  # -0.0 becomes 0.0
        return tl.where(bits < 0, bits - 1, bits + 1).to(x.dtype, bitcast=True)
    else:
        return x + 1


@triton.jit
def halfway_in_order(low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """Halves the number of representable values from `low` to `high`."""
    if low.dtype.is_floating():
        a, b = key_of_float(low), key_of_float(high)
        return float_of_key((a & b) + ((a ^ b) >> 1), low.dtype)
    else:
        return (low & high) + ((low ^ high) >> 1)


@triton.jit
def interpolate(low: tl.tensor, high: tl.tensor, fraction: tl.tensor) -> tl.tensor:
    if low.dtype.is_floating():
        return low + (high - low) * fraction.to(low.dtype)
    else:
        width = unsigned(high - low)
        return low + (width.to(tl.float32) * fraction).to(width.dtype).to(low.dtype)


@triton.jit
def least_from(x: tl.tensor, low: tl.tensor, high: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(tl.where(x >= low, x, high), axis, lesser, keep_dims=len(x.shape) > 1)


@triton.jit
def greatest_through(
    x: tl.tensor, low: tl.tensor, high: tl.tensor, axis: tl.constexpr
) -> tl.tensor:
    return tl.reduce(tl.where(x <= high, x, low), axis, greater, keep_dims=len(x.shape) > 1)


@triton.jit
def value_of_rank(
    x: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    length: tl.tensor,
    rank: tl.tensor,
    axis: tl.constexpr,
) -> tl.tensor:
    """Narrows [low, high] around the answer, until that is the least or the greatest inside.

    Each pass counts the elements up to a pivot, which is interpolated from the counts so far:
    smooth data takes about five. When passes stall, the bracket snaps to the data and is halved
    in key order, which bounds their number on any input. Counts are floats because a float add
    issues beside the comparisons, where an int add queues behind them.
    """
    below = tl.zeros_like(low).to(tl.float32)  # elements under `low`
    through = below + length  # elements up to and including `high`
    stalls = tl.zeros_like(low).to(tl.int32)
    is_open = (low < high) & (below < rank) & (through > rank + 1)
    while any_row(is_open, axis):
        inside = through - below
        pivot = interpolate(low, high, (rank + 0.5 - below) / inside)
        is_stalled = is_open & (stalls >= 4)
        if any_row(is_stalled, axis):
            low = tl.where(is_stalled, least_from(x, low, high, axis), low)
            high = tl.where(is_stalled, greatest_through(x, low, high, axis), high)
            pivot = tl.where(is_stalled, halfway_in_order(low, high), pivot)
            stalls = tl.where(is_stalled, 1, stalls)
            is_open &= low < high
        pivot = tl.where((low <= pivot) & (pivot < high), pivot, low)
        count = row_sum((x <= pivot).to(tl.float32), axis)
        is_over, is_under = is_open & (count > rank), is_open & (count <= rank)
        high, through = tl.where(is_over, pivot, high), tl.where(is_over, count, through)
        low, below = tl.where(is_under, next_above(pivot), low), tl.where(is_under, count, below)
        left = through - below
        stalls += (left > 0.75 * inside).to(tl.int32) + (left == inside).to(tl.int32)
        is_open &= (low < high) & (below < rank) & (through > rank + 1)
    is_least, is_greatest = (low < high) & (below == rank), (low < high) & (below < rank)
    if any_row(is_least, axis):
        low = tl.where(is_least, least_from(x, low, high, axis), low)
    if any_row(is_greatest, axis):
        low = tl.where(is_greatest, greatest_through(x, low, high, axis), low)
    return low


@triton.jit
def median(
    row: tl.tensor,
    position: tl.tensor,
    valid: tl.tensor,
    length: tl.tensor,
    axis: tl.constexpr,
) -> tl.tensor:
    """Where it is not `valid`, the row holds the highest value of its dtype."""
    x = comparable(row)
    low = row_min(x, axis)  # a NaN ends up here, and no pass moves it
    high = row_max(tl.where(valid, x, lowest(x)), axis)
    count = tl.cast(length, tl.int32)
    rank = ((count - 1) // 2).to(tl.float32)
    value = value_of_rank(x, low, high, count.to(tl.float32), rank, axis)
    result = value.to(row.dtype)
    if row.dtype.is_floating():
        # Zeros and NaNs have several bit patterns: take those of the first.
        is_ambiguous = (value == 0) | (value != value)
        if any_row(is_ambiguous, axis):
            first = row_min(tl.where((x == value) | (x != x), position, count), axis)
            bits = float_bits(row)
            bits = row_sum(tl.where(valid & (position == first), bits, 0), axis).to(bits.dtype)
            result = bits.to(row.dtype, bitcast=True)
    return result


@triton.jit
def median_of_few(row: tl.tuple) -> tl.tensor:
    """Of (value, position) pairs, by insertion into the sorted lower half. NaN spreads to all."""
    rank: tl.constexpr = (len(row) - 1) // 2
    least = row[:0]
    for i in tl.static_range(len(row)):
        x = comparable(row[i][0])
        merged = row[:0]
        for j in tl.static_range(len(least)):
            merged = merged + (minimum(least[j], x),)
            x = maximum(least[j], x)
        least = merged + (x,) if i <= rank else merged
    value = least[rank]
    result = value.to(row[0][0].dtype)
    if result.dtype.is_floating():
        # Zeros and NaNs have several bit patterns: take those of the first.
        first = len(row)
        for i in tl.static_range(len(row)):
            x = comparable(row[i][0])
            is_earlier = ((x == value) | (x != x)) & (row[i][1] < first)
            result = tl.where(is_earlier, row[i][0], result)
            first = tl.where(is_earlier, row[i][1], first)
    return result
