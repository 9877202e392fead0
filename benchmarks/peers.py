"""A workload as each of the other compilers runs it."""

import os
import warnings
from collections.abc import Sequence
from functools import partial

import torch

from benchmarks.timing import Timed, wait_for_torch
from benchmarks.turns import inductor_taking_turns
from benchmarks.workloads import Workload

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # our own workers fill the cores
warnings.filterwarnings("ignore", ".*does not support code generation for complex")
warnings.filterwarnings("ignore", r"\s*Online softmax is disabled")

_MODES = {"compile": None, "tuned": "max-autotune-no-cudagraphs"}
PEERS = ("eager", *_MODES, "jax")


def load_peers(peers: Sequence[str]) -> None:
    """The seconds of imports and setting up that should not fall into a turn on the GPU."""
    if "jax" in peers:
        import jax

        jax.block_until_ready(jax.numpy.zeros(8) + 1)
    if not _MODES.keys().isdisjoint(peers):
        with inductor_taking_turns():
            torch.compile(torch.neg)
        torch.compiler.reset()


def peer_call(peer: str, workload: Workload, inputs: list[torch.Tensor]) -> Timed:
    """A call to time, and how to wait for its result. Compiling a peer discards the last one."""
    if peer == "jax":
        import jax

        # Only where the inputs need it, since 64-bit indices slow its sorts.
        jax.config.update("jax_enable_x64", inputs[0].dtype.to_real().itemsize == 8)
        arrays = [jax.numpy.from_dlpack(tensor) for tensor in inputs]
        return partial(jax.jit(partial(workload.jax, jax.numpy)), *arrays), jax.block_until_ready
    if peer == "eager":
        return partial(workload.torch, *inputs), wait_for_torch
    torch.compiler.reset()
    compiled = torch.compile(workload.torch, dynamic=False, mode=_MODES[peer], fullgraph=True)
    with inductor_taking_turns():
        compiled(*inputs)
    return partial(compiled, *inputs), wait_for_torch
