"""Complex logarithms, roots and powers, and the inverse circular and hyperbolic functions.

Each brings its argument to within 2**±30 by a power of two. There squares are safe, and yet 1 is
negligible beside a square that was scaled down. The sign of a zero picks the side of a branch cut.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from fusion.codegen.device.arithmetic import copy_sign, greater, lesser, square_root
from fusion.codegen.device.complex import (
    Pair,
    complex_multiply,
    excess_exponent,
    larger_part,
    power_of_two,
)
from fusion.codegen.device.complex_exponentials import complex_exp, normal_inverse
from fusion.codegen.device.functions import arctangent


@triton.jit
def has_infinite_part(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return larger_part(x, y) == float("inf")


@triton.jit
def plus_octaves(logarithm: tl.tensor, count: tl.tensor) -> tl.tensor:
    return logarithm + count.to(logarithm.dtype) * 0.6931471805599453


@triton.jit
def log_of_sum(x: tl.tensor, x_low: tl.tensor, y: tl.tensor) -> Pair:
    """log(x + x_low + iy), where `x_low` is what rounding took from `x`."""
    excess = excess_exponent(x, y, -30, 30)
    scale = power_of_two(-excess, x.dtype)
    a, b = x * scale, y * scale
    aa, bb = a * a, b * b
    square = aa + bb
    # Near |z| = 1, the rounding errors of the square are as large as its logarithm.
    lost = tl.fma(a, a, aa * -1.0) + tl.fma(b, b, bb * -1.0)
    lost += (greater(aa, bb) - square) + lesser(aa, bb)
    lost += 2 * a * (x_low * scale)
    real = 0.5 * (libdevice.log(square) + tl.where(square == 0, 0, lost * normal_inverse(square)))
    real = tl.where(has_infinite_part(x, y), float("inf"), plus_octaves(real, excess))
    return real, arctangent(y, x)


@triton.jit
def complex_log(x: tl.tensor, y: tl.tensor) -> Pair:
    return log_of_sum(x, tl.full([], 0, x.dtype), y)


@triton.jit
def complex_log1p(x: tl.tensor, y: tl.tensor) -> Pair:
    total = 1 + x
    return log_of_sum(total, x - (total - 1), y)


@triton.jit
def complex_log2(x: tl.tensor, y: tl.tensor) -> Pair:
    real, imag = complex_log(x, y)
    return real * 1.4426950408889634, imag * 1.4426950408889634


@triton.jit
def complex_log10(x: tl.tensor, y: tl.tensor) -> Pair:
    real, imag = complex_log(x, y)
    return real * 0.4342944819032518, imag * 0.4342944819032518


@triton.jit
def complex_power(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> Pair:
    """exp(exponent * log(base)), with x**0 = 1, and 0**y = 0 where y has a positive real part."""
    real, imag = complex_log(a, b)
    real, imag = complex_multiply(real, imag, c, d)
    real, imag = complex_exp(real, imag)
    is_one, is_zero = (c == 0) & (d == 0), (a == 0) & (b == 0) & (c > 0)
    return tl.where(is_one, 1, tl.where(is_zero, 0, real)), tl.where(is_one | is_zero, 0, imag)


@triton.jit
def root_and_modulus(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """The parts of sqrt(z), then `scale * |z|` and `scale`."""
    half_excess = excess_exponent(x, y, -30, 30) >> 1
    scale = power_of_two(-2 * half_excess, x.dtype)
    a, b = x * scale, y * scale
    modulus = square_root(tl.fma(a, a, b * b))
    # Only the larger part of the root is free of cancellation. Their product is y / 2.
    large = square_root(0.5 * (modulus + tl.abs(a))) * power_of_two(half_excess, x.dtype)
    large = tl.where(has_infinite_part(x, y), float("inf"), large)
    small = tl.abs(y) / tl.where((large == 0) | (tl.abs(y) == float("inf")), 1, 2 * large)
    return (
        tl.where(x < 0, small, large),
        copy_sign(tl.where(x < 0, large, small), y),
        modulus,
        scale,
    )


@triton.jit
def complex_sqrt(x: tl.tensor, y: tl.tensor) -> Pair:
    real, imag, _, _ = root_and_modulus(x, y)
    return real, imag


@triton.jit
def complex_rsqrt(x: tl.tensor, y: tl.tensor) -> Pair:
    """conj(sqrt(z)) / |z|. Zero gives inf + nan j, as it does in a division."""
    real, imag, modulus, scale = root_and_modulus(x, y)
    is_infinite, inverse = has_infinite_part(x, y), normal_inverse(modulus)
    real = tl.where(is_infinite, 0, tl.where(modulus == 0, float("inf"), real * scale * inverse))
    return real, copy_sign(tl.where(is_infinite, 0, imag * scale * inverse), y * -1.0)


@triton.jit
def arcsine_terms(x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """For asin(z) = u + iv: sin(u) and cos(u), both times one positive factor, and |v|.

    cosh(v) is the mean distance from z to 1 and -1, as in Hull, Fairgrieve and Tang's method.
    Then x = sin(u) cosh(v) and y = cos(u) sinh(v).
    """
    excess = tl.maximum(excess_exponent(x, y, -30, 30), 0)
    scale = power_of_two(-excess, x.dtype)
    a, b = tl.abs(x) * scale, tl.abs(y) * scale
    gap, bb = tl.abs(a - 1), b * b
    far = tl.sqrt(tl.fma(a + 1, a + 1, bb))
    near = tl.where(gap == 0, b, tl.sqrt(tl.fma(gap, gap, bb)))  # `bb` may have underflowed
    cosh = 0.5 * (far + near)
    # With m = min(a, 1), this is 2 (cosh - m) as a sum of positive terms. So `root` is
    # sqrt(cosh**2 - m**2): cos(u) cosh(v) if a < 1, else sinh(v). Their product gives the other.
    rise = bb * normal_inverse(far + a + 1) + (near + gap)
    root = tl.sqrt(rise * (0.5 * (cosh + lesser(a, tl.full([], 1, x.dtype)))))
    other = tl.where(b == 0, 0, b * (cosh * normal_inverse(root)))
    cos, sinh = tl.where(a < 1, root, other), tl.where(a < 1, other, root)
    v = plus_octaves(libdevice.log1p(sinh + sinh * sinh * normal_inverse(cosh + 1)), excess)
    cos = tl.where(x == 0, 1, tl.where(excess > 0, b, cos))  # for the infinities and NaN
    return x * scale, cos, tl.where(has_infinite_part(x, y), float("inf"), v)


@triton.jit
def complex_asin(x: tl.tensor, y: tl.tensor) -> Pair:
    sin, cos, v = arcsine_terms(x, y)
    return arctangent(sin, cos), copy_sign(v, y)


@triton.jit
def complex_acos(x: tl.tensor, y: tl.tensor) -> Pair:
    sin, cos, v = arcsine_terms(x, y)
    return arctangent(cos, sin), copy_sign(v, y * -1.0)


@triton.jit
def complex_asinh(x: tl.tensor, y: tl.tensor) -> Pair:
    imag, real = complex_asin(y, x)
    return real, imag


@triton.jit
def complex_acosh(x: tl.tensor, y: tl.tensor) -> Pair:
    angle, v = complex_acos(x, y)
    return tl.abs(v), copy_sign(angle, y)


@triton.jit
def complex_atanh(x: tl.tensor, y: tl.tensor) -> Pair:
    """log1p(4x / |1 - z|**2) / 4 + i atan2(2y, 1 - |z|**2) / 2, taken at x >= 0."""
    a = tl.abs(x)
    excess = excess_exponent(1 - a, y, -30, 30)
    scale, down = power_of_two(-excess, x.dtype), power_of_two(-tl.maximum(excess, 0), x.dtype)
    gap, b = (1 - a) * scale, y * scale
    # Beside the pole the quotient stays too small by scale**2, which its logarithm makes up for.
    real = 0.25 * libdevice.log1p(a * down * (4 * down) / tl.fma(gap, gap, b * b))
    real = plus_octaves(real, tl.maximum(-excess, 0).to(x.dtype) * 0.5)
    b = y * down
    imag = 0.5 * arctangent(2 * down * b, ((1 - a) * down) * ((1 + a) * down) - b * b)
    is_infinite = has_infinite_part(x, y)
    imag = tl.where(is_infinite & (y == y), tl.full([], 1.5707963267948966, x.dtype), imag)
    return copy_sign(tl.where(is_infinite | (x == 0), 0, real), x), copy_sign(imag, y)


@triton.jit
def complex_atan(x: tl.tensor, y: tl.tensor) -> Pair:
    imag, real = complex_atanh(y, x)
    return real, imag
