"""Float division is correctly rounded, also where a row's elements share their divisor."""

import math

import pytest
import torch

from python_tests.helpers import DEVICE, assert_matches, define, needs_gpu

INFO = torch.finfo(torch.float32)
EDGES = [0.0, 1e-45, 3e-39, INFO.tiny, 1e-30, 2.0**-50, 1 / 3, 1.0, 2 - INFO.eps, 7.0, 2.0**120]
EDGES += [1e38, INFO.max, math.inf, math.nan]


def divided(a, b, dim):
    """By `b`, which the kernel finds as the greatest of copies of it along `dim`."""
    inputs = [a.to(DEVICE), b.expand(a.shape).contiguous().to(DEVICE)]
    fd = define(lambda fd, a, b: a / fd.ops.amax(b, dim, True), inputs)
    assert any("divide_by_shared" in kernel.source for kernel in fd.explain(inputs).kernels)
    return fd.execute(inputs)[0]


def any_bits(shape, exponents, device="cpu"):
    mantissas = torch.randint(2**23, shape, dtype=torch.int32, device=device)
    signs = torch.randint_like(mantissas, 2) << 31
    return (signs | torch.randint_like(mantissas, *exponents) << 23 | mantissas).view(torch.float32)


@pytest.mark.parametrize("length", [1024, 3001])
def test_each_edge_by_each_among_plain_numbers(length):
    edges = torch.tensor([sign * size for size in EDGES for sign in (1, -1)])
    a = torch.randn(len(edges), length)
    a[:, ::33][:, : len(edges)] = edges
    assert_matches(divided(a, edges[:, None], 1), a / edges[:, None])


@needs_gpu
@pytest.mark.parametrize("exponents", [(0, 256), (120, 135), (60, 90)], ids=str)
@pytest.mark.parametrize(
    ("shape", "dim"), [((2**19, 128), 1), ((9000, 4099), 1), ((300, 70001), 1), ((500, 2**16), 0)]
)
def test_millions_of_quotients_have_the_bits_of_torch(shape, dim, exponents):
    a = any_bits(shape, exponents, DEVICE)
    b = any_bits((shape[0], 1) if dim else (1, shape[1]), exponents, DEVICE)
    b.view(torch.int32).flatten()[::5] |= 2**23 - 8  # whose inverses lie near a tie
    got, wanted = divided(a, b, dim), a / b
    is_same = got.view(torch.int32) == wanted.view(torch.int32)
    assert (is_same | got.isnan() & wanted.isnan()).all()


@needs_gpu
def test_quotients_next_to_a_tie_round_the_right_way():
    b = any_bits((2**15, 1), (127, 128), DEVICE)
    ties = any_bits((2**15, 1024), (127, 128), DEVICE).double()
    a = ((ties + ties.sign() * INFO.eps / 2) * b).float()
    assert torch.equal(divided(a, b, 1), a / b)
