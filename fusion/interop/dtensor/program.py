"""Plans one rank's work for one kind of call. It needs no process group."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from frontend.dtypes import arithmetic_dtype
from frontend.errors import FusionError, blaming
from frontend.ir import Arrange, Combine, Graph, Input, LibraryCall, Map, Node, Output, Shape
from fusion.interop.dtensor.localise import Localiser
from fusion.interop.dtensor.sharding import (
    Part,
    Place,
    placements_of,
    refusal,
    route,
    sharding_of,
    splits_of,
)
from fusion.interop.dtensor.stages import Stage, cut
from fusion.interop.dtensor.transfers import RankBuilder
from fusion.passes.simplify import share_equal_nodes
from fusion.runtime.call import Call
from fusion.schedule.layout import Layouts, Strides, memory_order
from fusion.schedule.strided import as_strided, view_base

Placements = tuple[Placement, ...]
_COMBINES: dict[str, Combine] = {
    "sum": "add",
    "avg": "add",
    "product": "mul",
    "min": "minimum",
    "max": "maximum",
}


class Result(NamedTuple):
    value: Node  # as the last stage names it
    shape: Shape
    strides: Strides
    placements: Placements


class Program(NamedTuple):
    inputs: tuple[Node, ...]  # local
    stages: Sequence[Stage]
    results: Mapping[int, Result]  # by their positions in the call's inputs + outputs


def make_program(
    call: Call, placements: Mapping[int, Placements], place: Place, is_fused: bool = True
) -> Program:
    """`call` has the global shapes, and any seed among its inputs.

    `placements` are those of the DTensors, by position. All ranks refuse the same calls.
    """
    graph = share_equal_nodes(call.graph)
    for shares_seed in (False, True):
        localiser = Localiser(place, is_fused)
        inputs = _add_inputs(localiser, graph, placements, place, shares_seed)
        for node in graph.nodes:
            if node not in localiser.natural:
                with blaming(node.statement):
                    localiser.add(node)
        outputs, results = [], {}
        layouts = Layouts({at: facts.strides for at, facts in call.tensors.items()})
        for position, output in enumerate(graph.outputs, start=len(inputs)):
            if output.destination is None:
                results[position] = _result(localiser, output.value, call, layouts, place)
                outputs.append(Output(results[position].value))
            else:
                outputs.append(_in_place(localiser, graph, output, placements, place))
        local = Graph(inputs, tuple(outputs), graph.returns)
        if not graph.draws or _draws_apart(localiser, graph, local, place):
            break
    return Program(inputs, cut(local), results)


def _add_inputs(
    localiser: Localiser,
    graph: Graph,
    placements: Mapping[int, Placements],
    place: Place,
    shares_seed: bool,
) -> tuple[Node, ...]:
    inputs = []
    for position, node in enumerate(graph.inputs):
        build, own = localiser.builder(node), placements.get(position, ())
        _check_placements(position, node, own)
        sharding = sharding_of(own, len(node.shape))
        inputs.append(replace(node, shape=place.local_shape(node.shape, sharding)))
        part = _completed(build, Part(inputs[-1], node.shape, sharding), own)
        if shares_seed and position >= len(graph.inputs) - 2:
            part = part._replace(local=_of_first_rank(build, part.local))
        localiser.define(node, part)
    return tuple(inputs)


def _check_placements(position: int, node: Node, placements: Placements) -> None:
    """Subclasses of these mean other layouts and other reductions."""
    is_inexact = node.dtype.is_floating_point or node.dtype.is_complex
    known = {"sum", "product", *["avg"] * is_inexact, *["min", "max"] * (not node.dtype.is_complex)}
    names = {each.reduce_op for each in placements if type(each) is Partial}
    is_plain = all(type(each) in (Shard, Replicate, Partial) for each in placements)
    if not is_plain or len(names) > 1 or names - known:
        mended = [each if type(each) is Shard else Replicate() for each in placements]
        raise FusionError(
            f"execute_with_dtensors: placements must be Shard, Replicate, or for {node.dtype} "
            f"Partial with one of {', '.join(sorted(known))}; input {position} has "
            f"{list(placements)}. Call redistribute(placements={mended}) on it"
        )


def _completed(build: RankBuilder, part: Part, placements: Placements) -> Part:
    """With the reduction done that `Partial` leaves pending."""
    pending = {at: x.reduce_op for at, x in enumerate(placements) if isinstance(x, Partial)}
    if not pending:
        return part
    (name,), splits, dtype = {*pending.values()}, tuple(pending), part.local.dtype
    is_large = build.is_large(part.shape, part.sharding, dtype, splits)
    own = build.cast(part.local, arithmetic_dtype(dtype)) if name == "avg" else part.local
    total = build.reduced(_COMBINES[name], own, splits, is_large)
    if name == "avg":
        total = build.map("div", total, build.place.parts(splits))
    return part._replace(local=build.cast(total, dtype))


def _of_first_rank(build: RankBuilder, scalar: Node) -> Node:
    for mesh_dim in range(len(build.place.mesh)):
        scalar = build.squeeze(build.narrow(build.stacked(scalar, mesh_dim), 0, 0, 1), (0,))
    return scalar


def _draws_apart(localiser: Localiser, graph: Graph, local: Graph, place: Place) -> bool:
    """Whether each random number is drawn by one rank alone, so that their seeds may differ."""
    live, seed = set(local.nodes), graph.inputs[-2]
    drawn = [
        (node, sharding)
        for (node, sharding), part in localiser.forms.items()
        if node.op == Map("random_bits") and seed in node.operands and part.local in live
    ]
    forms = Counter(node for node, _ in drawn)
    return all(forms[x] == 1 and len(splits_of(own)) == len(place.mesh) for x, own in drawn)


def _result(localiser: Localiser, node: Node, call: Call, layouts: Layouts, place: Place) -> Result:
    """It has the strides of the unsharded result, and its shards lie in that order."""
    local, _, sharding = localiser.natural[node]
    base, strides, view = view_base(node), layouts.new_buffer(node).strides, None
    is_kept = isinstance(base.op, Input) and base.op.position not in call.destinations
    if is_kept and base is not node and isinstance(view_base(local).op, Input):
        given = layouts.input_strides(base)
        view = None if given is None else as_strided(node, given)
    is_product = isinstance(local.op, LibraryCall) and local.op == node.op and local.op.like is None
    if view:
        strides = view.strides
    elif not is_product:  # which is row-major already, and would be copied
        local = localiser.builder(node).apply(Arrange(memory_order(node.shape, [strides])), local)
    return Result(local, node.shape, strides, placements_of(sharding, place))


def _in_place(
    localiser: Localiser,
    graph: Graph,
    output: Output,
    placements: Mapping[int, Placements],
    place: Place,
) -> Output:
    assert output.destination is not None
    name = f"execute_with_dtensors: alias_input (input {output.destination})"
    own, part = placements.get(output.destination, ()), localiser.natural[output.value]
    wanted = localiser.natural[graph.inputs[output.destination]].sharding
    if any(isinstance(each, Partial) for each in own):
        raise FusionError(
            f"{name} must not be Partial; got {list(own)}. "
            f"Call redistribute(placements={list(placements_of(wanted, place))}) on it"
        )
    if route(part.shape, part.sharding, wanted) is None:
        target = Part(part.local, part.shape, wanted)
        rule = "it must be sharded as its new value is, which would otherwise have to be gathered"
        raise refusal(name, rule, target, part.sharding, place)
    return Output(localiser.part(output.value, wanted).local, output.destination)
