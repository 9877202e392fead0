"""Ints that hold several neighbouring elements, the first in their lowest bits."""

import triton
import triton.language as tl

from fusion.codegen.device.arithmetic import unsigned


@triton.jit
def lane_of(word: tl.tensor, lane: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    bits = word >> (lane * dtype.primitive_bitwidth)
    if dtype.primitive_bitwidth == 8:
        return bits.to(tl.int8).to(dtype, bitcast=True)
    elif dtype.primitive_bitwidth == 16:
        return bits.to(tl.int16).to(dtype, bitcast=True)
    else:
        return bits.to(tl.int32).to(dtype, bitcast=True)


@triton.jit
def word_of(lanes: tl.tuple, dtype: tl.constexpr) -> tl.tensor:
    word = unsigned(lanes[0]).to(dtype)
    for i in tl.static_range(1, len(lanes)):
        word = word | (unsigned(lanes[i]).to(dtype) << (i * lanes[0].dtype.primitive_bitwidth))
    return word
