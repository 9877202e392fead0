"""Checks each workload, then times it beside eager torch, torch.compile, JAX and the floor."""

import argparse
import os
import re
import warnings
from functools import partial

import torch
import triton

from benchmarks.timing import copy_bandwidth, elapsed_time, kernel_time, wait_for_torch
from benchmarks.workloads import TABLES, Workload, as_list, sub_alpha

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
warnings.filterwarnings("ignore", ".*does not support code generation for complex")

PEERS = ("eager", "compile", "tuned", "jax")


def peer_call(peer: str, workload: Workload, inputs: list[torch.Tensor]):
    """A call to time, and how to wait for its result."""
    if peer == "jax":
        import jax

        # Only where the inputs need it, since 64-bit indices slow its sorts.
        jax.config.update("jax_enable_x64", inputs[0].dtype.to_real().itemsize == 8)
        arrays = [jax.numpy.from_dlpack(tensor) for tensor in inputs]
        return partial(jax.jit(partial(workload.jax, jax.numpy)), *arrays), jax.block_until_ready
    function = workload.torch
    if peer != "eager":
        torch.compiler.reset()
        mode = "max-autotune-no-cudagraphs" if peer == "tuned" else None
        function = torch.compile(function, dynamic=False, mode=mode)
    return partial(function, *inputs), wait_for_torch


def check(workload: Workload, inputs: list[torch.Tensor], results: list[torch.Tensor]) -> None:
    expected = as_list(workload.torch(*inputs))
    if workload.name.startswith("median dim"):
        # Among equal values torch picks any index, and we the first.
        dim = int(workload.name[-1])
        expected[1] = (inputs[0] == expected[0].unsqueeze(dim)).byte().argmax(dim)
    for result, wanted in zip(results, expected, strict=True):
        if result.dtype == torch.uint8:
            # Torch divides a number by a tensor through a reciprocal, which moves a few levels.
            assert (result != wanted).float().mean() < 1e-5, workload.title
        else:
            exact = {"rtol": 0, "atol": 0} if re.search("median|aminmax", workload.name) else {}
            torch.testing.assert_close(result, wanted, **exact)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def time_workloads(workloads: list[Workload], peers: list[str]) -> None:
    bandwidth = copy_bandwidth()
    print(f"Copy bandwidth {bandwidth / 1e6:.2f} TB/s. Kernel time (elapsed time) in µs.\n")
    row("Workload", "Floor", "Ours", "Over floor", "Target", *peers)
    row(*["---"] * (5 + len(peers)))
    for workload in workloads:
        inputs = workload.make_inputs()
        ours = partial(workload.define(inputs).execute, inputs)
        check(workload, inputs, results := ours())
        floor = sum(tensor.nbytes for tensor in inputs + results) / bandwidth
        calls = [(ours, wait_for_torch), *(peer_call(peer, workload, inputs) for peer in peers)]
        times = [(kernel_time(*call), elapsed_time(*call)) for call in calls]
        cells = [f"{kernels:.1f} ({elapsed:.0f})" for kernels, elapsed in times]
        ratio = f"{times[0][0] / floor:.2f}" if floor >= 1 else ""
        row(workload.title, f"{floor:.1f}", cells[0], ratio, workload.target or "", *cells[1:])


def time_a_warm_call(peers: list[str]) -> None:
    workload = sub_alpha((1024,), torch.float32)
    inputs = workload.make_inputs()
    calls = {"ours": (partial(workload.define(inputs).execute, inputs), wait_for_torch)}
    calls |= {peer: peer_call(peer, workload, inputs) for peer in peers}
    times = [f"{name} {elapsed_time(*call, count=2000):.1f}" for name, call in calls.items()]
    print(f"Host time of a warm call in µs ({workload.title}): {', '.join(times)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("match", nargs="?", default="", help="a regular expression for titles")
    parser.add_argument("--table", choices=TABLES, default="targets")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a CUDA GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    table = TABLES[options.table]
    time_a_warm_call(options.peers)
    time_workloads([w for w in table if re.search(options.match, w.title)], options.peers)


if __name__ == "__main__":
    main()
