"""Float32 functions that trade the last few bits for speed."""

import triton
import triton.language as tl


@triton.jit
def flushed_exp(x: tl.tensor, scale: tl.constexpr) -> tl.tensor:
    """exp(scale * x) in two instructions. A subnormal result becomes 0."""
    power = x * (scale * 1.4426950408889634)
    return tl.inline_asm_elementwise(
        "ex2.approx.ftz.f32 $0, $1;", "=f,f", [power], tl.float32, is_pure=True, pack=1
    )


@triton.jit
def fast_exp(x: tl.tensor) -> tl.tensor:
    """Squaring brings the subnormal results back."""
    root = flushed_exp(x, 0.5)
    return root * root


@triton.jit
def fast_sigmoid(x: tl.tensor) -> tl.tensor:
    return 1.0 / (1.0 + flushed_exp(x, -1.0))
