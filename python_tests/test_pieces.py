"""Interleaved and chunked tensors, and the other rewrites that only make a kernel faster."""

import math

import pytest
import torch

from frontend.ir import Map
from fusion.schedule import heuristics
from python_tests.helpers import (
    DEVICE,
    KERNELS,
    LAYOUTS,
    REAL,
    assert_matches,
    check,
    define,
    laid_out,
    name_of,
    random_tensor,
    run,
    tensor,
)


def interleave(ops, parts):
    stacked = ops.cat([part[..., None] for part in parts], -1)
    return ops.reshape(stacked, [*parts[0].shape()[:-1], -1])


def lanes_of(kernel):
    return {access.lanes for access in kernel.body.accesses}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("dtype", REAL, ids=name_of)
def test_neighbours_change_places(dtype, count, layout):
    x = laid_out(random_tensor((5, 36), dtype), layout)

    def build(fd, x):
        return interleave(fd.ops, [x[:, at::count] for at in reversed(range(count))])

    check(build, [x], [x.unflatten(1, (-1, count)).flip(2).flatten(1)])
    (kernel,) = define(build, [x]).explain([x]).kernels
    if layout == "dense":
        fits = count != 3 and count * dtype.itemsize <= 8 and dtype != torch.bool
        assert lanes_of(kernel) == {count if fits else 1}


@pytest.mark.parametrize("length", [7, 8, 9, 10])
@pytest.mark.parametrize("start", [0, 1, 2, 3])
def test_a_word_never_reaches_past_its_tensor(start, length, schedule):
    x = random_tensor((length,), torch.int16)
    check(
        lambda fd, x: (-x[start::2], fd.ops.max(x[start::2])),
        [x],
        [-x[start::2], x[start::2].max()],
    )


def test_a_write_in_place_keeps_the_gaps_between_its_elements():
    whole = random_tensor((6, 16), torch.float32)
    expected, even = whole.clone(), whole[:, ::2]
    expected[:, ::2] += whole[:, 1::2]

    def build(fd, even, whole):
        fd.add_output(even + whole[:, 1::2], even)
        return []

    run(build, even, whole)
    assert_matches(whole, expected)


def test_a_slice_that_is_written_over_itself_needs_no_copy():
    def build(fd, even, whole):
        fd.add_output(-whole[:, ::2], even)
        return []

    whole = random_tensor((6, 16), torch.float32)
    inputs = [whole[:, ::2], whole]
    assert len(define(build, inputs).explain(inputs).kernels) == 1


def gated_cell(lib, gates, state):
    enter, forget, fresh, leave = (gates[:, 8 * at : 8 * at + 8] for at in range(4))
    state = lib.sigmoid(forget) * state + lib.sigmoid(enter) * lib.tanh(fresh)
    return lib.sigmoid(leave) * lib.tanh(state)


def rotated(lib, x, cos):
    even, odd = x[:, 0::2], x[:, 1::2]
    return even * cos - odd * lib.sin(cos)


@pytest.mark.parametrize("way", ["as_function", "compile"])
@pytest.mark.parametrize(("formula", "width"), [(gated_cell, 8), (rotated, 16)])
def test_the_gradient_of_slices(formula, width, way, schedule):
    inputs = [random_tensor(shape, torch.float32) for shape in [(9, 32), (32,), (9, width)]]

    def plain(x, bias, other):
        return (formula(torch, x + bias, other),)

    def gradients(function, dtype):
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        (out,) = function(*leaves)
        return [x.double() for x in torch.autograd.grad(out, leaves, out.detach())]

    fd = define(lambda fd, x, bias, other: formula(fd.ops, x + bias, other), inputs)
    torch.compiler.reset()
    ours = {
        "as_function": fd.as_function(backend=KERNELS),
        "compile": torch.compile(plain, backend="fusion", options={"backend": KERNELS}),
    }[way]
    found, wanted = gradients(ours, torch.float32), gradients(plain, torch.float64)
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-5)


def test_costly_pieces_and_their_column_sums_share_one_sweep():
    def build(fd, x):
        shared = fd.ops.tanh(x)
        joined = fd.ops.cat([shared * factor for factor in (1, 2, 3)], 1)
        return fd.ops.cast(joined, torch.bfloat16), fd.ops.sum(joined, 0)

    large = torch.empty(8192, 1024, device="meta")
    sweep, _ = define(build, [large]).explain([large]).kernels
    assert sum(step.op == Map("tanh") for step in sweep.body.steps) == 1


def test_a_row_sum_keeps_its_cat_whole():
    def build(fd, x):
        joined = fd.ops.cat([fd.ops.exp(x), fd.ops.tanh(x)], 1)
        return joined / fd.ops.sum(joined, 1, True)

    large = torch.empty(8192, 1024, device="meta")
    assert len(define(build, [large]).explain([large]).kernels) == 1


def test_the_pieces_of_a_cut_point_stay_in_one_kernel():
    def build(fd, x):
        mixed = interleave(fd.ops, [fd.ops.transpose(x, 0, 1), x])
        return fd.ops.cumsum(x, 0), fd.ops.sum(mixed, 0), fd.ops.sum(x, 1)

    x = random_tensor((8, 8), torch.int8).float()
    check(build, [x], [x.cumsum(0), torch.stack([x.T, x], 2).flatten(1).sum(0), x.sum(1)])


def test_a_wide_cat_stores_operands_that_have_seams():
    def build(fd, x):
        return -fd.ops.cat([interleave(fd.ops, [x, -x])] * 9, 0)

    x = random_tensor((2, 3), torch.int32)
    check(build, [x], [torch.stack([-x, x], 2).flatten(1).repeat(9, 1)])


def test_what_holds_for_a_column_is_computed_once(monkeypatch, schedule):
    monkeypatch.setattr(heuristics, "SMALL", 0)
    x, scale = random_tensor((3, 23, 40), torch.float32), random_tensor((40,), torch.float32)

    def build(fd, x, scale):
        return x * (scale / (abs(scale) + 1) / scale)

    (kernel,) = define(build, [x, scale]).explain([x, scale]).kernels
    assert kernel.nest.reduction.extent == 3 * 23
    check(build, [x, scale], [build(None, x, scale)])


@pytest.mark.parametrize("channels", [3, 20])
@pytest.mark.parametrize("order", [[3, 2, 1, 0], [3, 0, 2, 1]])
def test_images_change_their_layout(channels, order):
    planes = random_tensor((2, channels, 7, 9), torch.int16)
    for x in (planes, planes.contiguous(memory_format=torch.channels_last)):
        check(lambda fd, x: fd.ops.stride_order(-x, order), [x], [-planes])


def test_a_masked_numerator_divides_exactly():
    info = torch.finfo(torch.float32)
    sizes = [0.0, 1e-45, info.tiny, 1e-30, 1 / 3, 7.0, 1e30, info.max, math.inf, math.nan]
    a = tensor([sign * size for size in sizes for sign in (1, -1)])
    keeps = torch.ones_like(a, dtype=torch.bool)

    def build(fd, a, b, keeps):
        return fd.ops.where(keeps, a, 0.0) / b

    inputs = [a, a[:, None], keeps]
    assert "divide_sparse" in define(build, inputs).explain(inputs).kernels[0].source
    check(build, inputs, [(a.cpu() / a.cpu()[:, None]).to(DEVICE)])


def test_sums_over_nested_dims_share_a_read():
    def build(fd, x):
        return fd.ops.sum(x, [2, 3]), fd.ops.sum(x * x, [0, 2, 3])

    large = torch.empty(64, 256, 56, 56, device="meta")
    plan = define(build, [large]).explain([large])
    assert plan.bytes_moved < 1.01 * plan.least_bytes
    x = random_tensor((3, 4, 6, 7), torch.int64)
    check(build, [x], [x.sum((2, 3)), (x * x).sum((0, 2, 3))])


def test_a_sum_takes_no_steps_for_one_that_waits_for_it():
    def build(fd, x):
        return fd.ops.sum(fd.ops.relu(x - fd.ops.mean(x, [0, 2, 3], True)), [2, 3])

    x = torch.empty(8, 64, 7, 7, device="meta")
    assert len(define(build, [x]).explain([x]).kernels) <= 2


def test_sums_of_unrelated_tensors_stay_in_one_step():
    def build(fd, x, y):
        return fd.ops.sum(x, [2, 3]), fd.ops.sum(y, [0, 2, 3])

    large = [torch.empty(64, 256, 56, 56, device="meta") for _ in range(2)]
    assert len(define(build, large).explain(large).kernels) == 3  # one for x, and a split for y


@pytest.mark.parametrize(("shape", "dim"), [((1, 40), 0), ((3, 1), 1)])
def test_a_long_sum_along_an_expanded_dim(shape, dim):
    x = random_tensor(shape, torch.int64).expand([20_000 if size == 1 else size for size in shape])
    check(lambda fd, x: fd.ops.sum(x, dim), [x], [x.sum(dim)])
