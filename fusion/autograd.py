"""A definition as a function that takes part in torch's autograd, with a fused backward pass."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, lru_cache, partial
from operator import methodcaller
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.autograd import forward_ad

from frontend.errors import FusionError, rename_call
from frontend.ir import Graph, Input, LibraryCall
from frontend.ops import Ops
from frontend.scalars import inputs_behind_sizes
from fusion.cache import FusionCache
from fusion.explain.explanation import Explanation
from fusion.passes.bind import bind_generator
from fusion.passes.differentiate import Derivative, differentiate
from fusion.passes.differentiate.conventions import mark_conventions, side_effects
from fusion.runtime.call import bind_call
from fusion.runtime.executor import CACHED_CALLS, Executor
from fusion.runtime.facts import Fingerprint, Numbers, facts_of, fingerprint, flatten, numbers_at
from fusion.runtime.generator import draw, is_capturing
from fusion.runtime.placement import check_options, place
from fusion.runtime.plan import Plan
from fusion.schedule.layout import Buffer

CACHED_BACKWARDS = 64  # for each kind of call, by which outputs have gradients

# Equal definitions share their passes, for as long as they share an executor.
_SHARED: WeakKeyDictionary[Executor, dict[Hashable, Callable[..., "_Passes"]]] = WeakKeyDictionary()


class Definition(Protocol):
    """What a function needs of the `FusionDefinition` that makes it."""

    _default_backend: str | None

    @property
    def ops(self) -> Ops: ...
    def _recorded(self) -> Executor: ...
    def _complete(self, error: FusionError, arguments: list[Any]) -> None: ...


class FusedFunction:
    """`f(*inputs)` gives the definition's outputs as a tuple."""

    def __init__(self, fd: Definition, backend: str | None) -> None:
        self._fd, self._named_backend = fd, backend
        backend = fd._default_backend if backend is None else backend
        executor, statements = fd._recorded(), fd.ops._transcript.statements
        check_options(None, backend, False)
        graph = executor.graph
        self._executor, self._backend = executor, backend
        self._size_inputs = inputs_behind_sizes(graph)
        marked = FusionCache.get()._shared(Executor(mark_conventions(graph, statements)))
        options = side_effects(graph, statements), backend
        passes = lru_cache(CACHED_CALLS)(partial(_Passes, marked.graph, *options))
        self._passes = _SHARED.setdefault(marked, {}).setdefault(options, passes)

    def __reduce__(self) -> tuple[Any, ...]:
        """As the call that made it, and the user's own attributes."""
        ours = "_fd", "_named_backend", "_executor", "_backend", "_size_inputs", "_passes"
        theirs = {name: value for name, value in vars(self).items() if name not in ours}
        return methodcaller("as_function", backend=self._named_backend), (self._fd,), theirs

    def __call__(self, *inputs: Any) -> tuple[Tensor, ...]:
        if torch.compiler.is_dynamo_compiling():  # which would trace our compiler
            return torch.compiler.disable(self.__call__)(*inputs)
        arguments = flatten(inputs)
        if forward_ad._current_level >= 0:
            _refuse_tangents(arguments)
        if torch._C._are_functorch_transforms_active():
            raise FusionError("as_function: has no rule for the transforms of torch.func")
        try:
            if torch.is_grad_enabled() and any(needs := _needs(arguments)):
                passes = self._passes_for(arguments, needs)
                if passes.differentiable:
                    return passes.apply(arguments)
            return tuple(self._executor.execute(arguments, None, None, self._backend, False))
        except (FusionError, TypeError) as error:
            self._complete(error, arguments, "as_function")
            raise

    def explain(self, *inputs: Any, target: str | None = None) -> tuple[Explanation, ...]:
        """The forward and the backward pass, with a gradient for every output that can have one.

        As in `fd.explain`, nothing is compiled or run, and inputs may be meta tensors.
        """
        arguments = flatten(inputs)
        try:
            plans = self._passes_for(arguments, _needs(arguments)).explain(arguments, target)
            return tuple(map(Explanation.of, plans))
        except (FusionError, TypeError) as error:
            self._complete(error, arguments, "explain")
            raise

    def _complete(self, error: Exception, arguments: list[Any], call: str) -> None:
        rename_call(error, call)
        if isinstance(error, FusionError):
            self._fd._complete(error, arguments)

    def _passes_for(self, arguments: list[Any], needs: tuple[bool, ...]) -> "_Passes":
        facts = fingerprint(arguments)
        numbers = numbers_at(self._size_inputs, arguments) if self._size_inputs else ()
        return self._passes(facts, numbers, needs)


def _needs(arguments: list[Any]) -> tuple[bool, ...]:
    return tuple([isinstance(x, Tensor) and x.requires_grad for x in arguments])


def _refuse_tangents(arguments: list[Any]) -> None:
    for at, x in enumerate(arguments):
        if isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None:
            raise FusionError(f"as_function: has no forward-mode derivative; input {at} is dual")


class _Passes:
    """Of one kind of call. It holds no tensor."""

    def __init__(
        self,
        graph: Graph,
        effects: frozenset[int],
        backend: str | None,
        facts: Fingerprint,
        numbers: Numbers,
        needs: tuple[bool, ...],
        is_captured: bool = False,
    ) -> None:
        call = bind_call(graph, facts_of(facts), None, dict(numbers))
        bound = call.graph
        if graph.draws:  # the seed and the offset become inputs, which the backward pass takes too
            bound = replace(bind_generator(bound, is_captured), draws=0)
        wanted = {at for at, is_needed in enumerate(needs) if is_needed}
        self._derivative = derivative = differentiate(bound, wanted, effects)
        self._forward = Executor(derivative.forward)
        self._backward = lru_cache(CACHED_BACKWARDS)(partial(_backward_for, derivative))
        self._captured = cache(
            partial(_Passes, graph, effects, backend, facts, numbers, needs, True)
        )
        self._backend, self._device, self._draws = backend, call.device, graph.draws
        self._inputs, self._outputs = len(graph.inputs), len(graph.outputs)
        self._on_cpu = [at for at in wanted if graph.inputs[at].op == Input(at, "cpu tensor")]
        self._calls_torch = bound.has(LibraryCall)
        self.differentiable = derivative.differentiable
        destinations = [output.destination for output in graph.outputs]
        self._dirty = [
            at for place in self.differentiable if (at := destinations[place]) is not None
        ]
        # Autograd gets the outputs that have gradients, and then the other new tensors.
        constant = [at for at, to in enumerate(destinations) if to is None]
        constant = [at for at in constant if at not in self.differentiable]
        self._passed = [*self.differentiable, *constant]
        # A write may reach into an input that is returned as it was.
        unwritten = {at for at in graph.returns if at < self._inputs} - set(destinations)
        self._exposed = [(at, to) for at in unwritten for to in destinations if to is not None]
        self._returns = [
            at if at < self._inputs else self._inputs + self._passed.index(at - self._inputs)
            for at in graph.returns
        ]

    def apply(self, arguments: list[Any]) -> tuple[Tensor, ...]:
        passes, given, returned = self, arguments, [*arguments]
        for at, to in self._exposed:
            if arguments[at].untyped_storage() is arguments[to].untyped_storage():
                returned[at] = arguments[at].clone()
        if self._dirty:
            given = self._ready_to_write(arguments)
        if self._draws:
            device, _ = place(self._device, None, self._backend)
            is_captured = is_capturing(device)
            passes = self._captured() if is_captured else self
            given = given + draw(device, self._draws, is_captured)
        places = (*returned, *Fused.apply(passes, *given))
        for at in self._dirty:
            if given[at] is not arguments[at]:
                arguments[at].copy_(given[at])
        return tuple([places[at] for at in self._returns])

    def forward(self, ctx: Any, arguments: tuple[Any, ...]) -> tuple[Tensor, ...]:
        results = self._forward.execute([*arguments], None, None, self._backend, False)
        if self._calls_torch:  # autograd forbids writing into an output that is a view
            results = self._without_views(results, arguments)
        ctx.passes, ctx.numbers = self, [arguments[at] for at in self._derivative.numbers]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*results[self._outputs :])
        outputs = tuple([results[at] for at in self._passed])
        if len(outputs) > len(self.differentiable):
            ctx.mark_non_differentiable(*outputs[len(self.differentiable) :])
        if self._dirty:
            ctx.mark_dirty(*[arguments[at] for at in self._dirty])
        return outputs

    def backward(self, ctx: Any, grads: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise FusionError(
                "as_function: has no second derivative, so its backward pass cannot run with "
                "create_graph=True"
            )
        grads = grads[: len(self.differentiable)]
        found: list[Tensor | None] = [None] * (1 + len(self._derivative.forward.inputs))
        given = [_in_memory(g) for g in grads if g is not None]
        if given:
            executor, positions = self._backward(tuple([g is not None for g in grads]))
            arguments = [*ctx.saved_tensors, *ctx.numbers, *given]
            results = executor.execute(arguments, None, None, self._backend, False)
            for at, result in zip(positions, results, strict=True):
                found[1 + at] = result.cpu() if at in self._on_cpu else result
        return tuple(found)

    def explain(self, arguments: list[Any], target: str | None) -> tuple[Plan, Plan]:
        if not self.differentiable:
            raise FusionError("explain: no output depends on an input that requires grad")
        arguments = arguments + [0, 0] * bool(self._draws)
        forward = self._forward.explain(arguments, target)
        results = [
            _stand_in(x, forward) if isinstance(x, Buffer) else arguments[x].to("meta")
            for x in forward.results
        ]
        numbers = [arguments[at] for at in self._derivative.numbers]
        grads = [torch.empty_like(results[at]) for at in self.differentiable]
        executor, _ = self._backward((True,) * len(grads))
        return forward, executor.explain([*results[self._outputs :], *numbers, *grads], target)

    def _ready_to_write(self, arguments: list[Any]) -> list[Any]:
        """A view is written through a copy, since only torch's own ops can update its base."""
        given = list(arguments)
        for at in self._dirty:
            tensor = arguments[at]
            base = tensor._base if tensor._is_view() else tensor
            if base.is_leaf and base.requires_grad:
                raise FusionError(
                    f"as_function: input {at} is written in place, so it must not be a leaf that "
                    "requires grad, or a view of one. Pass a clone, or use torch.no_grad()"
                )
            given[at] = tensor if base is tensor else tensor.clone()
        return given

    def _without_views(self, results: list[Tensor], arguments: tuple[Any, ...]) -> list[Tensor]:
        inputs = set(map(id, arguments))
        new = {id(x): x.detach() for x in results if x._is_view() and id(x) not in inputs}
        return [new.get(id(x), x) for x in results]


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, *arguments: Any) -> tuple[Tensor, ...]:
        return passes.forward(ctx, arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return ctx.passes.backward(ctx, grads)


def _in_memory(grad: Tensor) -> Tensor:
    """Some of torch's rules give sparse tensors, or zeros that have no memory."""
    if grad.is_sparse:
        return grad.to_dense()
    return grad.clone() if grad._is_zerotensor() else grad


def _backward_for(
    derivative: Derivative, is_given: tuple[bool, ...]
) -> tuple[Executor, tuple[int, ...]]:
    graph, positions = derivative.backward(is_given)
    return Executor(graph), positions


def _stand_in(buffer: Buffer, plan: Plan) -> Tensor:
    tensor = torch.empty_strided(buffer.shape, buffer.strides, dtype=buffer.dtype, device="meta")
    return plan.views[buffer].of(tensor) if buffer in plan.views else tensor
