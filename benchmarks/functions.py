"""Plain PyTorch functions around medians, quantiles and complex numbers, under torch.compile."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.measure import describe_gpu, print_header, print_row
from benchmarks.pool import DEFAULT_WORKERS, Failure, in_workers
from benchmarks.timing import elapsed_time, kernel_times, wait_for_torch
from benchmarks.turns import alone_on_gpu, inductor_taking_turns, sharing_gpu


def robust_z_score(x: Tensor) -> Tensor:
    centred = x - x.median(-1, keepdim=True).values
    return centred / (1.4826 * centred.abs().median(-1, keepdim=True).values)


def less_the_background(frames: Tensor) -> Tensor:
    return (frames - frames.median(0).values).abs() > 1


def median_filter(images: Tensor) -> Tensor:
    windows = F.pad(images, (1, 1, 1, 1), mode="replicate").unfold(2, 3, 1).unfold(3, 3, 1)
    return windows.flatten(-2).median(-1).values


def less_the_median_of_all(x: Tensor) -> Tensor:
    return x - x.median()


def winsorised(x: Tensor) -> Tensor:
    return x.clamp(x.quantile(0.05, -1, keepdim=True), x.quantile(0.95, -1, keepdim=True))


def dynamic_threshold(x: Tensor) -> Tensor:
    limit = torch.quantile(x.flatten(1).abs(), 0.995, dim=1).clamp(min=1).view(-1, 1, 1, 1)
    return x.clamp(-limit, limit) / limit


def interquartile_scaling(x: Tensor) -> Tensor:
    low, middle, high = x.quantile(torch.tensor([0.25, 0.5, 0.75], device=x.device), 0)
    return (x - middle) / (high - low)


def complex_sub_mul(a: Tensor, b: Tensor) -> Tensor:
    return (a - 2 * b) * b - a


def power_spectrum(a: Tensor, b: Tensor) -> Tensor:
    return (a * b - a).abs().sum(-1)


def wiener_filter(spectrum: Tensor, response: Tensor) -> Tensor:
    return spectrum * response.conj() / (response.real**2 + response.imag**2 + 0.01)


def phase_correlation(a: Tensor, b: Tensor) -> Tensor:
    cross = a * b.conj()
    return cross / (cross.abs() + 1e-9)


def rotary_embedding(x: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


REAL, COMPLEX = torch.float32, torch.complex64
CASES: list[tuple[Callable[..., Tensor], list[tuple[tuple[int, ...], torch.dtype]]]] = [
    (robust_z_score, [((8192, 4096), REAL)]),
    (less_the_background, [((25, 1080, 1920), REAL)]),
    (median_filter, [((4, 3, 1080, 1920), REAL)]),
    (less_the_median_of_all, [((6000, 5000), REAL)]),
    (winsorised, [((12000, 3000), REAL)]),
    (dynamic_threshold, [((64, 3, 256, 256), REAL)]),
    (interquartile_scaling, [((2000, 10000), REAL)]),
    (complex_sub_mul, [((4096, 4096), COMPLEX)] * 2),
    (power_spectrum, [((4096, 4096), COMPLEX)] * 2),
    (wiener_filter, [((64, 513, 1000), COMPLEX)] * 2),
    (phase_correlation, [((16, 1024, 1024), COMPLEX)] * 2),
    (rotary_embedding, [((8, 2048, 32, 128), torch.bfloat16), ((2048, 1, 64), COMPLEX)]),
]


def _row(position: int) -> list[str]:
    function, given = CASES[position]
    with sharing_gpu():
        inputs = [torch.randn(shape, dtype=dtype, device="cuda") for shape, dtype in given]
        calls = [
            partial(torch.compile(function, backend=x, fullgraph=True), *inputs)
            for x in ("fusion", "inductor")
        ]
        calls.append(partial(function, *inputs))
        with inductor_taking_turns():
            ours, _, expected = (call() for call in calls)
        torch.testing.assert_close(ours, expected, rtol=max(1e-4, 2 * _precision(ours)), atol=1e-4)
    with alone_on_gpu():
        kernels = kernel_times([(call, wait_for_torch) for call in calls])
        elapsed = [elapsed_time(call, count=20) for call in calls]
    title = f"{function.__name__.replace('_', ' ')} {'x'.join(map(str, given[0][0]))}"
    cells = (f"{kernel:.0f} ({wall:.0f})" for kernel, wall in zip(kernels, elapsed, strict=True))
    return [title, *cells, f"{kernels[1] / kernels[0]:.1f} ({elapsed[1] / elapsed[0]:.1f})"]


def _precision(result: Tensor) -> float:
    return torch.finfo(result.dtype).eps if result.is_floating_point() else 0


def _start() -> None:
    from benchmarks.peers import load_peers

    load_peers(["compile"])


if __name__ == "__main__":
    describe_gpu()
    print_header("Function", "Ours", "torch.compile", "Eager", "Speed-up")
    with in_workers(_row, range(len(CASES)), min(len(CASES), DEFAULT_WORKERS), _start) as rows:
        for (function, _), row in zip(CASES, rows, strict=True):
            print_row(*([function.__name__, row.report] if isinstance(row, Failure) else row))
