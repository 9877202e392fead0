"""Checks each workload, then times it beside eager torch, torch.compile, JAX and the floor."""

import sys
from collections.abc import Sequence
from functools import partial
from statistics import geometric_mean

from benchmarks.measure import (
    Measurement,
    describe_gpu,
    measure_row,
    print_header,
    print_row,
    start_worker,
)
from benchmarks.options import new_parser, positions_to_run
from benchmarks.peers import PEERS
from benchmarks.pool import Failure, in_workers
from benchmarks.workloads import TABLES, Workload


def print_times(workload: Workload, found: Measurement, floor: float, peers: Sequence[str]) -> None:
    def cell(name: str) -> str:
        if name not in found.elapsed:
            return "failed" if name in found.errors else ""
        return f"{found.kernel[name]:.1f} ({found.elapsed[name]:.0f})"

    ratio = f"{found.kernel['ours'] / floor:.2f}" if floor >= 1 else ""
    ours = (cell("ours"), ratio, workload.target or "")
    print_row(workload.title, f"{floor:.1f}", *ours, *map(cell, peers), workload.listed or "")


def print_summary(measured: Sequence[tuple[Workload, Measurement]], group: str) -> None:
    over_best, over_compile = [], []
    for workload, found in measured:
        times = found.kernel | ({"listed": workload.listed} if workload.listed else {})
        ours = times.pop("ours")
        if workload.group == group and len(found.kernel) > 1:
            over_best.append(min(times.values()) / ours)
            over_compile += [times["compile"] / ours] if "compile" in times else []
    for rival, ratios in [("the best peer above", over_best), ("torch.compile", over_compile)]:
        if ratios:
            print(
                f"{len(ratios)} {group} rows: {geometric_mean(ratios):.2f}x as fast as {rival} "
                f"as a geometric mean, and {min(ratios):.2f}x at the least."
            )


def main() -> None:
    parser = new_parser("benchmarks", __doc__)
    parser.add_argument("--table", choices=TABLES, default="targets")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    table, peers = TABLES[options.table], options.peers
    positions = positions_to_run(parser, options.match, table)
    measured, failures = [], []
    job, start = partial(measure_row, options.table, peers), partial(start_worker, peers)
    with in_workers(job, positions, options.workers, start) as results:
        bandwidth = describe_gpu()
        print("Kernel time (elapsed time) in µs. Listed: Liger or FlagGems, earlier on an H200.\n")
        print_header("Workload", "Floor", "Ours", "Over floor", "Target", *peers, "Listed")
        for workload, found in zip([table[at] for at in positions], results, strict=True):
            if isinstance(found, Failure):
                print_row(workload.title, "", f"FAILED: {found.summary}")
                failures.append(f"{workload.title}:\n{found.report}")
                continue
            print_times(workload, found, found.least_bytes / bandwidth, peers)
            measured.append((workload, found))
            failures += [f"{workload.title}, {peer}: {text}" for peer, text in found.errors.items()]
    print()
    for group in ("norm", "order", "layer"):
        print_summary(measured, group)
    for failure in failures:
        print(f"FAILED {failure}", flush=True)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
