"""Times kernels on memory of their own, so that no tensor of the user's is written twice."""

from collections.abc import Iterator, Sequence

import torch

from frontend.dtypes import is_float8
from frontend.errors import FusionError
from fusion.runtime.launcher import cuda_launch
from fusion.runtime.plan import Kernel
from fusion.schedule.layout import VECTOR_BYTES, Buffer

RUNS = 10  # in a CUDA graph, which keeps the host's time out
REPLAYS = 2


def time_on_stand_ins(trials: Sequence[Sequence[Kernel]], device: torch.device) -> Iterator[float]:
    """The µs that each sequence of kernels takes."""
    if torch.cuda.is_current_stream_capturing():
        raise FusionError(
            "execute: tune=True cannot time kernels during CUDA graph capture; call it once first"
        )
    memory: dict[Buffer, torch.Tensor] = {}
    torch.cuda.synchronize(device)
    stream = torch.cuda.Stream(device)
    for kernels in trials:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            used = {s for kernel in kernels for s in kernel.sources if isinstance(s, Buffer)}
            memory = {buffer: memory[buffer] for buffer in used & memory.keys()}
            memory |= {buffer: _stand_in(buffer, device) for buffer in used - memory.keys()}
            time = _time(kernels, memory, device)
        yield time


def _time(
    kernels: Sequence[Kernel], memory: dict[Buffer, torch.Tensor], device: torch.device
) -> float:
    launches = []
    for kernel in kernels:
        passed = (source for source in kernel.sources if not isinstance(source, int))
        values = [
            memory[source].data_ptr() if isinstance(source, Buffer) else 1 for source in passed
        ]
        launches.append((cuda_launch(kernel, device.index, outlives_graphs=True), values))
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    for launch, values in launches * RUNS:
        launch(*values)
    graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return min(map(torch.cuda.Event.elapsed_time, events, events[1:])) * 1000 / RUNS


def _stand_in(buffer: Buffer, device: torch.device) -> torch.Tensor:
    """Random, as constant data can run faster; from its own generator, so the user's stays put."""
    skipped = buffer.alignment % VECTOR_BYTES // buffer.dtype.itemsize
    values = torch.empty(skipped + buffer.span, dtype=buffer.dtype, device=device)[skipped:]
    if is_float8(buffer.dtype) or buffer.dtype == torch.uint64:  # which torch cannot draw
        values = values.view(torch.uint8)
    fill = values.normal_ if values.is_floating_point() or values.is_complex() else values.random_
    return fill(generator=torch.Generator(device))
