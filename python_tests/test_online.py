"""Softmax and variances of rows that are not resident, which take their statistics in one pass."""

from math import inf, nan

import pytest
import torch
from torch import bfloat16, float32, float64

from fusion.schedule.body import Accumulate
from python_tests.helpers import DEVICE, KERNELS, assert_matches, define, name_of

pytestmark = pytest.mark.parametrize("schedule", ["looped", "split", "peeled"], indirect=True)
each_dim = pytest.mark.parametrize("dim", [0, 1])
LENGTH = 43


def run_online(build, accumulator, *inputs):
    fd = define(build, inputs)
    ops = [fold.op for kernel in fd.explain(inputs).kernels for fold in kernel.body.folds]
    assert accumulator in [op.kind for op in ops if isinstance(op, Accumulate)]
    return fd.execute(inputs, backend=KERNELS)


def along(dim, rows, dtype):
    return (rows if dim else rows.T).contiguous().to(DEVICE, dtype)


def assert_close(result, exact, ulps, scale=None):
    """NaN and infinities must match by position."""
    scale = exact.abs() if scale is None else scale
    assert_matches(result, exact.to(result.dtype), ulps=ulps, scale=scale.cpu().numpy())


def rows_with_special_values():
    """Each value alone at the start, in the middle and at the end; then long stretches of them."""
    places = [[0], [20], [-1], slice(0, -1), slice(1, None), slice(None)]
    changes = [(value, at) for value in (-inf, inf, nan) for at in places[:3]]
    changes += [(-inf, at) for at in places[3:]] + [(inf, places[-1])]
    rows = torch.randn(len(changes) + 3, LENGTH, dtype=float64)
    for row, (value, at) in zip(rows, changes, strict=False):
        row[at] = value
    rows[-2, :30], rows[-2, 35] = -inf, inf
    rows[-3, :30], rows[-3, 3] = -inf, nan
    return rows


@each_dim
@pytest.mark.parametrize("dtype", [bfloat16, float32, float64], ids=name_of)
def test_softmax_of_special_values(dtype, dim, schedule):
    def build(fd, x):
        return fd.ops.softmax(x, dim), fd.ops.log_softmax(x, dim), fd.ops.logsumexp(x, dim)

    x = along(dim, rows_with_special_values(), dtype)
    shares, logs, total = run_online(build, "sum_exp", x)
    ulps, x = 1 if dtype == bfloat16 else 8, x.double()
    assert_close(shares, x.softmax(dim), ulps)
    assert_close(logs, x.log_softmax(dim), ulps, 1 + x.log_softmax(dim).abs())
    assert_close(total, x.logsumexp(dim), ulps, 1 + x.logsumexp(dim).abs())


@pytest.mark.parametrize("dtype", [float32, float64], ids=name_of)
def test_softmax_of_huge_finite_values(dtype, schedule):
    """Masks are often the lowest finite number. In a rising row each tile has a new maximum."""
    top, rising = torch.finfo(dtype).max, torch.arange(LENGTH, dtype=float64)
    masked = torch.where(rising < 30, -top, rising)
    rows = [0 * rising - top, 0 * rising + top, masked, masked.where(rising < 40, top)]
    x = along(1, torch.stack([*rows, 1000 * rising, -1000 * rising, rising - 1e6]), dtype)
    (shares,) = run_online(lambda fd, x: fd.ops.softmax(x, 1), "sum_exp", x)
    assert_close(shares, x.double().softmax(1), 4)


@pytest.mark.parametrize("dtype", [bfloat16, float32], ids=name_of)
def test_each_pass_rounds_a_product_alike(dtype, schedule):
    """Contracted with the subtraction in one of them, the maximum would not cancel itself."""
    x, scale = torch.rand(3, LENGTH, device=DEVICE), torch.tensor([3e12], device=DEVICE)
    (shares,) = run_online(lambda fd, x, s: fd.ops.softmax(x * s, 1, dtype), "sum_exp", x, scale)
    assert_close(shares, (x * scale).to(dtype).double().softmax(1), 1)


def test_a_shift_need_not_be_the_maximum_or_the_mean(schedule):
    def powers(fd, x):
        return fd.ops.sum(fd.ops.exp(x - fd.ops.amax(x, 1, True) / 2), 1)

    def squares(fd, x):
        gap = x - fd.ops.sum(x, 1, True) / 7
        return fd.ops.sum(gap * gap, 1)

    x = along(1, torch.rand(3, LENGTH) + 1, float64)
    expected = (x - x.amax(1, True) / 2).exp().sum(1), (x - x.sum(1, True) / 7).square().sum(1)
    assert_close(*run_online(powers, "sum_exp", x), expected[0], 8)
    assert_close(*run_online(squares, "moments", x), expected[1], 8)


@each_dim
@pytest.mark.parametrize("dtype", [float32, float64], ids=name_of)
def test_variance_of_special_values(dtype, dim, schedule):
    x = along(dim, rows_with_special_values() + 5, dtype)
    var, mean = run_online(lambda fd, x: fd.ops.var_mean(x, [dim]), "moments", x)
    assert_close(var, x.double().var(dim), 8)
    assert_close(mean, x.double().sum(dim) / LENGTH, 4)


@each_dim
@pytest.mark.parametrize(
    ("dtype", "mean", "spread"),
    [(float32, 1e3, 0.01), (float32, -1e6, 10), (float32, 1e21, 1e16), (float64, 1e12, 1)],
)
def test_a_large_mean_with_a_small_variance(dtype, mean, spread, dim, schedule):
    """The error may grow with mean / spread. That of a sum of squares grows with its square."""
    x = along(dim, mean + spread * torch.randn(3, LENGTH, dtype=float64), dtype)
    (var,) = run_online(lambda fd, x: fd.ops.var(x, [dim]), "moments", x)
    exact = (x.double() - mean).var(dim)
    assert_close(var, exact, 1, exact + abs(mean) * exact.sqrt())


def test_a_constant_row_normalises_to_zero(schedule):
    x = along(1, torch.tensor([[0.0], [3], [-65536]]).expand(3, LENGTH), float32)
    (result,) = run_online(lambda fd, x: fd.ops.layer_norm(x, [LENGTH]), "moments", x)
    assert_matches(result, torch.zeros_like(x))


def test_a_first_sample_near_overflow_is_squared_once(schedule):
    x = torch.zeros(3, LENGTH)
    x[:, 0] = 1.5e19
    x = along(1, x, float32)
    assert_close(*run_online(lambda fd, x: fd.ops.var(x, [1]), "moments", x), x.double().var(1), 8)
