"""Real arithmetic whose meaning in Triton is not torch's."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from fusion.codegen.device.division import divide


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """NaN propagates, and -0.0 is below 0.0. Triton's own takes 20 instructions in float64."""
    if a.dtype == tl.float64:
        is_negative = a.to(tl.int64, bitcast=True) < 0
        return tl.where((a < b) | (a != a) | ((a == b) & is_negative), a, b)
    else:
        return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float64:
        is_negative = b.to(tl.int64, bitcast=True) < 0
        return tl.where((a > b) | (a != a) | ((a == b) & is_negative), a, b)
    else:
        return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def lesser(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Passes over a NaN on either side, so that all threads of a reduction agree. Any zero."""
    if a.dtype == tl.float64:
        return tl.where((a < b) | (b != b), a, b)
    else:
        return tl.minimum(a, b)


@triton.jit
def greater(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float64:
        return tl.where((a > b) | (b != b), a, b)
    else:
        return tl.maximum(a, b)


@triton.jit
def square_root(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float32:
        return tl.sqrt_rn(x)
    else:
        return tl.sqrt(x)


@triton.jit
def inverse_root(x: tl.tensor) -> tl.tensor:
    """The instruction that libdevice would give. Linking that is a sixth of a norm's compile."""
    if x.dtype == tl.float32:
        return tl.inline_asm_elementwise(
            "rsqrt.approx.f32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1
        )
    else:
        return libdevice.rsqrt(x)


@triton.jit
def quotient(
    index: tl.tensor, run: tl.constexpr, inverse: tl.tensor, shift: tl.tensor
) -> tl.tensor:
    """`index // (run * d)`, where `inverse` is 2**shift / d rounded up, from 2**31 to 2**32.

    Dividing by `run` first is how Triton learns that so many neighbours share the result.
    """
    runs = (tl.cast(index, tl.uint32) // run).to(tl.uint64)
    return (runs * inverse.to(tl.uint32).to(tl.uint64) >> shift.to(tl.uint64)).to(tl.int32)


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
    result = tl.where(is_fraction, 0, 1).to(base.dtype)
    exponent = tl.where(exponent < 0, exponent & 1, exponent)
    while anywhere(exponent != 0):
        for _ in tl.static_range(4):  # for each exchange among the threads
            result = tl.where((exponent & 1) != 0, result * base, result)
            exponent >>= 1
            base *= base
    return result


@triton.jit
def anywhere(holds: tl.tensor) -> tl.tensor:
    if len(holds.shape) == 0:
        return holds
    else:
        return tl.max(holds.to(tl.int32)) != 0


@triton.jit
def greatest_common_divisor(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """In 32 bits wherever a whole tile allows it, which takes a third of the instructions."""
    x, y = tl.broadcast(unsigned(tl.abs(a)), unsigned(tl.abs(b)))
    if a.dtype != tl.int64:
        divisor = binary_gcd(x.to(tl.uint32), y.to(tl.uint32))
    elif anywhere((x | y) >> 32 != 0):
        divisor = binary_gcd(x, y)
    else:
        divisor = binary_gcd(x.to(tl.uint32), y.to(tl.uint32)).to(tl.uint64)
    return divisor.to(a.dtype)


@triton.jit
def binary_gcd(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Stein's method, which never divides."""
    shared_twos = twos_in(x | y)
    x, y = tl.where(x == 0, y, x), tl.where(y == 0, x, y)
    x, y = x >> twos_in(x), y >> twos_in(y)
    while anywhere(x != y):
        for _ in tl.static_range(4):
            low = tl.minimum(x, y)
            gap = tl.maximum(x, y) - low
            x, y = low, tl.where(gap == 0, low, gap >> twos_in(gap))
    return x << shared_twos


@triton.jit
def twos_in(x: tl.tensor) -> tl.tensor:
    """Its trailing zeros. For 0, any count that can be shifted by."""
    if x.dtype == tl.uint64:
        return ((libdevice.ffs(x.to(tl.int64)) - 1) & 63).to(tl.uint64)
    else:
        return ((libdevice.ffs(x.to(tl.int32)) - 1) & 31).to(tl.uint32)


@triton.jit
def sign_bit(x: tl.tensor) -> tl.tensor:
    return (unsigned(x) >> (x.dtype.primitive_bitwidth - 1)) != 0


@triton.jit
def copy_sign(size: tl.tensor, sign: tl.tensor) -> tl.tensor:
    last: tl.constexpr = size.dtype.primitive_bitwidth - 1
    return (unsigned(tl.abs(size)) | (unsigned(sign) >> last << last)).to(size.dtype, bitcast=True)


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
