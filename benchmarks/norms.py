"""Sweeps softmax and the normalisations over sizes, beside default torch.compile."""

import csv
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from torch import bfloat16, float32

from benchmarks.measure import Measurement, describe_gpu, measure, start_worker
from benchmarks.options import new_parser, positions_to_run
from benchmarks.pool import Failure, in_workers
from benchmarks.records import Record, read_records
from benchmarks.workloads import norms

DTYPES = (bfloat16, float32)
ROW_NORMS = (
    norms.softmax,
    norms.softmax_backward,
    norms.layer_norm,
    norms.layer_norm_backward,
    norms.rms_norm,
    norms.rms_norm_backward,
)
MATRICES = [
    (16, 64),
    (65536, 64),
    (32768, 127),
    (4096, 197),
    (65536, 320),
    (256, 768),
    (65536, 768),
    (16384, 1025),
    (2048, 2048),
    (16, 4096),
    (65536, 4096),
    (8192, 4099),
    (512, 5120),
    (8192, 8192),
    (4096, 12288),
    (128, 16384),
    (2048, 20001),
    (4096, 32768),
    (1024, 50257),
    (64, 128256),
    (16, 262144),
    (1024, 262144),
]
# Layers of ResNets, and of diffusion models.
BATCH_NORM_IMAGES = [(256, 2048, 7), (128, 1024, 14), (64, 512, 28), (128, 64, 56), (16, 64, 128)]
GROUP_NORM_IMAGES = [(64, 2048, 7), (16, 1280, 16), (16, 640, 32), (8, 320, 64), (2, 512, 128)]

CASES = [norm(shape, dtype) for norm in ROW_NORMS for shape in MATRICES for dtype in DTYPES] + [
    norm((count, channels, side, side), dtype, layout)
    for norm, images in [
        (norms.batch_norm, BATCH_NORM_IMAGES),
        (norms.group_norm, GROUP_NORM_IMAGES),
    ]
    for layout in norms.LAYOUTS
    for count, channels, side in images
    for dtype in DTYPES
]


def measure_case(job: tuple[int, Sequence[str]]) -> Measurement:
    position, peers = job
    return measure(CASES[position], peers, is_brief=True)


def print_summary(records: Sequence[Record]) -> None:
    print("\nSpeed-up over torch.compile: geometric mean, least, most.")
    by_op: dict[str, list[float]] = {}
    for record in records:
        by_op.setdefault(record.op, []).append(record.speed_up)
    for op, ratios in [*by_op.items(), ("all", [record.speed_up for record in records])]:
        print(f"  {op:26} {geometric_mean(ratios):5.2f} {min(ratios):5.2f} {max(ratios):6.2f}")
    slower = sorted((record for record in records if record.speed_up < 1), key=lambda r: r.speed_up)
    far_slower = sum(record.ours > 1.1 * record.compile for record in slower)
    print(f"\nSlower in {len(slower)} of {len(records)} cases, by over 10% in {far_slower}.")
    if slower:
        print("Speed-up, then ours, torch.compile and the floor in µs:")
    for record in slower:
        times = f"{record.ours:7.1f} {record.compile:7.1f} {record.floor:7.1f}"
        print(f"  {record.speed_up:.2f} {times}  {record.title}")


def main() -> None:
    parser = new_parser("benchmarks.norms", __doc__)
    parser.add_argument("--out", type=Path, default=Path("build"), help="the folder for norms.csv")
    parser.add_argument(
        "--peer-times", type=Path, metavar="CSV", help="take torch.compile's times from this run"
    )
    options = parser.parse_args()
    positions = positions_to_run(parser, options.match, CASES)
    earlier = read_records(options.peer_times) if options.peer_times else []
    known = {record.title: record.compile for record in earlier}
    jobs = [(at, [] if CASES[at].title in known else ["compile"]) for at in positions]
    start = partial(start_worker, [] if known else ["compile"])
    options.out.mkdir(parents=True, exist_ok=True)
    path, records, began = options.out / "norms.csv", [], time.perf_counter()
    # Written line by line, so that a run which is cut short leaves what it had.
    with (
        path.open("w", buffering=1, newline="") as file,
        in_workers(measure_case, jobs, options.workers, start) as results,
    ):
        bandwidth = describe_gpu()
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Record._fields)
        for case, found in zip([CASES[at] for at in positions], results, strict=True):
            if isinstance(found, Failure):
                print(f"FAILED {case.title}:\n{found.report}", flush=True)
                continue
            peer = known.get(case.title) or found.kernel["compile"]
            times = (found.least_bytes / bandwidth, found.kernel["ours"], peer)
            shape = "x".join(map(str, case.shape))
            records.append(Record(case.name, shape, case.dtype_name, *(round(t, 3) for t in times)))
            writer.writerow(records[-1])
    if records:
        print_summary(records)
    failed, seconds = len(jobs) - len(records), time.perf_counter() - began
    print(f"\n{path}: {len(records)} cases in {seconds:.0f} s; {failed} failed.")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
