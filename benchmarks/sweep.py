"""Times the tiles that `tune=True` tries: the evidence for `fusion/schedule/heuristics.py`."""

import json
import re
import statistics
from dataclasses import asdict

import torch

from benchmarks.norms import CASES
from benchmarks.options import new_parser
from benchmarks.pool import Failure, in_workers
from benchmarks.turns import alone_on_gpu, sharing_gpu
from benchmarks.workloads import TABLES
from fusion.runtime.call import bind_call
from fusion.runtime.facts import facts_of, fingerprint
from fusion.runtime.planner import make_plan
from fusion.runtime.timing import time_on_stand_ins
from fusion.runtime.tuning import compiled_trials
from fusion.schedule.cards import card_of

SWEPT = TABLES | {"norms": CASES}
GPU = torch.device("cuda", 0)


def start_worker() -> None:
    with sharing_gpu():  # creating a context would disturb another's timings
        torch.randn(1, device=GPU)


def sweep(job: tuple[str, int]) -> list[dict]:
    """A record for each group of one workload. Compiles run side by side, and timings alone."""
    workload, records = SWEPT[job[0]][job[1]], []

    def record(content):
        trials = compiled_trials(content)
        with alone_on_gpu():
            times = list(time_on_stand_ins(list(trials.values()), GPU))
            torch.cuda.empty_cache()
        timed = [(time, asdict(tiles)) for time, tiles in zip(times, trials, strict=True)]
        records.append({"title": workload.title, "work": asdict(content.work), "trials": timed})
        return next(iter(trials))

    inputs = workload.make_inputs("meta")
    call = bind_call(workload.define(inputs)._graph, facts_of(fingerprint(inputs)), None, {})
    make_plan(call.with_generator(), {}, card_of(GPU), record)
    return records


def main() -> None:
    parser = new_parser("benchmarks.sweep", __doc__)
    parser.add_argument("--tables", nargs="+", choices=SWEPT, default=["targets"])
    parser.add_argument("--out", default="sweep.jsonl", help="takes every timing")
    options = parser.parse_args()
    jobs = [
        (table, at)
        for table in options.tables
        for at, workload in enumerate(SWEPT[table])
        if re.search(options.match, workload.title)
    ]
    ratios = []
    with (
        in_workers(sweep, jobs, options.workers, start_worker) as results,
        open(options.out, "w") as out,
    ):
        for job, records in zip(jobs, results, strict=True):
            if isinstance(records, Failure):
                print(f"FAILED {SWEPT[job[0]][job[1]].title}:\n{records.report}", flush=True)
                continue
            if not records:
                continue
            print(*map(json.dumps, records), sep="\n", file=out, flush=True)
            default = sum(record["trials"][0][0] for record in records)
            best = sum(min(time for time, _ in record["trials"]) for record in records)
            ratios.append(
                (default / best, f"{records[0]['title']}: {default:.1f} µs, tuned {best:.1f}")
            )
    mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
    print(f"Default over tuned: {mean:.3f} as a geometric mean of {len(ratios)}. Over 1.1:")
    for ratio, text in sorted(ratios, reverse=True):
        if ratio > 1.1:
            print(f"  {ratio:.2f}  {text}")


if __name__ == "__main__":
    main()
