"""Groups of values, which grow as each value joins the one where it costs least."""

import math
from bisect import bisect, bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from heapq import merge
from itertools import groupby, islice

from frontend.ir import Cat, Fold, LibraryCall, Node, Overwrite, Scatter, walk
from fusion.schedule.cards import Card
from fusion.schedule.clusters import SharedMemory
from fusion.schedule.code_size import MAX_INSTRUCTIONS, code_size
from fusion.schedule.cost import LAUNCH, arithmetic, cost
from fusion.schedule.layout import Buffer
from fusion.schedule.scatters import scattered
from fusion.schedule.scheduler import LibraryStage, Schedulable, prepare
from fusion.schedule.seams import Seam
from fusion.schedule.strided import Strided, as_strided, view_base
from fusion.schedule.trace import Write, trace
from fusion.schedule.views import cat_corners
from fusion.schedule.visits import BufferOf, Refusal

# Each offer of a value to a group traces that group again. These keep planning linear.
MAX_OFFERS = 8
MAX_WRITES = 32
# The cost model is no finer than this, so a plan within it of the floor or of another stands.
COST_MARGIN = 1.15
COST_TIE = 0.5  # µs, within which a value stays in the earlier of two kernels
NO_ROOM = Refusal(f"a kernel of a graph this large computes at most {MAX_WRITES} results")


@dataclass(frozen=True)
class Group:
    content: Schedulable
    why_cut: str = ""  # why it is not part of an earlier one

    @cached_property
    def cost(self) -> float:
        return cost(self.content.default_stages, self.content.card)


def group_of(
    writes: Sequence[Write], buffer_of: BufferOf, card: Card, limited: bool = True
) -> Group | Refusal:
    body = trace(writes, buffer_of, limited)
    content = body if isinstance(body, Refusal) else prepare(body, card, limited)
    if isinstance(content, Refusal):
        return content
    if limited and max(map(code_size, content.default_stages)) > MAX_INSTRUCTIONS:
        return Refusal("one kernel would take too long to compile", is_full=True)
    return Group(content)


def in_slices(write: Write) -> list[Write]:
    """A cat into new memory is a store of each operand."""
    node = write.value
    if not isinstance(node.op, Cat) or write.buffer.argument is not None:
        return [write]
    return [
        Write(x, write.buffer, at) for x, at in zip(node.operands, cat_corners(node), strict=True)
    ]


def group_in_pieces(
    writes: Sequence[Write], seams: Mapping[Node, Seam], buffer_of: BufferOf, card: Card
) -> Group | None:
    """If some have seams, and all the pieces fit one kernel.

    Callers prefer it at any cost, as the model sees neither narrow accesses nor long functions.
    """
    pieces = [piece for write in writes for piece in _in_pieces(write, seams)]
    group = group_of(pieces, buffer_of, card) if len(pieces) > len(writes) else None
    return group if isinstance(group, Group) else None


def _in_pieces(write: Write, seams: Mapping[Node, Seam]) -> list[Write]:
    seam = seams.get(write.value)
    if not seam or write.buffer.argument is not None:
        return [write]
    return [replace(write, piece=(seam, turn)) for turn in range(seam.count)]


class Drafts:
    def __init__(
        self,
        inputs: Mapping[Node, Buffer],
        shared: SharedMemory,
        seams: Mapping[Node, Seam],
        card: Card,
    ) -> None:
        self.groups: list[Group | LibraryStage] = []
        self.cuts: dict[Node, Buffer] = {}
        self.inputs, self._seams, self._card = inputs, seams, card
        self._calls: dict[Hashable, int] = {}  # the place of each call of torch among the groups
        self._writes: defaultdict[int, list[Write]] = defaultdict(list)
        self._reserved = 0
        self._home: dict[Node, int] = {}  # the last group that computes each cut point
        self._by_size: defaultdict[int, list[int]] = defaultdict(list)  # groups, by their values
        self._full: set[int] = set()
        self._position_of: dict[Write, int] = {}
        self._batch_limit = NO_ROOM.reason  # why batches are no longer than they are
        self._model_cost = 0.0  # of the last large group that grew one value at a time
        self.just_filled = 0  # the values in the group that the last one was first to go beyond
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
            self._home[node] = self.place(write)
        self.cuts[node] = write.buffer

    def mark_stored(self, cut: Write, slices: Sequence[Write]) -> None:
        self._home[cut.value] = max(self._position_of[each] for each in slices)
        self.cuts[cut.value] = cut.buffer

    def place_together(self, writes: Sequence[Write], cuts: Sequence[Write]) -> bool:
        """In a new group, if that repeats little work or costs as much as one that was grown."""
        position = len(self.groups)
        group = group_of(writes, self._buffers_for(position), self._card)
        if isinstance(group, Refusal):
            self._batch_limit = group.reason
            return False
        nodes = walk((write.value for write in writes), self._home.__contains__)
        needed = sum(node.numel for node in nodes)
        repeats = sum(map(arithmetic, group.content.default_stages)) > 2 * needed
        if repeats and group.cost > COST_MARGIN * self._model_cost:
            return False
        why_cut = self._batch_limit if position else ""
        self._commit(position, replace(group, why_cut=why_cut), writes, self._overwritten(nodes))
        for cut in cuts:
            self.mark_stored(cut, [cut])
        return True

    def place(self, write: Write, first: int = 0) -> int:
        value = write.value
        homes, destinations = self._sources(value)
        earliest = max([first, self._last_reader[write.buffer.argument], *homes])
        alike = (self._by_size[size] for size in self._sizes(value, _grid_size(value)))
        later = (at for at, _ in groupby(merge(*(_after(earliest, each) for each in alike))))
        roomy = (at for at in later if at not in self._full and self._has_room(at))
        offers = [earliest, *islice(roomy, MAX_OFFERS)] if earliest < len(self.groups) else []
        position, group = self._cheapest(write, offers)
        if first and not offers:
            group = replace(group, why_cut=f"{value.origin} writes over a finished copy")
        self.just_filled = 0
        if position == len(self.groups) > 0 and isinstance(last := self.groups[-1], Group):
            self.just_filled, self._model_cost = len(self._writes[position - 1]), last.cost
        self._commit(position, group, [write], destinations)
        return position

    def readers_first(self, writes: Sequence[Write]) -> Iterator[Write]:
        """Writes in place, each after the others that read its destination.

        In a cycle the one that waits longest for a fold goes first, so that the rest can join it.
        """
        readers: defaultdict[int | None, set[Write]] = defaultdict(set)
        waiting: dict[Write, int] = {}  # each with the last group whose results it needs
        reads: dict[Write, set[int | None]] = {}
        for write in writes:
            homes, reads[write] = self._sources(write.value)
            waiting[write] = max(homes, default=0)
            for destination in reads[write] - {write.buffer.argument}:
                readers[destination].add(write)
        by_destination = {write.buffer.argument: write for write in writes}
        free = deque(write for write in writes if not readers[write.buffer.argument])
        latest_first = iter(sorted(waiting, key=waiting.__getitem__, reverse=True))
        while waiting:
            write = free.popleft() if free else next(latest_first)
            if waiting.pop(write, None) is not None:
                yield write
                for destination in reads[write] & by_destination.keys():
                    readers[destination].discard(write)
                    if not readers[destination]:
                        free.append(by_destination[destination])

    def _commit(
        self, position: int, group: Group, writes: Sequence[Write], read: set[int | None]
    ) -> None:
        """`read` has the destinations whose old values the writes need."""
        self.groups[position : position + 1] = [group]
        self._writes[position] += writes
        self._position_of |= dict.fromkeys(writes, position)
        self._reserved -= len(writes)
        values = (write.value for write in writes)
        for size in {size for x in values for size in self._sizes(x, _grid_size(x), x.numel)}:
            alike = self._by_size[size]
            alike[bisect_left(alike, position) : bisect(alike, position)] = [position]
        for destination in read:
            self._last_reader[destination] = max(self._last_reader[destination], position)

    def _sizes(self, value: Node, *whole: int) -> set[int]:
        """These, and what they are for one piece of the value."""
        count = self._seams[value].count if value in self._seams else 1
        return {*whole, *(size // count for size in whole)}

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

        @cache
        def alone() -> Group:
            group = self._offer(write, len(self.groups))
            assert isinstance(group, Group), "one value always fits a kernel of its own"
            return group

        best, least, reasons = None, math.inf, []
        for position in offers:
            if least <= 0:
                break
            if isinstance(old := self.groups[position], LibraryStage):
                reasons.append(f"comes after torch's {old.call.name}")
            elif isinstance(answer := self._offer(write, position), Refusal):
                reasons.append(answer.reason)
                self._full.update([position] * answer.is_full)
            elif (added := answer.cost - old.cost) < LAUNCH or added < alone().cost:
                if added < least:
                    best, least = (position, replace(answer, why_cut=old.why_cut)), added - COST_TIE
            else:
                reasons.append(
                    f"{write.value.origin} would add about {added:.1f} µs to an earlier kernel, "
                    f"and takes {alone().cost:.1f} µs in its own"
                )
        return best or (len(self.groups), replace(alone(), why_cut=next(iter(reasons), "")))

    def _sources(self, value: Node) -> tuple[list[int], set[int | None]]:
        """The groups whose results it needs, and the destinations whose old values it needs."""
        nodes = walk([value], self._home.__contains__)
        return [self._home[node] for node in nodes if node in self._home], self._overwritten(nodes)

    def _overwritten(self, nodes: Sequence[Node]) -> set[int | None]:
        read = (self.inputs[node].argument for node in nodes if node in self.inputs)
        return set().union(*(self._destinations[argument] for argument in read))

    def _buffers_for(self, position: int) -> BufferOf:
        def buffer_of(node: Node) -> Buffer | None:
            is_elsewhere = self._home.get(node, position) != position
            return self.cuts[node] if is_elsewhere else self.inputs.get(node)

        return buffer_of

    def _offer(self, write: Write, position: int) -> Group | Refusal:
        if not self._has_room(position):
            return NO_ROOM
        writes, buffer_of = [*self._writes[position], write], self._buffers_for(position)
        in_pieces = group_in_pieces(writes, self._seams, buffer_of, self._card)
        return in_pieces or group_of(writes, buffer_of, self._card, limited=len(writes) > 1)

    def _has_room(self, position: int) -> bool:
        return len(self._writes[position]) + max(self._reserved, 1) <= MAX_WRITES


def _grid_size(value: Node) -> int:
    """Of the kernel that computes it."""
    return value.operands[0].numel if isinstance(value.op, Fold | Scatter) else value.numel


def _after(position: int, positions: Sequence[int]) -> Iterator[int]:
    return (positions[at] for at in range(bisect(positions, position), len(positions)))
