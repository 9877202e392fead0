"""Top-k and sorts. A long row is first cut down to candidates that are sure to hold the result."""

import math
from dataclasses import replace

import torch

from frontend.builder import Builder
from frontend.dtypes import SIGNED_OF_SIZE, extremes
from frontend.ir import (
    ArgExtreme,
    LibraryCall,
    Node,
    Pad,
    Parameter,
    Tally,
    Top,
    Unsqueeze,
)
from frontend.shapes import with_size
from fusion.passes.order.rows import RowMaker, Rows, positions
from fusion.passes.order.statistics import select
from fusion.schedule.layout import VECTOR_BYTES
from fusion.schedule.tiles import blocks, clamp, round_up

# The row and the results that one kernel sorts. Warps exchange elements slowly: 2**25 float32 in
# rows of 1024 take 536 µs on an H200 (torch: 1070), and in rows of 2048 take 1483 (985).
LONGEST_SORTED = 4096
MOST_RESULTS = 1024
# Up to this k a network beats a search and a scan. Top 32 of 8192x4096 bfloat16: 58 µs against 89.
FEW_RESULTS = 32
# One kernel is faster than three up to this k times the row's length, or this many elements (not
# swept). Top 16 of 32768x1024: 187 µs in one, 84 in three.
SHORT = 8192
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
    return build.cast(_least_in_order(rows, node.shape[dim]), node.dtype)


def _least_in_order(rows: Rows, count: int) -> Node:
    """The positions of the `count` least keys."""
    build, (dim,), keys, length = rows.build, rows.dims, rows.x, rows.length
    position = positions(build, keys.shape, rows.dims)
    if count == 1:
        return build.apply(ArgExtreme(rows.dims, combine="minimum"), rows.values, position)
    group = _group_size(rows, count)
    is_quick = count <= FEW_RESULTS and (not group or length * count <= SHORT or keys.numel <= FEW)
    if length <= LONGEST_SORTED and (is_quick or length < min(8 * count, MOST_RESULTS + 1)):
        return _sorted(build, keys, position, dim, count, length)
    if count == length or _tally_bits(count, length) > 63:
        return build.narrow(library_order(build, keys, dim), dim, 0, count)
    if group and count <= FEW_RESULTS:
        keys, position = _in_groups(rows, _least_in_order(_minima(rows, group), count), group)
    else:
        position = _least(rows, count)
        keys = build.gather(keys, position, dim)
    if count <= MOST_RESULTS and keys.shape[dim] <= LONGEST_SORTED:
        return _sorted(build, keys, position, dim, count, length + group * VECTOR_BYTES)
    order = library_order(build, keys, dim)
    return build.gather(position, order, dim)


def _least(rows: Rows, count: int) -> Node:
    """The positions of the `count` least keys, in the order of the row."""
    keys, position = rows.x, positions(rows.build, rows.x.shape, rows.dims)
    if group := _group_size(rows, count):
        keys, position = _in_groups(rows, _least(_minima(rows, group), count), group)
    return _up_to_rank(replace(rows, x=keys), position, count)


def _group_size(rows: Rows, count: int) -> int:
    """The least keys lie in as many groups of neighbours: those whose own least keys are least.

    At best there are as many groups as candidates. 0 where groups would not pay.
    """
    least = SHORTEST_GROUP_BYTES // rows.x.dtype.itemsize
    most = LONGEST_SORTED // round_up(count) if count <= FEW_RESULTS else rows.length
    size = clamp(round_up(math.isqrt(rows.length // count)), least, most)
    return size if size <= most and 4 * count * size <= rows.length else 0


def _padded(rows: Rows, size: int) -> Node:
    """To whole groups, whose least keys then fill whole accesses."""
    (dim,), keys = rows.dims, rows.x
    unit = size * VECTOR_BYTES // keys.dtype.itemsize
    shape = with_size(keys.shape, dim, blocks(rows.length, unit) * unit)
    highest = rows.build.constant(extremes(keys.dtype)[1], keys.dtype)
    return Node(Pad((0,) * len(shape)), (keys, highest), keys.dtype, shape, rows.build.origin)


def _minima(rows: Rows, size: int) -> Rows:
    build, (dim,), padded = rows.build, rows.dims, _padded(rows, size)
    grouped = _regrouped(rows, padded, padded.shape[dim] // size, size)
    return replace(rows, x=build.squeeze(build.reduce("minimum", grouped, (dim + 1,)), (dim + 1,)))


def _in_groups(rows: Rows, groups: Node, size: int) -> tuple[Node, Node]:
    """The keys that these groups hold, and their positions."""
    build, (dim,) = rows.build, rows.dims
    starts = build.map("mul", build.cast(groups, rows.counts_in), size)
    starts = build.apply(Unsqueeze((dim + 1,)), starts)
    within = positions(build, with_size(starts.shape, dim + 1, size), (dim + 1,))
    position = build.map("add", starts, build.cast(within, starts.dtype))
    position = _regrouped(rows, position, groups.shape[dim] * size)
    return build.gather(_padded(rows, size), position, dim), position


def _regrouped(rows: Rows, node: Node, *sizes: int) -> Node:
    """With these sizes in place of the rows' dim."""
    (dim,), shape = rows.dims, rows.x.shape
    return rows.build.reshape(node, (*shape[:dim], *sizes, *shape[dim + 1 :]))


def _up_to_rank(rows: Rows, position: Node, count: int) -> Node:
    """Keeps the positions of the `count` least keys. Of equal keys the first ones stay."""
    build, (dim,), compare = rows.build, rows.dims, rows.build.compare
    (last,), _ = select(rows, lambda _: rows.number(count - 1))
    room = build.map("sub", rows.number(count), rows.count(lambda x: compare("lt", x, last)))

    # One scan tallies both: lesser keys in its low bits, and tied ones above them.
    dtype = torch.int32 if _tally_bits(count, rows.length) < 32 else torch.int64
    bits = build.leaf(Parameter(count.bit_length()), dtype)
    unit = build.map("bitwise_left_shift", build.constant(1, dtype), bits)
    is_less, is_tied = (compare(name, rows.values, last) for name in ("lt", "eq"))
    weight = build.map("where", is_tied, unit, build.cast(is_less, dtype))
    tally = build.apply(Tally(dim, "add"), weight)
    lesser = build.cast(build.map("bitwise_and", tally, build.map("sub", unit, 1)), room.dtype)
    tied = build.cast(build.map("bitwise_right_shift", tally, bits), room.dtype)

    stays = build.map("where", is_tied, compare("ge", room, tied), is_less)
    place = build.map("add", build.map("sub", lesser, 1), build.map("minimum", tied, room))
    return build.scatter(build.expand(position, rows.x.shape), place, stays, dim, count)


def _tally_bits(count: int, length: int) -> int:
    return count.bit_length() + length.bit_length()


def _sorted(build: Builder, keys: Node, position: Node, dim: int, count: int, limit: int) -> Node:
    """Positions are below `limit`. A key and a position of 16 bits each share a register."""
    if keys.dtype.itemsize <= 2 and limit < 2**15:
        position = build.cast(position, torch.int16)
    return build.apply(Top((dim,), count=count), keys, position)


def library_order(build: Builder, keys: Node, dim: int) -> Node:
    return build.apply(
        LibraryCall("sort", (dim,), like=0), build.stored_along(keys, dim), dtype=torch.int64
    )
