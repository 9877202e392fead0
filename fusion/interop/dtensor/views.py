"""Views along a sharded dim. The result is sharded there too, so elements may change ranks."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial

from frontend.ir import Cat, Node, Pad, Reshape, Window
from frontend.shapes import with_size
from fusion.interop.dtensor.labels import reshape_runs
from fusion.interop.dtensor.sharding import Part, Place, Sharding
from fusion.interop.dtensor.transfers import RankBuilder, overlap


def window(build: RankBuilder, node: Node, x: Part) -> Node:
    """Each rank takes the elements that it has, and passes on those that are not its own."""
    assert isinstance(node.op, Window)
    taken = [
        range(start, start + step * size, step)
        for start, step, size in zip(node.op.starts, node.op.steps, node.shape, strict=True)
    ]

    def held(dim: int, place: Place) -> range:
        span, sources = place.span(x.shape[dim], x.sharding[dim]), taken[dim]
        if sources.step > 0:
            return range(bisect_left(sources, span.start), bisect_left(sources, span.stop))
        rising, last = sources[::-1], len(sources)
        return range(last - bisect_left(rising, span.stop), last - bisect_left(rising, span.start))

    spans = [held(dim, build.place) for dim in range(len(taken))]
    starts = (
        sources[span.start] - build.place.span(size, splits).start if span else 0
        for sources, span, size, splits in zip(taken, spans, x.shape, x.sharding, strict=True)
    )
    op, shape = Window(tuple(starts), node.op.steps), tuple(map(len, spans))
    local = build.node(op, (x.local,), node.dtype, shape)
    for dim, (size, splits) in enumerate(zip(node.shape, x.sharding, strict=True)):
        wanted = partial(Place.span, size=size, splits=splits)
        local = build.shifted(x, dim, local, partial(held, dim), wanted)
    return local


def pad(build: RankBuilder, node: Node, x: Part, ground: Part) -> Node:
    assert isinstance(node.op, Pad)
    local, before = x.local, []
    for dim, start in enumerate(node.op.before):
        local = _placed(build, x, local, dim, start, node, x.sharding)
        own = build.place.span(node.shape[dim], x.sharding[dim])
        before.append(max(start - own.start, 0))
    shape = build.place.local_shape(node.shape, x.sharding)
    return build.node(Pad(tuple(before)), (local, ground.local), node.dtype, shape)


def cat(build: RankBuilder, node: Node, parts: Sequence[Part], sharding: Sharding) -> Node:
    assert isinstance(node.op, Cat)
    pieces, start = [], 0
    for x in parts:
        pieces.append(_placed(build, x, x.local, node.op.dim, start, node, sharding))
        start += x.shape[node.op.dim]
    return build.apply(node.op, *pieces)


def _placed(
    build: RankBuilder, x: Part, local: Node, dim: int, start: int, result: Node, sharding: Sharding
) -> Node:
    """What this rank's part of `result` has of `x`, which lies in it from `start`."""

    def held(place: Place) -> range:
        span = place.span(x.shape[dim], x.sharding[dim])
        return range(span.start + start, span.stop + start)

    def wanted(place: Place) -> range:
        own = place.span(result.shape[dim], sharding[dim])
        return overlap(own, range(start, start + x.shape[dim]))

    return build.shifted(x, dim, local, held, wanted)


def reshape(build: RankBuilder, node: Node, x: Part, sharding: Sharding) -> Node:
    """Each run of dims is flattened, where a rank holds one stretch of it and wants another."""
    local = x.local
    for old, new in reversed(reshape_runs(x.shape, node.shape)):
        held = partial(_stretch, x.shape[old.start : old.stop], x.sharding[old.start])
        wanted = partial(_stretch, node.shape[new.start : new.stop], sharding[new.start])
        merged = local.shape[: old.start + 1] + local.shape[old.stop :]
        flat = build.reshape(local, with_size(merged, old.start, len(held(build.place))))
        local = build.shifted(x, old.start, flat, held, wanted)
    return build.node(
        Reshape(), (local,), node.dtype, build.place.local_shape(node.shape, sharding)
    )


def _stretch(sizes: tuple[int, ...], splits: tuple[int, ...], place: Place) -> range:
    span, inner = place.span(sizes[0], splits), math.prod(sizes[1:])
    return range(span.start * inner, span.stop * inner)
