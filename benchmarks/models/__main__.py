"""Whole models in bfloat16 under our back end and under default torch.compile."""

import argparse
import itertools
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.fresh import in_a_new_process
from benchmarks.measure import print_header, print_row
from benchmarks.models.zoo import MODELS

BACKENDS = ("fusion", "inductor")
MAX_ERROR = 0.05  # relative to eager torch, whose bfloat16 logits are 1% off themselves


def _measured(job: tuple[str, bool, bool, str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as caches:
        figures = in_a_new_process("benchmarks.models.step", job, caches)
    if not figures["error"] < MAX_ERROR:
        raise AssertionError(f"{job} differs from eager torch by {figures['error']}")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("match", nargs="?", default="", help="a regular expression for titles")
    parser.add_argument(
        "--small", action="store_true", help="batches so small that the host counts"
    )
    parser.add_argument("--workers", type=int, default=4, help="processes side by side")
    options = parser.parse_args()
    titles = {
        f"{name}, {'training step' if is_training else 'forward'}": (name, is_training)
        for is_training, name in itertools.product((False, True), MODELS)
    }
    titles = {title: case for title, case in titles.items() if re.search(options.match, title)}
    jobs = [(*case, options.small, backend) for case in titles.values() for backend in BACKENDS]
    print("Cells have ours, then torch.compile's.\n")
    print_header(
        "Model", "Time, ms", "Eager", "Peak, GiB", "Eager", "First call, s", "Fused", "Error"
    )
    with ThreadPoolExecutor(options.workers) as pool:
        results = pool.map(_measured, jobs)
        for title, ours, theirs in zip(titles, results, results, strict=True):
            cell = {
                key: f"{ours[key]:.{digits}f}, {theirs[key]:.{digits}f}"
                for key, digits in {"ms": 2, "peak": 2, "seconds": 1, "error": 4}.items()
            }
            eager = [f"{ours['eager'][key]:.2f}" for key in ("ms", "peak")]
            print_row(
                title,
                cell["ms"],
                eager[0],
                cell["peak"],
                eager[1],
                cell["seconds"],
                f"{ours['fused']:.1%}",
                cell["error"],
            )


main()
