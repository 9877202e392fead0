"""Correctly rounded division of floats, and faster ways to the same bits."""

import triton
import triton.language as tl


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Correctly rounded: Triton's float32 `/` is approximate."""
    if a.dtype == tl.float32:
        return tl.div_rn(a, b)
    else:
        return a / b


@triton.jit
def divide_zeros(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """A zero sends `divide` down a slow path, while the approximate division gets it exactly."""
    is_plain = (a != 0) & (b != 0)
    return tl.where(is_plain, divide(tl.where(is_plain, a, 1.0), tl.where(b != 0, b, 1.0)), a / b)


@triton.jit
def divide_sparse(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """The same for zeros in `a` alone. What stands in for them overflows by no divisor but 0."""
    ratio = divide(tl.where(a == 0, 2.0**-30, a), b)
    return tl.where(a == 0, a * ratio, ratio)


@triton.jit
def divide_by_shared(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """For float32, where many elements share a divisor. One correction makes the product with its
    rounded inverse exact (Brisebarre, Muller and Raina, 2004), unless a step overflows or
    underflows. A thread then divides after all, by one branch for four elements: hence assembly.
    """
    is_moderate = (tl.abs(b) > 2.0**-50) & (tl.abs(b) < 2.0**120)
    inverse = tl.where(is_moderate, tl.div_rn(1.0, b), float("nan"))
    quick: tl.constexpr = (
        "mul.rn.f32 rough, ${1}, ${3}; neg.f32 t, rough; fma.rn.f32 t, t, ${2}, ${1}; "
        "fma.rn.f32 ${0}, t, ${3}, rough; abs.f32 t, ${0}; "
        "setp.gt.and.f32 p, t, 0f26800000, p; "  # 2^-50
    )
    return tl.inline_asm_elementwise(
        "{ .reg .f32 rough, t; .reg .pred p; mov.pred p, 1; "
        + (quick.format(0, 4, 8, 12) + quick.format(1, 5, 9, 13))
        + (quick.format(2, 6, 10, 14) + quick.format(3, 7, 11, 15))
        + "@p bra done; div.rn.f32 $0, $4, $8; div.rn.f32 $1, $5, $9; "
        "div.rn.f32 $2, $6, $10; div.rn.f32 $3, $7, $11; done: }",
        "=&f,=&f,=&f,=&f,f,f,f,f,f,f,f,f,f,f,f,f",
        [a, b, inverse],
        tl.float32,
        is_pure=True,
        pack=4,
    )
