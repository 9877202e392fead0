"""The compiler from end to end: a checked call in, a plan of kernels out."""

from collections.abc import Callable
from dataclasses import replace

from frontend.errors import FusionError
from frontend.ir import (
    ArgExtreme,
    Arrange,
    Graph,
    Kth,
    LibraryCall,
    Median,
    Node,
    Overwrite,
    Quantile,
    Top,
)
from fusion.codegen.emitter import emit
from fusion.passes.cheapen import cheapen
from fusion.passes.decode import decode_inputs
from fusion.passes.library import return_views_of_results, store_library_operands
from fusion.passes.nest_folds import nest_folds
from fusion.passes.order import lower_order_statistics
from fusion.passes.overwrites import lower_overwrites
from fusion.passes.respell import respell
from fusion.passes.simplify import share_equal_nodes, simplify
from fusion.runtime.call import Call
from fusion.runtime.collector import collector_paused
from fusion.runtime.plan import MAX_PARAMETERS, Kernel, Plan
from fusion.schedule import classes
from fusion.schedule.cards import Card
from fusion.schedule.hazards import Overlaps, defer_unsafe_writes, overwritten_loads
from fusion.schedule.layout import VECTOR_BYTES, Buffer, Layouts
from fusion.schedule.partition import partition
from fusion.schedule.scatters import in_place, is_over_its_base
from fusion.schedule.scheduler import LibraryStage, Schedulable, Stage
from fusion.schedule.strided import view_base
from fusion.schedule.tiles import Tiles
from fusion.schedule.trace import Write
from fusion.schedule.visits import must_be_stored

Tuner = Callable[[Schedulable], Tiles]


@collector_paused()
def make_plan(call: Call, overlaps: Overlaps, card: Card, tuner: Tuner | None = None) -> Plan:
    card = replace(card, shares_kernels=classes.is_small(call.graph))
    strides = {position: facts.strides for position, facts in call.tensors.items()}
    layouts = Layouts(strides)
    graph, views = return_views_of_results(_lower(call, overlaps, layouts, card), layouts)
    arguments = {
        position: Buffer(
            facts.dtype,
            facts.shape,
            facts.strides,
            alignment=facts.misalignment & -facts.misalignment or VECTOR_BYTES,
            argument=position,
        )
        for position, facts in call.tensors.items()
    }
    writes = [
        _new_result(out.value, graph, layouts)
        if out.destination is None
        else Write(out.value, arguments[out.destination])
        for out in graph.outputs
    ]
    inputs = {graph.inputs[position]: buffer for position, buffer in arguments.items()}
    changed = {argument for _, argument in overlaps}
    unchanged = {node: buffer for node, buffer in inputs.items() if buffer.argument not in changed}
    early, last = list[Write](), list[Stage]()
    for write in (write for write in writes if write.value.numel):
        if is_over_its_base(write, inputs):
            needs, scatter = in_place(write, unchanged, layouts, card)
            early, last = early + needs, last + scatter
        else:
            early.append(write)
    stages: list[Stage | LibraryStage] = []
    for group in partition(early, inputs, layouts, overlaps, card):
        if isinstance(group, LibraryStage):
            stages.append(group)
            continue
        content = group.content
        tiles = tuner(content) if tuner and content.can_be_timed else None
        first, *rest = content.stages(tiles) if tiles else content.default_stages
        stages += [replace(first, why_cut=group.why_cut), *rest]
    stages = [*defer_unsafe_writes(stages, overlaps, card), *last]
    steps = [make_kernel(s, overlaps, card) if isinstance(s, Stage) else s for s in stages]
    places: list[int | Buffer] = [*range(len(graph.inputs)), *(write.buffer for write in writes)]
    viewed = {write.buffer: views[write.value] for write in writes if write.value in views}
    return Plan(steps, tuple(places[at] for at in graph.returns), viewed, card, call.names)


def _new_result(value: Node, graph: Graph, layouts: Layouts) -> Write:
    """An order that was asked for moves into the buffer, where later kernels can read it too."""
    buffer = layouts.new_buffer(value)
    if type(value.op) is Arrange and not isinstance(view_base(*value.operands).op, LibraryCall):
        (arranged,) = value.operands
        is_free = not (must_be_stored(arranged) or graph.has(LibraryCall))
        if is_free or layouts.new_buffer(arranged).strides == buffer.strides:
            return Write(arranged, buffer)
    return Write(value, buffer)


def _lower(call: Call, overlaps: Overlaps, layouts: Layouts, card: Card) -> Graph:
    graph = decode_inputs(
        call.graph_for(overlaps),
        by_value=set(range(len(call.names))) - call.tensors.keys(),
        conjugated={position for position, facts in call.tensors.items() if facts.is_conj},
        negated={position for position, facts in call.tensors.items() if facts.is_neg},
    )
    graph = cheapen(nest_folds(simplify(graph)))
    if graph.has(Overwrite):
        graph = share_equal_nodes(lower_overwrites(graph))
    if graph.has(Median, Kth, Quantile, Top, ArgExtreme):
        graph = share_equal_nodes(lower_order_statistics(graph, layouts))
    if graph.has(LibraryCall):
        graph = share_equal_nodes(store_library_operands(graph, layouts))
    return respell(graph, card.capability)


def make_kernel(stage: Stage, overlaps: Overlaps, card: Card) -> Kernel:
    code, sources = emit(stage.body, stage.nest, overwritten_loads(stage.body, overlaps))
    if len(sources) > MAX_PARAMETERS:
        raise FusionError(
            f"execute: a kernel takes at most {MAX_PARAMETERS} tensors, scalars and strides; "
            f"{code.name} needs {len(sources)}. Split the definition"
        )
    return Kernel(code, sources, stage.body, stage.nest, stage.why_cut, card)
