"""Float32 functions that trade the last few bits for speed."""

import triton
import triton.language as tl

from fusion.codegen.device.arithmetic import copy_sign


@triton.jit
def approximate(x: tl.tensor, instruction: tl.constexpr) -> tl.tensor:
    """One instruction, good to 2 ulp. A subnormal operand or result counts as 0."""
    return tl.inline_asm_elementwise(
        instruction + ".approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1
    )


@triton.jit
def flushed_exp(x: tl.tensor) -> tl.tensor:
    return approximate(x * 1.4426950408889634, "ex2")


@triton.jit
def fast_exp(x: tl.tensor) -> tl.tensor:
    """Squaring brings the subnormal results back."""
    root = approximate(x * 0.7213475204444817, "ex2")
    return root * root


@triton.jit
def fast_sigmoid(x: tl.tensor) -> tl.tensor:
    """With both sides of the fraction over 4, so that no step is subnormal before the last."""
    quarter_exp = approximate(tl.fma(x, -1.4426950408889634, -2.0), "ex2")
    return 0.25 * approximate(0.25 + quarter_exp, "rcp")


@triton.jit
def polynomial(x: tl.tensor, first: tl.tensor, others: tl.tuple) -> tl.tensor:
    """The coefficients come highest first."""
    total = tl.fma(x, first, others[0])
    for i in tl.static_range(1, len(others)):
        total = tl.fma(total, x, others[i])
    return total


@triton.jit
def fast_erfc(x: tl.tensor) -> tl.tensor:
    """exp(-x**2) times a fit, to 2e-6, in a variable that falls as the rest does."""
    t = approximate(tl.fma(tl.abs(x), 0.5, 1.0), "rcp")
    high = polynomial(t, 0.087336587, (-0.35369261, 0.38497833, 0.040880892))
    root = approximate(x * x * -0.7213475204444817, "ex2")
    tail = t * polynomial(t, high, (0.2803899, 0.2777888, 0.28231658)) * root * root
    return tl.where(x < 0, 2 - tail, tail)


@triton.jit
def fast_asinh(x: tl.tensor) -> tl.tensor:
    """Near 0 the logarithm's absolute error would show, so there it is a fit."""
    size, square = tl.abs(x), x * x
    root = tl.minimum(approximate(square + 1, "sqrt"), size + 1)  # the square may overflow
    far = (approximate(tl.fma(size, 0.5, root * 0.5), "lg2") + 1) * 0.6931471805599453
    near = x * polynomial(square, 0.071019433, (-0.1665751, 0.99999969))
    return tl.where(size < 0.25, near, copy_sign(far, x))
