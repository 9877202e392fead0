"""Times fusions that users bring through each of our interfaces, beside torch.compile and eager."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.measure import describe_gpu, print_header, print_row, start_worker
from benchmarks.options import new_parser, positions_to_run
from benchmarks.pool import Failure, in_workers
from benchmarks.timing import elapsed_time, kernel_times, wait_for_torch
from benchmarks.turns import alone_on_gpu, inductor_taking_turns, sharing_gpu
from benchmarks.workloads import Workload
from benchmarks.workloads.checks import as_list
from benchmarks.workloads.recipes import RECIPES

Function = Callable[..., Any]
OURS = ("execute", "as_function", "back end")
COLUMNS = (*OURS, "torch.compile", "eager")


def functions_of(workload: Workload, inputs: Sequence[Tensor]) -> dict[str, Function]:
    def in_place(*tensors: Tensor) -> None:
        for tensor, result in zip(tensors, workload.torch(*tensors), strict=False):
            tensor.copy_(result)

    torch.compiler.reset()
    plain, fd = in_place if workload.is_in_place else workload.torch, workload.define(inputs)
    compiled = partial(torch.compile, plain, dynamic=False, fullgraph=True)
    functions = {"execute": lambda *tensors: fd.execute(tensors)}
    if not workload.is_in_place:
        functions["as_function"] = fd.as_function()
    return functions | {
        "back end": compiled(backend="fusion"),
        "torch.compile": compiled(),
        "eager": plain,
    }


def check(workload: Workload, inputs: Sequence[Tensor], function: Function) -> None:
    copies = [tensor.clone() for tensor in inputs]
    results = function(*copies)
    if workload.is_in_place:
        results = copies[: len(workload.torch(*inputs))]
    workload.check(inputs, results if isinstance(results, list) else as_list(results))


def training_steps(
    workload: Workload, inputs: Sequence[Tensor], functions: dict[str, Function]
) -> dict[str, Callable[[], Any]]:
    """Both passes. Our gradients are checked against those of float64."""

    def step(function: Function, tensors: Sequence[Tensor], grads: Sequence[Tensor]) -> Any:
        return torch.autograd.grad(as_list(function(*tensors)), tensors[: workload.learns], grads)

    def leaves(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [x.detach().requires_grad_(at < workload.learns) for at, x in enumerate(tensors)]

    def widened(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [x.double() if x.is_floating_point() else x for x in tensors]

    grads = [torch.randn_like(result) for result in as_list(workload.torch(*inputs))]
    expected = step(workload.torch, leaves(widened(inputs)), widened(grads))
    steps = {}
    for name in COLUMNS[1:]:
        like_results = zip(as_list(functions[name](*inputs)), grads, strict=True)
        given = [torch.empty_like(result).copy_(grad) for result, grad in like_results]
        steps[name] = partial(step, functions[name], leaves(inputs), given)
        for found, wanted in zip(steps[name](), expected, strict=True):
            error = (found - wanted).norm() / wanted.norm()
            assert name not in OURS or error < max(torch.finfo(inputs[0].dtype).eps, 1e-5), (
                name,
                error,
            )
    return steps


def _cells(calls: dict[str, Callable[[], Any]]) -> list[str]:
    kernel = dict(
        zip(calls, kernel_times([(x, wait_for_torch) for x in calls.values()]), strict=True)
    )
    cells = {x: f"{kernel[x]:.1f} ({elapsed_time(calls[x], count=10):.0f})" for x in calls}
    worst = max(kernel[name] for name in OURS if name in kernel)
    return [*(cells.get(name, "") for name in COLUMNS), f"{kernel['torch.compile'] / worst:.2f}"]


def _rows(position: int) -> list[list[str]]:
    workload = RECIPES[position]
    with sharing_gpu(), inductor_taking_turns():
        torch.manual_seed(0)
        inputs = workload.make_inputs()
        functions = functions_of(workload, inputs)
        for name in functions.keys() & OURS:
            check(workload, inputs, functions[name])
        passes = {workload.title: {x: partial(functions[x], *inputs) for x in functions}}
        passes[workload.title]["torch.compile"]()
        if workload.learns:
            passes["and backward"] = training_steps(workload, inputs, functions)
        torch.cuda.empty_cache()
    with alone_on_gpu():
        return [[title, *_cells(calls)] for title, calls in passes.items()]


def main() -> None:
    parser = new_parser("benchmarks.recipes", __doc__)
    options = parser.parse_args()
    positions, failures = positions_to_run(parser, options.match, RECIPES), []
    with in_workers(_rows, positions, options.workers, partial(start_worker, ["compile"])) as found:
        describe_gpu()
        print("Kernel time (elapsed time) in µs. The speed-up is that of our slowest.\n")
        print_header("Workload", *COLUMNS, "Speed-up")
        for position, rows in zip(positions, found, strict=True):
            if isinstance(rows, Failure):
                failures.append(f"FAILED {RECIPES[position].title}:\n{rows.report}")
                continue
            for row in rows:
                print_row(*row)
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
