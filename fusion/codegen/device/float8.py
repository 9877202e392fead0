"""Casts between float32 and the bits of a Float8, the same on every card."""

import triton
import triton.language as tl


@triton.jit
def from_float8_e5m2(bits: tl.tensor) -> tl.tensor:
    return (bits.to(tl.uint16) << 8).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def from_float8_e4m3fn(bits: tl.tensor) -> tl.tensor:
    """Its fields go to the low end of a float32's, and a product corrects the exponent's bias."""
    wide = bits.to(tl.int8, bitcast=True).to(tl.int32)
    value = ((wide << 20) & -0x78100000).to(tl.float32, bitcast=True) * 2.0**120
    return tl.where(tl.abs(value) > 448, float("nan"), value)


@triton.jit
def from_float8_e8m0fnu(bits: tl.tensor) -> tl.tensor:
    wide = bits.to(tl.int32)
    is_special = (wide == 0) | (wide == 255)  # 2**-127, which is subnormal, and NaN
    return ((wide << 23) | (is_special.to(tl.int32) << 22)).to(tl.float32, bitcast=True)


@triton.jit
def float8_bits(
    x: tl.tensor, digits: tl.constexpr, bias: tl.constexpr, most: tl.constexpr
) -> tl.tensor:
    """Rounds by adding a power of two whose last place is the Float8's, and taking it off again."""
    size = tl.minimum(tl.abs(x), most)
    power = (size.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
    magic = tl.maximum(power, 2.0 ** (1 - bias)) * 2.0 ** (23 - digits)
    rebiased = (size + magic - magic) * 2.0 ** (bias - 127)
    code = tl.where(x != x, 0x7F, rebiased.to(tl.int32, bitcast=True) >> (23 - digits))
    return (code | ((x.to(tl.int32, bitcast=True) >> 24) & 0x80)).to(tl.uint8)


@triton.jit
def to_float8_e4m3fn(x: tl.tensor) -> tl.tensor:
    return float8_bits(x, 3, 7, 448.0)


@triton.jit
def to_float8_natively(x: tl.tensor) -> tl.tensor:
    """To e4m3fn. Not for e5m2, where the instruction saturates and torch overflows."""
    return x.to(tl.float8e4nv).to(tl.uint8, bitcast=True)


@triton.jit
def to_float8_e5m2(x: tl.tensor) -> tl.tensor:
    return float8_bits(x, 2, 15, 65536.0)  # whose bits are those of infinity


@triton.jit
def to_float8_e8m0fnu(x: tl.tensor) -> tl.tensor:
    """The nearest power of two to the magnitude, with a tie going up, as in torch."""
    bits = x.to(tl.int32, bitcast=True) & 0x7FFFFFFF
    code = (tl.minimum(bits, 0x7F800000) + 0x400000) >> 23
    return tl.where(bits < 0x600000, 0, code).to(tl.uint8)  # subnormals, under 1.5 * 2^-127
