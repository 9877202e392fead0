"""The command line that the benchmarks share."""

import argparse
import re
from collections.abc import Sequence

import torch

from benchmarks.pool import DEFAULT_WORKERS
from benchmarks.workloads import Workload


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {command}", description=description)
    parser.add_argument("match", nargs="?", default="", help="a regular expression for titles")
    parser.add_argument(
        "--workers",
        type=int,
        default=DEFAULT_WORKERS,
        help="processes that compile side by side; with 1, nothing slows the host's launches",
    )
    return parser


def positions_to_run(
    parser: argparse.ArgumentParser, match: str, workloads: Sequence[Workload]
) -> list[int]:
    positions = [at for at, workload in enumerate(workloads) if re.search(match, workload.title)]
    if not positions:
        parser.error(f"no title matches {match!r}; one is {workloads[0].title!r}")
    if not torch.cuda.is_available():
        parser.error("the benchmarks need a CUDA GPU")
    return positions
