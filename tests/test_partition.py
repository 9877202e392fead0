"""Where graphs are cut into kernels, and the reasons that `explain` gives."""

import re

import pytest
import torch

from benchmarks.workloads import norms
from fusion import FusionError
from fusion.runtime import planner
from fusion.runtime.plan import MAX_PARAMETERS
from python_tests.helpers import define, name_of
from python_tests.programs.seeds import program_of
from tests.helpers import centre, meta, plan, plan_of


def assert_each_cut_is_explained(planned):
    first, *others = planned.describe().split("\nkernel ")[1:]
    assert "\n  cut " not in first
    for kernel, text in zip(planned.kernels[1:], others, strict=True):
        assert kernel.why_cut
        assert f" cut {kernel.why_cut} " in " ".join(text.split())


def robust_z_score(fd, x):
    centred = x - fd.ops.median(x, 1, keepdim=True).values
    return centred / fd.ops.median(abs(centred), 1, keepdim=True).values


@pytest.mark.parametrize(
    "function",
    [
        centre,
        lambda fd, x, y: robust_z_score(fd, x + y),
        lambda fd, x, y: [*fd.ops.aminmax(x, 1), fd.ops.sum(y, 1), x + y],
        lambda fd, x, y: y - fd.ops.sum(x, 1, keepdim=True),
        lambda fd, x, y: fd.ops.reshape(fd.ops.softmax(fd.ops.reshape(x, [-1, 64]), 1), y.shape()),
    ],
)
def test_folds_of_the_same_rows_share_one_read(function):
    x = meta(4096, 4096)
    planned = plan(function, x, x)
    assert (len(planned.kernels), planned.bytes_moved) == (1, planned.least_bytes)


@pytest.mark.parametrize("shape", [(65536, 768), (16384, 5120), (12000, 4099)], ids=str)
@pytest.mark.parametrize("make", [norms.layer_norm_backward, norms.rms_norm_backward])
def test_the_backward_of_a_norm_is_one_read_and_a_merge(make, shape):
    planned = plan_of(make(shape, torch.bfloat16))
    sweep, merge = planned.kernels
    assert sweep.body.crossed
    assert all(load.buffer.argument is None for load in merge.body.loads)
    assert "merges the column results" in merge.why_cut
    assert planned.bytes_moved < 1.15 * planned.least_bytes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
def test_what_follows_a_split_scan_joins_its_last_sweep(dtype):
    """It reads to total each part, then reads again and writes."""
    x = meta(2**24, dtype=dtype)
    planned = plan(lambda fd, x: fd.ops.cumsum(x, 0), x)
    assert planned.bytes_moved == pytest.approx(3 * x.nbytes, rel=0.01)


def test_only_small_values_pass_between_kernels():
    def build(fd, x):
        y = x * 2
        return y - fd.ops.amax(y, 0) - fd.ops.amax(y, 1, keepdim=True)

    x = meta(8192, 4096)
    planned = plan(build, x)
    assert any("run over different axes" in kernel.why_cut for kernel in planned.kernels)
    passed = [store.access for kernel in planned.kernels[:-1] for store in kernel.body.stores]
    assert sum(access.nbytes for access in passed) < x.nbytes / 10


def test_a_write_is_staged_only_if_it_could_overtake_a_read():
    def is_staged(function):
        def build(fd, x):
            fd.add_output(function(fd.ops, x), alias_input=x)
            return []

        last = plan(build, meta(64, 64)).kernels[-1]
        return last.code.name == "fused_copy" and "written last" in last.why_cut

    assert not is_staged(lambda ops, x: x - ops.amax(x, 1, True))
    assert not is_staged(lambda ops, x: x - ops.amax(x, 0, True) - ops.amax(x, 1, True))
    assert is_staged(lambda ops, x: x - ops.amax(x, 1))
    assert is_staged(lambda ops, x: x + ops.permute(x, [1, 0]))


@pytest.mark.parametrize("step", [1, -1])
def test_writes_in_place_are_ordered_to_need_no_temporary(step):
    def build(fd, x, y):
        for value, target in [(x - y, x), (y - x - fd.ops.sum(x), y)][::step]:
            fd.add_output(value, alias_input=target)
        return []

    x = meta(4096, 4096)
    assert "fused_copy" not in [kernel.code.name for kernel in plan(build, x, x).kernels]


def test_outputs_of_one_size_share_a_kernel():
    planned = plan(lambda fd, *xs: [x + 1 for x in xs], *[meta(10 + at % 12) for at in range(240)])
    assert (len(planned.kernels), planned.bytes_moved) == (12, planned.least_bytes)
    assert_each_cut_is_explained(planned)


def total(fd, *xs):
    return sum(xs[1:], xs[0])


def test_more_inputs_than_a_kernel_has_parameters():
    planned = plan(total, *[meta(1000)] * (MAX_PARAMETERS + 1))
    assert max(len(kernel.code.parameters) for kernel in planned.kernels) <= MAX_PARAMETERS
    assert planned.bytes_moved < 1.05 * planned.least_bytes
    assert_each_cut_is_explained(planned)


def test_a_kernel_over_the_parameter_limit_is_refused(monkeypatch):
    monkeypatch.setattr(planner, "MAX_PARAMETERS", 5)
    with pytest.raises(FusionError, match=r"at most 5 .* fused_add needs \d+"):
        plan(total, *[meta(10)] * 5)


@pytest.mark.parametrize(
    ("link", "reason"),
    [
        (lambda ops, x, at: x - ops.amax(x, at % 2, True), "run over different axes"),
        (lambda ops, x, at: ops.cumsum(x, at % 2), "run over different axes"),
        (lambda ops, x, at: x + ops.pad(x, [1, -1]) * ops.flip(x, 1), "at most|more than"),
        (lambda ops, x, at: ops.reshape(ops.permute(x, [1, 0]), [6 + at % 2, -1]) + 1, "divisions"),
    ],
    ids=["folds", "scans", "shifts", "reshapes"],
)
def test_a_deep_chain_is_cut_at_most_once_a_link(link, reason):
    """Without cuts, the work of each of these would grow exponentially or wait across programs."""

    def build(fd, x):
        for at in range(40):
            x = link(fd.ops, x, at)
        return x

    planned = plan(build, meta(6, 35))
    assert 1 < len([k for k in planned.kernels if "merges" not in k.why_cut]) <= 41
    assert any(re.search(reason, kernel.why_cut) for kernel in planned.kernels)
    assert_each_cut_is_explained(planned)


@pytest.mark.parametrize("schedule", ["default", "split"], indirect=True)
def test_every_cut_of_random_graphs_is_explained(schedule):
    cuts = 0
    for program in map(program_of, range(25)):
        inputs = list(program.graph.inputs.values())
        if (planned := define(program.build, inputs).explain(inputs)).kernels:
            assert_each_cut_is_explained(planned)
            cuts += len(planned.kernels) - 1
    assert cuts > 10


def adam(fd, rate, *tensors):
    for at in range(0, len(tensors), 4):
        weight, grad, mean, square = tensors[at : at + 4]
        new_mean, new_square = mean * 0.9 + grad * 0.1, square * 0.99 + grad * grad * 0.01
        fd.add_output(weight - rate * new_mean / fd.ops.sqrt(new_square), alias_input=weight)
        fd.add_output(new_mean, alias_input=mean)
        fd.add_output(new_square, alias_input=square)
    return []


@pytest.mark.parametrize("count", [25, 50])
def test_cuts_fall_between_the_updates_of_parameters(count):
    planned = plan(adam, meta(), *[meta(1024, 1024) for _ in range(4 * count)])
    assert planned.bytes_moved == pytest.approx(planned.least_bytes, rel=0.001)
    assert planned.kernels[0].compile().spill_bytes == 0


def test_many_reductions_need_no_kernel_that_only_copies():
    planned = plan(lambda fd, *xs: [fd.ops.sum(x, 1) for x in xs], *[meta(64, 100)] * 120)
    assert all(kernel.body.folds for kernel in planned.kernels)


@pytest.mark.parametrize(
    "function",
    [
        lambda fd, x: fd.ops.sum(fd.ops.log_softmax(x, 1)),
        lambda fd, x: [y := fd.ops.layer_norm(x, [4096]), fd.ops.amax(abs(y))],
    ],
)
def test_a_total_of_normalised_rows_starts_in_their_kernel(function):
    planned = plan(function, meta(8192, 4096))
    assert planned.bytes_moved == pytest.approx(planned.least_bytes, rel=0.01)


def test_a_long_chain_of_looped_sweeps_is_cut():
    def build(fd, x):
        for _ in range(32):
            x = fd.ops.softmax(x, 1)
        return x

    assert max(kernel.source.count("\n") for kernel in plan(build, meta(512, 50001)).kernels) < 1200


def test_more_column_sums_than_a_thread_has_registers():
    def build(fd, x):
        return [*(fd.ops.sum(x * (at + 2.0), 0) for at in range(64)), fd.ops.sum(x, 1)]

    assert_each_cut_is_explained(plan(build, meta(10000, 64, dtype=torch.float64)))
