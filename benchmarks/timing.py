"""Kernel time, elapsed time and host time, in microseconds."""

import statistics
import time
from collections.abc import Callable

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

CALLS = 10
Wait = Callable[[object], object]  # blocks until a call's result is ready


def wait_for_torch(result: object) -> None:
    torch.cuda.synchronize()


def kernel_durations(work: Callable[[], object]) -> list[float]:
    """Of all that the GPU runs during `work`, in order."""
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        work()
        torch.cuda.synchronize()
    events = [event for event in profiler.events() if event.device_type == DeviceType.CUDA]
    return [event.device_time for event in sorted(events, key=lambda e: e.time_range.start)]


def repeat(call: Callable[[], object], count: int) -> object:
    for _ in range(count - 1):
        call()
    return call()


def kernel_time(call: Callable[[], object], wait: Wait = wait_for_torch) -> float:
    """The sum of a call's kernel durations: the mean of ten calls."""
    wait(repeat(call, 3))
    return sum(kernel_durations(lambda: wait(repeat(call, CALLS)))) / CALLS


def elapsed_time(call: Callable[[], object], wait: Wait = wait_for_torch, count: int = 50) -> float:
    """Wall time for each of many calls in a row, with the gaps between their kernels."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        wait(repeat(call, count))
        times.append((time.perf_counter() - start) / count * 1e6)
    return statistics.median(times)


def copy_bandwidth() -> float:
    """Bytes read and written in a microsecond, by a copy of 1 GiB."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / kernel_time(lambda: target.copy_(source))
