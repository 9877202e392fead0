"""Folds that find two dependent results in one pass: online softmax, and Welford's variance."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from fusion.codegen.device.arithmetic import greater, lesser, maximum
from fusion.codegen.device.division import divide
from fusion.codegen.device.fast import flushed_exp
from fusion.codegen.device.folds import row_max, row_sum

Pair = tuple[tl.tensor, tl.tensor]
Triple = tuple[tl.tensor, tl.tensor, tl.tensor]


@triton.jit
def finite(x: tl.tensor) -> tl.tensor:
    """Subtracting it from an infinity gives no NaN."""
    if x.dtype == tl.float32:
        largest = tl.full([], 3.4028234663852886e38, tl.float32)
    else:
        largest = tl.full([], 1.7976931348623157e308, tl.float64)
    return lesser(greater(x, 0 - largest), largest)


@triton.jit
def share(gap: tl.tensor) -> tl.tensor:
    """exp(gap) as a term of a sum that also holds exp(0). Its error shrinks with it."""
    if gap.dtype == tl.float32:
        return flushed_exp(gap)
    else:
        return libdevice.exp(gap)


@triton.jit
def add_sum_exp(top: tl.tensor, total: tl.tensor, samples: tl.tuple) -> Pair:
    new_top = top
    for i in tl.static_range(len(samples)):
        new_top = maximum(new_top, samples[i])
    shift = finite(new_top)
    total *= share(top - shift)
    for i in tl.static_range(len(samples)):
        total += share(samples[i] - shift)
    return new_top, total


@triton.jit
def merge_sum_exp(a_top: tl.tensor, a: tl.tensor, b_top: tl.tensor, b: tl.tensor) -> Pair:
    top = maximum(a_top, b_top)
    return top, a * share(a_top - finite(top)) + b * share(b_top - finite(top))


@triton.jit
def row_sum_exp(tops: tl.tensor, totals: tl.tensor, axis: tl.constexpr) -> Pair:
    top = row_max(tops, axis)
    return top, row_sum(totals * share(tops - finite(top)), axis)


@triton.jit
def merge_moments(
    a_count: tl.tensor,
    a_mean: tl.tensor,
    a_m2: tl.tensor,
    b_count: tl.tensor,
    b_mean: tl.tensor,
    b_m2: tl.tensor,
) -> Triple:
    count, gap = a_count + b_count, b_mean - a_mean
    step = gap * tl.where(a_count == 0, 1.0, b_count / count)
    return count, a_mean + step, a_m2 + b_m2 + step * a_count * gap


@triton.jit
def add_moments(
    count: tl.tensor, mean: tl.tensor, m2: tl.tensor, samples: tl.tuple, valid: tl.tensor
) -> Triple:
    """Lanes share `count`. Only a lone sample may be not `valid`, and it is that lane's last."""
    mean = tl.where(count == 0, samples[0], mean)
    count += len(samples)
    gap = tl.where(valid, samples[0] - mean, 0.0)
    gaps = gap
    for i in tl.static_range(1, len(samples)):
        gaps += samples[i] - mean
    step = gaps * (1 / count)
    m2 = tl.fma(gap, gap - step, m2)
    for i in tl.static_range(1, len(samples)):
        m2 = tl.fma(samples[i] - mean, samples[i] - mean - step, m2)
    return count, mean + step, m2


@triton.jit
def row_moments(counts: tl.tensor, means: tl.tensor, m2s: tl.tensor, axis: tl.constexpr) -> Triple:
    count = row_sum(counts, axis)
    mean = divide(row_sum(counts * means, axis), tl.maximum(count, 1.0))
    gaps = means - mean
    return count, mean, row_sum(m2s + counts * gaps * gaps, axis)
