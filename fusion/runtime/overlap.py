"""Finds which of a call's tensors share memory with those that it writes."""

from collections.abc import Container, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from fusion.runtime.facts import TensorFacts

# Pairs of arguments whose address ranges meet, and the bytes from the first's start to the other's.
Meetings = tuple[tuple[int, int, int], ...]

# Layouts that torch's views produce take a handful of steps; the general problem is NP-hard.
MAX_STEPS = 100_000


def find_meetings(
    arguments: Sequence[Any], spans: Mapping[int, int], destinations: Container[int]
) -> Meetings:
    """Runs on every call that writes in place. `spans` has the bytes of each non-empty tensor."""
    meetings = []
    open_ranges: list[tuple[int, int, int]] = []
    for start, position in sorted([(arguments[at].data_ptr(), at) for at in spans]):
        open_ranges = [earlier for earlier in open_ranges if earlier[1] > start]
        for other_start, _, other in open_ranges:
            if position in destinations or other in destinations:
                meetings.append((other, position, start - other_start))
        open_ranges.append((start, start + spans[position], position))
    return tuple(meetings)


def share_memory(a: TensorFacts, b: TensorFacts, distance: int) -> bool:
    """Ranges that meet may still interleave, as two column slices of one matrix do."""
    return _intersect(_outline(a, 0), _outline(b, distance))


def overlaps_itself(facts: TensorFacts) -> bool:
    """Two indices that collide first differ along some dim; shift them until one is 0 there."""
    array = _outline(facts, 0)
    while array.ndim and array.size:
        if _intersect(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _intersect(a: np.ndarray, b: np.ndarray) -> bool:
    return np.may_share_memory(a, b, max_work=MAX_STEPS)


def _outline(facts: TensorFacts, start: int) -> np.ndarray:
    """An array with the tensor's layout at a made-up address. It must never be read."""
    itemsize = facts.dtype.itemsize
    dims = [dim for dim, size in enumerate(facts.shape) if size != 1]
    interface = {
        "version": 3,
        "data": (4096 + start, True),
        "typestr": f"|V{itemsize}",
        "shape": tuple(facts.shape[dim] for dim in dims),
        "strides": tuple(facts.strides[dim] * itemsize for dim in dims),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
