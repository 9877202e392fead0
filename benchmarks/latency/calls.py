"""Calls in a process that already knows the fusion."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import bfloat16, float32

from benchmarks.measure import print_header, print_row
from benchmarks.peers import peer_call
from benchmarks.timing import Timed, kernel_times, repeat, wait_for_torch
from benchmarks.workloads import Workload, norms, order, small, streams
from fusion import FusionCache
from fusion.schedule import classes

PEERS = ("eager", "compile", "jax")
ROUNDS = 15
CALLS = 200  # in a round. CUDA queues about 1,000 launches before it makes the host wait.


def host_times(calls: Mapping[str, Timed]) -> dict[str, float]:
    """In µs: the median round. They take turns, so that a busy moment slows all alike."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS + 1):
        for name, (call, wait) in calls.items():
            start = time.perf_counter()
            result = repeat(call, CALLS)
            rounds[name].append((time.perf_counter() - start) / CALLS * 1e6)
            wait(result)
    return {name: statistics.median(times[1:]) for name, times in rounds.items()}


def _alone(name: str, shapes: list[tuple[int, ...]], ours: Callable, eager: Callable) -> Workload:
    return Workload(name, [(shape, float32) for shape in shapes], ours, eager, None)


def print_warm_calls() -> None:
    print("Host time of a warm call, in µs.\n")
    print_header("Call", "Ours", *PEERS)
    subtraction, row, matrix = streams.sub_alpha((1024,), float32), (1024,), (64, 64)
    workloads = [
        subtraction,
        small.three_kernels(),
        small.thirty_ops((16, 1024)),
        _alone("rand_like", [row], lambda ops, x: ops.rand_like(x), torch.rand_like),
        _alone("linear", [matrix] * 2, lambda ops, x, w: ops.linear(x, w), F.linear),
        _alone("median all", [(10**6,)], lambda ops, x: ops.median(x), torch.median),
    ]
    for workload in workloads:
        inputs = workload.make_inputs()
        calls = {"ours": (partial(workload.define(inputs).execute, inputs), wait_for_torch)}
        peers = PEERS if workload.jax else PEERS[:1]
        times = host_times(calls | {peer: peer_call(peer, workload, inputs) for peer in peers})
        print_row(
            workload.title, *(f"{times[x]:.1f}" if x in times else "" for x in ("ours", *PEERS))
        )
    a, b = inputs = subtraction.make_inputs()
    ours = partial(subtraction.define(inputs).execute, inputs, out=[a])
    eager = partial(torch.sub, a, b, alpha=2.5, out=a)
    times = host_times({"ours": (ours, wait_for_torch), "eager": (eager, wait_for_torch)})
    print_row("sub alpha in place", *(f"{each:.1f}" for each in times.values()), "", "")


def print_new_sizes() -> None:
    print("A new batch size at width 1,024, in ms: the median and the worst of 20.\n")
    print_header("Fusion", "Ours", *PEERS)
    makers = [
        small.thirty_ops,
        partial(norms.softmax, dtype=bfloat16),
        partial(norms.layer_norm_backward, dtype=bfloat16),
        small.both_ways,
    ]
    for make in makers:
        first = make((300, 1024))
        inputs = [make((300 + 7 * at, 1024)).make_inputs() for at in range(21)]
        cells = []
        for name in ("ours", *PEERS):
            run, wait = _for_any_size(name, first, inputs[0])
            _, *times = (_milliseconds(partial(run, *each), wait) for each in inputs)
            cells.append(f"{statistics.median(times):.2f}, {max(times):.2f}")
        print_row(first.name, *cells)


def print_cost_of_sharing() -> None:
    print("Kernel time of small calls in µs: by default, and with the tiles of a large call.\n")
    print_header("Workload", "Shared", "Own", "Ratio")
    shapes = [(30, 300), (7, 5000), (3000, 1100), (6000, 2200), (2048, 4096)]
    makers = [norms.softmax, norms.layer_norm_backward, partial(order.median, dim=1)]
    for workload in (make(shape, bfloat16) for make in makers for shape in shapes):
        inputs, calls = workload.make_inputs(), []
        for large in (classes.LARGE, 0):
            FusionCache.reset()
            with patch.object(classes, "LARGE", large):
                calls.append((partial(workload.define(inputs).execute, inputs), wait_for_torch))
                workload.check(inputs, calls[-1][0]())
        shared, own = kernel_times(calls)
        print_row(workload.title, f"{shared:.1f}", f"{own:.1f}", f"{shared / own:.2f}")


def _for_any_size(name: str, workload: Workload, inputs: list[torch.Tensor]) -> tuple:
    if name == "ours":
        fd = workload.define(inputs)
        return lambda *tensors: fd.execute(tensors), wait_for_torch
    if name == "jax":
        import jax

        compiled = jax.jit(partial(workload.jax, jax.numpy))
        return lambda *tensors: compiled(
            *map(jax.numpy.from_dlpack, tensors)
        ), jax.block_until_ready
    torch.compiler.reset()
    return torch.compile(workload.torch) if name == "compile" else workload.torch, wait_for_torch


def _milliseconds(call: Callable[[], object], wait: Callable[[object], object]) -> float:
    start = time.perf_counter()
    wait(call())
    return 1000 * (time.perf_counter() - start)
