"""Indices out of range, fusion with neighbours, and what the table's samples do not reach."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from fusion import DimensionError, FusionError
from python_tests.helpers import (
    DEVICE,
    KERNELS,
    check,
    define,
    each_back_end,
    needs_gpu,
    random_tensor,
    run,
    tensor,
)

# On the CPU a bad index raises. On a GPU the kernels assert, which ends the process's use of it.
RAISING = [("cpu", "interpreter"), (DEVICE, "torch")]
USES = {
    "index_select": lambda ops, x, at: ops.index_select(x, at, 0),
    "gather": lambda ops, x, at: ops.gather(x, at, 0),
    "take_along_axis": lambda ops, x, at: ops.take_along_axis(x, at, 0),
    "embedding_fwd": lambda ops, x, at: ops.embedding_fwd(at, ops.reshape(x, [-1, 1])),
    "scatter": lambda ops, x, at: ops.scatter(x, at, 1.0, 0),
    "index_put_accumulate": lambda ops, x, at: ops.index_put_accumulate(x, at, ops.sum(x)),
}


def ints(values):
    return tensor(values, torch.int64)


def indices(size, *shape):
    return torch.randint(size, shape).to(DEVICE)


def test_negative_indices_wrap_and_repeats_add_up():
    x = tensor([10, 20, 30])
    check(lambda fd, x, at: fd.ops.gather(x, at, 0), [x, ints([0, -1])], [tensor([10, 30])])
    check(
        lambda fd, *operands: fd.ops.index_put_accumulate(*operands),
        [x, ints([2, 2, 0]), tensor([1, 1, 1])],
        [tensor([11, 20, 32])],
    )


@pytest.mark.parametrize(("device", "backend"), RAISING)
@pytest.mark.parametrize("bad", [[0, 3], [-4, 1], [3], [0, 2**32], [0, -(2**63)], [0, 2**63 - 1]])
@pytest.mark.parametrize("op", USES)
def test_an_index_out_of_range_is_refused(op, bad, device, backend):
    x, at = torch.ones(3, device=device), torch.tensor(bad, device=device)
    with pytest.raises(
        DimensionError, match=f"^{op}: index {max(bad, key=abs)} .* size 3\n.*ops.{op}"
    ):
        run(lambda fd, x, at: USES[op](fd.ops, x, at), x, at, backend=backend)


@pytest.mark.parametrize(("device", "backend"), RAISING)
@pytest.mark.parametrize("source", ["one element", "expanded", "constant"])
def test_a_bad_index_is_refused_where_it_would_change_nothing(source, device, backend):
    x = torch.ones(1, device=device).expand(3 if source == "expanded" else 1)

    def build(fd, x, at):
        return fd.ops.gather(fd.ops.full([3], 1, x.dtype()) if source == "constant" else x, at, 0)

    with pytest.raises(DimensionError, match="index 5"):
        run(build, x, torch.tensor([0, 5], device=device), backend=backend)


@pytest.mark.parametrize(("device", "backend"), RAISING)
def test_a_refused_index_leaves_the_destination_as_it_was(device, backend):
    x, at, out = (torch.ones(5000, dtype=d, device=device) for d in (None, torch.int64, None))
    at[-1] = 5000
    with pytest.raises(DimensionError):
        run(lambda fd, x, at: fd.ops.gather(x, at, 0) + 1, x, at, backend=backend, out=[out])
    assert out.eq(1).all()


@each_back_end
def test_the_host_refuses_what_it_can_tell(backend):
    x = random_tensor((3, 4), torch.float32)
    fd = define(lambda fd, x, at: fd.ops.select(x, at + 1, 0), [x, 0])
    for at in (0, -4, 1):
        assert torch.equal(fd.execute([x, at], backend=backend)[0], x[at + 1])
    assert fd._executor._runner.cache_info().misses == 1
    with pytest.raises(DimensionError, match=r"^select: index 3 .* size 3\n.*at \+ 1"):
        fd.execute([x, 2], backend=backend)
    with pytest.raises(DimensionError, match="index -5"):
        run(lambda fd, x: fd.ops.select(x, -5, 1), x, backend=backend)
    with pytest.raises(DimensionError, match="size 0"):
        run(lambda fd, x, at: fd.ops.index_select(x, at, 0), x[:0], ints([0]), backend=backend)


@needs_gpu
@pytest.mark.parametrize("op", ["gather", "scatter", "index_put_accumulate"])
def test_a_gpu_asserts(op):
    script = f"""
import torch
from fusion import FusionDefinition
x, at = torch.ones(3, device="cuda"), torch.tensor([0, 3], device="cuda")
with FusionDefinition() as fd:
    a, b = fd.from_pytorch(x), fd.from_pytorch(at)
    rest = dict(gather=[0], scatter=[1.0, 0], index_put_accumulate=[fd.ops.sum(a)])["{op}"]
    fd.add_output(fd.ops.{op}(a, b, *rest))
fd.execute([x, at])
torch.cuda.synchronize()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode
    assert f"{op}: index out of range" in done.stdout + done.stderr


def test_lanes_that_hold_no_index_are_not_checked(schedule):
    """Past the end and under the pad, the computed index is -100."""
    x, at = random_tensor((5, 7), torch.float32).round(), indices(7, 5, 37) + 100

    def build(fd, x, at):
        padded = fd.ops.pad(fd.ops.gather(x, at - 100, 1), [2, 3, 1, 1])
        return padded, fd.ops.max(padded, 1)

    padded = F.pad(x.gather(1, at - 100), [2, 3, 1, 1]) + 0
    check(build, [x + 0, at], [padded, padded.amax(1)])


def test_empty_operands():
    x, none = random_tensor((4, 3), torch.float32), indices(4, 0)

    def build(fd, x, at):
        rows = fd.ops.index_select(x, at, 0)
        scattered = fd.ops.scatter(x, fd.ops.reshape(at, [0, 3]), 1.0, 0)
        return rows, fd.ops.index_put_accumulate(x, at, rows), scattered

    check(build, [x, none], [x[:0], x, x])


FUSED = {
    "cross entropy": lambda ops, x, at: ops.take_along_axis(ops.log_softmax(x, 1), at, 1),
    "embedding and norm": lambda ops, x, at: ops.rms_norm(ops.embedding_fwd(at, x * 2), [50]),
    "one-hot gradient": lambda ops, x, at: ops.softmax(x, 1) - ops.scatter(x * 0, at, 1.0, 1),
    "the greatest's neighbour": lambda ops, x, at: ops.gather(x, ops.argmax(x, 1, True) - 1, 1),
    "causal softmax": lambda ops, x, at: ops.softmax(ops.triu(x, 1), 1),
}


@pytest.mark.parametrize("name", FUSED)
def test_indexing_fuses_with_its_neighbours(name, schedule):
    inputs = [random_tensor((12, 50), torch.float32), indices(12, 12, 1)]
    fd = define(lambda fd, x, at: FUSED[name](fd.ops, x, at), inputs)
    assert schedule != "default" or len(fd.explain(inputs).kernels) == 1
    fd.validate(inputs, backend=KERNELS)


def test_a_scatter_is_a_copy_and_a_kernel_that_computes_its_source():
    x, at = random_tensor((6, 40), torch.float32), torch.rand(6, 40).argsort(1)[:, :9].to(DEVICE)
    fd = define(lambda fd, x, at: fd.ops.scatter(x * 2, at, -x, 1), [x, at])
    assert [kernel.body.ops[0] for kernel in fd.explain([x, at]).kernels] == ["mul", "neg"]
    expected = (x * 2).scatter(1, at, -x)
    fd.execute([x, at], out=[x], backend=KERNELS)
    assert torch.equal(x, expected)


@pytest.mark.parametrize("count", [300, 1500])
def test_accumulation_repeats_and_keeps_rows_apart(count, schedule):
    at, terms = indices(7, count), random_tensor((count, 3), torch.float32)
    terms[at == 2] *= 1e20
    terms[(at == 4).nonzero()[0]] = torch.nan
    inputs = [torch.zeros(9, 3, device=DEVICE), at, terms]
    fd = define(lambda fd, *operands: fd.ops.index_put_accumulate(*operands), inputs)
    first, second = (fd.execute(inputs, backend=KERNELS)[0] for _ in range(2))
    exact, sizes = (inputs[0].double().index_add(0, at, x.double()) for x in (terms, terms.abs()))
    assert torch.equal(first.isnan(), exact.isnan())
    assert ((first - exact).abs() <= 4e-7 * sizes)[~exact.isnan()].all()
    assert torch.equal(first.view(torch.int32), second.view(torch.int32))
    assert fd.explain(inputs).library_calls == ["sort"] * (count > 64) or schedule != "default"


@each_back_end
@pytest.mark.parametrize("power", [None, 0.0, 1.0, 3.0, torch.inf, -torch.inf])
def test_max_norm_rescales_the_used_rows_in_place(power, backend):
    weight, at = random_tensor((9, 5), torch.float32), ints([[1, 4], [4, 0], [7, 8]])
    weight[0], weight[1] = 0, weight[1] / 100
    theirs = weight.cpu().clone()  # on a GPU, torch's own is wrong for a power of 3 or inf
    expected = F.embedding(
        at.cpu(), theirs, max_norm=2.0, norm_type=2.0 if power is None else power
    )

    def build(fd, at, weight):
        return fd.ops.embedding_fwd(at, weight, 0, 2.0, power, False, False)

    torch.testing.assert_close(run(build, at, weight, backend=backend)[0].cpu(), expected)
    torch.testing.assert_close(weight.cpu(), theirs)


def test_max_norm_leaves_alone_what_a_cast_was_made_of():
    weight = random_tensor((3, 2), torch.float32) * 100
    old = weight.clone()
    run(
        lambda fd, at, w: fd.ops.embedding_fwd(at, fd.ops.cast(w, torch.half), None, 1.0),
        ints([0]),
        weight,
    )
    assert torch.equal(weight, old)


IN_PLACE = {
    "one new position": lambda ops, x, at, new: ops.scatter(x, at, new * 2, 0),
    "from its own old values": lambda ops, x, at, new: ops.scatter(x, at, ops.flip(x, 0), 0),
    "from a fold": lambda ops, x, at, new: ops.scatter(x, at, new - ops.max(new, 1, True), 0),
    "one row added": lambda ops, x, at, new: ops.index_put_accumulate(x, ops.select(at, 0, 1), new),
    "added": lambda ops, x, at, new: ops.index_put_accumulate(x, ops.select(at, 0, 0), new),
}


@pytest.mark.parametrize("name", IN_PLACE)
@pytest.mark.parametrize("dtype", [torch.int32, torch.float32], ids=str)
def test_a_scatter_in_place_touches_only_its_own_elements(name, dtype):
    x, at, new = random_tensor((500, 6), dtype), indices(500, 1, 6), random_tensor((1, 6), dtype)

    def build(fd, x, at, new):
        fd.add_output(IN_PLACE[name](fd.ops, x, at, new), alias_input=x)
        return fd.ops.select(x, 3, 0) * 1

    fd = define(build, [x, at, new])
    assert fd.explain([x, at, new]).bytes_moved < x.nbytes / 4
    fd.validate([x, at, new], backend=KERNELS)


def test_adding_in_place_into_one_row_of_stride_0():
    x, terms = torch.ones(3, device=DEVICE).as_strided((1, 3), (0, 1)), tensor([[1, 2, 3]] * 5)
    run(
        lambda fd, *operands: fd.ops.index_put_accumulate(*operands),
        x,
        ints([0] * 5),
        terms,
        out=[x],
    )
    assert x.tolist() == [[6, 11, 16]]


def test_an_input_is_overwritten_once():
    def build(fd, at, weight):
        return [fd.ops.embedding_fwd(at, weight, max_norm=1.0) for _ in range(2)]

    with pytest.raises(FusionError, match=r"^embedding_fwd: .* weight \(input 1\)"):
        define(build, [ints([0, 1]), random_tensor((2, 2), torch.float32)])


@pytest.mark.parametrize(("rows", "width"), [(3, 8192), (3, 4099), (9, 601)])
def test_elementwise_work_that_runs_as_rows(rows, width, schedule):
    """An index for each row is enough work that a flat loop would not do."""
    x, at = random_tensor((rows, width), torch.float16), indices(width, rows, 1)

    def build(fd, x, at, column):
        return fd.ops.scatter(x, at, 0.0, 1) * column

    inputs = [x, at, random_tensor((width,), torch.float16)]
    assert define(build, inputs).explain(inputs).kernels[0].nest.reduction.extent == width
    expected = x.scatter(1, at, 0.0).float() * inputs[2]
    check(build, inputs, [expected])
    run(build, *inputs, out=[x])
    assert torch.equal(x, expected.half())
