"""Kernel time, elapsed time and host time, in microseconds."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

CALLS = 10
Wait = Callable[[object], object]  # blocks until a call's result is ready
Timed = tuple[Callable[[], object], Wait]


def wait_for_torch(result: object) -> None:
    torch.cuda.synchronize()


def _gpu_events(work: Callable[[], object]) -> list[Any]:
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        work()
        torch.cuda.synchronize()
    events = [event for event in profiler.events() if event.device_type == DeviceType.CUDA]
    return sorted(events, key=lambda event: event.time_range.start)


def kernel_durations(work: Callable[[], object]) -> list[float]:
    """Of all that the GPU runs during `work`, in order."""
    return [event.device_time for event in _gpu_events(work)]


def repeat(call: Callable[[], object], count: int) -> object:
    for _ in range(count - 1):
        call()
    return call()


def kernel_times(calls: Sequence[Timed]) -> list[float]:
    """The sum of each call's kernel durations: the median of ten calls.

    They share one profile, which costs more to start than they take to run.
    """

    def work() -> None:
        for call, wait in calls:
            wait(repeat(call, CALLS))
            torch.cuda._sleep(1)  # its kernel marks where these calls end
            torch.cuda.synchronize()

    for call, wait in calls:
        wait(repeat(call, 3))
    for _ in range(3):  # the profiler loses events now and then
        parts = itertools.groupby(_gpu_events(work), lambda event: "spin_kernel" in event.name)
        runs = [[event.device_time for event in part] for is_mark, part in parts if not is_mark]
        if len(runs) == len(calls) and all(len(run) % CALLS == 0 for run in runs):
            return [float(np.median(np.reshape(run, (CALLS, -1)).sum(1))) for run in runs]
    # Calls that do not launch the same kernels each time cannot be told apart: take their mean.
    return [_mean_kernel_time(call, wait) for call, wait in calls]


def _mean_kernel_time(call: Callable[[], object], wait: Wait) -> float:
    durations = kernel_durations(lambda: wait(repeat(call, CALLS)))
    if not durations:
        raise RuntimeError("the profiler saw no kernel")
    return sum(durations) / CALLS


def kernel_time(call: Callable[[], object], wait: Wait = wait_for_torch) -> float:
    return kernel_times([(call, wait)])[0]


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
