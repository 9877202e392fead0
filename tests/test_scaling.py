"""Many shapes take few kernels, and large graphs take work in proportion. Nothing is timed."""

import cProfile
import pstats

import pytest
import torch

from benchmarks.latency import planning
from fusion import FusionDefinition, FusionError
from fusion.schedule.code_size import MAX_INSTRUCTIONS, code_size
from python_tests.helpers import define
from tests.helpers import meta, plan


@pytest.mark.parametrize("name", planning.FUSIONS)
def test_a_thousand_batch_sizes_take_at_most_6_kernels(name):
    shapes = planning.SHAPES["1 to 1,000 rows of 1,024"]
    assert planning.count_kernels(planning.FUSIONS[name], shapes[:40] + shapes[47::16]) <= 6


@pytest.mark.parametrize("name", ["30 ops", "bias gelu", "softmax", "column sums"])
def test_a_thousand_shapes_take_at_most_40_kernels(name):
    assert planning.count_kernels(planning.FUSIONS[name], planning.SHAPES["Both up to 4,096"]) <= 40


def test_a_plan_does_not_depend_on_earlier_calls():
    def codes(shapes):
        fd = define(lambda fd, x: [fd.ops.softmax(x, 1), fd.ops.sum(x, 0)], [meta(2, 2)])
        return {shape: [k.code for k in fd.explain([meta(*shape)]).kernels] for shape in shapes}

    shapes = planning.SHAPES["Both up to 32,768"][:20]
    assert codes(shapes) == codes(shapes[::-1])


def function_calls(record, count):
    with cProfile.Profile() as profile:
        planning.plan_graph(record, count)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("name", planning.GRAPHS)
def test_ten_times_the_ops_take_at_most_15_times_the_work(name):
    count = 150 if "by turns" in name else 500  # which has a kernel for every third op
    record = planning.GRAPHS[name]
    assert function_calls(record, 10 * count) <= 15 * function_calls(record, count)


def repeated(step, count):
    def build(fd, x):
        for _ in range(count):
            x = step(fd.ops, x)
        return x - fd.ops.sum(x, 1, True)

    return build


@pytest.mark.parametrize(
    ("step", "count", "dtype"),
    [
        (lambda ops, x: ops.sin(x), 400, torch.float32),
        (lambda ops, x: x**x, 90, torch.complex64),
        (lambda ops, x: x - ops.median(x, 1, keepdim=True).values, 40, torch.float32),
        (lambda ops, x: ops.cumsum(x, 1), 500, torch.float32),
    ],
    ids=["sines", "complex powers", "medians", "scans"],
)
def test_long_functions_are_spread_over_kernels(step, count, dtype):
    kernels = plan(repeated(step, count), meta(8192, 4096, dtype=dtype)).kernels
    assert len(kernels) > 1
    assert max(map(code_size, kernels)) <= MAX_INSTRUCTIONS


def test_many_loads_among_long_functions_are_spread_over_kernels():
    def build(fd, *xs):
        return sum(x * fd.ops.rand_like(x) for x in xs)

    kernels = plan(build, *[meta(18)] * 120).kernels
    assert max(len(kernel.body.loads) for kernel in kernels) <= 80


def test_too_many_ops_are_refused_as_they_are_recorded():
    with FusionDefinition() as fd:
        with pytest.raises(FusionError, match=r"define_vector: .* at most 50,000 .* 1,000,000,000"):
            fd.define_vector(10**9)
        x, *_ = fd.define_vector(49_999)
        x = fd.ops.neg(x)
        with pytest.raises(FusionError, match=r"neg: .* at most 50,000 ops.* makes 50,001"):
            fd.ops.neg(x)


def test_too_high_a_rank_is_refused():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1] * 64)
        with pytest.raises(FusionError, match=r"define_tensor: .* at most 64 dimensions; got 65"):
            fd.define_tensor([-1] * 65)
        with pytest.raises(FusionError, match=r"reshape: .* at most 64 dimensions; got 100"):
            fd.ops.reshape(x, [1] * 100)
