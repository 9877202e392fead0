"""One kind of call, checked: a graph bound to the facts of its arguments."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from frontend.dtypes import Number
from frontend.errors import FusionError, blaming
from frontend.ir import Graph, Input, InRange, Node, Output, Shape
from fusion.passes.bind import (
    bind_generator,
    bind_out,
    bind_sizes,
    check_known_index,
    convert_to_destinations,
    results_of,
)
from fusion.runtime.facts import Facts, Numbers, TensorFacts, check_inputs, check_tensor, numbers_at
from fusion.runtime.overlap import Meetings, find_meetings, overlaps_itself, share_memory
from fusion.runtime.placement import common_device
from fusion.runtime.views import Views, split_off_views
from fusion.schedule.hazards import Overlaps
from fusion.schedule.layout import span


@dataclass(frozen=True)
class Call:
    graph: Graph  # bound; its inputs are the call's, then the `out=` tensors
    tensors: dict[int, TensorFacts]  # those that are passed by address, by position
    names: tuple[str, ...]
    resizes: dict[int, Shape]  # for the `out=` tensors that have no elements yet
    recorded: Graph  # before binding
    numbers: Numbers  # that its shapes depend on

    @cached_property
    def destinations(self) -> frozenset[int]:
        return _destinations(self.graph)

    @cached_property
    def spans(self) -> dict[int, int]:
        """In bytes, for the tensors that have memory."""
        return {
            position: span(facts.shape, facts.strides) * facts.dtype.itemsize
            for position, facts in self.tensors.items()
            if 0 not in facts.shape and facts.device.type != "meta"
        }

    @cached_property
    def device(self) -> torch.device | None:
        return common_device({self.names[at]: facts.device for at, facts in self.tensors.items()})

    @cached_property
    def scalar_checks(self) -> list[Node]:
        """Of the indices that each run brings as numbers."""
        return [x for x in self.graph.nodes if x.op == InRange(is_scalar=True)]

    def check_scalars(self, arguments: Sequence[Any]) -> None:
        numbers = dict(numbers_at(range(len(arguments)), arguments))
        for check in self.scalar_checks:
            with blaming(check.statement):
                check_known_index(check, numbers)

    def with_generator(self, seed_device: torch.device | None = None) -> "Call":
        """If it draws, with a seed (a number, or on that device) and an offset as arguments."""
        if not self.graph.draws:
            return self
        tensors = dict(self.tensors)
        if seed_device:
            seed = TensorFacts((), (), torch.int64, seed_device, 0, False, False, torch.Tensor)
            tensors[len(self.names)] = seed
        names = (*self.names, "seed", "offset")
        graph = bind_generator(self.graph, is_captured=bool(seed_device))
        return replace(self, graph=graph, tensors=tensors, names=names)

    def overlaps(self, meetings: Meetings) -> Overlaps:
        overlaps: dict[tuple[int | None, int | None], int] = {
            (destination, destination): 0 for destination in self.destinations
        }
        for a, b, distance in meetings:
            if share_memory(self.tensors[a], self.tensors[b], distance):
                if {a, b} <= self.destinations:
                    raise FusionError(
                        "execute: tensors that are written must not overlap; "
                        f"{self.names[a]} and {self.names[b]} share memory"
                    )
                overlaps[(a, b) if a in self.destinations else (b, a)] = distance
        return overlaps

    def resize_outs(self, arguments: Sequence[Any]) -> None:
        """Checks first, so that a refused call has changed nothing."""
        self.overlaps(find_meetings(arguments, self.spans, self.destinations))
        places = Counter(id(arguments[position]) for position in self.tensors)
        for position, shape in self.resizes.items():
            if arguments[position].requires_grad or places[id(arguments[position])] > 1:
                raise FusionError(
                    f"execute: {self.names[position]} must be resized to {list(shape)}, "
                    "so it must not require grad or be passed twice"
                )
        with torch.inference_mode():
            for position, shape in self.resizes.items():
                arguments[position].resize_(shape)

    def graph_for(self, overlaps: Overlaps) -> Graph:
        """What a back end computes. In the place of each of `views_for`, it returns the input."""
        return self._split(overlaps)[0]

    def views_for(self, overlaps: Overlaps) -> Views:
        return self._split(overlaps)[1]

    def _split(self, overlaps: Overlaps) -> tuple[Graph, Views]:
        """An input that is returned, whole or as a view, is copied if a write reaches into it."""
        changed = {argument for _, argument in overlaps}
        unchanged = {at: facts for at, facts in self.tensors.items() if at not in changed}
        graph, views = split_off_views(self.graph, unchanged)
        for position in sorted(set(graph.returns) & changed):
            if position not in self.destinations:
                copy = len(graph.inputs) + len(graph.outputs)
                outputs = (*graph.outputs, Output(graph.inputs[position]))
                returns = tuple(copy if at == position else at for at in graph.returns)
                graph = replace(graph, outputs=outputs, returns=returns)
        return graph, views


def bind_call(
    graph: Graph,
    inputs: Sequence[Facts],
    out: Sequence[Facts] | None,
    numbers: Mapping[int, Number],
) -> Call:
    """`numbers` has the scalar inputs that shapes depend on."""
    check_inputs(graph.inputs, inputs)
    names = [f"input {at}" for at in range(len(inputs))]
    names += [f"out[{at}]" for at in range(len(out or ()))]
    tensors = {}
    for position, facts in enumerate([*inputs, *(out or ())]):
        if isinstance(facts, TensorFacts):
            tensors[position] = check_tensor(names[position], facts)
    shapes = [tensors[at].shape if at in tensors else () for at in range(len(inputs))]
    strides = {at: facts.strides for at, facts in tensors.items()}
    recorded, graph = graph, bind_sizes(graph, shapes, numbers, strides)

    resizes = {}
    if out is not None:
        results = results_of(graph)
        if len(out) != len(results):
            raise FusionError(f"execute: out must hold {len(results)} tensors; got {len(out)}")
        given = {len(inputs) + at: result.shape for at, result in enumerate(results)}
        resizes = {
            at: to for at, to in given.items() if 0 in tensors[at].shape and tensors[at].shape != to
        }
        graph = bind_out(
            graph, [(tensors[at].dtype, resizes.get(at, tensors[at].shape)) for at in given]
        )
    graph = convert_to_destinations(graph)

    destinations = _destinations(graph)
    for position in sorted(destinations):
        if overlaps_itself(facts := tensors[position]):
            raise FusionError(
                f"execute: {names[position]} is written, so it must not be expanded or overlap "
                f"itself; got shape {list(facts.shape)} with strides {list(facts.strides)}"
            )
    # A 0-d CPU tensor travels with the launch, as a number does, unless the call runs on the CPU.
    movable = {
        at for at in tensors if graph.inputs[at].op == Input(at, "cpu tensor")
    } - destinations
    if not any(tensors[at].device.type == "cpu" for at in tensors.keys() - movable):
        tensors = {at: facts for at, facts in tensors.items() if at not in movable}
    return Call(graph, tensors, tuple(names), resizes, recorded, tuple(numbers.items()))


def _destinations(graph: Graph) -> frozenset[int]:
    return frozenset(out.destination for out in graph.outputs if out.destination is not None)
