"""Complex values, which kernels hold as a real and an imaginary part of one shape."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from fusion.codegen.device.arithmetic import greater, unsigned
from fusion.codegen.device.division import divide

Pair = tuple[tl.tensor, tl.tensor]


@triton.jit
def unpack_complex(bits: tl.tensor) -> Pair:
    """A complex64 moves as one int64, so that its loads widen like any other's."""
    real, imag = bits.to(tl.int32), (bits >> 32).to(tl.int32)
    return real.to(tl.float32, bitcast=True), imag.to(tl.float32, bitcast=True)


@triton.jit
def pack_complex(real: tl.tensor, imag: tl.tensor) -> tl.tensor:
    low, high = real.to(tl.uint32, bitcast=True), imag.to(tl.int32, bitcast=True)
    return (high.to(tl.int64) << 32) | low.to(tl.int64)


@triton.jit
def both_parts(offset: tl.tensor) -> tl.tensor:
    """A complex128 moves as two float64 along one more dim."""
    return tl.expand_dims(2 * offset, -1) + tl.arange(0, 2)


@triton.jit
def complex_multiply(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> Pair:
    return a * c - b * d, a * d + b * c


@triton.jit
def complex_multiply_add(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, e: tl.tensor, f: tl.tensor
) -> Pair:
    return tl.fma(a, c, tl.fma(b * -1.0, d, e)), tl.fma(a, d, tl.fma(b, c, f))


@triton.jit
def larger_part(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return greater(tl.abs(x), tl.abs(y))


@triton.jit
def modulus(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Libdevice's overflows on the largest float64 beside a subnormal."""
    if x.dtype == tl.float64:
        large = larger_part(x, y)
        is_lopsided = (tl.abs(x) < large * 1e-30) | (tl.abs(y) < large * 1e-30)
        return tl.where(is_lopsided, large, libdevice.hypot(x, y))
    else:
        return libdevice.hypot(x, y)


@triton.jit
def excess_exponent(
    x: tl.tensor, y: tl.tensor, lowest: tl.constexpr, highest: tl.constexpr
) -> tl.tensor:
    """How far the larger part's exponent lies outside a range. Below the range it is negative."""
    field = unsigned(larger_part(x, y)) >> x.dtype.fp_mantissa_width
    exponent = field.to(tl.int32) - x.dtype.exponent_bias
    return exponent - tl.minimum(tl.maximum(exponent, lowest), highest)


@triton.jit
def power_of_two(exponent: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    field = exponent + dtype.exponent_bias
    if dtype == tl.float64:
        field = field.to(tl.int64)
    return (field << dtype.fp_mantissa_width).to(dtype, bitcast=True)


@triton.jit
def off_the_ends(x: tl.tensor, y: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Over 2**excess, just clear of overflow and of the subnormals, lest a small part be lost."""
    bias: tl.constexpr = x.dtype.exponent_bias
    excess = excess_exponent(x, y, 2 * x.dtype.fp_mantissa_width - bias, bias - 1)
    scale = power_of_two(-excess, x.dtype)
    return x * scale, y * scale, excess


@triton.jit
def complex_divide(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> Pair:
    """Smith's method: dividing through by the divisor's larger part avoids its square."""
    a, b, above = off_the_ends(a, b)
    c, d, below = off_the_ends(c, d)
    is_wide = tl.abs(c) >= tl.abs(d)
    large, small = tl.where(is_wide, c, d), tl.where(is_wide, d, c)
    is_zero = (c == 0) & (d == 0)
    ratio = divide(small, large)
    scale = tl.where(is_zero, 0, large + small * ratio)
    real = tl.where(is_zero, a, tl.where(is_wide, a + b * ratio, a * ratio + b))
    imag = tl.where(is_zero, b, tl.where(is_wide, b - a * ratio, b * ratio - a))
    back = power_of_two(above - below, a.dtype)
    return divide(real, scale) * back, divide(imag, scale) * back
