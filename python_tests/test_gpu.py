"""What only a GPU shows: large inputs, races, streams and memory."""

import pytest
import torch

from fusion import FusionError
from python_tests.helpers import (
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


def test_more_than_2_to_the_31_elements():
    x = torch.zeros(2**31 + 8, dtype=torch.uint8, device="cuda")
    x[2**30 :], x[-1] = 5, 9
    plus_one, top, *median = run(lambda fd, x: [x + 1, fd.ops.amax(x), *fd.ops.median(x, 0)], x)
    assert torch.equal(plus_one, x + 1)
    assert [value.item() for value in (top, *median)] == [9, 5, 2**30]


def test_nothing_is_allocated_but_the_outputs():
    def build(fd, x, y):
        d = fd.ops.sub(x, y, alpha=2)
        return d - fd.ops.median(d, 1, keepdim=True).values

    x, y = random_tensor((2, 512, 2048), torch.float32)[..., 1::2]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    (result,) = run(build, x, y)
    assert torch.cuda.max_memory_allocated() - before == result.nbytes


def test_runs_on_the_current_stream():
    x = torch.zeros(1000, device="cuda")
    fd = define(lambda fd, x: 2 * x + 1, [x])
    fd.execute([x])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        (result,) = fd.execute([x.fill_(3)])
        assert result.unique().tolist() == [7]


def test_cuda_graphs_capture_a_call():
    x = torch.zeros(100_000, device="cuda")
    fd, graph = define(lambda fd, x: fd.ops.median(x), [x]), torch.cuda.CUDAGraph()
    fd.execute([x])
    with torch.cuda.graph(graph):
        (result,) = fd.execute([x])
    x.normal_()
    graph.replay()
    assert result == x.median()


def test_devices_and_back_ends_must_agree():
    x = torch.ones(3, device="cuda")
    with pytest.raises(FusionError, match="input 0 is on cuda:0 and input 1 on cpu"):
        run(lambda fd, a, b: a + b, x, x.cpu())
    with pytest.raises(FusionError, match='"interpreter" takes tensors on cpu'):
        run(lambda fd, a: -a, x, backend="interpreter")
    with pytest.raises(FusionError, match="device is cpu"):
        run(lambda fd, a: -a, x, device="cpu")
