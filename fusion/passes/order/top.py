"""Top-k and sorts. A long row is first cut down to candidates that are sure to hold the result."""

import math
from dataclasses import replace

import torch

from frontend.builder import Builder
from frontend.dtypes import SIGNED_OF_SIZE, extremes
from frontend.ir import ArgExtreme, Gather, LibraryCall, Node, Pad, Reshape, Top, Unsqueeze
from frontend.shapes import with_size
from fusion.passes.order.rows import RowMaker, Rows, positions
from fusion.passes.order.statistics import select
from fusion.schedule.tiles import blocks, clamp, round_up

LONGEST_SORTED = 4096  # in one kernel. Its code grows with the square of the length's logarithm.
# One kernel sorts rows this short, or this few elements, faster than three cut them down.
SHORT = 1024
FEW = 2**20
SHORTEST_GROUP_BYTES = 32  # so that the groups' least keys take little memory


def top_positions(node: Node, rows_of: RowMaker) -> Node:
    assert isinstance(node.op, Top)
    build, (dim,), x = Builder(node.origin), node.op.dims, node.operands[0]
    if x.dtype.is_floating_point:
        keys = build.map("sort_key", x, dtype=SIGNED_OF_SIZE[x.dtype.itemsize])
    else:
        keys = build.cast(x, torch.promote_types(x.dtype, torch.int8))
    if node.op.descending:
        keys = build.map("bitwise_not", keys)
    rows = rows_of(replace(node, operands=(keys,)))
    return build.cast(_least(rows, node.shape[dim]), node.dtype)


def _least(rows: Rows, count: int) -> Node:
    """The positions of the least keys, in order."""
    build, (dim,), keys, length = rows.build, rows.dims, rows.x, rows.length
    position = positions(build, keys.shape, rows.dims)
    if count == 1:
        return build.apply(ArgExtreme(rows.dims, combine="minimum"), rows.values, position)
    group = _group_size(rows, count)
    if length <= LONGEST_SORTED and (not group or length <= SHORT or keys.numel <= FEW):
        return _sorted(build, keys, position, dim, count, length)
    if count == length:
        return _library_order(build, keys, dim)
    if group:
        shape = with_size(keys.shape, dim, blocks(length, group) * group)
        highest = build.constant(extremes(keys.dtype)[1], keys.dtype)
        keys = Node(Pad((0,) * len(shape)), (keys, highest), keys.dtype, shape, build.origin)
        position = _in_best_groups(replace(rows, x=keys), count, group)
    else:
        position = _up_to_rank(rows, count)
    candidates = build.apply(Gather(dim), keys, position, dtype=keys.dtype)
    if candidates.shape[dim] <= LONGEST_SORTED:
        return _sorted(build, candidates, position, dim, count, keys.shape[dim])
    order = _library_order(build, candidates, dim)
    return build.apply(Gather(dim), position, order, dtype=position.dtype)


def _group_size(rows: Rows, count: int) -> int:
    """0 where groups would not pay. At best there are as many of them as candidates."""
    least, most = SHORTEST_GROUP_BYTES // rows.x.dtype.itemsize, LONGEST_SORTED // round_up(count)
    size = clamp(round_up(math.isqrt(rows.length // count)), least, most)
    return size if size <= most and 2 * count * size <= rows.length else 0


def _in_best_groups(rows: Rows, count: int, size: int) -> Node:
    """The `count` least keys lie in the `count` groups of neighbours whose least keys are least."""
    build, (dim,), shape = rows.build, rows.dims, rows.x.shape

    def reshaped(node: Node, *sizes: int) -> Node:
        new = (*shape[:dim], *sizes, *shape[dim + 1 :])
        return Node(Reshape(), (node,), node.dtype, new, build.origin)

    grouped = reshaped(rows.x, rows.length // size, size)
    least = build.squeeze(build.reduce("minimum", grouped, (dim + 1,)), (dim + 1,))
    best = build.cast(_least(replace(rows, x=least), count), rows.counts_in)
    within = positions(build, with_size((1,) * len(grouped.shape), dim + 1, size), (dim + 1,))
    starts = build.apply(Unsqueeze((dim + 1,)), build.map("mul", best, size))
    return reshaped(build.map("add", starts, build.cast(within, starts.dtype)), count * size)


def _up_to_rank(rows: Rows, count: int) -> Node:
    """The positions of the `count` least keys. Equal keys stay in order."""
    build, (dim,) = rows.build, rows.dims
    (last,), _ = select(rows, lambda _: rows.number(count - 1))
    lesser = rows.count(lambda x: build.compare("lt", x, last))
    places = rows.number(rows.length)
    for name, before in ("eq", lesser), ("lt", rows.number(0)):
        # Ints are shared, and not flags, which are small enough to tempt the planner to store them.
        ones = build.cast(build.compare(name, rows.values, last), rows.counts_in)
        place = build.map("add", build.scan("add", ones, dim), build.map("sub", before, 1))
        places = build.map("where", build.compare("ne", ones, 0), place, places)
    position = build.expand(positions(build, rows.x.shape, rows.dims), rows.x.shape)
    return build.scatter(position, places, build.compare("le", rows.values, last), dim, count)


def _sorted(build: Builder, keys: Node, position: Node, dim: int, count: int, limit: int) -> Node:
    """Positions are below `limit`. A key and a position of 16 bits each share a register."""
    if keys.dtype.itemsize <= 2 and limit < 2**15:
        position = build.cast(position, torch.int16)
    return build.apply(Top((dim,), count=count), keys, position)


def _library_order(build: Builder, keys: Node, dim: int) -> Node:
    return build.apply(LibraryCall("sort", dim), build.stored_along(keys, dim), dtype=torch.int64)
