"""Functions that in float32 take fewer instructions than those of the libdevice that Triton ships.

Their polynomials are least-maximum fits of the relative error.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from fusion.codegen.device.arithmetic import copy_sign, sign_bit
from fusion.codegen.device.complex import Pair, power_of_two
from fusion.codegen.device.fast import approximate, polynomial


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    """A division's own steps, without its branch, which keeps elements from overlapping."""
    below = 1 + libdevice.exp(x * -1.0)
    if x.dtype == tl.float64:
        return 1 / below
    else:
        quarter = 0.25 * below  # whose inverse is never subnormal
        inverse = approximate(quarter, "rcp")
        error = tl.minimum(tl.fma(quarter * -1.0, inverse, 1.0), 1.0)  # and not inf * 0
        return 0.25 * tl.fma(inverse, error, inverse)


@triton.jit
def hyperbolic_tangent(x: tl.tensor) -> tl.tensor:
    """Both ranges for each element, as neighbours would take both sides of a branch."""
    if x.dtype == tl.float64:
        return libdevice.tanh(x)
    else:
        size, square = tl.abs(x), x * x
        tail = polynomial(
            square, -0.00570498438, (0.020639085, -0.0537397145, 0.133314422, -0.333332819)
        )
        near = tl.fma(size * square, tail, size)
        inverse = approximate(approximate(size * 2.8853900817779268, "ex2") + 1, "rcp")
        return copy_sign(tl.where(size < 0.625, near, tl.fma(inverse, -2.0, 1.0)), x)


@triton.jit
def from_nearer_axis(tangent: tl.tensor, is_steep: tl.tensor) -> tl.tensor:
    """The angle in the first quadrant, whose tangent to that axis is at most 1."""
    square = tangent * tangent
    high = polynomial(square, 0.00292047793, (-0.016367156, 0.0432107378, -0.0755212977))
    tail = polynomial(square, high, (0.106659696, -0.142110475, 0.19993772, -0.333331527))
    angle = tl.fma(tangent * square, tail, tangent)
    return tl.where(is_steep, 1.5707963267948966 - angle, angle)


@triton.jit
def arctangent(y: tl.tensor, x: tl.tensor) -> tl.tensor:
    if y.dtype == tl.float64:
        return libdevice.atan2(y, x)
    else:
        height, width = tl.abs(y), tl.abs(x)
        is_steep = height > width
        t = tl.where(is_steep, width, height) / tl.where(is_steep, height, width)
        t = tl.where(height == width, (height != 0).to(tl.float32), t)  # two zeros or infinities
        angle = from_nearer_axis(t, is_steep)
        return copy_sign(tl.where(sign_bit(x), 3.141592653589793 - angle, angle), y)


@triton.jit
def arctangent_of(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float64:
        return libdevice.atan(x)
    else:
        size = tl.abs(x)
        tangent = tl.where(size > 1, approximate(size, "rcp"), size)
        return copy_sign(from_nearer_axis(tangent, size > 1), x)


@triton.jit
def long_log2(size: tl.tensor) -> Pair:
    """As a sum of two float32, by the series in u = 2 (m - 1) / (m + 1) for a mantissa m near 1."""
    is_subnormal = size < 1.1754943508222875e-38
    bits = tl.where(is_subnormal, size * 16777216.0, size).to(tl.int32, bitcast=True)
    octaves = (bits - 0x3F3504F3) >> 23  # from the square root of a half
    mantissa = (bits - (octaves << 23)).to(tl.float32, bitcast=True)
    whole = octaves.to(tl.float32) - tl.where(is_subnormal, 24.0, 0.0)
    gap, inverse = mantissa - 1, approximate(mantissa + 1, "rcp")
    u = (gap + gap) * inverse
    u_low = inverse * tl.fma(u * -1.0, gap, 2 * (gap - u))
    square = u * u
    tail = square * polynomial(square, 0.000664485536, (0.00321645656, 0.0180338391, 0.120224585))
    high = tl.fma(u, 1.4426950216293335, whole)
    low = tl.fma(u, 1.4426950216293335, whole - high)
    low = tl.fma(u_low, tl.fma(tail, 3.0, 1.4426950216293335), tl.fma(u, 1.92596299e-08, low))
    low = tl.fma(u, tail, low)
    total = high + low
    return total, low - (total - high)


@triton.jit
def real_power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    if base.dtype == tl.float64:
        return libdevice.pow(base, exponent)
    else:
        size = tl.abs(base)
        is_plain = (size > 0) & (size < float("inf"))
        high, low = long_log2(size)
        product = tl.where(is_plain, high, tl.where(size == 0, -float("inf"), size)) * exponent
        whole = product + 12582912.0 - 12582912.0  # rounded, where it is small enough to matter
        rest = product - whole + tl.fma(low, exponent, tl.fma(high, exponent, product * -1.0))
        octaves = whole.to(tl.int32)
        # Kept below 1 where it should be, or the largest float32 would overflow.
        power = tl.minimum(approximate(rest, "ex2"), tl.where(rest < -5e-8, 0.99999994, 2.0))
        power *= power_of_two(octaves >> 1, tl.float32)
        power *= power_of_two(octaves - (octaves >> 1), tl.float32)
        beyond = tl.where(product < 0, 0.0, product * float("inf"))
        power = tl.where(tl.abs(product) <= 200, power, beyond)
        power = tl.where((size == 1) | (exponent == 0), 1.0, power)
        is_odd = tl.abs(exponent - 2 * libdevice.trunc(exponent * 0.5)) == 1
        power = tl.where(is_odd, copy_sign(power, base), power)
        has_no_root = (base < 0) & is_plain & (libdevice.trunc(exponent) != exponent)
        return tl.where(has_no_root, float("nan"), power)
