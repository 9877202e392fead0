"""Order statistics of large inputs, by the default methods, against torch."""

import pytest
import torch
from torch import bfloat16, float32, float64, int8, int64

from python_tests.helpers import DEVICE, assert_matches, define, needs_gpu, run
from python_tests.order_references import DISTRIBUTIONS, bits_of, hard_rows

pytestmark = needs_gpu


def many_hard_rows(length, dtype):
    """Enough to fill the card, where they are short."""
    rows = hard_rows(length, dtype).to(DEVICE)
    return rows.repeat(max(2**22 // rows.numel(), 1), 1)


def check_twice(build, x):
    """Candidates arrive in any order, which must not show."""
    fd = define(build, [x])
    expected = fd.execute([x], backend="torch")
    for _ in range(2):
        for result, wanted in zip(fd.execute([x]), expected, strict=True):
            assert torch.equal(bits_of(result), bits_of(wanted))


@pytest.mark.parametrize(
    ("length", "dim", "dtype"),
    [
        (32, 1, bfloat16),
        (33, 0, float32),
        (131, 1, float32),
        (1500, 0, bfloat16),
        (4096, 1, float64),
        (20001, 1, int64),
        (50000, 1, float32),
        (70001, 0, float32),
        (300000, 1, bfloat16),
        (2**21 + 3, 1, float32),
        (2**20, 0, int8),
    ],
    ids=str,
)
def test_ranks(length, dim, dtype):
    x = many_hard_rows(length, dtype).movedim(1, dim).contiguous()
    check_twice(lambda fd, x: fd.ops.nanmedian(x, dim), x)
    check_twice(lambda fd, x: fd.ops.kthvalue(x, length - length // 300, dim), x)


@pytest.mark.parametrize(
    ("length", "k", "dim", "dtype"),
    [
        (160, 6, 1, float32),
        (200, 200, 0, bfloat16),
        (700, 700, 1, float32),
        (3000, 20, 1, float64),
        (50257, 50, 1, bfloat16),
        (40000, 100, 0, float32),
        (2**20 + 1, 1500, 1, float32),
        (200000, 30000, 1, int8),
        (9000, 9000, 1, float32),
    ],
    ids=str,
)
def test_topk(length, k, dim, dtype):
    x = many_hard_rows(length, dtype).movedim(1, dim).contiguous()
    check_twice(lambda fd, x: fd.ops.topk(x, k, dim, largest=k % 20 == 0), x)


@pytest.mark.parametrize("shape", [(2000, 3000), (40, 300000)], ids=str)
def test_against_torchs_own_ops(shape):
    def build(fd, x):
        ops = fd.ops
        pairs = ops.median(x, 1), ops.kthvalue(x, 77), ops.topk(x, 10), ops.sort(x)
        return *(pair.values for pair in pairs), ops.quantile(x, [0.01, 0.5, 0.9], 1)

    x = torch.randn(shape, device=DEVICE).exp()
    *exact, quantiles = run(build, x)
    for result, pair in zip(
        exact, [x.median(1), x.kthvalue(77), x.topk(10), x.sort()], strict=True
    ):
        assert torch.equal(result, pair.values)
    q = torch.tensor([0.01, 0.5, 0.9], dtype=float64, device=DEVICE)
    assert_matches(quantiles, x.double().quantile(q, 1).float(), ulps=2)


def test_one_long_row_of_each_distribution():
    rows = hard_rows(2**22 + 1, float32).to(DEVICE)
    fd = define(lambda fd, x: fd.ops.nanmedian(x, 0), [rows[0].clone()])
    for name, row in zip(DISTRIBUTIONS, rows, strict=True):
        found, expected = fd.execute([row.clone()]), fd.execute([row], backend="torch")
        assert all(map(torch.equal, map(bits_of, found), map(bits_of, expected))), name


def test_ranks_and_topk_of_more_than_2_to_the_31_elements():
    """Every 16-bit int in turn, except that the three greatest elements lie at the end."""
    turns = 2**15 + 1
    x = torch.arange(-(2**15), 2**15, device=DEVICE).clamp(max=32000).short().repeat(turns)
    x[-3:] = torch.tensor([32002, 32003, 32001])
    kth, first, best, places = run(
        lambda fd, x: (*fd.ops.kthvalue(x, 40000 * turns + 1), *fd.ops.topk(x, 40)), x
    )
    assert (kth.item(), first.item()) == (40000 - 2**15, 40000)
    assert best.tolist() == [32003, 32002, 32001] + [32000] * 37
    ends = [len(x) - 2, len(x) - 3, len(x) - 1]
    assert places.tolist() == ends + list(range(32000 + 2**15, 32037 + 2**15))
