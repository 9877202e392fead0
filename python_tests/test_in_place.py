"""`alias_input` and `out=`: every op reads old values, and a refused call writes nothing."""

import pytest
import torch
import torch.nn.functional as F

from fusion import FusionError
from python_tests.helpers import (
    DEVICE,
    KERNELS,
    LAYOUTS,
    assert_matches,
    define,
    laid_out,
    name_of,
    random_tensor,
    run,
    tensor,
)
from python_tests.op_table import NUMBERS


@pytest.fixture(params=[KERNELS, "torch"])
def backend(request):
    return request.param


def whole_numbers(*shape, dtype=torch.float32):
    return random_tensor(shape, torch.uint8, bound=9).to(dtype)


def into_first(function):
    def build(fd, *values):
        fd.add_output(function(fd.ops, *values), alias_input=values[0])
        return []

    return build


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", NUMBERS, ids=name_of)
def test_sub_in_place(dtype, layout, backend):
    a, b = laid_out(whole_numbers(5, 7, dtype=dtype), layout), whole_numbers(7, dtype=dtype)
    expected = a - 3 * b
    assert run(into_first(lambda ops, a, b: ops.sub(a, b, alpha=3)), a, b, backend=backend) == []
    assert_matches(a, expected)


def test_gaps_between_written_elements_are_left_alone(backend):
    parent = whole_numbers(6, 9)
    expected = parent.clone()
    expected[1::2, ::3] += 1
    run(into_first(lambda ops, x: x + 1), parent[1::2, ::3], backend=backend)
    assert_matches(parent, expected)


@pytest.mark.parametrize("plain_first", [True, False])
def test_a_value_that_is_also_returned_comes_back_as_the_input(plain_first, backend):
    def build(fd, x):
        y = x + 1
        for alias in [None, x] if plain_first else [x, None]:
            fd.add_output(y, alias)
        return x

    x = tensor([1, 2])
    new, old = run(build, x, backend=backend)
    assert new is x
    assert (x.tolist(), old.tolist()) == ([2, 3], [1, 2])


def test_a_broadcast_reads_the_old_value(backend):
    def build(fd, s, x):
        fd.add_output(s + 2, alias_input=s)
        return x * (s + 2)

    s, x = tensor(5), torch.ones(2**22 if DEVICE == "cuda" else 3000, device=DEVICE)
    (result,) = run(build, s, x, backend=backend)
    assert_matches(result, 7 * x)
    assert s.item() == 7


def test_swap(backend):
    def build(fd, a, b):
        fd.add_output(b, alias_input=a)
        fd.add_output(a, alias_input=b)
        return []

    a, b = whole_numbers(2, 3000)
    expected = b.clone(), a.clone()
    run(build, a, b, backend=backend)
    assert_matches(a, expected[0])
    assert_matches(b, expected[1])


@pytest.mark.parametrize("dim", [0, 1, (0, 1)])
def test_reductions_read_the_old_values(dim, backend, schedule):
    x = whole_numbers(40, 40)
    expected = x - x.sum(dim, keepdim=True) - x.amax(1)
    run(into_first(lambda ops, x: x - ops.sum(x, dim, True) - ops.amax(x, 1)), x, backend=backend)
    assert_matches(x, expected)


# How the destination is read: with our ops, and with torch's.
READS = {
    "transpose": (lambda ops, x: ops.permute(x, [1, 0]), lambda x: x.T),
    "flip": (lambda ops, x: ops.flip(x, [0, 1]), lambda x: x.flip(0, 1)),
    "row": (lambda ops, x: ops.slice(x, [0, 0], [1, 40]), lambda x: x[:1]),
    "column": (lambda ops, x: ops.slice(x, [0, 39], [40, 40]), lambda x: x[:, 39:]),
    "shift": (lambda ops, x: ops.pad(x, [0, 0, 1, -1]), lambda x: F.pad(x, [0, 0, 1, -1])),
    "roll": (
        lambda ops, x: ops.cat([ops.slice(x, [1, 0], [40, 40]), ops.slice(x, [0, 0], [1, 40])]),
        lambda x: x.roll(-1, 0),
    ),
    "reshape": (
        lambda ops, x: ops.reshape(ops.permute(ops.reshape(x, [8, 200]), [1, 0]), [40, 40]),
        lambda x: x.reshape(8, 200).T.reshape(40, 40),
    ),
    "broadcast sum": (
        lambda ops, x: ops.broadcast_in_dim(ops.sum(x, 0), x.shape(), [0]),
        lambda x: x.sum(0)[:, None],
    ),
    "scan": (lambda ops, x: ops.cumsum(x, 0), lambda x: x.cumsum(0)),
}


@pytest.mark.parametrize("read", READS)
def test_views_read_the_old_values(read, backend, schedule):
    ours, reference = READS[read]
    x = whole_numbers(40, 40)
    expected = x + 2 * reference(x)
    run(into_first(lambda ops, x: x + 2 * ours(ops, x)), x, backend=backend)
    assert_matches(x, expected)


@pytest.mark.parametrize("read", ["transpose", "flip", "roll"])
def test_a_view_of_an_input_may_be_written_into_it(read, backend):
    ours, reference = READS[read]
    x = whole_numbers(40, 40)
    expected = reference(x).clone()
    run(into_first(ours), x, backend=backend)
    assert_matches(x, expected)


def test_a_view_is_copied_only_if_the_call_writes_its_input(backend):
    def build(fd, a, b):
        fd.add_output(a + 1, alias_input=a)
        return fd.ops.permute(a, [1, 0]), fd.ops.permute(b, [1, 0])

    memory = whole_numbers(8, 5)
    fd = define(build, [memory, memory])
    for start, is_view in [(4, True), (2, False), (4, True)]:
        a, b = memory[:4], memory[start : start + 4]
        expected = a.T.clone(), b.T.clone()
        results = fd.execute([a, b], backend=backend)
        for result, old in zip(results, expected, strict=True):
            assert_matches(result, old)
        assert (results[1].data_ptr() == b.data_ptr()) == is_view


def test_a_view_is_copied_into_out(backend):
    x, out = whole_numbers(3, 4), tensor([])
    (result,) = run(lambda fd, x: fd.ops.permute(x, [1, 0]), x, out=[out], backend=backend)
    assert result is out
    assert_matches(out, x.T)


VIEWS = {
    "itself": lambda m: (m, m),
    "transposed": lambda m: (m, m.T),
    "first row": lambda m: (m, m[0]),
    "one element": lambda m: (m, m[0, 0]),
    "shifted up": lambda m: (m[1:], m[:-1]),
    "shifted down": lambda m: (m[:-1], m[1:]),
    "interleaved": lambda m: (m[:, ::2], m[:, 1::2]),
    "narrower dtype": lambda m: (m, m.view(torch.int16).flatten()[: m.numel()].view(m.shape)),
}
BROADCAST_VIEWS = ("first row", "one element")


@pytest.mark.parametrize("views", VIEWS)
def test_a_destination_may_overlap_another_input(views, backend):
    def build(fd, a, b):
        fd.add_output(a + 2 * b, alias_input=a)
        return b

    a, b = VIEWS[views](whole_numbers(70, 70, dtype=torch.int32))
    expected, old_b = a + 2 * b, b.clone()
    (returned,) = run(build, a, b, backend=backend)
    assert_matches(a, expected)
    assert_matches(returned, old_b)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("views", [name for name in VIEWS if name not in BROADCAST_VIEWS])
def test_a_reduction_reads_the_old_values_of_an_overlapping_input(views, dim, schedule):
    a, b = VIEWS[views](whole_numbers(26, 26, dtype=torch.int32))
    expected = (a + 2 * b - b.sum(dim, keepdim=True)).int()
    run(into_first(lambda ops, a, b: a + 2 * b - ops.sum(b, dim, True)), a, b)
    assert_matches(a, expected)


def test_rows_and_columns_read_the_old_values(schedule):
    def build(fd, x, first_row):
        fd.add_output(x * first_row - fd.ops.sum(x, 1, True), alias_input=x)
        return fd.ops.sum(x, 0)

    for start in (1, 0):  # the row lies before the destination, then within it
        memory = whole_numbers(27, 41)
        x, row = memory[start:], memory[0]
        expected = x * row - x.sum(1, keepdim=True), x.sum(0)
        for result, wanted in zip([x, *run(build, x, row)], expected, strict=True):
            assert_matches(result, wanted)


def test_overlap_is_looked_at_on_every_call(backend):
    memory = whole_numbers(9000)
    fd = define(into_first(lambda ops, a, b: a + b), [memory, memory])
    for a, b in [(4000, 0), (4, 0), (0, 0), (0, 4000)]:
        a, b = memory[a : a + 4000], memory[b : b + 4000]
        expected = a + b
        fd.execute([a, b], backend=backend)
        assert_matches(a, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.complex64], ids=name_of)
def test_out_converts_and_takes_any_strides(dtype, backend):
    x = random_tensor((4, 6), torch.float32)
    out = [laid_out(x.to(dtype) * 0, layout) for layout in ("gaps", "reversed")]
    results = run(lambda fd, x: [x * 3, x], x, out=out, backend=backend)
    assert [id(result) for result in results] == [id(given) for given in out]
    assert_matches(out[0], (x * 3).to(dtype))
    assert_matches(out[1], x.to(dtype))


def test_out_may_be_interleaved_or_lazily_conjugated(backend):
    z, pairs = random_tensor((5,), torch.complex64), random_tensor((5, 2), torch.complex64)
    run(lambda fd, z: [z + 1, z - 1], z, out=[pairs[:, 0], pairs[:, 1].conj()], backend=backend)
    assert_matches(pairs, torch.stack([z + 1, (z - 1).conj()], 1))


def test_an_empty_out_is_resized(backend):
    x = whole_numbers(3, 4)
    fd = define(lambda fd, x: fd.ops.median(x, 1), [x])
    for _ in range(2):
        out = [tensor([]), tensor([], torch.int64)]
        fd.execute([x], out=out, backend=backend)
        assert_matches(out[0], x.median(1).values)


BAD_OUTS = {
    "must hold 3 tensors; got 2": lambda good: [],
    r"out\[2\] must have the result's shape \[4\]; got \[5\]": lambda good: [good.new_zeros(5)],
    r"out\[2\] .* kind .* Int32 for a Float": lambda good: [good.int()],
    r"out\[2\] .* expanded": lambda good: [good.new_zeros(1).expand(4)],
    r"out\[1\] and out\[2\] share memory": lambda good: [good],
    r"out\[2\] must be resized.* grad": lambda good: [good.new_empty(0).requires_grad_()],
    r"one device.* out\[2\] on meta": lambda good: [good.to("meta")],
}


@pytest.mark.parametrize("message", BAD_OUTS)
def test_a_bad_out_is_refused_before_anything_is_written(message, backend):
    empty, good = tensor([]), tensor([0] * 4)
    out = [empty, good, *BAD_OUTS[message](good)]
    with pytest.raises(FusionError, match=message):
        run(lambda fd, x: [x + 1, x + 2, x + 3], tensor([1] * 4), out=out, backend=backend)
    assert (empty.tolist(), good.tolist()) == ([], [0] * 4)


def test_one_empty_out_cannot_take_two_results(backend):
    empty = tensor([])
    with pytest.raises(FusionError, match="passed twice"):
        run(lambda fd, x: [x + 1, x + 2], tensor([1, 2]), out=[empty, empty], backend=backend)
    assert empty.shape == (0,)


def test_inference_tensors_are_written(backend):
    with torch.inference_mode():
        x, out = tensor([1, 2]), tensor([])
    run(into_first(lambda ops, x: x + 1), x, backend=backend)
    run(lambda fd, x: -x, x, out=[out], backend=backend)
    assert (x.tolist(), out.tolist()) == ([2, 3], [-2, -3])


def test_bad_aliases_are_refused(backend):
    x, add = whole_numbers(3, 3), into_first(lambda ops, a, b: a + b)
    old = x.clone()
    for a, b, message in [
        (x.int(), x, "kind"),
        (x[:1], x, r"shape \[3, 3\]; got \[1, 3\]"),
        (x[0], x, "rank 2; got 1"),
        (x[:1].expand(3, 3), x, "expanded"),
        (x.as_strided((3, 3), (1, 1)), x, "overlap itself"),
    ]:
        with pytest.raises(FusionError, match=f"input 0.*{message}"):
            run(add, a, b, backend=backend)
    with pytest.raises(FusionError, match="alias_input must be an input"):
        define(lambda fd, x: fd.add_output(x, x + 1), [x])
    with pytest.raises(FusionError, match="overwritten at most once"):
        define(lambda fd, x: [fd.add_output(x + step, x) for step in (1, 2)], [x])
    assert_matches(x, old)


def test_autograd_notices_a_write(backend):
    weight, x = tensor([1, 2]).requires_grad_(), tensor([3, 4])
    loss = (weight * x).sum()
    run(into_first(lambda ops, x: x + 1), x, backend=backend)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
