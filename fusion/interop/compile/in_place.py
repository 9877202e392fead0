"""Has a graph write a small part of a large input where it lies, as a cache of keys is updated.

AOTAutograd leaves changed copies of the whole input, and copies the last one back at the end.
"""

from collections.abc import Callable, Container

from torch import fx

from fusion.interop.compile.nodes import (
    aliases,
    aten,
    base_of,
    example,
    insert_before,
    is_write,
    returned_memory,
)

_VIEW_FOR = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
}
_UPDATES = {*_VIEW_FOR, aten.index_put.default, aten.scatter.src, aten.scatter.value}


def update_in_place(graph: fx.Graph, obstacle: Callable[[fx.Node], str]) -> None:
    visible = returned_memory(graph)
    for last in [*filter(is_write, graph.nodes)]:
        given, updates = last.all_input_nodes[0], [last.all_input_nodes[-1]]
        while updates[-1].target in _UPDATES:
            updates.append(updates[-1].all_input_nodes[0])
        if updates.pop() is not given or not updates:
            continue
        for update in reversed(updates):
            if not _can_overwrite(given, update, last, visible):
                break
            update.replace_all_uses_with(given)
            _write(given, update, obstacle)
        else:
            last.replace_all_uses_with(given)
            graph.erase_node(last)
    graph.eliminate_dead_code()


def _can_overwrite(
    given: fx.Node, update: fx.Node, last: fx.Node, visible: Container[fx.Node]
) -> bool:
    """Later views of the update were traced for its strides."""
    is_laid_out_alike = str(example(given).stride()) == str(example(update).stride())
    is_viewed = any(map(aliases, update.users))
    is_needed_later = any(x > update for x in _readers(given) if x is not last)
    return update not in visible and not is_needed_later and (is_laid_out_alike or not is_viewed)


def _write(destination: fx.Node, value: fx.Node, obstacle: Callable[[fx.Node], str]) -> None:
    """Into the innermost view that changes."""
    place = value.next
    while value.target in _UPDATES and _is_same_view(old := value.all_input_nodes[0], destination):
        if value.target in _VIEW_FOR:
            options = value.args[2:]
            destination = insert_before(
                place, _VIEW_FOR[value.target], old, *options, **value.kwargs
            )
            value = value.args[1]  # type: ignore[assignment]
        elif value.target is aten.index_put.default and obstacle(value):
            insert_before(place, aten.index_put_.default, *value.args, **value.kwargs)
            return
        else:
            destination = old
            break
    insert_before(place, aten.copy_.default, destination, value)


def _is_same_view(a: fx.Node, b: fx.Node) -> bool:
    layouts = {str((x.shape, x.stride(), x.storage_offset())) for x in example([a, b])}
    return base_of(a) is base_of(b) and len(layouts) == 1


def _readers(node: fx.Node) -> list[fx.Node]:
    """Directly or through views."""
    return [x for user in node.users for x in (_readers(user) if aliases(user) else [user])]
