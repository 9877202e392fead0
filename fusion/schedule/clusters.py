"""Sorts writes into clusters that share nothing larger than a scalar, such as a model's layers."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence

from frontend.ir import Node, walk
from fusion.schedule.layout import Buffer
from fusion.schedule.trace import Write

SharedMemory = Collection[tuple[int | None, int | None]]  # (destination, argument) pairs


def clusters(
    writes: Sequence[Write], inputs: Mapping[Node, Buffer], shared: SharedMemory
) -> list[list[Write]]:
    """In order, but overwritten scalars last: any other cluster may need their old values."""
    parents: dict[Hashable, Hashable] = {}  # of nodes, and of arguments' positions

    def root(item: Hashable) -> Hashable:
        while (parent := parents.setdefault(item, item)) != item:
            parents[item] = item = parents[parent]
        return item

    links: list[tuple[Hashable, Hashable]] = [*shared]
    links += [(w.value, w.buffer.argument) for w in writes if w.buffer.argument is not None]
    for node in walk(write.value for write in writes):
        links += [(node, operand) for operand in node.operands if operand.numel > 1]
        if node in inputs:
            links.append((node, inputs[node].argument))
    for a, b in links:
        parents[root(a)] = root(b)
    found = defaultdict(list)
    for write in writes:
        found[root(write.value)].append(write)
    return sorted(found.values(), key=lambda cluster: any(map(_overwrites_a_scalar, cluster)))


def _overwrites_a_scalar(write: Write) -> bool:
    return write.buffer.argument is not None and write.value.numel == 1
