"""The stream of `frontend/philox.py`."""

import triton
import triton.language as tl


@triton.jit
def philox(counter: tl.tensor, seed: tl.tensor, offset: tl.tensor) -> tl.tuple:
    """Triton's own takes each half of a product apart, and so twice the multiplications."""
    a, b = offset.to(tl.uint32), (offset >> 32).to(tl.uint32)
    c, d = counter.to(tl.uint32), (counter >> 32).to(tl.uint32)
    low_key, high_key = seed.to(tl.uint32), (seed >> 32).to(tl.uint32)
    for _ in tl.static_range(10):
        first, second = a.to(tl.uint64) * 0xD2511F53, c.to(tl.uint64) * 0xCD9E8D57
        a, b = (second >> 32).to(tl.uint32) ^ b ^ low_key, second.to(tl.uint32)
        c, d = (first >> 32).to(tl.uint32) ^ d ^ high_key, first.to(tl.uint32)
        low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
    return a, b, c, d


@triton.jit
def random_bits(
    index: tl.tensor, place: tl.tensor, seed: tl.tensor, offset: tl.tensor, dtype: tl.constexpr
) -> tl.tensor:
    """The high bits of an element's position come from `index`, and its last two from `place`."""
    a, b, c, d = philox(index.to(tl.uint64) // (128 // dtype.primitive_bitwidth), seed, offset)
    is_odd = (place & 1) != 0
    if dtype == tl.int64:
        return tl.where(is_odd, c, a).to(dtype) | (tl.where(is_odd, d, b).to(dtype) << 32)
    else:
        return tl.where((place & 2) != 0, tl.where(is_odd, d, c), tl.where(is_odd, b, a)).to(dtype)
