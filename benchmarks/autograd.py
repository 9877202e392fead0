"""Times the backward passes that `as_function` derives, beside hand-written ones and torch's."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, bfloat16, float32

from benchmarks.latency.calls import host_times
from benchmarks.measure import describe_gpu, print_header, print_row, start_worker
from benchmarks.options import new_parser, positions_to_run
from benchmarks.pool import Failure, in_workers
from benchmarks.timing import kernel_times, wait_for_torch
from benchmarks.turns import alone_on_gpu, inductor_taking_turns
from benchmarks.workloads import Workload, checks, norms

# The workload, its hand-written backward pass, and the op that stands for the workload's formula.
NORMS = [
    (
        norms.layer_norm,
        norms.layer_norm_backward,
        lambda ops, x, w, b: ops.layer_norm(x, w.shape(), w, b, norms.EPSILON),
    ),
    (
        norms.rms_norm,
        norms.rms_norm_backward,
        lambda ops, x, w: ops.rms_norm(x, w.shape(), w, norms.EPSILON),
    ),
    (norms.softmax, norms.softmax_backward, lambda ops, x: ops.softmax(x, -1)),
]
SIZES = [
    ((65536, 768), bfloat16),
    ((16384, 5120), bfloat16),
    ((2048, 32768), bfloat16),
    ((32768, 1280), float32),
]
SMALL = (16, 256)


@dataclass(frozen=True)
class Case:
    op: Workload
    formula: Workload  # the same in primitives
    by_hand: Workload


CASES = [
    Case(replace(forward(*size), ours=op), forward(*size), backward(*size))
    for forward, backward, op in NORMS
    for size in SIZES
]


def _leaves(workload: Workload, device: str) -> list[Tensor]:
    return [x.requires_grad_() for x in workload.make_inputs(device)]


def _gradients(function: Callable, inputs: Sequence[Tensor], seed: Tensor) -> tuple[Tensor, ...]:
    return torch.autograd.grad(function(*inputs), inputs, seed)


def _backward_of(function: Callable, inputs: Sequence[Tensor], seed: Tensor) -> Callable:
    """Runs the forward pass now, and the backward pass at each call."""
    return partial(torch.autograd.grad, function(*inputs), inputs, seed, retain_graph=True)


def _precompile(case: Case) -> None:
    inputs, given = _leaves(case.op, "meta"), case.by_hand.make_inputs("meta")
    plans = [case.by_hand.define(given).explain(given)]
    for workload in (case.op, case.formula):
        plans += workload.define(inputs).as_function().explain(*inputs)
    for kernel in (kernel for plan in plans for kernel in plan.kernels):
        kernel.compile()


def _check(workload: Workload, inputs: list[Tensor], seed: Tensor, calls: list[Callable]) -> None:
    """Against torch in Double. A softmax rounds twice, since its backward pass reads its result."""
    wide = [x.detach().double().requires_grad_() for x in inputs]
    expected = _gradients(workload.torch, wide, seed.double())
    bound = torch.finfo(seed.dtype).eps + checks.ARITHMETIC * torch.finfo(float32).eps
    for call in calls:
        for at, (found, wanted) in enumerate(zip(call(), expected, strict=True)):
            error = ((found - wanted).norm() / wanted.norm()).item()
            assert error <= bound, f"gradient {at}: relative error {error:.2g} over {bound:.2g}"


def _compiled_backward(workload: Workload, inputs: list[Tensor], seed: Tensor) -> Callable:
    """It must compile with the forward pass, while others have the GPU, and run more than once."""
    from torch._functorch import config

    config.force_non_lazy_backward_lowering, config.donated_buffer = True, False
    torch.compiler.reset()
    compiled = torch.compile(workload.torch, dynamic=False, fullgraph=True)
    with inductor_taking_turns():
        call = _backward_of(compiled, inputs, seed)
        call()
    return call


def _calls(case: Case, device: str) -> list[Callable]:
    """In the order of the table's columns."""
    inputs = _leaves(case.op, device)
    seed = torch.randn_like(inputs[0])
    compiled = _compiled_backward(case.op, inputs, seed)  # first, while we hold little memory
    functions = (each.define(inputs).as_function() for each in (case.op, case.formula))
    ours = [_backward_of(function, inputs, seed) for function in functions]
    _check(case.op, inputs, seed, ours)
    given = case.by_hand.make_inputs(device)
    by_hand = partial(case.by_hand.define(given).execute, given)
    return [*ours, by_hand, _backward_of(case.op.torch, inputs, seed), compiled]


def measure_case(position: int) -> list[float]:
    _precompile(CASES[position])
    with alone_on_gpu():
        torch.manual_seed(0)
        times = kernel_times([(call, wait_for_torch) for call in _calls(CASES[position], "cuda")])
        torch.cuda.empty_cache()
    return times


class _Empty(torch.autograd.Function):
    """The least that a function written in Python costs."""

    @staticmethod
    def forward(ctx, x, *others):
        ctx.save_for_backward(x, *others)
        return x.detach()

    @staticmethod
    def backward(ctx, grad):
        return ctx.saved_tensors


def print_host_times(device: str) -> None:
    print(f"\nHost time of a forward and a backward pass at {SMALL[0]}x{SMALL[1]}, in µs.\n")
    print_header("Op", "Ours", "Eager", "An empty `autograd.Function`")
    for forward, _, op in NORMS:
        workload = replace(forward(SMALL, float32), ours=op)
        inputs = _leaves(workload, device)
        seed, ours = torch.randn_like(inputs[0]), workload.define(inputs).as_function()
        functions = {"ours": ours, "eager": workload.torch, "empty": _Empty.apply}
        calls = {name: partial(_gradients, f, inputs, seed) for name, f in functions.items()}
        times = host_times({name: (call, wait_for_torch) for name, call in calls.items()})
        print_row(workload.name, *(f"{each:.0f}" for each in times.values()))


def main() -> None:
    parser = new_parser("benchmarks.autograd", __doc__)
    options = parser.parse_args()
    positions = positions_to_run(parser, options.match, [case.op for case in CASES])
    failures, start = [], partial(start_worker, ["compile"])
    with in_workers(measure_case, positions, options.workers, start) as results:
        describe_gpu()
        print(
            "\nKernel time of the backward pass, in µs. The ratio is that of the slower of ours.\n"
        )
        print_header(
            "Workload",
            "From the op",
            "From a formula",
            "By hand",
            "Ratio",
            "Eager",
            "`torch.compile`",
        )
        for position, found in zip(positions, results, strict=True):
            title = CASES[position].op.title
            if isinstance(found, Failure):
                failures.append(f"FAILED {title}:\n{found.report}")
                continue
            cells = [f"{each:.1f}" for each in found]
            print_row(title, *cells[:3], f"{max(found[:2]) / found[2]:.2f}", *cells[3:])
    print("\n".join(failures), end="", flush=True)
    print_host_times("cuda")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
