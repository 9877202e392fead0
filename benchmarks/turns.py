"""Processes take turns on the GPU, and compile while it is another's turn.

The lock is on a file, so that a process which dies lets go of it.
"""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch

_held = fcntl.LOCK_UN
_waited = 0.0


@cache
def _lock_file(of: str = "gpu") -> int:
    path = Path(tempfile.gettempdir(), f"fusion-benchmarks-{of}-{os.getuid()}.lock")
    return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)


def _switch(mode: int) -> None:
    global _held, _waited
    if mode == _held:
        return
    try:
        if _held != fcntl.LOCK_UN:
            torch.cuda.synchronize()
    finally:
        start = time.perf_counter()
        fcntl.flock(_lock_file(), mode)
        _held, _waited = mode, _waited + time.perf_counter() - start


def own_time() -> float:
    """A clock in seconds that stands still while this process waits for its turn."""
    return time.perf_counter() - _waited


@contextmanager
def _holding(mode: int) -> Iterator[None]:
    before = _held
    _switch(mode)
    try:
        yield
    finally:
        _switch(before)


def alone_on_gpu() -> AbstractContextManager[None]:
    return _holding(fcntl.LOCK_EX)


def sharing_gpu() -> AbstractContextManager[None]:
    """For work that nobody times: it runs beside more of its kind, but in no one's turn."""
    return _holding(fcntl.LOCK_SH)


@contextmanager
def on_host(is_alone: bool) -> Iterator[None]:
    """A step of many launches is timed alone, since a compile beside it takes all cores."""
    fcntl.flock(_lock_file("host"), fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
    try:
        yield
    finally:
        fcntl.flock(_lock_file("host"), fcntl.LOCK_UN)


@contextmanager
def inductor_taking_turns() -> Iterator[None]:
    """Within a turn, lends the GPU out while torch.compile compiles, but not while it measures.

    A first call does both by turns, and most of all under max-autotune.
    """
    from torch._dynamo import convert_frame
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    with ExitStack() as stack:
        for owner, name, mode in [
            (convert_frame, "_compile", fcntl.LOCK_UN),
            (CachingAutotuner, "_precompile_config", fcntl.LOCK_UN),
            (benchmarker, "benchmark_gpu", fcntl.LOCK_EX),
        ]:
            stack.enter_context(patch.object(owner, name, _holding(mode)(getattr(owner, name))))
        yield
