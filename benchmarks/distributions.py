"""Checks and times the float32 order statistics of the targets on data that is not normal."""

import torch

from benchmarks.measure import describe_gpu, print_header, print_row
from benchmarks.options import new_parser, positions_to_run
from benchmarks.timing import kernel_times, wait_for_torch
from benchmarks.workloads import TARGETS, Workload
from benchmarks.workloads.order import DISTRIBUTIONS


def times_of(workload: Workload) -> list[float]:
    (noise,) = workload.make_inputs()
    fd, calls = workload.define([noise]), []
    for shaped in DISTRIBUTIONS.values():
        inputs = [shaped(noise, 0 if "dim=0" in workload.name else -1).contiguous()]
        workload.check(inputs, fd.execute(inputs))
        calls.append((lambda inputs=inputs: fd.execute(inputs), wait_for_torch))
    return kernel_times(calls)


def main() -> None:
    parser = new_parser("benchmarks.distributions", __doc__)
    table = [w for w in TARGETS if w.group == "order" and w.inputs[0][1] == torch.float32]
    positions = positions_to_run(parser, parser.parse_args().match, table)
    describe_gpu()
    print("Kernel time on normal data in µs, and on other data as a multiple of that.\n")
    print_header("Workload", *DISTRIBUTIONS)
    for workload in (table[at] for at in positions):
        normal, *others = times_of(workload)
        print_row(workload.title, f"{normal:.1f}", *(f"{time / normal:.2f}" for time in others))


if __name__ == "__main__":
    main()
