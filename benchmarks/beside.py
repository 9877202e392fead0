"""Times many cases briefly beside one peer, and writes them to a CSV file."""

import csv
import sys
import time
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean

from benchmarks.measure import Measurement, describe_gpu, measure, start_worker
from benchmarks.options import new_parser, positions_to_run
from benchmarks.pool import Failure, in_workers
from benchmarks.records import Record, read_records
from benchmarks.workloads import Workload


def measure_case(name: str, job: tuple[int, Sequence[str]]) -> Measurement:
    position, peers = job
    return measure(import_module(f"benchmarks.{name}").CASES[position], peers, is_brief=True)


def print_summary(records: Sequence[Record], peer: str) -> None:
    print(f"\nSpeed-up over {peer}: geometric mean, least, most.")
    by_op: dict[str, list[float]] = {}
    for record in records:
        by_op.setdefault(record.op, []).append(record.speed_up)
    for op, ratios in [*by_op.items(), ("all", [record.speed_up for record in records])]:
        print(f"  {op:26} {geometric_mean(ratios):5.2f} {min(ratios):5.2f} {max(ratios):6.2f}")
    slower = sorted((record for record in records if record.speed_up < 1), key=lambda r: r.speed_up)
    far_slower = sum(record.ours > 1.1 * record.peer for record in slower)
    print(f"\nSlower in {len(slower)} of {len(records)} cases, by over 10% in {far_slower}.")
    if slower:
        print(f"Speed-up, then ours, {peer} and the floor in µs:")
    for record in slower:
        times = f"{record.ours:7.1f} {record.peer:7.1f} {record.floor:7.1f}"
        print(f"  {record.speed_up:.2f} {times}  {record.title}")


def sweep_beside(peer: str, name: str, description: str | None, cases: Sequence[Workload]) -> None:
    """`cases` is `CASES` of the module of this name, which is where workers find them."""
    parser = new_parser(f"benchmarks.{name}", description)
    parser.add_argument(
        "--out", type=Path, default=Path("build"), help=f"the folder for {name}.csv"
    )
    parser.add_argument(
        "--peer-times", type=Path, metavar="CSV", help="take the peer's times from this run"
    )
    options = parser.parse_args()
    positions = positions_to_run(parser, options.match, cases)
    earlier = read_records(options.peer_times) if options.peer_times else []
    known = {record.title: record.peer for record in earlier}
    jobs = [(at, [] if cases[at].title in known else [peer]) for at in positions]
    start = partial(start_worker, [] if known else [peer])
    options.out.mkdir(parents=True, exist_ok=True)
    path, records, began = options.out / f"{name}.csv", [], time.perf_counter()
    # Written line by line, so that a run which is cut short leaves what it had.
    with (
        path.open("w", buffering=1, newline="") as file,
        in_workers(partial(measure_case, name), jobs, options.workers, start) as results,
    ):
        bandwidth = describe_gpu()
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Record._fields)
        for case, found in zip([cases[at] for at in positions], results, strict=True):
            if isinstance(found, Failure):
                print(f"FAILED {case.title}:\n{found.report}", flush=True)
                continue
            theirs = known.get(case.title) or found.kernel[peer]
            times = (found.least_bytes / bandwidth, found.kernel["ours"], theirs)
            shape = "x".join(map(str, case.shape))
            records.append(Record(case.name, shape, case.dtype_name, *(round(t, 3) for t in times)))
            writer.writerow(records[-1])
    if records:
        print_summary(records, peer)
    failed, seconds = len(jobs) - len(records), time.perf_counter() - began
    print(f"\n{path}: {len(records)} cases in {seconds:.0f} s; {failed} failed.")
    sys.exit(1 if failed else 0)
