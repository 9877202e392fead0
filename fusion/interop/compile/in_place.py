"""Has a graph write a small part of a large input where it lies, as a cache of keys is updated."""

from torch import fx

from fusion.interop.compile.nodes import aliases, aten, base_of, insert_before, is_write

_VIEW_FOR = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
_UPDATES = {*_VIEW_FOR, aten.index_put.default, aten.scatter.src, aten.scatter.value}


def update_in_place(graph: fx.Graph) -> None:
    """AOTAutograd leaves a changed copy of the whole input, and copies that back at the end."""
    position = {node: at for at, node in enumerate(graph.nodes)}
    visible = {base_of(node) for node in graph.output_node().all_input_nodes}
    for write in [*filter(is_write, graph.nodes)]:
        given, new = write.all_input_nodes[0], write.all_input_nodes[-1]
        if new.target not in _UPDATES or new.args[0] is not given or new in visible:
            continue
        if any(position[x] > position[new] for x in _readers(given) if x is not write):
            continue
        new.append(write)
        new.replace_all_uses_with(given)
        write.replace_all_uses_with(given)
        write.args, position[write] = (given, new), position[new]
        if new.target in _VIEW_FOR:
            part = insert_before(write, _VIEW_FOR[new.target], given, *new.args[2:], **new.kwargs)
            write.args, write.meta["val"] = (part, new.args[1]), part.meta["val"]
            graph.erase_node(new)


def _readers(node: fx.Node) -> list[fx.Node]:
    """Directly or through views."""
    return [x for user in node.users for x in (_readers(user) if aliases(user) else [user])]
