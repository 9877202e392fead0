"""Reads and writes interleaved elements a word at a time.

Triton makes each element of `x[..., ::2]` an access of its own. Pairs as ints lie dense in memory,
and so take 16-byte accesses like any other tensor.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import torch

from frontend.ir import Constant, Map
from fusion.schedule.body import Access, Body, Step, Store, make_step, rewrite_stores

WIDEST_WORD = 8  # bytes
LANE_COUNTS = (2, 4)


def packed(body: Body) -> Body:
    """What may be written in place is left as it is, so that `hazards.py` can compare offsets."""
    places = {access: place for access in body.accesses if (place := _in_a_word(access))}
    if not places:
        return body
    written = {x.access.offset for x in body.stores if x.access.buffer.argument is not None}
    words: dict[Hashable, Step] = {}

    def unpacked(step: Step, new: dict[Step, Step]) -> Step | None:
        if not isinstance(step.op, Access) or step.op not in places or step.op.offset in written:
            return None
        word, lane = places[step.op]
        load = words.setdefault((word.buffer, word.offset), make_step(word, word.dtype))
        return make_step(Map("lane"), step.dtype, load, make_step(Constant(lane), word.dtype))

    stores = rewrite_stores(body.stores, unpacked)
    return replace(body, stores=tuple(_packed_stores(stores, places)))


def _packed_stores(
    stores: Sequence[Store], places: dict[Access, tuple[Access, int]]
) -> Iterator[Store]:
    """Those that fill a word between them become one."""
    sharing: defaultdict[Hashable, dict[int, Store]] = defaultdict(dict)
    for store in stores:
        if store.access in places and store.access.buffer.argument is None:
            word, lane = places[store.access]
            sharing[word.buffer, word.offset][lane] = store
        else:
            yield store
    for lanes in sharing.values():
        word, _ = places[lanes[min(lanes)].access]
        if len(lanes) < word.lanes:
            yield from lanes.values()
            continue
        values = (lanes[lane].value for lane in range(word.lanes))
        yield Store(make_step(Map("word"), word.dtype, *values), word)


def _in_a_word(access: Access) -> tuple[Access, int] | None:
    """The word that holds it and its place there, if its neighbours lie in the next words."""
    buffer, offset = access.buffer, access.offset
    lanes = min((abs(stride) for _, stride in offset.terms), default=0)
    size = lanes * buffer.dtype.itemsize
    if lanes not in LANE_COUNTS or size > min(WIDEST_WORD, buffer.alignment):
        return None
    is_plain = not (access.guards or offset.lookups or buffer.dtype == torch.bool)
    is_even = not any(stride % lanes for _, stride in offset.terms)
    is_inside = offset.bounds[1] // lanes * lanes + lanes <= buffer.span
    if not (is_plain and is_even and is_inside):
        return None
    return replace(access, lanes=lanes), offset.constant % lanes
