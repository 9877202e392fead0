"""Selections fuse with their neighbours, and their work is bounded."""

import math
from collections import Counter

import pytest
import torch
import triton

from fusion.runtime import interpreter, library
from fusion.runtime.scratch import lay_out_scratch
from fusion.schedule.layout import Buffer
from python_tests import order_references as references
from python_tests.helpers import assert_matches, check, name_of, random_tensor, run
from python_tests.order_references import DISTRIBUTIONS, draw_row, hard_rows
from tests.helpers import meta, plan


def z_score(fd, x):
    centred = x - fd.ops.median(x, 1, keepdim=True).values
    return centred / (1.4826 * fd.ops.median(abs(centred), 1, keepdim=True).values)


def z_score_in_torch(x):
    centred = x - x.median(1, keepdim=True).values
    return [centred / (1.4826 * centred.abs().median(1, keepdim=True).values)]


def clip(fd, x):
    ends = fd.ops.quantile(x, [0.1, 0.9], 1, keepdim=True)
    low, high = (fd.ops.slice(ends, [at, 0, 0], [at + 1, x.size(0), 1]) for at in (0, 1))
    return fd.ops.minimum(fd.ops.maximum(x, low), high)


def clip_in_torch(x):
    return [x.double().clamp(*(x.double().quantile(q, 1, True) for q in (0.1, 0.9)))[None].float()]


def windows(fd, x, side):
    height, width = x.size(0) - side + 1, x.size(1) - side + 1
    corners = [(i, j) for i in range(side) for j in range(side)]
    slices = (fd.ops.slice(x, [i, j], [i + height, j + width]) for i, j in corners)
    return fd.ops.cat([fd.ops.broadcast(each, [True, False, False]) for each in slices], 0)


def windows_in_torch(x, side):
    return x.unfold(0, side, 1).unfold(1, side, 1).flatten(2)


def hampel(fd, x):
    stack = windows(fd, x, 5)
    middle = fd.ops.median(stack, 0, keepdim=True).values
    return fd.ops.median(abs(stack - middle), 0).values


def hampel_in_torch(x):
    stack = windows_in_torch(x, 5)
    return [(stack - stack.median(2, keepdim=True).values).abs().median(2).values]


def routing(fd, x):
    best, experts = fd.ops.topk(fd.ops.softmax(x, 1), 4)
    return best / fd.ops.sum(best, 1, keepdim=True), experts


def routing_in_torch(x):
    best, experts = x.topk(4)
    return [best.double().softmax(1).float(), experts]


def nucleus(fd, x):
    ordered, order = fd.ops.sort(x, descending=True)
    return fd.ops.where(fd.ops.cumsum(fd.ops.floor(ordered), 1) < 20, order, -1)


def nucleus_in_torch(x):
    ordered, order = x.sort(descending=True)
    return [torch.where(ordered.floor().cumsum(1) < 20, order, -1)]


FUSED = {
    "z-score": (z_score, z_score_in_torch, (8192, 4096)),
    "clip": (clip, clip_in_torch, (8192, 4096)),
    "median filter": (
        lambda fd, x: fd.ops.median(windows(fd, x, 3), 0),
        lambda x: references.median(windows_in_torch(x, 3)),
        (4000, 3000),
    ),
    "deviation filter": (hampel, hampel_in_torch, (4000, 3000)),
    "routing": (routing, routing_in_torch, (65536, 256)),
    "scan of a sort": (nucleus, nucleus_in_torch, (8192, 500)),
    "median of a scan": (
        lambda fd, x: fd.ops.median(fd.ops.cummax(x, 1), 1),
        lambda x: references.median(x.cummax(1).values),
        (8192, 1000),
    ),
    "median of the best": (
        lambda fd, x: fd.ops.median(fd.ops.topk(x, 5).values, 1).values,
        lambda x: [x.topk(3).values[:, 2]],
        (8192, 1000),
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_fused_values(name, schedule):
    build, reference, _ = FUSED[name]
    x = random_tensor((7, 70), torch.float32)
    check(build, [x], reference(x), ulps=8)


@pytest.mark.parametrize("name", FUSED)
def test_one_kernel(name):
    build, _, large = FUSED[name]
    for shape in (large, (7, 70)):
        found = plan(build, meta(*shape))
        assert (len(found.kernels), found.library_calls) == (1, [])


def test_deciles_are_one_kernel():
    deciles = [at / 10 for at in range(11)]
    assert len(plan(lambda fd, x: fd.ops.quantile(x, deciles, 1), meta(8192, 4096)).kernels) == 1


def test_rows_that_need_a_sorts_results_take_a_second_kernel():
    def build(fd, x):
        least_kept = fd.ops.amin(fd.ops.topk(x, 5).values, 1, keepdim=True)
        return fd.ops.where(x >= least_kept, x, 0.0)

    x = random_tensor((7, 70), torch.float32)
    check(build, [x], [torch.where(x >= x.topk(5).values[:, -1:], x, 0)])
    assert len(plan(build, x).kernels) == 2


def test_folds_of_the_sorted_values_of_an_expanded_row():
    def build(fd, x):
        best = fd.ops.topk(x, 3).values
        return fd.ops.sum(best, 1), *fd.ops.median(best, 1)

    x = random_tensor((4, 1), torch.int64)
    check(build, [x.expand(4, 20)], [3 * x[:, 0], x[:, 0], 0 * x[:, 0]])


def test_a_sort_of_the_quantiles_of_single_elements():
    def build(fd, x):
        return fd.ops.sort(fd.ops.quantile(x, [0.1, 0.9], 1, interpolation="lower"), 0).values

    x = random_tensor((5, 1), torch.float32)
    check(build, [x], [x.T.expand(2, 5)])


def test_nothing_is_written_in_place_before_torch_has_found_memory(monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError

    def build(fd, a, b):
        fd.add_output(b + 1, alias_input=b)
        return fd.ops.sort(a).values

    monkeypatch.setitem(library._CALLS, "sort", out_of_memory)
    a, b = random_tensor((2, 2, 2000), torch.float32)
    before = b.clone()
    with pytest.raises(torch.OutOfMemoryError):
        run(build, a, b)
    assert torch.equal(b, before)


def test_sorting_and_centring_in_place(schedule):
    x = random_tensor((5, 90), torch.float32)
    expected = x.sort().values
    run(lambda fd, x: fd.ops.sort(x).values, x, out=[x])
    assert_matches(x, expected)
    run(lambda fd, x: x - fd.ops.median(x, 1, keepdim=True).values, x, out=[x])
    assert_matches(x, expected - expected[:, 44:45])


@pytest.mark.parametrize("shape", [(4096, 1000), (256, 131072)], ids=str)
def test_unused_indices_are_not_computed(shape):
    x = meta(*shape)
    both, alone = (plan(lambda fd, x, n=n: fd.ops.median(x, 1)[:n], x) for n in (2, 1))
    assert sum(len(k.body.folds) for k in alone.kernels) < sum(
        len(k.body.folds) for k in both.kernels
    )
    assert sum(kernel.bytes_moved // x.nbytes for kernel in alone.kernels) == 1  # whole reads


LONG = {
    "median": lambda ops, x, dim: ops.median(x, dim),
    "nanmedian": lambda ops, x, dim: ops.nanmedian(x, dim),
    "nine quantiles": lambda ops, x, dim: ops.quantile(x, [n / 10 for n in range(1, 10)], dim),
    "top 20": lambda ops, x, dim: ops.topk(x, 20, dim),
    "top 1000": lambda ops, x, dim: ops.topk(x, 1000, dim),
}


@pytest.mark.parametrize("name", LONG)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((600, 40001), torch.bfloat16),
        ((70000, 300), torch.float64),
        ((8200, 30000), torch.int8),
        ((3, 2**23), torch.float32),
        ((2**32 + 5,), torch.uint8),
    ],
    ids=str,
)
def test_long_rows_select_without_torch_in_a_quarter_of_their_memory(name, shape, dtype):
    x = meta(*shape, dtype=dtype)
    found = plan(lambda fd, x: LONG[name](fd.ops, x, shape.index(max(shape))), x)
    buffers = {s for step in found.steps for s in step.sources if isinstance(s, Buffer)}
    scratch = [
        buffer for buffer in buffers if buffer.argument is None and buffer not in found.results
    ]
    positions = 4 * found.results[0].span * name.startswith("top")
    assert lay_out_scratch(found.steps, scratch)[1] < x.nbytes / 4 + positions
    assert not found.library_calls


@pytest.fixture
def calls(monkeypatch):
    """How often the interpreter has called each device function."""
    counts = Counter()

    def call(function, *arguments, **options):
        counts[function.fn.__name__] += 1
        return function.fn(*arguments, **options)

    counting = (*interpreter._CORRECTIONS, (triton.JITFunction, "__call__", call))
    monkeypatch.setattr(interpreter, "_CORRECTIONS", counting)
    return counts


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=name_of)
def test_passes_are_few_on_real_data_and_bounded_on_any(dtype, calls):
    passes = {}
    for name in DISTRIBUTIONS:
        for k in (500, 990):
            calls.clear()
            x = draw_row(name, 1000, dtype)
            run(lambda fd, x, k: fd.ops.kthvalue(x, k).values, x, k, backend="interpreter")
            passes[name, k] = calls["next_pivot"] + calls["nearest_inside"]
    assert max(passes.values()) <= 12 + 3 * 8 * dtype.itemsize
    usual = ["normal", "sorted", "constant", "relu", "few levels", "cauchy", "smooth"]
    assert 1 < sum(passes[name, 500] for name in usual) / len(usual) <= 8


@pytest.mark.parametrize("op", ["median", "nanmedian"])
def test_a_sample_brackets_long_rows_of_any_kind(op, calls):
    x = hard_rows(66000, torch.float32)
    stride = torch.arange(66000) % 32 == 0
    x = torch.cat([x, torch.where(stride, math.inf, x[:1])])
    (values,) = run(lambda fd, x: getattr(fd.ops, op)(x, 1).values, x, backend="interpreter")
    assert_matches(values, getattr(references, op)(x)[0])
    assert calls["draw_tickets"]
    assert not calls["after_sweep"]
