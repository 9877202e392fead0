"""Float32 functions that trade the last few bits for speed."""

import triton
import triton.language as tl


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
