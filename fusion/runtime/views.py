"""Results that are views of an input: they share its memory and cost no kernel."""

from collections.abc import Mapping
from dataclasses import replace

from frontend.ir import Graph, Input, Node, Output
from fusion.runtime.facts import TensorFacts
from fusion.schedule.strided import Strided, as_strided, view_base

Views = list[tuple[int, Strided, list[int]]]  # each with its input, and its places in the results


def split_off_views(graph: Graph, unchanged: Mapping[int, TensorFacts]) -> tuple[Graph, Views]:
    """Drop the outputs that are views of these inputs. The graph returns the inputs instead."""
    first = len(graph.inputs)
    outputs: list[Output] = []
    moved: dict[int, int] = {}
    views: Views = []
    for position, output in enumerate(graph.outputs, start=first):
        if output.destination is None and (view := _as_view(output.value, unchanged)):
            moved[position] = view[0]
            views.append(
                (*view, [place for place, at in enumerate(graph.returns) if at == position])
            )
        else:
            moved[position] = first + len(outputs)
            outputs.append(output)
    if not views:
        return graph, views
    returns = tuple(moved.get(at, at) for at in graph.returns)
    return replace(graph, outputs=tuple(outputs), returns=returns), views


def _as_view(node: Node, inputs: Mapping[int, TensorFacts]) -> tuple[int, Strided] | None:
    base = view_base(node)
    if base is node or not isinstance(base.op, Input) or base.op.position not in inputs:
        return None
    view = as_strided(node, inputs[base.op.position].strides)
    return (base.op.position, view) if view else None
