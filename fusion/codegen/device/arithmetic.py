"""Real arithmetic whose meaning in Triton is not torch's."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Correctly rounded: Triton's float32 `/` is approximate."""
    if a.dtype == tl.float32:
        return tl.div_rn(a, b)
    else:
        return a / b


@triton.jit
def nonzero(divisor: tl.tensor) -> tl.tensor:
    """An integer division by zero would let the compiler drop other work."""
    return divisor | (divisor == 0).to(divisor.dtype)


@triton.jit
def needs_floor_step(rest: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """Whether a division that rounded toward zero and left `rest` has rounded up."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@triton.jit
def truncated_rest(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype.is_floating():
        return libdevice.fmod(a, b)
    else:
        return a % nonzero(b)


@triton.jit
def floored_rest(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    rest = truncated_rest(a, b)
    return tl.where(needs_floor_step(rest, b), rest + b, rest)


@triton.jit
def floor_divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    rest = truncated_rest(a, b)
    step = needs_floor_step(rest, b).to(a.dtype)
    if a.dtype.is_floating():
        # floor(a / b) is wrong where the quotient rounds up to a whole number.
        nearly = divide(a - rest, b) - step
        whole = tl.floor(nearly)
        whole += (nearly - whole > 0.5).to(a.dtype)
        ratio = divide(a, b)
        return tl.where(b == 0, ratio, tl.where(nearly == 0, ratio * 0.0, whole))
    else:
        return a // nonzero(b) - step


@triton.jit
def integer_power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Wraps. A negative exponent gives 0 unless the base is 1 or -1."""
    base, exponent = tl.broadcast(base, exponent)
    is_fraction = (exponent < 0) & (tl.abs(base) != 1)
    result = tl.full(base.shape, 1, base.dtype)
    for bit in tl.static_range(base.dtype.primitive_bitwidth):
        result = tl.where(((exponent >> bit) & 1) != 0, result * base, result)
        base *= base
    return tl.where(is_fraction, 0, result)


@triton.jit
def unsigned(x: tl.tensor) -> tl.tensor:
    if x.dtype.primitive_bitwidth == 8:
        return x.to(tl.uint8, bitcast=True)
    elif x.dtype.primitive_bitwidth == 16:
        return x.to(tl.uint16, bitcast=True)
    elif x.dtype.primitive_bitwidth == 32:
        return x.to(tl.uint32, bitcast=True)
    else:
        return x.to(tl.uint64, bitcast=True)


@triton.jit
def is_shift_in_range(count: tl.tensor) -> tl.tensor:
    return unsigned(count) < count.dtype.primitive_bitwidth


@triton.jit
def shift_left(x: tl.tensor, count: tl.tensor) -> tl.tensor:
    return tl.where(is_shift_in_range(count), x << count, 0)


@triton.jit
def shift_right(x: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A count out of range leaves the sign."""
    return tl.where(
        is_shift_in_range(count), x >> count, x >> (x.dtype.primitive_bitwidth - 1) >> 1
    )


@triton.jit
def shift_right_logical(x: tl.tensor, count: tl.tensor) -> tl.tensor:
    return shift_right(unsigned(x), unsigned(count)).to(x.dtype, bitcast=True)
