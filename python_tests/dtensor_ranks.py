"""`python -m python_tests.dtensor_ranks cpu 2 2` checks every case on a mesh of 2x2 processes."""

import math
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, distribute_tensor

from fusion import DataType, FusionDefinition, FusionError, execute_with_dtensors
from fusion.interop.dtensor import entry, transfers
from python_tests.dtensor_cases import CASES, S0, S1, Case, R, X, dropout, hard_rows

BACK_ENDS = {"cpu": ("gloo", "interpreter"), "cuda": ("nccl", "triton")}
COLLECTIVES = ("all_gather_single", "all_gather_into_tensor", "all_to_all_single")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
LOOPBACK["NCCL_SOCKET_IFNAME"] = "lo"
TIMEOUT_S = 400  # for a whole group, on a machine that other tests share


def run_python(*arguments, device="cpu"):
    """Gives what it prints. A timeout ends the processes that it starts too."""
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=Path(__file__).parent.parent,
        env=os.environ | LOOPBACK | hidden | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            printed, _ = process.communicate(timeout=TIMEOUT_S)
        except BaseException:
            os.killpg(process.pid, signal.SIGTERM)  # on which torchrun ends its workers
            raise
    assert process.returncode == 0, printed
    return printed


def check_mesh(device, *shape):
    printed = run_python("-m", __name__, device, *map(str, shape), device=device)
    assert printed.count("All cases match.") == math.prod(shape), printed


@contextmanager
def counting():
    """Gives a list with the bytes that this rank sends in each collective."""
    sent = []

    def counted(collective):
        def count(received, tensor, *rest, **keywords):
            sent.append(tensor.nbytes)
            return collective(received, tensor, *rest, **keywords)

        return count

    names = [name for name in COLLECTIVES if hasattr(dist, name)]
    with patch.multiple(dist, **{name: counted(getattr(dist, name)) for name in names}):
        yield sent


def define(build, inputs):
    kinds = {int: DataType.Int, float: DataType.Double}
    with FusionDefinition() as fd:
        values = [
            fd.define_scalar(kinds[type(x)]) if type(x) in kinds else fd.from_pytorch(x)
            for x in inputs
        ]
        outputs = build(fd, *values)
        for output in outputs if isinstance(outputs, tuple) else [outputs]:
            fd.add_output(output)
    return fd


def run(build, *inputs):
    return execute_with_dtensors(define(build, inputs), inputs)


def spread(whole, mesh, *placements):
    """Cut by torch, with no communication. The shard keeps the memory order of the whole."""
    whole, placements = whole.to(mesh.device_type), [*placements, R][: mesh.ndim]
    order = sorted(range(whole.ndim), key=lambda dim: -whole.stride(dim))
    positions = torch.arange(whole.numel(), device=whole.device).view(whole.shape)
    own = distribute_tensor(positions, mesh, placements, src_data_rank=None).to_local()
    local = torch.empty_permuted(own.shape, order, dtype=whole.dtype, device=whole.device)
    local.copy_(whole.flatten()[own])
    return DTensor.from_local(local, mesh, placements, shape=whole.shape, stride=whole.stride())


def assert_is_spread(result, whole, match="exactly"):
    assert isinstance(result, DTensor)
    assert result.shape == whole.shape
    got, want = result.to_local(), spread(whole, result.device_mesh, *result.placements).to_local()
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if match == "bit for bit":
        got, want = (x.flatten().contiguous().view(torch.uint8) for x in (got, want))
    exact = {} if match == "closely" else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(got, want, equal_nan=True, **exact)
    if exact and got.is_floating_point():
        assert torch.equal(got.signbit() & (got == 0), want.signbit() & (want == 0))


def check_case(case, mesh):
    wholes = [x[0].to(mesh.device_type, copy=True) if type(x) is tuple else x for x in case.inputs]
    inputs = [spread(x[0], mesh, *x[1:]) if type(x) is tuple else x for x in case.inputs]
    fd = define(case.build, inputs)
    torch.manual_seed(1)
    expected = fd.execute(wholes, backend="torch")
    torch.manual_seed(1)
    with counting() as sent:
        results = execute_with_dtensors(fd, inputs)

    assert results[0].placements == case.placed[: mesh.ndim]
    for result, whole in zip(results, expected, strict=True):
        assert_is_spread(result, whole, case.match)
    for after, whole in zip(inputs, wholes, strict=True):
        if isinstance(after, DTensor):
            assert_is_spread(after, whole)
    if mesh.size() == 1:  # the choice of method depends on the number of ranks
        assert case.collectives is None or bool(sent) == bool(case.collectives), sent
    elif mesh.ndim == 1:
        assert case.collectives in (None, len(sent)), sent
        assert case.most_bytes is None or sum(sent) <= case.most_bytes, sent


def check_large_partial_results(mesh):
    """They take an all-to-all first. Small ones stand in, which the interpreter runs faster."""
    case = Case(lambda fd, x: fd.ops.amax(x, 0), [(X[:, :7], S0, R)], (R, R), 2)
    with patch.object(transfers, "MOST_GATHERED_BYTES", 0):
        check_case(case, mesh)


def check_strides(mesh):
    x = spread(X.T, mesh, S1)
    negated, turned, same = run(lambda fd, x: (-x, fd.ops.permute(x, [1, 0]), x), x)
    assert (negated.stride(), turned.stride()) == ((1, 10), (10, 1))
    assert negated.to_local().T.is_contiguous()
    assert turned.to_local().data_ptr() == x.to_local().data_ptr()
    assert same is x
    torch.testing.assert_close((negated + x.abs()).full_tensor().cpu(), X.T.abs() - X.T)


def check_partial_inputs(mesh):
    row, ranks = X[0, :4], mesh.size()
    own, total = row.to(mesh.device_type) * (dist.get_rank() + 1), row * sum(range(ranks + 1))
    for name, whole in {
        "sum": total,
        "avg": total / ranks,
        "max": row.maximum(row * ranks),
    }.items():
        x = DTensor.from_local(own, mesh, [Partial(name)] * mesh.ndim)
        assert_is_spread(run(lambda fd, x: abs(x), x)[0], whole.abs())


def check_warm_calls(mesh):
    """They plan nothing, and take new numbers."""
    x = spread(X, mesh, S1)
    ones = torch.ones(()), torch.ones((), device=mesh.device_type)
    fd = define(lambda fd, x, n, a, b: fd.ops.sum(x * n + a, 1) + b, [x, 2.0, *ones])
    execute_with_dtensors(fd, [x, 2.0, *ones])
    with patch.object(entry, "make_program", side_effect=AssertionError):
        assert_is_spread(execute_with_dtensors(fd, [x, 3.0, *ones])[0], 3 * X.sum(1) + 11)


def check_seeds(mesh):
    """Replicas agree, though the ranks' generators do not."""
    torch.manual_seed(dist.get_rank())
    (result,) = run(dropout, spread(X, mesh, R))
    torch.manual_seed(0)
    whole = X.to(mesh.device_type)
    assert_is_spread(result, define(dropout, [whole]).execute([whole], backend="torch")[0])


def check_counting(mesh):
    """On one rank, for a GPU's sake: `tests/test_sharding.py` spreads such rows over several."""
    if mesh.size() > 1:
        return
    is_quick = mesh.device_type == "cuda"
    for dtype in [torch.half, *[torch.float32, torch.float64] * is_quick]:
        rows = hard_rows(dtype).to(mesh.device_type)
        fd = define(lambda fd, x: fd.ops.nanmedian(x, 0), rows[:1])
        for row in rows if is_quick else rows[:1]:
            results = execute_with_dtensors(fd, [spread(row, mesh, S0)])
            for result, whole in zip(results, fd.execute([row], backend="torch"), strict=True):
                assert_is_spread(result, whole, "bit for bit")


def check_errors(mesh):
    """Every rank raises, and none has begun a collective."""
    x, kind, ranks = spread(X, mesh, S1), mesh.device_type, mesh.mesh.flatten()
    other = DeviceMesh(kind, ranks.view(1, 1, -1), _init_backend=False)
    elsewhere = DTensor.from_local(X.to(kind), other, [R] * 3)
    column, row = spread(X[:, :1], mesh, S0), spread(X[:1], mesh, S1)
    refused = {
        r"one mesh; input 0 is on .* and input 1 on": (lambda fd, x, y: x + y, x, elsewhere),
        r"input 1 must be a DTensor": (lambda fd, x, y: x + y, x, X.to(kind)),
        r"must be a DTensor; got none": (lambda fd, x: -x, X),
        r"\[7, 10\] and \[7, 9\]": (
            lambda fd, x, y: fd.ops.sum(x, 1, keepdim=True) + (x + y),
            x,
            spread(X[:, 1:], mesh, S1),
        ),
        r"select: .*10": (lambda fd, x, at: fd.ops.select(fd.ops.softmax(x, 1), at, 1), x, 10),
        r"(?s)mul: .*redistribute\(placements=\[Rep.*x \* y": (lambda fd, x, y: x * y, column, row),
        r"sort: .*takes whole rows": (lambda fd, x: fd.ops.sort(x), spread(X[0], mesh, S0)),
    }
    for message, (build, *inputs) in refused.items():
        with counting() as sent, pytest.raises(FusionError, match=message):
            run(build, *inputs)
        assert not sent
    short = DTensor.from_local(X[:0].to(kind), mesh, x.placements, shape=X.shape, stride=(10, 1))
    with pytest.raises(FusionError, match=r"cut as torch\.chunk does; input 0"):
        run(lambda fd, x: -x, short)
    with pytest.raises(FusionError, match=r"got a DTensor\. Use fusion\.execute_with_dtensors"):
        define(lambda fd, x: -x, [x]).execute([x])


def check_smaller_meshes(mesh):
    if mesh.shape != (3,):
        return
    (total,) = run(lambda fd, x: fd.ops.sum(x), spread_over(DeviceMesh("cpu", [0, 2])))
    assert total.to_local().tolist() == ([] if dist.get_rank() == 1 else 2 * X.sum().item())
    with pytest.raises(
        FusionError, match=r"must rise along each of its dims; got cpu ranks \[2, 1"
    ):
        run(lambda fd, x: fd.ops.sum(x), spread_over(DeviceMesh("cpu", [2, 1, 0])))


def spread_over(mesh):
    return DTensor.from_local(X, mesh, [S0])


def run_rank(rank, device, shape, folder):
    transport, os.environ["FUSION_BACKEND"] = BACK_ENDS[device]
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(
        transport,
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=math.prod(shape),
        timeout=timedelta(seconds=TIMEOUT_S / 2),
    )
    mesh = init_device_mesh(device, shape)
    for name, case in CASES.items():
        try:
            check_case(case, mesh)
        except Exception as error:
            error.add_note(f"in the case {name!r}")
            raise
    check_large_partial_results(mesh)
    check_strides(mesh)
    check_partial_inputs(mesh)
    check_warm_calls(mesh)
    check_seeds(mesh)
    check_counting(mesh)
    check_errors(mesh)
    check_smaller_meshes(mesh)
    dist.barrier()
    dist.destroy_process_group()
    print("All cases match.", flush=True)


if __name__ == "__main__":
    device, shape = sys.argv[1], tuple(map(int, sys.argv[2:]))
    with tempfile.TemporaryDirectory() as folder:
        if device == "cuda":
            run_rank(0, device, shape, folder)
        else:  # Forks share what a first call imports. The first to fail ends the others.
            define(lambda fd, x: fd.ops.sum(fd.ops.flip(x, 0)), [X]).execute(
                [X], backend="interpreter"
            )
            torch.multiprocessing.start_processes(
                run_rank, (device, shape, folder), math.prod(shape), start_method="fork"
            )
