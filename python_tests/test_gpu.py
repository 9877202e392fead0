"""What only a GPU shows: large inputs, races, allocations and tuning."""

import pytest
import torch

from benchmarks.workloads import checks, norms
from fusion import FusionError
from python_tests.helpers import (
    DEVICE,
    LAYOUTS,
    REAL,
    assert_matches,
    define,
    laid_out,
    name_of,
    needs_gpu,
    random_tensor,
    run,
)
from python_tests.large_workloads import LARGE_WORKLOADS, SCANS

pytestmark = needs_gpu

SHAPES = [(20000, 7), (3000, 200), (700, 1024), (300, 5001), (40, 32768), (300, 40000), (3, 900001)]


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", REAL, ids=name_of)
def test_large_folds_match_the_torch_back_end(dtype, shape, dim):
    def build(fd, x):
        return *fd.ops.median(x, dim), *fd.ops.aminmax(x, dim), fd.ops.sum(x > 0, dim)

    x = random_tensor(shape if dim else shape[::-1], dtype)
    for result, expected in zip(run(build, x), run(build, x, backend="torch"), strict=True):
        assert_matches(result, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_large_writes_in_place_do_not_race(shape, layout):
    def build(fd, x, y):
        fd.add_output(y, alias_input=x)
        return x - fd.ops.amax(x, 1, keepdim=True), fd.ops.cast(x, torch.float64)

    x, y = laid_out(random_tensor(shape, torch.float32), layout), random_tensor(shape, torch.int8)
    expected = x - x.amax(1, keepdim=True), x.double(), y.float()
    for result, wanted in zip([*run(build, x, y), x], expected, strict=True):
        assert_matches(result, wanted)


@pytest.mark.parametrize("wide", [torch.float32, torch.float64, torch.complex128], ids=name_of)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_several_wide_outputs_of_an_odd_narrow_input(wide, layout):
    a = random_tensor((256, 256), wide)
    b = laid_out(random_tensor((257, 256), torch.bfloat16), layout)[:256]
    for build in (
        lambda fd, a, b: (a + b, a - b),
        lambda fd, a, b: (a + b, a - b, fd.ops.amax(b, 0)),
    ):
        for result, wanted in zip(run(build, a, b), (a + b, a - b, b.amax(0)), strict=False):
            assert_matches(result, wanted)


def check_in_float64(workload, inputs, results):
    checks.close(workload.torch, [x.double() for x in inputs], results)


@pytest.mark.parametrize("workload", LARGE_WORKLOADS, ids=lambda workload: workload.title)
def test_large_norms_and_scans_are_right_and_repeat(workload):
    inputs = workload.make_inputs(DEVICE)
    fd = workload.define(inputs)
    results = fd.execute(inputs)
    check_in_float64(workload, inputs, results)
    for _ in range(3):
        for first, again in zip(results, fd.execute(inputs), strict=True):
            bits = torch.int16 if first.itemsize == 2 else torch.int32
            assert torch.equal(first.view(bits), again.view(bits))


@pytest.mark.parametrize(("shape", "dim"), SCANS, ids=str)
def test_long_scans_of_ints_are_exact(shape, dim):
    def build(fd, x):
        walk = fd.ops.cumsum(x, dim)
        return walk, fd.ops.cummax(walk, dim)

    x = random_tensor(shape, torch.int64)
    walk, highest = run(build, x)
    assert torch.equal(walk, x.cumsum(dim))
    assert torch.equal(highest, walk.cummax(dim).values)


@pytest.mark.parametrize("shape", SHAPES[2:], ids=str)
def test_special_values_in_long_rows(shape):
    x = random_tensor((shape[0] + 3, shape[1]), torch.float32)
    x[0, :-5], x[1], x[2, 7], x[3, -1] = -torch.inf, -torch.inf, torch.inf, torch.nan
    results = run(lambda fd, x: [fd.ops.softmax(x, 1), fd.ops.logsumexp(x, 1)], x)
    results += run(lambda fd, x: fd.ops.var(x, [1]), x)
    x = x.double()
    for result, exact in zip(results, [x.softmax(1), x.logsumexp(1), x.var(1)], strict=True):
        bound = checks.ARITHMETIC * torch.finfo(torch.float32).eps
        torch.testing.assert_close(result.double(), exact, rtol=bound, atol=0, equal_nan=True)


@pytest.fixture
def timings(monkeypatch, tmp_path):
    """An empty folder for tuning records, and the number of candidates of each timing."""
    from fusion.runtime import tuning  # imports the CUDA driver

    counts, time = [], tuning.time_on_stand_ins

    def counted(trials, device):
        counts.append(len(trials))
        return time(trials, device)

    monkeypatch.setenv("FUSION_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning, "time_on_stand_ins", counted)
    return counts


@pytest.mark.parametrize(
    "workload",
    [norms.softmax((2000, 1001), torch.bfloat16), norms.rms_norm_backward((4096, 256), torch.half)],
    ids=lambda workload: workload.title,
)
def test_tuned_results_are_right_and_a_second_definition_times_nothing(workload, timings, tmp_path):
    inputs = workload.make_inputs(DEVICE)
    results = workload.define(inputs).execute(inputs, tune=True)
    check_in_float64(workload, inputs, results)
    first_timings = timings.copy()
    assert len(first_timings) == len(list((tmp_path / "tuned").iterdir())) > 0
    assert all(map(torch.equal, results, workload.define(inputs).execute(inputs, tune=True)))
    assert timings == first_timings


def test_tuning_writes_in_place_once_and_draws_no_random_numbers(timings):
    def build(fd, x):
        fd.add_output(x + 1, alias_input=x)
        return 2 * x

    x = random_tensor((1000, 1001), torch.int32)
    old, out, state = x.clone(), torch.empty_like(x), torch.cuda.get_rng_state()
    run(build, x, out=[out], tune=True)
    assert timings
    assert torch.equal(x, old + 1)
    assert torch.equal(out, 2 * old)
    assert torch.equal(torch.cuda.get_rng_state(), state)


def test_nothing_is_allocated_but_the_outputs():
    def build(fd, x, y):
        d = fd.ops.sub(x, y, alpha=2)
        return d - fd.ops.median(d, 1, keepdim=True).values

    x, y = random_tensor((2, 512, 2048), torch.float32)[..., 1::2]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    (result,) = run(build, x, y)
    assert torch.cuda.max_memory_allocated() - before == result.nbytes


def test_devices_and_back_ends_must_agree():
    x = torch.ones(3, device="cuda")
    with pytest.raises(FusionError, match="input 0 is on cuda:0 and input 1 on cpu"):
        run(lambda fd, a, b: a + b, x, x.cpu())
    with pytest.raises(FusionError, match='"interpreter" takes tensors on cpu'):
        run(lambda fd, a: -a, x, backend="interpreter")
    with pytest.raises(FusionError, match="device is cpu"):
        run(lambda fd, a: -a, x, device="cpu")


def test_tuning_takes_float8_random_numbers_and_indices():
    def build(fd, x, at):
        noisy = x * fd.ops.rand_like(fd.ops.cast(x, torch.float32), rng_seed=1, rng_offset=0)
        return fd.ops.cast(noisy, x.dtype()), fd.ops.scatter(x, at, 0.0, 1)

    inputs = [
        torch.randn(512, 2048).to("cuda", torch.float8_e4m3fn),
        torch.ones(512, 1).long().cuda(),
    ]
    for some in (slice(1), slice(2)):
        define(lambda *values, some=some: build(*values)[some], inputs).validate(inputs, tune=True)
