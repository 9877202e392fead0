"""Reductions and scans of a tile.

A tile is one row (1-d), or several (2-d) that run along `axis`. What belongs to a whole row is a
scalar in the first case, and has size 1 along `axis` in the second.
"""

import triton
import triton.language as tl

from fusion.codegen.device.arithmetic import maximum, minimum
from fusion.codegen.device.complex import complex_multiply

Pair = tuple[tl.tensor, tl.tensor]


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def any_row(holds: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    if len(holds.shape) == 0:
        return holds
    elif len(holds.shape) == 1:  # each thread has a row of its own
        return tl.max(holds.to(tl.int32), 0) != 0
    else:
        return tl.max(tl.max(holds.to(tl.int32), axis), 0) != 0


@triton.jit
def row_sum(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.sum(x, axis, keep_dims=len(x.shape) > 1)


@triton.jit
def row_prod(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, multiply, keep_dims=len(x.shape) > 1)


@triton.jit
def row_complex_prod(real: tl.tensor, imag: tl.tensor, axis: tl.constexpr) -> Pair:
    return tl.reduce((real, imag), axis, complex_multiply, keep_dims=len(real.shape) > 1)


@triton.jit
def keyed_add(a: tl.tensor, a_key: tl.tensor, b: tl.tensor, b_key: tl.tensor) -> Pair:
    total = tl.where(a_key >= b_key, a, 0.0) + tl.where(b_key >= a_key, b, 0.0)
    return total, tl.maximum(a_key, b_key)


@triton.jit
def row_keyed(x: tl.tensor, key: tl.tensor, axis: tl.constexpr) -> Pair:
    return tl.reduce((x, key), axis, keyed_add, keep_dims=len(x.shape) > 1)


@triton.jit
def row_min(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, minimum, keep_dims=len(x.shape) > 1)


@triton.jit
def row_max(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.reduce(x, axis, maximum, keep_dims=len(x.shape) > 1)


@triton.jit
def take_winner(
    a: tl.tensor, a_at: tl.tensor, b: tl.tensor, b_at: tl.tensor, b_beats: tl.tensor
) -> Pair:
    """NaN beats any number, and the earlier wins a tie."""
    is_earlier = b_at < a_at
    b_wins = b_beats | ((a == b) & is_earlier) | ((b != b) & ((a == a) | is_earlier))
    return tl.where(b_wins, b, a), tl.where(b_wins, b_at, a_at)


@triton.jit
def merge_argmin(a: tl.tensor, a_at: tl.tensor, b: tl.tensor, b_at: tl.tensor) -> Pair:
    return take_winner(a, a_at, b, b_at, b < a)


@triton.jit
def merge_argmax(a: tl.tensor, a_at: tl.tensor, b: tl.tensor, b_at: tl.tensor) -> Pair:
    return take_winner(a, a_at, b, b_at, b > a)


@triton.jit
def row_argmin(x: tl.tensor, at: tl.tensor, axis: tl.constexpr) -> Pair:
    return tl.reduce((x, at), axis, merge_argmin, keep_dims=len(x.shape) > 1)


@triton.jit
def row_argmax(x: tl.tensor, at: tl.tensor, axis: tl.constexpr) -> Pair:
    return tl.reduce((x, at), axis, merge_argmax, keep_dims=len(x.shape) > 1)


@triton.jit
def scan_sum(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.cumsum(x, axis)


@triton.jit
def scan_prod(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.associative_scan(x, axis, multiply)


@triton.jit
def scan_complex_prod(real: tl.tensor, imag: tl.tensor, axis: tl.constexpr) -> Pair:
    return tl.associative_scan((real, imag), axis, complex_multiply)


@triton.jit
def scan_keyed(x: tl.tensor, key: tl.tensor, axis: tl.constexpr) -> Pair:
    return tl.associative_scan((x, key), axis, keyed_add)


@triton.jit
def scan_min(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.associative_scan(x, axis, minimum)


@triton.jit
def scan_max(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    return tl.associative_scan(x, axis, maximum)
