"""Draws the CSV file of a sweep."""

import argparse
from pathlib import Path

import matplotlib

from benchmarks.plot import norms, order
from benchmarks.records import read_records

SWEEPS = {"norms.csv": norms.draw, "order.csv": order.draw}
# Text stays text, which keeps the file small, and equal data gives an equal file.
SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "fusion", "font.size": 9}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("csv", type=Path, help=" or ".join(SWEEPS))
    parser.add_argument("out", type=Path, help="an .svg or .png file")
    options = parser.parse_args()
    if options.csv.name not in SWEEPS:
        parser.error(f"the file must be named {' or '.join(SWEEPS)}; got {options.csv}")
    if not (records := read_records(options.csv)):
        parser.error(f"{options.csv} holds no case")
    with matplotlib.rc_context(SETTINGS):
        SWEEPS[options.csv.name](records).savefig(options.out, metadata={"Date": None})


if __name__ == "__main__":
    main()
