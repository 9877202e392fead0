"""Keeps writes into users' tensors from changing what other ops read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from frontend.builder import Builder
from frontend.ir import Input
from fusion.schedule.body import Access, Body, Step, Store
from fusion.schedule.cards import Card
from fusion.schedule.layout import Buffer, dense_strides, memory_order
from fusion.schedule.scheduler import LibraryStage, Schedulable, Stage, prepare
from fusion.schedule.trace import Write, trace

# (destination, argument) pairs that share memory, with the bytes from one's start to the other's.
Overlaps = Mapping[tuple[int | None, int | None], int]


def overwritten_loads(body: Body, overlaps: Overlaps) -> dict[Store, list[Step]]:
    """For each store, the kernel's own loads of the memory that it writes."""
    loads = [(step, step.op) for step in body.steps if isinstance(step.op, Access)]
    return {
        store: [step for step, load in loads if _pair(store, load) in overlaps]
        for store in body.stores
    }


def defer_unsafe_writes(
    stages: Sequence[Stage | LibraryStage], overlaps: Overlaps, card: Card
) -> list[Stage | LibraryStage]:
    """Send each write that could overtake a read to a temporary, and copy it over last."""
    safe: list[Stage | LibraryStage] = []
    copies = []
    reads: defaultdict[int | None, list[tuple[int, Access]]] = defaultdict(list)  # by destination
    destinations = defaultdict(list)
    for destination, argument in overlaps:
        destinations[argument].append(destination)
    last_call = -1
    for position, stage in enumerate(stages):
        if isinstance(stage, LibraryStage):
            last_call = position
            continue
        for load in stage.body.loads:
            for destination in destinations[load.buffer.argument]:
                reads[destination].append((position, load))
    for position, stage in enumerate(stages):
        if isinstance(stage, LibraryStage):  # it writes only new memory
            safe.append(stage)
            continue
        stores = []
        for store in stage.body.stores:
            if (destination := store.access.buffer.argument) is not None and (
                position < last_call  # which may run out of memory
                or not _is_safe(store, position, reads[destination], overlaps)
            ):
                store, copy = _redirected(store, card)
                copies.append(copy)
            stores.append(store)
        if tuple(stores) != stage.body.stores:
            stage = replace(stage, body=replace(stage.body, stores=tuple(stores)))
        safe.append(stage)
    return [*safe, *copies]


def _pair(store: Store, load: Access) -> tuple[int | None, int | None]:
    return store.access.buffer.argument, load.buffer.argument


def _is_safe(
    store: Store, position: int, reads: Sequence[tuple[int, Access]], overlaps: Overlaps
) -> bool:
    """Its memory may be read only by its own kernel, each element where it is also written."""
    return all(
        reader == position
        and overlaps[_pair(store, load)] == 0
        and load.offset == store.access.offset
        and load.dtype.itemsize == store.access.dtype.itemsize
        for reader, load in reads
        if reader >= position
    )


def _redirected(store: Store, card: Card) -> tuple[Store, Stage]:
    """The store, redirected to dense memory in its destination's order, and the copy from there."""
    destination = store.access.buffer
    shape = destination.shape
    strides = dense_strides(shape, memory_order(shape, [destination.strides]))
    temporary = Buffer(destination.dtype, shape, strides)
    value = Builder("copy").leaf(Input(0), destination.dtype, shape)
    body = trace([Write(value, destination)], {value: temporary}.get)
    assert isinstance(body, Body)
    content = prepare(body, card)
    assert isinstance(content, Schedulable)
    (copy,) = content.stages()
    copy = replace(copy, why_cut="its destination is still needed, so it is written last")
    return replace(store, access=replace(store.access, buffer=temporary)), copy
