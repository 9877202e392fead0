"""The check of a user's indices."""

import triton
import triton.language as tl


@triton.jit
def assert_in_range(holds: tl.tensor, index: tl.tensor, size: tl.tensor, op: tl.constexpr) -> None:
    """A GPU's message is fixed. The interpreter's tells the index and the size."""
    tl.device_assert(holds, op + ": index out of range")


@triton.jit
def in_range(index: tl.tensor, size: tl.tensor, is_real: tl.tensor, op: tl.constexpr) -> tl.tensor:
    """`is_real` is false in lanes past the end, which may hold anything."""
    holds = (index + size).to(tl.uint64) < (2 * size).to(tl.uint64)
    assert_in_range(holds | (is_real ^ True), index, size, op)
    return holds & is_real
