"""First results, in processes of their own. As a program, it is one such process."""

import json
import statistics
import sys
import tempfile
import time
from functools import partial

from benchmarks.fresh import in_a_new_process

RUNS = 3  # of ours


def print_first_calls() -> None:
    from benchmarks.measure import print_header, print_row

    cold, warm = [], []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as caches:
            cold.append(in_a_new_process(__name__, "ours", caches))
            warm.append(in_a_new_process(__name__, "ours", caches))
    columns = {"Ours": _medians(cold), "Ours, warm disk": _medians(warm)}
    for peer in ("eager", "compile", "jax"):
        with tempfile.TemporaryDirectory() as caches:
            columns[peer] = in_a_new_process(__name__, peer, caches)
    print("Time to a first result, in ms. The first fusion is also the first of its process.\n")
    print_header("Fusion", *columns)
    for title in cold[0]:
        print_row(title, *(f"{x[title]:.0f}" if title in x else "" for x in columns.values()))


def _medians(runs: list[dict[str, float]]) -> dict[str, float]:
    return {title: statistics.median(run[title] for run in runs) for title in runs[0]}


def _measure(name: str) -> dict[str, float]:
    """CUDA is set up, and the inputs are there. Recording and tracing count."""
    import torch

    start = time.perf_counter()
    import fusion  # noqa: F401

    times = {"import fusion": 1000 * (time.perf_counter() - start)} if name == "ours" else {}
    from benchmarks.peers import load_peers, peer_call
    from benchmarks.timing import wait_for_torch
    from benchmarks.workloads import norms, small, streams

    load_peers({name} & {"jax"})
    workloads = [
        streams.bias_gelu((16384, 4096), torch.bfloat16),
        streams.swiglu((8192, 22016), torch.bfloat16),
        norms.softmax((16384, 4096), torch.bfloat16),
        norms.layer_norm((65536, 768), torch.bfloat16),
        norms.layer_norm_backward((65536, 768), torch.bfloat16),
        small.thirty_ops((16384, 4096)),
        small.three_kernels(),
    ]
    for workload in workloads:
        inputs = workload.make_inputs()
        torch.cuda.synchronize()
        start = time.perf_counter()
        if name == "ours":
            call, wait = partial(workload.define(inputs).execute, inputs), wait_for_torch
        elif name == "compile":
            call, wait = partial(torch.compile(workload.torch), *inputs), wait_for_torch
        else:
            call, wait = peer_call(name, workload, inputs)
        wait(call())
        times[workload.title] = 1000 * (time.perf_counter() - start)
    return times | {"Imported Triton (1 or 0)": "triton" in sys.modules}


if __name__ == "__main__":
    print(json.dumps(_measure(json.loads(sys.argv[1]))))
