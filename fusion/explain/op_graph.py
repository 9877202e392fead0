"""Finds the ops that the user called among a kernel's steps, and what flows between them."""

from dataclasses import dataclass
from itertools import product

import networkx as nx
from networkx.utils import UnionFind

from frontend.ir import Input, Map
from fusion.explain.outline import Place
from fusion.schedule.body import Access, Body, Numbering, Step


@dataclass(frozen=True)
class Read:
    place: Place


@dataclass(frozen=True)
class Written:
    place: Place


def op_graph(body: Body) -> nx.DiGraph:
    """Its nodes are `Read`, `Written`, and for each op one of its steps, which has a "name"."""
    graph = _step_graph(body)
    ops = UnionFind()
    complete = {step for step in body.steps if _is_whole_op(step)}
    for step in (step for step in body.steps if step in graph):
        for source in [*graph.predecessors(step)]:
            a, b = ops[source], ops[step]
            if a is b or graph.nodes[a].get("name") != graph.nodes[b]["name"]:
                continue
            if not {a, b} <= complete and _is_only_path(graph, a, b):
                ops.union(a, b)
                kept, dropped = (a, b) if ops[a] is a else (b, a)
                nx.contracted_nodes(graph, kept, dropped, self_loops=False, copy=False)
                if dropped in complete:
                    complete.add(kept)
    return graph


def _step_graph(body: Body) -> nx.DiGraph:
    """Steps that belong to no op pass their sources on."""
    graph, sources = nx.DiGraph(), dict[Step, list[Step | Read]]()
    for step in body.steps:
        found = [source for operand in step.operands for source in sources[operand]]
        match step.op:
            case Access(buffer) | Numbering(counter=Access(buffer)):
                found.append(Read(buffer))
            case Input(position):
                found.append(Read(position))
        sources[step] = [*dict.fromkeys(found)]
        if name := _op_name(step):
            graph.add_node(step, name=name)
            graph.add_edges_from(product(sources[step], [step]))
            sources[step] = [step]
        if isinstance(step.op, Numbering) and step.op.counter:
            graph.add_edges_from(product(sources[step], [Written(step.op.counter.buffer)]))
    for store in body.stores:
        flows, written = sources[store.value], Written(store.access.buffer)
        if not any(isinstance(source, Step) for source in flows):
            name = "copy" if flows else "fill"
            graph.add_node(name, name=name)
            graph.add_edges_from([*product(flows, [name]), (name, written)])
        else:
            graph.add_edges_from(product(flows, [written]))
    return graph


def _op_name(step: Step) -> str:
    """A load at looked-up places is its gather's. Promotion's casts serve several ops at once."""
    if not step.operands or (step.op == Map("cast") and step.origin != "cast"):
        return ""
    return step.operands[0].origin if isinstance(step.op, Access) else step.origin


def _is_whole_op(step: Step) -> bool:
    """Two such steps in a row are two calls, where others may be parts of one."""
    return isinstance(step.op, Map) and step.origin.endswith(step.op.name.removesuffix("_fast"))


def _is_only_path(graph: nx.DiGraph, start: Step, end: Step) -> bool:
    """If there is another, joining the two would make a cycle."""
    return not any(nx.has_path(graph, x, end) for x in graph.successors(start) if x is not end)
