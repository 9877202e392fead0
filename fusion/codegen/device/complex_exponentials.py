"""The complex exponential, and the functions that are made of it.

Swapping the parts of z gives i * conj(z), so a circular function is its hyperbolic twin between
two swaps.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from fusion.codegen.device.arithmetic import copy_sign
from fusion.codegen.device.complex import Pair
from fusion.codegen.device.division import divide
from fusion.codegen.device.fast import approximate


@triton.jit
def by_width(x: tl.tensor, single: tl.constexpr, double: tl.constexpr) -> tl.tensor:
    """A constant in the dtype of `x`."""
    if x.dtype == tl.float32:
        return tl.full([], single, tl.float32)
    else:
        return tl.full([], double, tl.float64)


@triton.jit
def normal_inverse(x: tl.tensor) -> tl.tensor:
    """1 / x to an ulp, if a subnormal may count as 0. Triton's `/` spends its time on those."""
    if x.dtype == tl.float32:
        return approximate(x, "rcp")
    else:
        return 1 / x


@triton.jit
def split_growth(x: tl.tensor, step: tl.tensor, factor: tl.tensor) -> tl.tuple:
    """Takes up to two exact steps off a large exponent, and gives the factor for each.

    A power that overflows may be finite again once a sine has scaled it. At least a quarter step
    is left, so that the power still dwarfs its inverse.
    """
    once, twice = x > 1.25 * step, x > 2.25 * step
    rest = x - tl.where(twice, 2 * step, tl.where(once, step, 0))
    return rest, (tl.where(once, factor, 1), tl.where(twice, factor, 1))


@triton.jit
def split_exp(x: tl.tensor) -> tl.tuple:
    return split_growth(
        x, by_width(x, 64, 512), by_width(x, 6.235149080811617e27, 2.2844135865397565e222)
    )


@triton.jit
def regrown(wave: tl.tensor, size: tl.tensor, factors: tl.tuple) -> tl.tensor:
    """The product, small terms first. A real argument has a real result, even an infinite one."""
    return tl.where(wave == 0, wave, wave * factors[0] * factors[1] * size)


@triton.jit
def complex_exp(x: tl.tensor, y: tl.tensor) -> Pair:
    rest, factors = split_exp(x)
    size = libdevice.exp(rest)
    return regrown(libdevice.cos(y), size, factors), regrown(libdevice.sin(y), size, factors)


@triton.jit
def complex_exp2(x: tl.tensor, y: tl.tensor) -> Pair:
    rest, factors = split_growth(x, by_width(x, 96, 768), by_width(x, 2.0**96, 2.0**768))
    size = libdevice.exp2(rest)
    # Rounding y * log(2) would cost |y| ulp. What it drops turns the result a little further,
    # so long as the square of that turn is negligible.
    log_two = tl.full([], 0.6931471805599453, x.dtype)
    angle = y * log_two
    turn = tl.fma(y, log_two, angle * -1.0) + y * by_width(
        x, -1.90465430e-09, 2.3190468138462996e-17
    )
    turn = tl.where(tl.abs(turn) < by_width(x, 2.0**-12, 2.0**-26), turn, 0)
    cos, sin = libdevice.cos(angle), libdevice.sin(angle)
    cos, sin = cos - turn * sin, tl.where(y == 0, y, sin + turn * cos)
    return regrown(cos, size, factors), regrown(sin, size, factors)


@triton.jit
def complex_expm1(x: tl.tensor, y: tl.tensor) -> Pair:
    real, imag = complex_exp(x, y)
    cos, sin = libdevice.cos(y), libdevice.sin(y)  # the compiler shares these with `complex_exp`
    near_zero = libdevice.expm1(x) * cos - sin * sin * normal_inverse(1 + cos)
    return tl.where((tl.abs(x) < 1) & (cos > 0), near_zero, real - 1), imag


@triton.jit
def hyperbolic_products(x: tl.tensor, with_sinh: tl.tensor, with_cosh: tl.tensor) -> Pair:
    """`sinh(x) * with_sinh` and `cosh(x) * with_cosh`, from one exponential."""
    rest, factors = split_exp(tl.abs(x))
    growth = libdevice.expm1(rest)
    half_inverse = 0.5 * normal_inverse(growth + 1)
    sinh, cosh = growth * (0.5 + half_inverse), 0.5 * (growth + 1) + half_inverse
    sign = copy_sign(tl.full([], 1, x.dtype), x)
    return regrown(with_sinh * sign, sinh, factors), regrown(with_cosh, cosh, factors)


@triton.jit
def complex_sinh(x: tl.tensor, y: tl.tensor) -> Pair:
    return hyperbolic_products(x, libdevice.cos(y), libdevice.sin(y))


@triton.jit
def complex_cosh(x: tl.tensor, y: tl.tensor) -> Pair:
    imag, real = hyperbolic_products(x, libdevice.sin(y), libdevice.cos(y))
    return real, imag


@triton.jit
def complex_sin(x: tl.tensor, y: tl.tensor) -> Pair:
    imag, real = complex_sinh(y, x)
    return real, imag


@triton.jit
def complex_cos(x: tl.tensor, y: tl.tensor) -> Pair:
    return complex_cosh(y * -1.0, x)


@triton.jit
def tanh_terms(twice_x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """With e = exp(-2|x|): e, (1 - e) / cos(y)**2, and the denominator and imaginary part of tanh.

    Nothing overflows, and the denominator is a sum of positive terms even beside a pole.
    """
    exponent = tl.abs(twice_x) * -1.0
    decay, gap = libdevice.exp(exponent), libdevice.expm1(exponent) * -1.0
    tan = libdevice.tan(y)
    stretched = (1 + tan * tan) * gap
    denominator = stretched * gap + 4 * decay
    imag = tl.where(y == 0, y, 4 * tan * normal_inverse(denominator) * decay)
    return decay, stretched, denominator, imag


@triton.jit
def complex_tanh(x: tl.tensor, y: tl.tensor) -> Pair:
    decay, stretched, denominator, imag = tanh_terms(2 * x, y)
    return copy_sign(divide(stretched * (1 + decay), denominator), x), imag


@triton.jit
def complex_tan(x: tl.tensor, y: tl.tensor) -> Pair:
    imag, real = complex_tanh(y, x)
    return real, imag


@triton.jit
def complex_sigmoid(x: tl.tensor, y: tl.tensor) -> Pair:
    """(1 + tanh(z / 2)) / 2, with the sum worked out so that it does not cancel for x < 0."""
    decay, stretched, denominator, imag = tanh_terms(x, 0.5 * y)
    real = divide(tl.where(x < 0, 2 - stretched, stretched + 2 * decay), denominator)
    return tl.where(x < 0, real * decay, real), 0.5 * imag
