"""Checks a call's results against the same ops, each evaluated in float64 and rounded once.

How far a right kernel may stray depends on the whole graph: a difference of two sums can lose all
its digits. So the evaluation is repeated with each inexact op nudged by the error that it may have,
and the spread of those results is the tolerance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from frontend.dtypes import WIDEST, Kind, arithmetic_dtype, converted, kind_of
from frontend.errors import FusionError
from frontend.ir import Graph, LibraryCall, Map, Node, Output, Overwrite, Quantile, Reduce, Scan
from fusion.passes.bind import results_of
from fusion.runtime.call import Call
from fusion.runtime.evaluator import Evaluator
from fusion.runtime.generator import draw

NUDGES = ((1, 1), (1, -1), (2, 1), (2, -1))  # two patterns of signs, each taken both ways
MARGIN = 3  # over the largest spread that they show
FUNCTION_ULPS = 2
# A user's reference has errors of its own. nvFuser allows this much in Float and Double, and about
# five times the root of a sum's length as much for that.
REFERENCE_ERROR = 2e-6

_ACCUMULATION = Overwrite(0, accumulates=True)
_ROUND_ONCE = "add sub mul div fma sqrt abs".split()  # noqa: SIM905
_EXACT = (  # noqa: SIM905
    "set cast where neg conj real imag complex ceil floor round trunc minimum maximum "
    "copysign nextafter fmod remainder floor_divide"
).split()


@dataclass(frozen=True)
class Expected:
    name: str
    value: Tensor
    spread: Tensor  # for ints and bools, not 0 where rounding decides the value
    terms: int  # of the graph's longest sum

    def mismatch(self, result: Tensor, reference: Tensor | None = None) -> str:
        """What is wrong with the result, if anything. A reference takes the place of the value."""
        wanted = self.value if reference is None else reference.detach()
        if result.shape != wanted.shape:
            return f"{self.name} has shape {list(result.shape)}, and not {list(wanted.shape)}"
        got, want = _wide(result.detach()), _wide(wanted.to(result.device))
        spread, size = self.spread, _wide(self.value).abs()
        is_right = (got == want) | (got.isnan() & want.isnan())
        if kind_of(result.dtype) <= Kind.INT:
            is_right |= (spread != 0) & ((got - want).abs() <= spread) & (reference is None)
        else:
            dtypes = (x.dtype for x in (result, wanted) if kind_of(x.dtype) >= Kind.FLOAT)
            info = max(map(torch.finfo, dtypes), key=lambda each: each.eps)
            # In some elements the nudges happen to cancel.
            usual = (_typical(spread / size) * size).clamp(min=_typical(spread))
            bound = MARGIN * spread.fmax(usual) + info.eps * (want.abs() + info.tiny)
            if reference is not None:
                cancelled = min(2 * _typical(want), 1 if self.terms == 1 else 5 * self.terms**0.5)
                bound += max(info.eps, REFERENCE_ERROR) * (want.abs() + cancelled)
            is_right |= (got - want).abs() <= bound.nan_to_num(0, 0)
        if is_right.all():
            return ""
        wrong = (~is_right).nonzero()
        at = tuple(wrong[0].tolist())
        return (
            f"{self.name} is wrong in {len(wrong)} of {result.numel()} elements; "
            f"at {list(at)} it is {got[at].item()}, and not {want[at].item()}"
        )


def expect(
    call: Call, arguments: list[Any], device: torch.device, has_references: bool
) -> list[Expected]:
    """For each result, and then for each input that the call overwrites, in their order.

    With references every op counts as inexact, since they may round elsewhere. Torch's generator is
    left where it was, so that the call draws the same numbers.
    """
    graph = call.with_generator().graph
    named = {f"output {at}": value for at, value in enumerate(results_of(graph))}
    written = {output.destination: output.value for output in graph.outputs}
    named |= {f"input {at}": written[at] for at in sorted(call.destinations)}
    returns = tuple(range(len(graph.inputs), len(graph.inputs) + len(named)))
    plain = Graph(graph.inputs, tuple(map(Output, named.values())), returns)

    def evaluate(pattern: int, sign: int) -> list[Tensor]:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            state = draw(device, graph.draws, is_captured=False) if graph.draws else []
            return _Nudged(plain, device, pattern, sign, has_references)(arguments + state)

    values = evaluate(0, 0)
    spreads = [torch.zeros_like(value, dtype=torch.float64) for value in values]
    for nudge in NUDGES:
        for spread, value, nudged in zip(spreads, values, evaluate(*nudge), strict=True):
            gap = (_wide(nudged) - _wide(value)).abs().double()
            torch.fmax(spread, gap, out=spread)
    lengths = [x.fold_length for x in plain.nodes if isinstance(x.op, Reduce)]
    lengths += [
        max(x.operands[0].shape) for x in plain.nodes if isinstance(x.op, Scan | LibraryCall)
    ]
    terms = max([1, *lengths])
    return [Expected(*each, terms) for each in zip(named, values, spreads, strict=True)]


def check_results(
    expected: Sequence[Expected],
    results: list[Tensor],
    written: list[Tensor],
    reference_outputs: Sequence[Tensor] | None,
) -> None:
    if reference_outputs is None:
        problems = [each.mismatch(x) for each, x in zip(expected, results + written, strict=True)]
    elif len(references := [*map(torch.as_tensor, reference_outputs)]) != len(results):
        problems = [f"there are {len(results)} outputs, and {len(references)} references"]
    else:
        triples = zip(expected, results, references, strict=False)
        problems = [each.mismatch(x, reference) for each, x, reference in triples]
    if any(problems):
        error_type = FusionError if reference_outputs is None else AssertionError
        raise error_type("validate: " + "\n".join(filter(None, problems)))


class _Nudged(Evaluator):
    def __init__(
        self, graph: Graph, device: torch.device, pattern: int, sign: int, nudges_all: bool
    ) -> None:
        super().__init__(graph, device)
        self._sign, self._signs = sign, torch.Generator(device).manual_seed(pattern)
        self._used = {operand for node in graph.nodes for operand in node.operands}
        self._rounded = () if nudges_all else _ROUND_ONCE
        self._inexact: set[Node] = set()

    def _results(
        self, node: Node, operands: Sequence[Tensor], arguments: list[Any]
    ) -> dict[Node, Tensor]:
        is_function = isinstance(node.op, Map) and node.op.name not in _EXACT
        computes = is_function or isinstance(node.op, Reduce | Scan) or node.op == _ACCUMULATION
        if computes and kind_of(node.dtype) >= Kind.FLOAT:
            operands = [*map(_wide, operands)]
        results = super()._results(node, operands, arguments)
        for each, value in results.items():
            if not self._inexact.isdisjoint(each.operands):
                self._inexact.add(each)
            if kind_of(each.dtype) < Kind.FLOAT:
                continue
            if (error := self._error(each, operands, arguments, value)) is not None:
                self._inexact.add(each)
                drawn = torch.empty_like(value, dtype=error.dtype).uniform_(
                    -1, 1, generator=self._signs
                )
                nudge = (drawn + drawn.sign()) * error * (self._sign * torch.finfo(each.dtype).eps)
                value = _wide(value) + nudge.nan_to_num(0, 0, 0) if self._sign else value
            results[each] = value if value.dtype == each.dtype else converted(value, each.dtype)
        return results

    def _error(
        self, node: Node, operands: Sequence[Tensor], arguments: list[Any], value: Tensor
    ) -> Tensor | None:
        """In epsilons of the node's dtype. None where a kernel gives these very bits."""
        size = _wide(value).abs()
        match node.op:
            case Reduce(combine="add") | Scan(combine="add"):
                growth = (operands[0].numel() // max(node.numel, 1)) ** 0.25
                if isinstance(node.op, Scan):
                    growth = node.shape[node.op.dim] ** 0.25
                return self._evaluate(node, [operands[0].abs()], arguments) + growth * size
            case Overwrite(accumulates=True):  # whose sums are Float, and round once
                sizes = [operands[0].abs(), operands[1].abs(), operands[2]]
                share = torch.finfo(arithmetic_dtype(node.dtype)).eps / torch.finfo(node.dtype).eps
                return self._evaluate(node, sizes, arguments) * share + size
            case Reduce(combine="mul"):
                return node.fold_length**0.5 * size
            case Scan(dim, "mul"):
                return node.shape[dim] ** 0.5 * size
            case LibraryCall() | Quantile():
                return (size + _typical(size)) * (
                    0.25 if node.dtype.itemsize < 4 else FUNCTION_ULPS
                )
            case Map("cast"):  # a value that is a little off may round the other way
                rounds = node.dtype.itemsize < node.operands[0].dtype.itemsize
                return size / 2 if rounds and node in self._inexact and node in self._used else None
            case Map("lgamma"):  # whose error near a root is absolute
                return FUNCTION_ULPS * (size + 1)
            case Map("pow") if node.dtype.is_complex:
                return FUNCTION_ULPS * size * (1 + (operands[1] * operands[0].log()).abs())
            case Map(name) if name not in _EXACT:
                is_rounded = name in self._rounded and not node.operands[0].dtype.is_complex
                return None if is_rounded else FUNCTION_ULPS * size
        return None


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(WIDEST[max(kind_of(tensor.dtype), Kind.INT)])


def _typical(tensor: Tensor) -> float:
    """A median magnitude, which a few huge elements do not move."""
    sizes = tensor.abs().double().flatten()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return sizes.median().item() if len(sizes) else 0.0
