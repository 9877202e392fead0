"""The compiler from end to end: a checked call in, a plan of kernels out."""

from frontend.errors import FusionError
from frontend.ir import Graph
from fusion.codegen.emitter import emit
from fusion.passes.decode import decode_inputs
from fusion.passes.order import lower_order_statistics
from fusion.passes.simplify import share_equal_nodes, simplify
from fusion.passes.split import split_reductions
from fusion.runtime.call import Call
from fusion.runtime.plan import MAX_PARAMETERS, Kernel, Plan
from fusion.schedule.cards import Card
from fusion.schedule.hazards import Overlaps, reads_what_it_writes, stage_unsafe_writes
from fusion.schedule.layout import VECTOR_BYTES, Buffer, Layouts
from fusion.schedule.partition import Group, partition
from fusion.schedule.scheduler import choose_nest
from fusion.schedule.trace import Write


def make_plan(call: Call, overlaps: Overlaps, card: Card) -> Plan:
    strides = {position: facts.strides for position, facts in call.tensors.items()}
    graph = split_reductions(_lower(call, overlaps), strides, card)
    layouts = Layouts(strides)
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
        Write(
            out.value,
            layouts.new_buffer(out.value)
            if out.destination is None
            else arguments[out.destination],
        )
        for out in graph.outputs
    ]
    inputs = {graph.inputs[position]: buffer for position, buffer in arguments.items()}
    groups = partition([write for write in writes if write.value.numel], inputs, layouts, overlaps)
    kernels = [_kernel(group, overlaps, card) for group in stage_unsafe_writes(groups, overlaps)]
    places: list[int | Buffer] = [*range(len(graph.inputs)), *(write.buffer for write in writes)]
    return Plan(kernels, tuple(places[at] for at in graph.returns), card)


def _lower(call: Call, overlaps: Overlaps) -> Graph:
    graph = decode_inputs(
        call.graph_for(overlaps),
        by_value=set(range(len(call.names))) - call.tensors.keys(),
        conjugated={position for position, facts in call.tensors.items() if facts.is_conj},
        negated={position for position, facts in call.tensors.items() if facts.is_neg},
    )
    return share_equal_nodes(lower_order_statistics(simplify(graph)))


def _kernel(group: Group, overlaps: Overlaps, card: Card) -> Kernel:
    nest = choose_nest(group.body, card)
    code, sources = emit(group.body, nest, reads_what_it_writes(group.body, overlaps))
    if len(sources) > MAX_PARAMETERS:
        raise FusionError(
            f"execute: a kernel takes at most {MAX_PARAMETERS} tensors, scalars and strides; "
            f"{code.name} needs {len(sources)}. Split the definition"
        )
    return Kernel(code, sources, group.body, nest, group.why_cut, card)
