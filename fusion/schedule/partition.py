"""Cuts a graph into groups, each of which the scheduler takes as one body."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from frontend.ir import Cat, Fold, LibraryCall, Node, Overwrite, Scatter, walk
from fusion.schedule.cards import Card
from fusion.schedule.clusters import SharedMemory, clusters
from fusion.schedule.cost import cost, least_cost
from fusion.schedule.cuts import cut_points
from fusion.schedule.layout import Buffer, Layouts
from fusion.schedule.scatters import scattered
from fusion.schedule.scheduler import LibraryStage, Schedulable, prepare
from fusion.schedule.strided import Strided, as_strided, view_base
from fusion.schedule.trace import Write, trace
from fusion.schedule.views import cat_corners
from fusion.schedule.visits import BufferOf, Refusal, must_be_stored

# Each offer of a value to a group traces that group again. These keep planning linear.
MAX_OFFERS = 8
MAX_WRITES = 32
# The cost model is no finer than this, so a plan within it of the floor or of another stands.
COST_MARGIN = 1.15
COST_TIE = 0.5  # µs, within which a value stays in the earlier of two kernels


@dataclass(frozen=True)
class Group:
    content: Schedulable
    why_cut: str = ""  # why it is not part of an earlier one

    @cached_property
    def cost(self) -> float:
        return cost(self.content.stages(), self.content.card)


def partition(
    writes: Sequence[Write],
    inputs: Mapping[Node, Buffer],
    layouts: Layouts,
    shared: SharedMemory,
    card: Card,
) -> list[Group | LibraryStage]:
    """In launch order: the whole graph, unless it does not fit one kernel or cuts are cheaper."""
    if not writes:
        return []
    sliced = [piece for write in writes for piece in _in_slices(write)]
    ways = [writes, sliced] if len(sliced) > len(writes) else [writes]
    wholes = [g for way in ways if isinstance(g := _group(way, inputs.get, card), Group)]
    whole = min(wholes[::-1], key=lambda group: group.cost, default=None)
    if whole and whole.cost <= COST_MARGIN * least_cost(whole.content.body, card):
        return [whole]
    groups = _greedy(clusters(sliced, inputs, shared), _Drafts(inputs, shared, card), layouts)
    is_better = whole and whole.cost <= COST_MARGIN * sum(
        g.cost for g in groups if isinstance(g, Group)
    )
    return [whole] if whole and is_better else groups


def _group(
    writes: Sequence[Write], buffer_of: BufferOf, card: Card, limited: bool = True
) -> Group | Refusal:
    body = trace(writes, buffer_of, limited)
    content = body if isinstance(body, Refusal) else prepare(body, card, limited)
    return content if isinstance(content, Refusal) else Group(content)


def _in_slices(write: Write) -> list[Write]:
    """A cat into new memory is a store of each operand."""
    node = write.value
    if not isinstance(node.op, Cat) or write.buffer.argument is not None:
        return [write]
    return [
        Write(x, write.buffer, at) for x, at in zip(node.operands, cat_corners(node), strict=True)
    ]


def _greedy(
    clustered: Sequence[Sequence[Write]], drafts: "_Drafts", layouts: Layouts
) -> list[Group | LibraryStage]:
    writes = [write for cluster in clustered for write in cluster]
    results = {w.value: w for w in writes if w.buffer.argument is None and w.corner is None}
    points = set(cut_points([write.value for write in writes])) - drafts.inputs.keys()
    for cluster in clustered:
        needs = walk((write.value for write in cluster), drafts.cuts.__contains__)
        cuts = [node for node in needs if node in points and node not in drafts.cuts]
        drafts.reserve(len(cuts) + len(cluster))
        for node in cuts:
            drafts.place_cut(results.get(node) or Write(node, layouts.new_buffer(node)))
        for write in cluster:
            if write.buffer.argument is None and drafts.cuts.get(write.value) != write.buffer:
                drafts.place(write)
        for write in drafts.readers_first([w for w in cluster if w.buffer.argument is not None]):
            drafts.place(write)

    # A cut point that only its own kernel uses need not be stored after all.
    needed = {write.buffer for write in writes}
    groups: list[Group | LibraryStage] = []
    for group in reversed(drafts.groups):
        if isinstance(group, LibraryStage):
            groups.append(group)
            needed |= {*group.reads}
            continue
        body, card = group.content.body, group.content.card
        if stores := tuple(store for store in body.stores if store.access.buffer in needed):
            content = prepare(replace(body, stores=stores), card, limited=False)
            content = content if isinstance(content, Schedulable) else group.content
            groups.append(replace(group, content=content))
            needed |= {load.buffer for load in content.body.loads}
    return groups[::-1]


class _Drafts:
    """Groups that grow as each value joins the one where it costs least."""

    def __init__(self, inputs: Mapping[Node, Buffer], shared: SharedMemory, card: Card) -> None:
        self.groups: list[Group | LibraryStage] = []
        self.cuts: dict[Node, Buffer] = {}
        self.inputs, self._card = inputs, card
        self._calls: dict[Hashable, int] = {}  # the place of each call of torch among the groups
        self._writes: defaultdict[int, list[Write]] = defaultdict(list)
        self._reserved = 0
        self._home: dict[Node, int] = {}  # the last group that computes each cut point
        self._by_size: defaultdict[int, set[int]] = defaultdict(set)  # groups, by their values
        self._last_reader: defaultdict[int | None, int] = defaultdict(int)  # of each destination
        self._destinations: defaultdict[int | None, set[int | None]] = defaultdict(set)
        for destination, argument in shared:
            self._destinations[argument].add(destination)

    def reserve(self, count: int) -> None:
        """The next few values start only in a group with room for them all."""
        self._reserved = count if count <= MAX_WRITES // 2 else 0

    def place_cut(self, write: Write) -> None:
        node = write.value
        if isinstance(node.op, LibraryCall):
            self._home[node] = self._place_library_call(node, node.op, write.buffer)
        elif isinstance(node.op, Overwrite):
            copied = self.place(Write(node.operands[0], write.buffer))
            self._home[node] = self.place(scattered(write), first=copied + 1)
        else:
            pieces = _in_slices(write) if must_be_stored(node) else [write]
            self._home[node] = max([self.place(piece) for piece in pieces])
        self.cuts[node] = write.buffer

    def place(self, write: Write, first: int = 0) -> int:
        value = write.value
        homes, destinations = self._sources(value)
        earliest = max([first, self._last_reader[write.buffer.argument], *homes])
        size = value.operands[0].numel if isinstance(value.op, Fold | Scatter) else value.numel
        later = (at for at in self._by_size[size] if at > earliest and self._has_room(at))
        offers = [earliest, *sorted(later)[:MAX_OFFERS]] if earliest < len(self.groups) else []
        position, group = self._cheapest(write, offers)
        if first and not offers:
            group = replace(group, why_cut=f"{value.origin} writes over a finished copy")
        self.groups[position : position + 1] = [group]
        self._writes[position].append(write)
        self._reserved -= 1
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
        waiting: dict[Write, int] = {}  # each with the last group whose results it needs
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

    def _place_library_call(self, node: Node, call: LibraryCall, result: Buffer) -> int:
        position = self._calls.setdefault(call.shared_by(node), len(self.groups))
        if position == len(self.groups):
            self.groups.append(LibraryStage(call, tuple(map(self._in_memory, node.operands)), {}))
        stage = self.groups[position]
        assert isinstance(stage, LibraryStage)
        self.groups[position] = replace(stage, results={**stage.results, call.result: result})
        return position

    def _in_memory(self, node: Node) -> tuple[Buffer, Strided]:
        base = view_base(node)
        nothing = Buffer(node.dtype, node.shape, (0,) * len(node.shape))
        buffer = self.inputs.get(base) or self.cuts[base] if node.numel else nothing
        view = as_strided(node, buffer.strides)
        assert view, "lowering stores the operands that no strides describe"
        return buffer, view

    def _cheapest(self, write: Write, offers: Sequence[int]) -> tuple[int, Group]:
        """Where the value adds least to the cost, and what that group becomes."""
        alone = self._offer(write, len(self.groups))
        assert isinstance(alone, Group), "one value always fits a kernel of its own"
        best, least, reasons = (len(self.groups), alone), alone.cost, []
        for position in offers:
            if isinstance(old := self.groups[position], LibraryStage):
                reasons.append(f"comes after torch's {old.call.name}")
            elif isinstance(answer := self._offer(write, position), Refusal):
                reasons.append(answer.reason)
            elif (added := answer.cost - old.cost) < least:
                best, least = (position, replace(answer, why_cut=old.why_cut)), added - COST_TIE
            else:
                reasons.append(
                    f"{write.value.origin} would add about {added:.1f} µs to an earlier kernel, "
                    f"and takes {alone.cost:.1f} µs in its own"
                )
        return (
            (best[0], replace(alone, why_cut=reasons[0])) if best[1] is alone and reasons else best
        )

    def _sources(self, value: Node) -> tuple[list[int], set[int | None]]:
        """The groups whose results it needs, and the destinations whose old values it needs."""
        nodes = list(walk([value], self._home.__contains__))
        read = (self.inputs[node].argument for node in nodes if node in self.inputs)
        destinations = set().union(*(self._destinations[argument] for argument in read))
        return [self._home[node] for node in nodes if node in self._home], destinations

    def _offer(self, write: Write, position: int) -> Group | Refusal:
        def buffer_of(node: Node) -> Buffer | None:
            is_elsewhere = self._home.get(node, position) != position
            return self.cuts[node] if is_elsewhere else self.inputs.get(node)

        if not self._has_room(position):
            return Refusal(f"a kernel of a graph this large computes at most {MAX_WRITES} results")
        others = self._writes[position]
        return _group([*others, write], buffer_of, self._card, limited=bool(others))

    def _has_room(self, position: int) -> bool:
        return len(self._writes[position]) + max(self._reserved, 1) <= MAX_WRITES
