"""Times the host's work beside the peers. `kernels` and `graphs` need no GPU."""

import argparse

import torch

from benchmarks.latency import calls, first_calls, planning
from benchmarks.measure import describe_gpu

PARTS = {
    "warm": calls.print_warm_calls,
    "first": first_calls.print_first_calls,
    "sizes": calls.print_new_sizes,
    "sharing": calls.print_cost_of_sharing,
    "kernels": planning.print_kernel_counts,
    "graphs": planning.print_large_graphs,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    parts = parser.parse_args().parts
    if {*parts} - {"kernels", "graphs"}:
        if not torch.cuda.is_available():
            parser.error("only kernels and graphs can do without a CUDA GPU")
        describe_gpu()
    for part in parts:
        print()
        PARTS[part]()


if __name__ == "__main__":
    main()
