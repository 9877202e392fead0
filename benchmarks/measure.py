"""Checks and times one workload, in a worker process that shares the GPU with others."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import torch
import triton

from benchmarks.peers import load_peers, peer_call
from benchmarks.timing import (
    Timed,
    copy_bandwidth,
    elapsed_time,
    kernel_durations,
    kernel_time,
    kernel_times,
    wait_for_torch,
)
from benchmarks.turns import alone_on_gpu, sharing_gpu
from benchmarks.workloads import TABLES, Workload
from benchmarks.workloads.norms import layer_norm, softmax


@dataclass
class Measurement:
    """Times are in µs, by the name of a peer or "ours"."""

    least_bytes: int
    kernel: dict[str, float] = field(default_factory=dict)
    elapsed: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def start_worker(peers: Sequence[str]) -> None:
    """CUDA, the profiler and torch's kernels load on first use: let all workers do it at once."""
    with sharing_gpu():
        load_peers(peers)
        for dtype in (torch.bfloat16, torch.float32):
            for workload in (softmax((64, 4096), dtype), layer_norm((64, 4096), dtype)):
                inputs = workload.make_inputs()
                with suppress(AssertionError):  # torch's own accuracy is not in question
                    workload.check(inputs, [workload.torch(*inputs)])
        kernel_durations(inputs[0].clone)
    gc.freeze()  # or each collection walks all that was imported


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: object) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def describe_gpu() -> float:
    """Prints what the run is on, and gives the copy bandwidth in bytes a microsecond."""
    with _turn():
        bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    print(f"Copy bandwidth {bandwidth / 1e6:.2f} TB/s.", flush=True)
    return bandwidth


@contextmanager
def _turn() -> Iterator[None]:
    with alone_on_gpu():
        try:
            yield
        finally:
            torch.cuda.empty_cache()


def _precompile(workload: Workload) -> None:
    stand_ins = workload.make_inputs("meta")
    for kernel in workload.define(stand_ins).explain(stand_ins).kernels:
        kernel.compile()


def _our_call(workload: Workload, inputs: list[torch.Tensor]) -> Timed:
    return partial(workload.define(inputs).execute, inputs), wait_for_torch


def _checked(workload: Workload, inputs: list[torch.Tensor], ours: Timed) -> Measurement:
    results = ours[0]()
    workload.check(inputs, results)
    return Measurement(sum(tensor.nbytes for tensor in inputs + results) - workload.unread_bytes)


def measure(workload: Workload, peers: Sequence[str], is_brief: bool = False) -> Measurement:
    """A brief measurement takes at most one peer, and leaves out the elapsed times."""
    gc.collect()  # Dynamo's cycles may hold the last workload's inputs
    _precompile(workload)
    with _turn():
        torch.manual_seed(0)
        return (_measure_briefly if is_brief else _measure_fully)(workload, peers)


def _measure_briefly(workload: Workload, peers: Sequence[str]) -> Measurement:
    inputs = workload.make_inputs()
    # The peer first, so that we hold nothing but the inputs while it compiles.
    calls = {peer: peer_call(peer, workload, inputs) for peer in peers}
    calls["ours"] = _our_call(workload, inputs)
    found = _checked(workload, inputs, calls["ours"])
    found.kernel.update(zip(calls, kernel_times(list(calls.values())), strict=True))
    return found


def _measure_fully(workload: Workload, peers: Sequence[str]) -> Measurement:
    inputs = workload.make_inputs()
    ours = _our_call(workload, inputs)
    found = _checked(workload, inputs, ours)
    found.kernel["ours"], found.elapsed["ours"] = kernel_time(*ours), elapsed_time(*ours)
    for peer in (peer for peer in peers if peer != "jax" or workload.jax):
        torch.cuda.empty_cache()  # others use the GPU while this one compiles
        try:
            call = peer_call(peer, workload, inputs)
            found.kernel[peer], found.elapsed[peer] = kernel_time(*call), elapsed_time(*call)
        except Exception as error:
            found.errors[peer] = repr(error)
    return found


def measure_row(table: str, peers: Sequence[str], position: int) -> Measurement:
    """Workloads hold lambdas, so only their positions can be sent to a worker."""
    return measure(TABLES[table][position], peers)
