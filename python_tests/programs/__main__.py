"""Checks many random programs, on the GPU if there is one. A seed names one program."""

import argparse
import sys
import time
from functools import partial

from benchmarks.pool import DEFAULT_WORKERS, Failure, in_workers
from python_tests.programs.seeds import check_seed, start_worker


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m python_tests.programs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the numbers of elements")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--jax", action="store_true", help="references from JAX, not from NumPy")
    parser.add_argument("--workers", type=int, default=DEFAULT_WORKERS)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    job = partial(check_seed, options.scale, options.jax)
    deadline, done, failed = time.monotonic() + options.seconds, 0, []
    with in_workers(job, seeds, options.workers, start_worker) as results:
        for seed, result in zip(seeds, results, strict=True):
            done += 1
            if isinstance(result, Failure):
                failed.append(seed)
                print(f"FAILED --first {seed} --count 1 --scale {options.scale}", flush=True)
                print(result.report, flush=True)
            if time.monotonic() > deadline:
                break
    print(f"{done} programs; {len(failed)} failed: {failed}")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
