"""Times other tiles than the chosen ones: the evidence for `fusion/schedule/tiles.py`.

python -m benchmarks.sweep [regular expression for titles]
"""

import itertools
import multiprocessing
import re
import sys
from contextlib import ExitStack
from unittest.mock import patch

from benchmarks.timing import CALLS, kernel_durations, repeat
from benchmarks.workloads import NEIGHBOURS, TARGETS, Workload
from fusion.schedule import tiles
from fusion.schedule.nest import Role

WORKLOADS = TARGETS + NEIGHBOURS
Setting = tuple[int, int, int, int] | None  # two tile sizes, warps, warps an SM; or the default


def settings_for(workload: Workload) -> list[Setting]:
    inputs = workload.make_inputs("meta")
    kernel = workload.define(inputs).explain(inputs, "h200").kernels[0]
    loop = kernel.nest.reduction
    if not loop:
        return [None, *((32 * w * n, 1, w, 0) for w in (2, 4, 8) for n in (1, 2, 4, 8, 16, 32))]
    if loop.role is Role.UNROLLED:
        return [None, *((32 * w * n, 1, w, 0) for w in (1, 2, 4, 8) for n in (1, 2, 4))]
    whole = 1 << (loop.extent - 1).bit_length()
    is_row = kernel.nest.loops[-1] is loop
    lengths = [whole]
    if not ("median" in kernel.body.ops and loop.role is Role.RESIDENT):
        lengths = [
            n for n in (2**k for k in (range(8, 14) if is_row else range(2, 8))) if n < whole
        ]
        lengths += [whole] * (whole <= 16384)
    has_kept = bool(kernel.body.kept)
    found: list[Setting] = [None]
    for length, warps, each in itertools.product(
        lengths, (1, 2, 4, 8, 16), (4, 8, 16, 32, 64, 128)
    ):
        width = 32 * warps * each // length
        is_sensible = (width <= 2 or whole < 512) if is_row else 4 <= width <= 1024
        if width and is_sensible and (has_kept or width == 1) and (each < 64 or length == whole):
            found.append((width, length, warps, tiles.WARPS_IN_FLIGHT if kernel.body.part else 0))
    return found


def planned(workload: Workload, setting: Setting, inputs: list, run: bool):
    """A definition whose plan for `inputs` is cached, and that plan."""
    chosen = tiles.reduction_tiles

    def forced(work: tiles.Work, card) -> tiles.Tiles:
        is_main_kernel = work.kept * work.reduced * 4 > inputs[0].numel()
        return tiles.Tiles(*setting[:3]) if is_main_kernel else chosen(work, card)

    with ExitStack() as stack:
        if setting:
            stack.enter_context(patch.object(tiles, "reduction_tiles", forced))
            stack.enter_context(patch.object(tiles, "pointwise_tile", lambda *_: setting[:3:2]))
            stack.enter_context(patch.object(tiles, "WARPS_IN_FLIGHT", setting[3]))
        fd = workload.define(inputs)
        if run:
            fd.execute(inputs)
        return fd, fd.explain(inputs, "h200")


def precompile(job: tuple[int, Setting]) -> None:
    """Fills Triton's disk cache, from another process."""
    workload = WORKLOADS[job[0]]
    for kernel in planned(workload, job[1], workload.make_inputs("meta"), run=False)[1].kernels:
        kernel.compile()


def sweep(workload: Workload, settings: list[Setting]) -> None:
    inputs = workload.make_inputs()
    plans = [planned(workload, setting, inputs, run=True) for setting in settings]

    def run_all() -> None:
        for fd, _ in plans:
            repeat(lambda fd=fd: fd.execute(inputs), CALLS)

    durations = iter(kernel_durations(run_all))
    results = []
    for setting, (_, plan) in zip(settings, plans, strict=True):
        count = len(plan.kernels)
        taken = list(itertools.islice(durations, CALLS * count))
        each = [round(sum(taken[at::count]) / CALLS, 1) for at in range(min(count, 2))]
        results.append((sum(taken) / CALLS, f"{setting or plan.kernels[0].nest} {each}"))
    print(f"{workload.title}: {results[0][0]:.1f} µs with {results[0][1]}")
    for time, text in sorted(results[1:]):
        print(f"  {time:7.1f}  {text}", flush=True)


def main() -> None:
    match = sys.argv[1] if len(sys.argv) > 1 else ""
    chosen = {at: settings_for(w) for at, w in enumerate(WORKLOADS) if re.search(match, w.title)}
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(precompile, [(at, s) for at, settings in chosen.items() for s in settings], 1)
    for at, settings in chosen.items():
        sweep(WORKLOADS[at], settings)


if __name__ == "__main__":
    main()
