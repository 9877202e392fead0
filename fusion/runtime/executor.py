"""Takes a definition's calls: checks and plans the first of each kind, and replays the rest."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

import torch

from frontend.errors import FusionError, InternalError
from frontend.ir import Graph, Input
from frontend.scalars import inputs_behind_sizes
from fusion.runtime.ahead import made_ahead, plan_ahead
from fusion.runtime.call import Call, bind_call
from fusion.runtime.compiler import compile_kernels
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
from fusion.runtime.generator import draw, is_capturing
from fusion.runtime.overlap import Meetings, find_meetings
from fusion.runtime.placement import DeviceLike, check_options, place
from fusion.runtime.plan import Plan
from fusion.runtime.planner import Tuner, make_plan
from fusion.runtime.repeats import IsAlike, alike_test, never
from fusion.runtime.runner import Runner, runner_for
from fusion.schedule.cards import DEFAULT_CARD, Card, card_of, named_card
from fusion.schedule.hazards import Overlaps

CACHED_CALLS = 2048  # for each definition
CACHED_OVERLAPS = 16  # for each kind of call

_log = logging.getLogger(__name__)


class Executor:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._runner = lru_cache(CACHED_CALLS)(partial(_prepare, graph))
        forms = [node.op.form for node in graph.inputs if isinstance(node.op, Input)]
        self._follows_current_device = "tensor" not in forms
        self._size_inputs = inputs_behind_sizes(graph)
        self._latest: tuple[object, IsAlike, Runner] = None, never, list
        self._misses = 0  # of that test, by calls in a row that took its runner all the same

    def execute(
        self,
        arguments: list[Any],
        out: Sequence[torch.Tensor] | None,
        device: DeviceLike,
        backend: str | None,
        tune: bool,
    ) -> list[torch.Tensor]:
        """`arguments` may hold lists."""
        if out is not None:
            check_out(out)
        options = None if out is None else len(out), device, backend, tune
        latest_options, is_alike, runner = self._latest
        if options == latest_options and is_alike(
            given := [*arguments, *out] if out else arguments
        ):
            return runner(given)
        arguments = flatten(arguments)
        first_out = None if out is None else len(arguments)
        arguments += out or ()
        current = None
        if self._follows_current_device and torch.cuda.is_initialized():
            current = torch.cuda.current_device()
        if device is not None or backend is not None or tune is not False:
            check_options(device, backend, tune)
        facts = fingerprint(arguments)
        numbers = numbers_at(self._size_inputs, arguments) if self._size_inputs else ()
        found = self._runner(facts, numbers, first_out, device, backend, tune, current)
        if isinstance(found, Call):
            found.resize_outs(arguments)
            return self.execute(arguments[:first_out], out, device, backend, tune)
        # Calls that alternate, or that never pass the test, must not each pay for making one.
        self._misses = misses = self._misses + 1 if found is runner else 0
        is_due = misses.bit_count() == 1 and not self._follows_current_device
        self._latest = options, alike_test(arguments, self._size_inputs) if is_due else never, found
        return found(arguments)

    def bind(self, arguments: list[Any]) -> Call:
        given = facts_of(fingerprint(arguments))
        return bind_call(self.graph, given, None, dict(numbers_at(self._size_inputs, arguments)))

    def explain(self, arguments: list[Any], target: str | None) -> Plan:
        call = self.bind(arguments)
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
        with _our_fault():
            return plan_ahead(call.with_generator(), call.overlaps(meetings), card)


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
    target, backend = place(call.device, device, backend)
    if call.resizes:
        return call
    runner = (_drawing if graph.draws else _writing)(call, target, backend, tune)
    if not call.scalar_checks:
        return runner

    def run_checked(arguments: list[Any]) -> list[torch.Tensor]:
        call.check_scalars(arguments)
        return runner(arguments)

    return run_checked


def _drawing(call: Call, device: torch.device, backend: str, tune: bool) -> Runner:
    @cache
    def runner(is_captured: bool) -> Runner:
        drawing = call.with_generator(device if is_captured else None)
        # Nothing can be timed during a capture.
        return _writing(drawing, device, backend, tune and not is_captured)

    def run_with_seed(arguments: list[Any]) -> list[torch.Tensor]:
        is_captured = is_capturing(device)
        return runner(is_captured)(arguments + draw(device, call.graph.draws, is_captured))

    return run_with_seed


def _writing(call: Call, device: torch.device, backend: str, tune: bool) -> Runner:
    build = partial(_build_runner, call, device, backend, tune)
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
    with _our_fault():
        compute, views = _back_end(call, overlaps, device, backend, tune), call.views_for(overlaps)
    if not views:
        return compute

    def run_with_views(arguments: list[Any]) -> list[torch.Tensor]:
        results = compute(arguments)
        for position, view, places in views:
            tensor = view.of(arguments[position])
            for at in places:
                results[at] = tensor
        return results

    return run_with_views


@contextmanager
def _our_fault() -> Iterator[None]:
    """Around planning and compiling, which come after the call's checks."""
    try:
        yield
    except (FusionError, ImportError, MemoryError, OSError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise InternalError(f"execute: the compiler failed with {error!r}") from error


def _back_end(
    call: Call, overlaps: Overlaps, device: torch.device, backend: str, tune: bool
) -> Runner:
    """The interpreter and the CUDA driver are imported only by the back ends that need them."""
    if backend == "torch":
        return Evaluator(call.graph_for(overlaps), device)
    if backend == "interpreter":
        from fusion.runtime.interpreter import InterpretedLaunch

        run = runner_for(
            _logged_plan(call, overlaps, DEFAULT_CARD), call, device, InterpretedLaunch
        )
        unfused = Evaluator(call.graph_for(overlaps), device)
        return partial(_undone_on_error, run, unfused, call.destinations)
    card = card_of(device)
    from fusion.runtime.launcher import cuda_launch
    from fusion.runtime.tuning import tuned_tiles

    plan = _logged_plan(call, overlaps, card, partial(tuned_tiles, device=device) if tune else None)
    compile_kernels([kernel.code for kernel in plan.kernels], card.capability)
    return runner_for(plan, call, device, partial(cuda_launch, device=device.index))


def _logged_plan(call: Call, overlaps: Overlaps, card: Card, tuner: Tuner | None = None) -> Plan:
    start = time.perf_counter()
    ready = None if tuner else made_ahead(call, overlaps, card)
    plan = ready or make_plan(call, overlaps, card, tuner)
    shapes = [list(facts.shape) for facts in call.tensors.values()]
    milliseconds = 1000 * (time.perf_counter() - start)
    _log.info("planned for %s in %.1f ms: %r", shapes, milliseconds, plan.kernels)
    return plan


def _undone_on_error(
    run: Runner, unfused: Runner, destinations: frozenset[int], arguments: list[Any]
) -> list[torch.Tensor]:
    """An interpreted kernel may meet a bad index after it has written some."""
    saved = {at: arguments[at].detach().clone() for at in destinations}
    try:
        return run(arguments)
    except FusionError:
        with torch.inference_mode():
            for at, old in saved.items():
                arguments[at].copy_(old)
        # It raises the same error, and knows the statement.
        unfused([saved.get(at, argument) for at, argument in enumerate(arguments)])
        raise
