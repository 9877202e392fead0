"""Turns an ATen graph into a function that runs our definitions between torch's ops."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.graph import _BoxedCodeGen

from fusion.definition import FusionDefinition
from fusion.explain.explanation import Explanation
from fusion.interop.compile.donation import format_of
from fusion.interop.compile.nodes import (
    aten,
    example,
    hint,
    hinted_layout,
    is_library_call,
    is_write,
    moves_data,
    without_symbol,
)
from fusion.interop.compile.recording import record
from fusion.interop.compile.regions import Region
from fusion.interop.compile.shortcuts import DIRECT, view_in_one_step


@dataclass(frozen=True, eq=False)
class FusedRegion:
    ops: list[str]  # as ATen names them
    definition: FusionDefinition
    examples: tuple[Any, ...]  # meta tensors and numbers, like the inputs of the traced call
    has_known_sizes: bool  # unlike after `nonzero`, where the examples are guesses

    @cached_property
    def plan(self) -> Explanation:
        return self.definition.explain(self.examples)


def assemble(
    module: fx.GraphModule, steps: list[fx.Node | Region], backend: str | None
) -> tuple[Callable[[list[Any]], Any], list[FusedRegion]]:
    """The function empties the list that it takes, so each input is freed after its last use."""
    graph, regions = fx.Graph(), []
    values: dict[fx.Node, fx.Node] = {}

    def value_of(node: fx.Node) -> fx.Node:
        """A view or a size is worked out when it is first needed."""
        missing, waiting = set[fx.Node](), [node]
        while waiting:
            if (each := waiting.pop()) not in values and each not in missing:
                missing.add(each)
                waiting += each.all_input_nodes
        for each in sorted(missing):  # in the graph's order
            values[each] = graph.node_copy(each, values.__getitem__)
        return values[node]

    @cache
    def operand_of(node: fx.Node) -> fx.Node:
        """For a call that only reads it."""
        if shortcut := view_in_one_step(node):
            return graph.call_function(shortcut[0], (value_of(shortcut[1]),))
        return value_of(node)

    for step in steps:
        if isinstance(step, fx.Node):
            take = operand_of if is_library_call(step) else value_of
            values[step] = call = graph.node_copy(step, take)
            call.target = DIRECT.get(call.target, call.target)
            continue
        region, inputs, donors = _frugal_or_plain(step)
        for donor in donors.values():  # torch does not promise the strides of its results
            form: dict[str, Any] = {"memory_format": format_of(example(donor))}
            values[donor] = graph.call_method("contiguous", (value_of(donor),), form)
        execute = _caller(region.definition, step.device, backend)
        results = graph.call_function(execute, ([*map(value_of, inputs)],))
        for at, node in enumerate(step.outputs):
            values[node] = result = graph.call_function(operator.getitem, (results, at))
            if node in donors and (shape := example(node).shape) != example(donors[node]).shape:
                values[node] = graph.call_function(aten._unsafe_view.default, (result, [*shape]))
        values |= {x: values[x.all_input_nodes[0]] for x in step.nodes if is_write(x)}
        regions.append(region)
    graph.set_codegen(_BoxedCodeGen())
    run = partial(fx.GraphModule(module, graph).forward)
    run._boxed_call = True  # type: ignore[attr-defined]
    return run, regions


def _frugal_or_plain(step: Region) -> tuple[FusedRegion, list[fx.Node], Mapping[fx.Node, fx.Node]]:
    """A donor that is still read after its memory is written would cost a copy."""
    plain, inputs = _recorded(step._replace(donors={}))
    if step.donors and plain.has_known_sizes:
        frugal, with_donors = _recorded(step)
        if frugal.plan.bytes_moved <= plain.plan.bytes_moved:
            return frugal, with_donors, step.donors
    return plain, inputs, {}


def _recorded(step: Region) -> tuple[FusedRegion, list[fx.Node]]:
    with FusionDefinition() as fd:
        inputs = record(fd, step.nodes, step.outputs, step.device, step.donors)
    ops = [str(x.target) for x in step.nodes if moves_data(x)]
    examples = tuple(_stand_in(value, step.device) for value in example(inputs))
    return FusedRegion(ops, fd, examples, not free_unbacked_symbols(example(inputs))), inputs


def _caller(
    fd: FusionDefinition, device: torch.device, backend: str | None
) -> Callable[[list[Any]], list[Tensor]]:
    execute = fd._recorded().execute

    def fused(arguments: list[Any]) -> list[Tensor]:
        return execute(arguments, None, device, backend, False)

    return fused


def _stand_in(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.SymInt):
        return hint(value)
    if not isinstance(value, Tensor):
        return without_symbol(value)
    place = "meta" if value.device == device else "cpu"
    return torch.empty_strided(*hinted_layout(value), dtype=value.dtype, device=place)
