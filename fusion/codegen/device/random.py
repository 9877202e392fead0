"""The stream of `frontend/philox.py`."""

import triton
import triton.language as tl


@triton.jit
def random_bits(
    index: tl.tensor, seed: tl.tensor, offset: tl.tensor, dtype: tl.constexpr
) -> tl.tensor:
    """Dividing is how Triton learns that neighbours share a counter, and runs Philox once."""
    counter = index.to(tl.uint64) // (128 // dtype.primitive_bitwidth)
    low, high = offset.to(tl.uint32), (offset >> 32).to(tl.uint32)
    a, b, c, d = tl.philox(seed, low, high, counter.to(tl.uint32), (counter >> 32).to(tl.uint32))
    place = index.to(tl.int32)
    is_odd = (place & 1) != 0
    if dtype == tl.int64:
        return tl.where(is_odd, c, a).to(dtype) | (tl.where(is_odd, d, b).to(dtype) << 32)
    else:
        return tl.where((place & 2) != 0, tl.where(is_odd, d, c), tl.where(is_odd, b, a)).to(dtype)
