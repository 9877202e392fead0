"""Cuts a graph into groups, each of which the scheduler takes as one body."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, takewhile
from typing import NamedTuple

from frontend.ir import Cat, Node, walk
from fusion.schedule.cards import Card
from fusion.schedule.clusters import SharedMemory, clusters
from fusion.schedule.cost import LAUNCH, least_cost
from fusion.schedule.cuts import cut_points
from fusion.schedule.drafts import (
    COST_MARGIN,
    MAX_WRITES,
    Drafts,
    Group,
    group_in_pieces,
    group_of,
    in_slices,
)
from fusion.schedule.layout import Buffer, Layouts
from fusion.schedule.scheduler import LibraryStage, Schedulable, prepare
from fusion.schedule.seams import find_seams
from fusion.schedule.trace import Write
from fusion.schedule.visits import MAX_STEPS, must_be_stored

# Placing values one by one traces a full group 16 times over, so large graphs try batches first.
MANY_WRITES = 256
SMALLEST_BATCH = 6


class _Placement(NamedTuple):
    write: Write
    is_cut: bool = False
    cluster: int = 0  # how many its cluster has, if it is the first of them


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
    seams = find_seams(walk(write.value for write in writes))
    sliced = [each for write in writes for each in in_slices(write)]
    whole = group_in_pieces(sliced, seams, inputs.get, card)
    if not whole:
        ways = [sliced, writes] if len(sliced) > len(writes) else [writes]
        wholes = [g for way in ways if isinstance(g := group_of(way, inputs.get, card), Group)]
        whole = min(wholes, key=lambda group: group.cost, default=None)
    if whole:  # Cuts add a launch, and finding them takes longer than all else.
        least = least_cost(whole.content.body, card) + LAUNCH * len(whole.content.default_stages)
        if whole.cost <= COST_MARGIN * least:
            return [whole]
    groups = _greedy(clusters(sliced, inputs, shared), Drafts(inputs, shared, seams, card), layouts)
    is_better = whole and whole.cost <= COST_MARGIN * sum(
        g.cost for g in groups if isinstance(g, Group)
    )
    return [whole] if whole and is_better else groups


def _greedy(
    clustered: Sequence[Sequence[Write]], drafts: Drafts, layouts: Layouts
) -> list[Group | LibraryStage]:
    writes = [write for cluster in clustered for write in cluster]
    nodes = walk(write.value for write in writes)
    points = cut_points(nodes, [write.value for write in writes]) - drafts.inputs.keys()
    is_large = len(points) + len(writes) > MANY_WRITES or len(nodes) > MAX_STEPS
    _place_all(_placements(clustered, points, drafts, layouts), drafts, is_large)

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
            if stores != body.stores:
                content = prepare(replace(body, stores=stores), card, limited=False)
                group = (
                    replace(group, content=content) if isinstance(content, Schedulable) else group
                )
            groups.append(group)
            needed |= {load.buffer for load in group.content.body.loads}
    return groups[::-1]


def _placements(
    clustered: Sequence[Sequence[Write]], points: set[Node], drafts: Drafts, layouts: Layouts
) -> Iterator[_Placement]:
    """For each cluster its cut points, then its new results, then its writes in place."""
    writes = (write for cluster in clustered for write in cluster)
    results = {w.value: w for w in writes if w.buffer.argument is None and w.corner is None}
    cuts: dict[Node, Write] = {}
    for cluster in clustered:
        needs = walk((write.value for write in cluster), cuts.__contains__)
        new = [node for node in needs if node in points and node not in cuts]
        cuts |= {node: results.get(node) or Write(node, layouts.new_buffer(node)) for node in new}
        size = len(new) + len(cluster)
        for node in new:
            yield _Placement(cuts[node], True, size)
            size = 0
        fresh = (w for w in cluster if w.buffer.argument is None and cuts.get(w.value) != w)
        in_place = [write for write in cluster if write.buffer.argument is not None]
        for write in chain(fresh, drafts.readers_first(in_place)):
            yield _Placement(write, False, size)
            size = 0


def _place(placement: _Placement, drafts: Drafts) -> None:
    if placement.cluster:
        drafts.reserve(placement.cluster)
    if not placement.is_cut:
        drafts.place(placement.write)
    elif isinstance(placement.write.value.op, Cat) and must_be_stored(placement.write.value):
        slices = in_slices(placement.write)
        _place_all(map(_Placement, slices), drafts, len(slices) > MANY_WRITES)
        drafts.mark_stored(placement.write, slices)
    else:
        drafts.place_cut(placement.write)


def _place_all(placements: Iterator[_Placement], drafts: Drafts, in_batches: bool) -> None:
    """A batch is as long as the last that fitted, or as the last group that grew one by one."""
    count, waiting = MAX_WRITES * in_batches, list[_Placement]()
    while waiting := [*waiting, *islice(placements, max(count + 1 - len(waiting), 0))]:
        batch = _batch(waiting, count)
        if len(batch) < SMALLEST_BATCH:
            _place(waiting.pop(0), drafts)
            count = max(count, drafts.just_filled * in_batches)
        elif drafts.place_together([x.write for x in batch], [x.write for x in batch if x.is_cut]):
            del waiting[: len(batch)]
        else:
            count = len(batch) * 2 // 3


def _batch(waiting: Sequence[_Placement], count: int) -> Sequence[_Placement]:
    """Up to a value that needs a kernel to end, and without the start of a further cluster."""
    plain = takewhile(lambda x: not (x.is_cut and must_be_stored(x.write.value)), waiting[:count])
    end = len([*plain])
    starts = [at for at, placement in enumerate(waiting[: end + 1]) if at and placement.cluster]
    return waiting[: starts[-1] if starts and end < len(waiting) else end]
