"""Values in their order: as int keys, and the steps and distances between them."""

import triton
import triton.language as tl

from fusion.codegen.device.arithmetic import greater, lesser, unsigned


@triton.jit
def float_bits(x: tl.tensor) -> tl.tensor:
    if x.dtype.primitive_bitwidth == 16:
        return x.to(tl.int16, bitcast=True)
    elif x.dtype.primitive_bitwidth == 32:
        return x.to(tl.int32, bitcast=True)
    else:
        return x.to(tl.int64, bitcast=True)


@triton.jit
def sort_key(x: tl.tensor) -> tl.tensor:
    """An int that orders as the float does. Both zeros give 0, and every NaN the highest."""
    bits = float_bits(x)
    most: tl.constexpr = bits.dtype.get_int_max_value()
    size, sign = bits & most, bits >> (x.dtype.primitive_bitwidth - 1)
    is_nan = size > most + 1 - 2**x.dtype.fp_mantissa_width
    return tl.where(is_nan, most, (size ^ sign) - sign)


@triton.jit
def lowest_like(x: tl.tensor) -> tl.tensor:
    if x.dtype.is_floating():
        return tl.full(x.shape, float("-inf"), x.dtype)
    else:
        return tl.full(x.shape, x.dtype.get_int_min_value(), x.dtype)


@triton.jit
def highest_like(x: tl.tensor) -> tl.tensor:
    return mirrored(lowest_like(x), tl.full([], 1, tl.int1))


@triton.jit
def mirrored(x: tl.tensor, is_mirrored: tl.tensor) -> tl.tensor:
    """In the reverse order where asked. Its own inverse."""
    if x.dtype.is_floating():
        return x * tl.where(is_mirrored, -1.0, 1.0).to(x.dtype)
    else:
        return x ^ (0 - is_mirrored.to(x.dtype))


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
        a, b = sort_key(low), sort_key(high)
        key = (a & b) + ((a ^ b) >> 1)
        return (tl.abs(key) | (key & key.dtype.get_int_min_value())).to(low.dtype, bitcast=True)
    else:
        return (low & high) + ((low ^ high) >> 1)


@triton.jit
def distance(start: tl.tensor, end: tl.tensor) -> tl.tensor:
    """As a float."""
    if start.dtype.is_floating():
        return end - start
    else:
        size = unsigned(greater(start, end) - lesser(start, end)).to(tl.float32)
        return tl.where(end < start, 0.0 - size, size)


@triton.jit
def moved(x: tl.tensor, step: tl.tensor) -> tl.tensor:
    """By about a float `step`. An int may wrap."""
    if x.dtype.is_floating():
        return x + step
    else:
        # Converting a NaN, or a float beyond the ints, is undefined.
        most: tl.constexpr = 0.99 * x.dtype.get_int_max_value()
        return x + tl.floor(tl.where(tl.abs(step) < most, step, 0.0)).to(x.dtype)
