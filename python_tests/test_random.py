"""Random numbers: their stream, their seeds, their distribution and their independence."""

import math

import pytest
import scipy.stats
import torch

from frontend.philox import philox
from python_tests import references
from python_tests.helpers import (
    DEVICE,
    FLOAT8,
    FLOATS,
    KERNELS,
    assert_round_trip,
    check,
    define,
    each_back_end,
    laid_out,
    name_of,
    needs_gpu,
    random_tensor,
    replayed,
    run,
)

COUNT = 40_000
UNLIKELY = 1e-4  # a p-value. Seeds are fixed, so a test that passes once always does.


def drawn(op, *parameters, shape=(COUNT,), seed=1, offset=0, dtype=torch.float32):
    state = {"rng_seed": seed, "rng_offset": offset, "dtype": dtype}
    (x,) = run(lambda fd: getattr(fd.ops, op)(*parameters, shape, **state))
    return x.cpu()


def test_philox_gives_its_published_vectors():
    def of(counter, key):
        words = philox([torch.tensor(n) for n in counter], [torch.tensor(n) for n in key])
        return [f"{int(word):08x}" for word in words]

    zeros = ["6627e8d5", "e169c58d", "bc57ac4c", "9b00dbd8"]
    assert of([0] * 4, [0] * 2) == zeros == [f"{w:08x}" for w in references.random_words(4, 0, 0)]
    assert of([2**32 - 1] * 4, [2**32 - 1] * 2) == ["408f276d", "41c83b0e", "a20bc7c6", "6d5451fd"]


@pytest.mark.parametrize("shape", [(), (1,), (7, 37), (3, 5, 16), (0, 3)])
@pytest.mark.parametrize("layout", ["dense", "reversed"])
def test_values_depend_on_seed_offset_and_position_alone(shape, layout, schedule):
    x, seed, offset = laid_out(torch.zeros(shape, device=DEVICE), layout), -(2**62) + 5, 2**40 + 3
    unit = references.unit_floats(shape, seed, offset)

    def build(fd, x, seed, offset):
        noisy = x + fd.ops.rand_like(x, rng_seed=seed, rng_offset=offset)
        return noisy, *([fd.ops.max(noisy, dim) for dim in (0, -1)] if all(shape) and shape else [])

    folds = [unit.max(dim) for dim in (0, -1)] if all(shape) and shape else []
    check(build, [x, seed, offset], [unit, *folds])


@pytest.mark.parametrize("dtype", FLOATS + FLOAT8[:2], ids=name_of)
def test_the_back_ends_agree(dtype):
    def build(fd, x, low):
        state = {"rng_seed": 3, "rng_offset": 9}
        like = [op(x, **state) for op in (fd.ops.rand_like, fd.ops.randn_like)]
        ops = fd.ops.uniform, fd.ops.normal
        return *like, *(op(low, 4, [5, x.size(0)], dtype=dtype, **state) for op in ops)

    inputs = [torch.zeros(99, device=DEVICE).to(dtype), -2.0]
    results = define(build, inputs).validate(inputs, backend=KERNELS)
    assert [(x.dtype, x.shape) for x in results] == [(dtype, (99,))] * 2 + [(dtype, (5, 99))] * 2


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=name_of)
@pytest.mark.parametrize(
    ("op", "parameters", "law"),
    [("uniform", (-3, 5), scipy.stats.uniform(-3, 8)), ("normal", (2, 3), scipy.stats.norm(2, 3))],
)
def test_distribution(op, parameters, law, dtype):
    x = drawn(op, *parameters, dtype=dtype).double()
    assert scipy.stats.kstest(x, law.cdf).pvalue > UNLIKELY
    assert abs(x.mean() - law.mean()) < 4 * law.std() / math.sqrt(COUNT)
    in_tails = int(((x < law.ppf(0.001)) | (x > law.ppf(0.999))).sum())
    assert scipy.stats.binomtest(in_tails, COUNT, 0.002).pvalue > UNLIKELY
    assert len(x.unique()) > (0.99 * COUNT if dtype == torch.float32 else COUNT - 1)


def test_independence():
    """Of neighbours that share a counter and that do not, and of near seeds and offsets."""
    x = drawn("uniform", 0, 1)
    pairs = [(x[: -lag : 2 * lag], x[lag :: 2 * lag]) for lag in (1, 2, 4)]
    pairs += [(x[::4], x[3::4]), (x, drawn("uniform", 0, 1, seed=2))]
    pairs += [(x, later := drawn("uniform", 0, 1, offset=1)), (x[4:], later[:-4])]
    for a, b in pairs:
        cells = torch.bincount((a * 8).long() * 8 + (b * 8).long(), minlength=64)
        assert scipy.stats.chisquare(cells).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", FLOATS[:3] + FLOAT8[:2], ids=name_of)
def test_rounding_never_gives_the_upper_bound(dtype):
    low = 2 / torch.finfo(dtype).eps  # where floats are 2 apart
    assert drawn("uniform", low, low + 4, shape=[999], dtype=dtype).float().unique().tolist() == [
        low,
        low + 2,
    ]
    (x,) = run(lambda fd, x: fd.ops.rand_like(x), torch.zeros(9999, device=DEVICE).to(dtype))
    assert x.float().min() >= 0
    assert 0.8 < x.float().max() < 1


def test_a_range_wider_than_the_dtype_does_not_overflow():
    x = drawn("uniform", -3e38, 3e38, shape=[999])
    assert -3e38 <= x.min() < -2e38 < 2e38 < x.max() < 3e38


@each_back_end
def test_runs_follow_torchs_seed(backend):
    x = torch.zeros(3, 50, device=DEVICE)
    fd = define(lambda fd, x: [fd.ops.rand_like(x), fd.ops.rand_like(x)], [x])
    assert_round_trip(fd)

    def after_seeding(fd, seed):
        torch.manual_seed(seed)
        return torch.stack([y for _ in range(2) for y in fd.execute([x], backend=backend)])

    first = after_seeding(fd, 2**64 - 1)
    assert len(first.unique()) > 0.99 * first.numel()
    assert torch.equal(first, after_seeding(replayed(fd), 2**64 - 1))
    assert not torch.equal(first, after_seeding(fd, 2))


def test_a_mask_is_the_same_in_every_kernel_and_in_place():
    x = random_tensor((20, 33), torch.float32).round()
    old = x.clone()

    def build(fd, x):
        keeps = fd.ops.rand_like(x) < 0.5
        fd.add_output(kept := fd.ops.where(keeps, x, 0), alias_input=x)
        return keeps, fd.ops.cumsum(kept, 0), fd.ops.cumsum(kept, 1)

    assert len(define(build, [x]).explain([x]).kernels) > 1
    keeps, down, along = run(build, x)
    torch.testing.assert_close([x, down, along], [old * keeps, x.cumsum(0), x.cumsum(1)])


@needs_gpu
def test_each_op_takes_the_next_offset_of_the_cuda_generator():
    fd = define(lambda fd: [fd.ops.uniform(0, 1, [99]) for _ in range(2)], [])
    torch.manual_seed(7)
    for offset, x in enumerate(fd.execute([]) + fd.execute([])):
        assert torch.equal(x.cpu(), drawn("uniform", 0, 1, shape=[99], seed=7, offset=offset))
    assert torch.cuda.default_generators[0].get_offset() == 16


@needs_gpu
def test_each_replay_of_a_cuda_graph_draws_anew():
    fd, graph = define(lambda fd: fd.ops.uniform(0, 1, [8]), []), torch.cuda.CUDAGraph()
    fd.execute([])
    with torch.cuda.graph(graph):
        (x,) = fd.execute([])

    def replay():
        graph.replay()
        return x.tolist()

    torch.manual_seed(1)
    first, second = replay(), replay()
    torch.manual_seed(1)
    assert second != first == replay()
