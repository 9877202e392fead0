"""Takes a definition's calls: checks and plans the first of each kind, and replays the rest."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from frontend.ir import Graph, Input
from frontend.scalars import inputs_behind_sizes
from fusion.runtime.call import Call, bind_call
from fusion.runtime.evaluator import Evaluator
from fusion.runtime.facts import (
    Fingerprint,
    Numbers,
    check_out,
    facts_of,
    fingerprint,
    flatten,
    numbers_at,
)
from fusion.runtime.overlap import Meetings, find_meetings
from fusion.runtime.placement import DeviceLike, check_options, place
from fusion.runtime.plan import Plan
from fusion.runtime.planner import make_plan
from fusion.runtime.runner import PlanRunner
from fusion.schedule.cards import DEFAULT_CARD, card_of, named_card
from fusion.schedule.hazards import Overlaps

Runner = Callable[[list[Any]], list[torch.Tensor]]

CACHED_CALLS = 1024  # for each definition
CACHED_OVERLAPS = 16  # for each kind of call


class Executor:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._runner = lru_cache(CACHED_CALLS)(partial(_prepare, graph))
        forms = [node.op.form for node in graph.inputs if isinstance(node.op, Input)]
        self._follows_current_device = "tensor" not in forms
        self._size_inputs = inputs_behind_sizes(graph)

    def execute(
        self,
        inputs: Iterable[Any],
        out: Sequence[torch.Tensor] | None,
        device: DeviceLike,
        backend: str | None,
        tune: bool,
    ) -> list[torch.Tensor]:
        arguments = flatten(inputs)
        first_out = None
        if out is not None:
            check_out(out)
            first_out = len(arguments)
            arguments.extend(out)
        current = None
        if self._follows_current_device and torch.cuda.is_initialized():
            current = torch.cuda.current_device()
        if device is not None or backend is not None or tune is not False:
            check_options(device, backend, tune)
        facts = fingerprint(arguments)
        numbers = numbers_at(self._size_inputs, arguments) if self._size_inputs else ()
        runner = self._runner(facts, numbers, first_out, device, backend, tune, current)
        if isinstance(runner, Call):
            runner.resize_outs(arguments)
            return self.execute(arguments[:first_out], out, device, backend, tune)
        return runner(arguments)

    def explain(self, inputs: Iterable[Any], target: str | None) -> Plan:
        arguments = flatten(inputs)
        given = facts_of(fingerprint(arguments))
        call = bind_call(self._graph, given, None, dict(numbers_at(self._size_inputs, arguments)))
        device = call.device
        if target is not None:
            card = named_card(target)
        elif device and device.type == "cuda":
            card = card_of(device)
        elif torch.cuda.is_available():
            card = card_of(torch.device("cuda", torch.cuda.current_device()))
        else:
            card = DEFAULT_CARD
        meetings = find_meetings(arguments, call.spans, call.destinations)
        return make_plan(call, call.overlaps(meetings), card)


def _prepare(
    graph: Graph,
    facts: Fingerprint,
    numbers: Numbers,
    first_out: int | None,
    device: DeviceLike,
    backend: str | None,
    tune: bool,
    current_device: int | None,  # only as part of the cache's key
) -> Runner | Call:
    """The call alone if it has `out=` tensors to resize, after which it is another call."""
    given = facts_of(facts)
    out = None if first_out is None else given[first_out:]
    call = bind_call(graph, given[:first_out], out, dict(numbers))
    build = partial(_build_runner, call, *place(call.device, device, backend), tune)
    if call.resizes:
        return call
    if not call.destinations:
        return build(())
    build = lru_cache(CACHED_OVERLAPS)(build)  # type: ignore[assignment]

    def run_in_place(arguments: list[Any]) -> list[torch.Tensor]:
        results = build(find_meetings(arguments, call.spans, call.destinations))(arguments)
        # Autograd must notice that a tensor which it saved has changed.
        torch.autograd.graph.increment_version([arguments[at] for at in call.destinations])
        return results

    return run_in_place


def _build_runner(
    call: Call, device: torch.device, backend: str, tune: bool, meetings: Meetings
) -> Runner:
    overlaps = call.overlaps(meetings)
    compute, views = _back_end(call, overlaps, device, backend, tune), call.views_for(overlaps)
    if not views:
        return compute

    def run_with_views(arguments: list[Any]) -> list[torch.Tensor]:
        results = compute(arguments)
        for view, places in views:
            tensor = view.of(arguments[view.position])
            for at in places:
                results[at] = tensor
        return results

    return run_with_views


def _back_end(
    call: Call, overlaps: Overlaps, device: torch.device, backend: str, tune: bool
) -> Runner:
    """Triton and the CUDA driver are imported only by the back ends that need them."""
    if backend == "torch":
        return Evaluator(call.graph_for(overlaps), device)
    if backend == "interpreter":
        from fusion.runtime.interpreter import InterpretedLaunch

        plan = make_plan(call, overlaps, DEFAULT_CARD)
        return PlanRunner(plan, len(call.names), device, InterpretedLaunch)
    card = card_of(device)
    from fusion.runtime.compiler import compile_kernels
    from fusion.runtime.launcher import CudaLaunch
    from fusion.runtime.tuning import tuned_tiles

    plan = make_plan(call, overlaps, card, partial(tuned_tiles, device=device) if tune else None)
    compile_kernels([kernel.code for kernel in plan.kernels], card.capability)
    return PlanRunner(plan, len(call.names), device, partial(CudaLaunch, device=device.index))
