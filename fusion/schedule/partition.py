"""Cuts a graph into kernels.

Only the results of folds, and values as small that follow from them, ever pass between kernels.
Everything else is computed again where it is needed, so no full-size temporary is allocated.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace

from frontend.ir import Fold, Node, walk
from fusion.schedule.body import Body
from fusion.schedule.layout import Buffer, Layouts
from fusion.schedule.trace import BufferOf, Write, trace

# A value is offered to this many of the kernels that could take it, so that planning stays fast.
MAX_OFFERS = 8


@dataclass(frozen=True)
class Group:
    body: Body
    why_cut: str = ""  # why it is not part of an earlier kernel


@dataclass
class _Draft:
    why_cut: str
    writes: list[Write] = field(default_factory=list)
    reads: set[Node] = field(default_factory=set)


def partition(
    writes: Sequence[Write],
    inputs: Mapping[Node, Buffer],
    layouts: Layouts,
    overlaps: Container[tuple[int | None, int | None]],
) -> list[Group]:
    """Kernels in launch order. `overlaps` holds (destination, argument) pairs that share memory."""
    if not writes:
        return []
    whole = trace(writes, inputs.get)
    if isinstance(whole, Body):
        return [Group(whole)]

    fresh = {write.value: write for write in writes if write.buffer.argument is None}
    cuts = {
        node: fresh.get(node) or Write(node, layouts.new_buffer(node))
        for node in _cut_points([write.value for write in writes])
    }
    home: dict[Node, int] = {}  # the draft that computes each cut point
    drafts: list[_Draft] = []
    bodies: dict[int, Body] = {}

    def buffers_for(position: int) -> BufferOf:
        def buffer_of(node: Node) -> Buffer | None:
            return cuts[node].buffer if home.get(node, position) != position else inputs.get(node)

        return buffer_of

    def place(write: Write) -> int:
        reads = {n for n in walk([write.value], home.__contains__) if n in home or n in inputs}
        earliest = max((home[node] for node in reads if node in home), default=0)
        if (destination := write.buffer.argument) is not None:
            for position in range(earliest, len(drafts)):
                read = (inputs[node].argument for node in drafts[position].reads if node in inputs)
                if any((destination, argument) in overlaps for argument in read):
                    earliest = position  # the old value is needed until then
        why_cut = ""
        for position in [*range(earliest, len(drafts))[:MAX_OFFERS], len(drafts)]:
            if position == len(drafts):
                drafts.append(_Draft(why_cut))
            answer = trace([*drafts[position].writes, write], buffers_for(position))
            if isinstance(answer, Body):
                break
            why_cut = why_cut or answer.reason
        assert isinstance(answer, Body), "one value always fits a kernel of its own"
        drafts[position].writes.append(write)
        bodies[position] = answer
        drafts[position].reads |= reads
        return position

    for node, write in cuts.items():
        home[node] = place(write)
    for write in sorted(writes, key=lambda write: write.buffer.argument is not None):
        if cuts.get(write.value) != write:
            place(write)

    # A cut point that only its own kernel uses need not be stored after all.
    needed = {write.buffer for write in writes}
    needed |= {load.buffer for body in bodies.values() for load in body.loads}
    groups = []
    for draft, body in zip(drafts, bodies.values(), strict=True):
        stores = tuple(store for store in body.stores if store.access.buffer in needed)
        groups.append(Group(replace(body, stores=stores), draft.why_cut))
    return groups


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
