"""Checks many random programs, on the GPU if there is one. A seed names one program."""

import argparse
import sys
import time
from collections import Counter
from functools import partial

from benchmarks.pool import DEFAULT_WORKERS, Failure, in_workers
from python_tests.programs.seeds import SCHEDULES, check_seed, start_worker


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m python_tests.programs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument(
        "--scales", type=int, nargs="+", default=[1], help="each multiplies the counts of elements"
    )
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start none after this")
    parser.add_argument("--jax", action="store_true", help="references from JAX, not from NumPy")
    parser.add_argument("--workers", type=int, default=DEFAULT_WORKERS)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    job = partial(check_seed, options.scales, options.jax, time.time() + options.seconds)
    passed, failed, reached = 0, [], Counter(dict.fromkeys(SCHEDULES, 0))
    with in_workers(job, seeds, options.workers, start_worker) as results:
        for seed, result in zip(seeds, results, strict=True):
            if isinstance(result, Failure):
                failed.append(seed)
                print(f"Seed {seed}: {result.summary}", flush=True)
            elif result is not None:
                passed += 1
                reached.update(result)
                if not passed % 250:
                    print(f"{passed} have passed", flush=True)
        print(f"{passed} programs passed; {len(failed)} failed: {failed}")
        print(", ".join(f"{name} {count}" for name, count in reached.items()), flush=True)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
