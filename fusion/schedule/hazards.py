"""Keeps writes into users' tensors from changing what other ops read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from frontend.builder import Builder
from frontend.ir import Input
from fusion.schedule.body import Access, Body, Store
from fusion.schedule.layout import Buffer, dense_strides, memory_order
from fusion.schedule.partition import Group
from fusion.schedule.trace import Write, trace

# (destination, argument) pairs that share memory, with the bytes from one's start to the other's.
Overlaps = Mapping[tuple[int | None, int | None], int]


def reads_what_it_writes(body: Body, overlaps: Overlaps) -> bool:
    return any(_pair(store, load) in overlaps for store in body.stores for load in body.loads)


def stage_unsafe_writes(groups: Sequence[Group], overlaps: Overlaps) -> list[Group]:
    """Send each write that could overtake a read to a temporary, and copy it over last."""
    staged, copies = [], []
    for position, group in enumerate(groups):
        stores = []
        for store in group.body.stores:
            if not _is_safe(store, groups[position:], overlaps):
                store, copy = _stage(store)
                copies.append(Group(copy, "its destination is read at other places, so comes last"))
            stores.append(store)
        staged.append(replace(group, body=replace(group.body, stores=tuple(stores))))
    return staged + copies


def _pair(store: Store, load: Access) -> tuple[int | None, int | None]:
    return store.access.buffer.argument, load.buffer.argument


def _is_safe(store: Store, groups: Sequence[Group], overlaps: Overlaps) -> bool:
    """Its memory may be read only by its own kernel, each element where it is also written."""
    if store.access.buffer.argument is None:
        return True
    return all(
        group is groups[0]
        and overlaps[_pair(store, load)] == 0
        and load.offset == store.access.offset
        and load.buffer.dtype.itemsize == store.access.buffer.dtype.itemsize
        for group in groups
        for load in group.body.loads
        if _pair(store, load) in overlaps
    )


def _stage(store: Store) -> tuple[Store, Body]:
    """The store, redirected to dense memory in its destination's order, and the copy from there."""
    destination = store.access.buffer
    shape = destination.shape
    strides = dense_strides(shape, memory_order(shape, [destination.strides]))
    temporary = Buffer(destination.dtype, shape, strides)
    value = Builder("copy").leaf(Input(0), destination.dtype, shape)
    copy = trace([Write(value, destination)], {value: temporary}.get)
    assert isinstance(copy, Body)
    return replace(store, access=replace(store.access, buffer=temporary)), copy
