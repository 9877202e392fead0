"""Complex values, which kernels hold as a real and an imaginary part of one shape."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from fusion.codegen.device.arithmetic import divide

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
def complex_divide(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> Pair:
    """Smith's method: dividing through by the divisor's larger part avoids overflow."""
    is_wide = tl.abs(c) >= tl.abs(d)
    large, small = tl.where(is_wide, c, d), tl.where(is_wide, d, c)
    is_zero = (c == 0) & (d == 0)
    ratio = divide(small, large)
    scale = tl.where(is_zero, 0, large + small * ratio)
    real = tl.where(is_zero, a, tl.where(is_wide, a + b * ratio, a * ratio + b))
    imag = tl.where(is_zero, b, tl.where(is_wide, b - a * ratio, b * ratio - a))
    return divide(real, scale), divide(imag, scale)


@triton.jit
def complex_power(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> Pair:
    """exp(exponent * log(base)), with x**0 = 1, and 0**y = 0 where y has a positive real part."""
    log_modulus = libdevice.log(libdevice.hypot(a, b))
    log_size, angle = complex_multiply(log_modulus, libdevice.atan2(b, a), c, d)
    size = libdevice.exp(log_size)
    is_one, is_zero = (c == 0) & (d == 0), (a == 0) & (b == 0) & (c > 0)
    real = tl.where(is_one, 1, tl.where(is_zero, 0, size * libdevice.cos(angle)))
    return real, tl.where(is_one | is_zero, 0, size * libdevice.sin(angle))
