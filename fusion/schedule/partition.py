"""Cuts a graph into kernels.

Only the results of folds, and values as small that follow from them, ever pass between kernels.
Everything else is computed again where it is needed, so no full-size temporary is allocated.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from frontend.ir import Fold, Node, walk
from fusion.schedule.body import Body
from fusion.schedule.layout import Buffer, Layouts
from fusion.schedule.trace import Refusal, Write, trace

# Each offer of a value to a kernel traces that kernel again. These keep planning linear.
MAX_OFFERS = 8
MAX_WRITES = 32

SharedMemory = Collection[tuple[int | None, int | None]]  # (destination, argument) pairs


@dataclass(frozen=True)
class Group:
    body: Body
    why_cut: str = ""  # why it is not part of an earlier kernel


def partition(
    writes: Sequence[Write], inputs: Mapping[Node, Buffer], layouts: Layouts, shared: SharedMemory
) -> list[Group]:
    """Kernels in launch order."""
    if not writes:
        return []
    whole = trace(writes, inputs.get)
    if isinstance(whole, Body):
        return [Group(whole)]

    drafts = _Drafts(inputs, shared)
    fresh = [write for write in writes if write.buffer.argument is None]
    results = {write.value: write for write in fresh}
    for node in _cut_points([write.value for write in writes]):
        drafts.place_cut(results.get(node) or Write(node, layouts.new_buffer(node)))
    for write in fresh:
        if drafts.cuts.get(write.value) != write.buffer:
            drafts.place(write)
    for write in drafts.readers_first([w for w in writes if w.buffer.argument is not None]):
        drafts.place(write)

    # A cut point that only its own kernel uses need not be stored after all.
    needed = {write.buffer for write in writes}
    needed |= {load.buffer for group in drafts.groups for load in group.body.loads}
    groups = []
    for group in drafts.groups:
        stores = tuple(store for store in group.body.stores if store.access.buffer in needed)
        groups.append(replace(group, body=replace(group.body, stores=stores)))
    return groups


class _Drafts:
    """Kernels that grow as each value joins the earliest one that takes it."""

    def __init__(self, inputs: Mapping[Node, Buffer], shared: SharedMemory) -> None:
        self.groups: list[Group] = []
        self.cuts: dict[Node, Buffer] = {}
        self._inputs = inputs
        self._writes: defaultdict[int, list[Write]] = defaultdict(list)
        self._home: dict[Node, int] = {}  # the kernel that computes each cut point
        self._by_size: defaultdict[int, set[int]] = defaultdict(
            set
        )  # kernels, by their values' sizes
        self._last_reader: defaultdict[int | None, int] = defaultdict(int)  # of each destination
        self._destinations: defaultdict[int | None, set[int | None]] = defaultdict(set)
        for destination, argument in shared:
            self._destinations[argument].add(destination)

    def place_cut(self, write: Write) -> None:
        self._home[write.value] = self.place(write)
        self.cuts[write.value] = write.buffer

    def place(self, write: Write) -> int:
        value = write.value
        homes, destinations = self._sources(value)
        earliest = max([self._last_reader[write.buffer.argument], *homes])
        size = value.operands[0].numel if isinstance(value.op, Fold) else value.numel
        later = (at for at in self._by_size[size] if at > earliest and self._has_room(at))
        of_size = sorted(later)[:MAX_OFFERS]
        why_cut = ""
        for position in dict.fromkeys([earliest, *of_size, len(self.groups)]):
            answer = self._offer(write, position)
            if isinstance(answer, Body):
                break
            why_cut = why_cut or answer.reason
        assert isinstance(answer, Body), "one value always fits a kernel of its own"
        if position == len(self.groups):
            self.groups.append(Group(answer, why_cut))
        self.groups[position] = replace(self.groups[position], body=answer)
        self._writes[position].append(write)
        for extent in (size, value.numel):
            self._by_size[extent].add(position)
        for destination in destinations:
            self._last_reader[destination] = max(self._last_reader[destination], position)
        return position

    def readers_first(self, writes: Sequence[Write]) -> Iterator[Write]:
        """Writes in place, each after the others that read its destination.

        In a cycle the one that waits longest for a fold goes first, so that the rest can join it.
        """
        readers: defaultdict[int | None, set[Write]] = defaultdict(set)
        waiting: dict[Write, int] = {}  # each with the last kernel whose results it needs
        for write in writes:
            homes, destinations = self._sources(write.value)
            waiting[write] = max(homes, default=0)
            for destination in destinations - {write.buffer.argument}:
                readers[destination].add(write)
        while waiting:
            free = [w for w in waiting if waiting.keys().isdisjoint(readers[w.buffer.argument])]
            for write in free or [max(waiting, key=waiting.__getitem__)]:
                del waiting[write]
                yield write

    def _sources(self, value: Node) -> tuple[list[int], set[int | None]]:
        """The kernels whose results it needs, and the destinations whose old values it needs."""
        nodes = list(walk([value], self._home.__contains__))
        read = (self._inputs[node].argument for node in nodes if node in self._inputs)
        destinations = set().union(*(self._destinations[argument] for argument in read))
        return [self._home[node] for node in nodes if node in self._home], destinations

    def _offer(self, write: Write, position: int) -> Body | Refusal:
        def buffer_of(node: Node) -> Buffer | None:
            is_elsewhere = self._home.get(node, position) != position
            return self.cuts[node] if is_elsewhere else self._inputs.get(node)

        if not self._has_room(position):
            return Refusal(f"kernel {position} has {MAX_WRITES} values already")
        return trace([*self._writes[position], write], buffer_of)

    def _has_room(self, position: int) -> bool:
        return len(self._writes[position]) < MAX_WRITES


def _cut_points(values: Sequence[Node]) -> list[Node]:
    """Folds, and what follows from each until it is broadcast or meets a later fold's result."""
    level: dict[Node, int] = {}
    small: set[Node] = set()
    chosen: set[Node] = set()
    for node in walk(values):
        is_fold = isinstance(node.op, Fold)
        level[node] = max((level[operand] for operand in node.operands), default=0) + is_fold
        sources = [operand for operand in node.operands if operand in small]
        if is_fold or any(source.numel == node.numel for source in sources):
            small.add(node)
        chosen.update(s for s in sources if s.numel < node.numel or level[s] < level[node])
        if is_fold:
            chosen.add(node)
    return [node for node in level if node in chosen]
