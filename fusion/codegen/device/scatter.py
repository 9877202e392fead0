"""Copies a few elements of a row into a dense list. Tiles are shaped as in `folds`."""

import triton
import triton.language as tl

from fusion.codegen.device.arithmetic import unsigned
from fusion.codegen.device.folds import row_sum


@triton.jit
def draw_tickets(wants: tl.tuple, counter: tl.tensor, axis: tl.constexpr) -> tl.tuple:
    """A number for each true place of these tiles. They share one scan and one atomic."""
    own = wants[0].to(counter.dtype.element_ty)
    for i in tl.static_range(1, len(wants)):
        own += wants[i].to(own.dtype)
    total = row_sum(own, axis)
    ticket = tl.cumsum(own, axis) - own + tl.atomic_add(counter, total, total > 0, sem="relaxed")
    tickets = wants[:0]
    for i in tl.static_range(len(wants)):
        tickets = tickets + (ticket,)
        ticket += wants[i].to(own.dtype)
    return tickets


@triton.jit
def store_apart(
    pointer: tl.tensor, value: tl.tensor, mask: tl.tensor, store: tl.constexpr, kinds: tl.constexpr
) -> None:
    """`tl.store` would first deal the whole tile out among the threads, through shared memory."""
    if value.dtype.primitive_bitwidth == 8:
        value = value.to(tl.int16)  # the narrowest register
    tl.inline_asm_elementwise(
        store, kinds, [pointer.to(tl.int64), unsigned(value), mask], tl.int32, is_pure=False, pack=1
    )
