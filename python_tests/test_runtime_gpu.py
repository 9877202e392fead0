"""Streams, devices, CUDA graphs, memory that runs out or leaks, and very large tensors."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from fusion import FusionCache
from python_tests.helpers import define, needs_gpu, random_tensor, run

pytestmark = needs_gpu


def test_runs_on_the_current_stream():
    def build(fd, x):
        return 2 * x + 1, fd.ops.sum(fd.ops.matmul(x + 1, x))

    x = torch.zeros(32, 32, device="cuda")
    fd = define(build, [x])
    fd.execute([x])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        result, total = fd.execute([x.fill_(3)])
        assert (result.unique().tolist(), total.item()) == ([7], 12 * 32**3)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize(("own", "current"), [(0, 1), (1, 0)])
def test_runs_on_the_device_of_its_inputs(own, current):
    x = torch.arange(1000, device=own)
    with torch.cuda.device(current):
        (result,) = run(lambda fd, x: x - fd.ops.amax(x), x)
        assert torch.cuda.current_device() == current
    assert torch.equal(result, x - 999)


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_launch_is_the_first_thing_that_a_new_thread_asks_of_cuda(is_warm):
    x, out = torch.arange(1000, device="cuda"), torch.empty(1000, dtype=torch.int64, device="cuda")
    fd = define(lambda fd, x: x + 17 + is_warm, [x])
    if is_warm:
        fd.execute([x.flip(0)], out=[out])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fd.execute, [x], out=[out]).result()
    assert torch.equal(out, x + 17 + is_warm)


@pytest.mark.parametrize("is_warm", [False, True])
def test_cuda_graphs_capture_a_call(is_warm):
    def build(fd, x):
        return fd.ops.median(x), fd.ops.topk(x, 100).values, fd.ops.sort(x).values

    x = torch.zeros(100_000, device="cuda")
    fd, graph = define(build, [x]), torch.cuda.CUDAGraph()
    if is_warm:
        fd.execute([x])
    with torch.cuda.graph(graph):
        results = fd.execute([x])
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert all(map(torch.equal, results, [x.median(), x.topk(100).values, x.sort().values]))


def test_unused_kernels_are_unloaded_but_not_those_of_a_cuda_graph(monkeypatch):
    from fusion.runtime import launcher  # imports the CUDA driver

    def forget_all():
        FusionCache.reset()
        launcher._module.cache_clear()
        gc.collect()

    x, graph = torch.arange(1000, device="cuda"), torch.cuda.CUDAGraph()
    monkeypatch.setattr(launcher, "UNLOADED_AT_ONCE", 1)
    forget_all()
    with torch.cuda.graph(graph):
        (captured,) = run(lambda fd, x: x + 1001, x)
    run(lambda fd, x: x + 1002, x)
    torch.cuda._sleep(100_000_000)
    (still_running,) = run(lambda fd, x: x + 1003, x)
    forget_all()
    assert len(launcher._unused[0]) == 2
    run(lambda fd, x: x + 1004, x)
    assert not launcher._unused[0]
    graph.replay()
    assert torch.equal(captured, x + 1001)
    assert torch.equal(still_running, x + 1003)


def test_running_out_of_memory_writes_nothing_and_the_next_call_works():
    def build(fd, x, y):
        fd.add_output(x + 1, alias_input=x)
        return 2 * y

    x, y = torch.zeros(8, device="cuda"), torch.ones(1, device="cuda").expand(2**38)
    fd = define(build, [x, y])
    for _ in range(2):
        with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
            fd.execute([x, y])
    assert not x.any()
    (result,) = fd.execute([x, y[:5]])
    assert (x.tolist(), result.tolist()) == ([1] * 8, [2] * 5)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_100_000_calls_over_changing_shapes_leak_nothing():
    """Over twice as many shapes as a definition keeps plans for, so old plans must go."""
    x = random_tensor((5000, 128), torch.float32)
    fd, usage = define(lambda fd, x: x - fd.ops.amax(x, 1, True), [x]), []
    for calls in (range(50_000), range(50_000, 100_000)):
        for call in calls:
            fd.execute([x[: 2 + call // 20 - call % 7 * (call > 200)]])
        gc.collect()
        usage.append((resident_bytes(), torch.cuda.memory_allocated()))
    assert usage[1][0] - usage[0][0] < 4 * 2**20
    assert usage[1][1] == usage[0][1]


def test_more_than_2_to_the_31_elements():
    x = torch.zeros(2**31 + 8, dtype=torch.uint8, device="cuda")
    x[2**30 :], x[-1] = 5, 9
    at = torch.tensor([0, 2**30, 2**31 + 6, 2**31 + 7, -1], device="cuda")

    def build(fd, x, at):
        folds = fd.ops.amax(x), fd.ops.argmax(x), fd.ops.sum(x), *fd.ops.median(x, 0)
        return x + 1, fd.ops.index_select(x, at, 0), *folds

    plus_one, picked, *folds = run(build, x, at)
    assert torch.equal(plus_one, x + 1)
    assert picked.tolist() == [0, 5, 5, 9, 9]
    assert [value.item() for value in folds] == [9, 2**31 + 7, 5 * (2**30 + 7) + 9, 5, 2**30]


@pytest.mark.parametrize("shape", [(2**21 + 3, 1025), (33, 2**26 + 1)], ids=str)
def test_matrices_of_more_than_2_to_the_31_elements(shape):
    x = torch.randint(-100, 100, shape, dtype=torch.int8, device="cuda")
    at = torch.randint(shape[1], (shape[0], 3), device="cuda")
    rows = torch.randint(shape[0], shape[:1], device="cuda")
    short = shape.index(min(shape))

    def build(fd, x, at):
        ops = fd.ops
        return ops.amax(x, 0), ops.amin(x, 1), ops.gather(x, at, 1), *ops.median(x, short)

    highest, lowest, picked, medians, places = run(build, x, at)
    assert torch.equal(highest, x.amax(0))
    assert torch.equal(lowest, x.amin(1))
    assert torch.equal(picked, x.gather(1, at))
    assert torch.equal(x.gather(short, places.unsqueeze(short)).squeeze(short), medians)
    for start in (0, max(shape) - 5000):
        some = x.narrow(1 - short, start, 5000)
        assert torch.equal(medians[start : start + 5000], some.median(short).values)
    (moved,) = run(lambda fd, x, rows: fd.ops.index_select(x, rows, 0) - x, x, rows)
    for part in (slice(2), slice(-2, None)):
        assert torch.equal(moved[part], x[rows[part]] - x[part])
