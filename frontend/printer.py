"""A graph as text, one node a line."""

from dataclasses import fields

from frontend.dtypes import DATA_TYPES
from frontend.ir import Graph, Map, Node, walk


def format_type(node: Node) -> str:
    return f"{DATA_TYPES[node.dtype].name}{list(node.shape)}"


def format_graph(graph: Graph) -> str:
    names: dict[Node, str] = {}
    lines = []
    for node in walk([*graph.inputs, *graph.nodes]):
        names[node] = f"v{len(names)}"
        arguments = [names[operand] for operand in node.operands]
        if isinstance(node.op, Map):
            callee = node.op.name
        else:
            callee = type(node.op).__name__.lower()
            for field in fields(node.op):
                if (value := getattr(node.op, field.name)) != field.default:
                    arguments.append(f"{field.name}={value}")
        lines.append(f"{names[node]}: {format_type(node)} = {callee}({', '.join(arguments)})")
    for output in graph.outputs:
        into = "" if output.destination is None else f" into input {output.destination}"
        lines.append(f"output {names[output.value]}{into}")
    return "\n".join(lines)
