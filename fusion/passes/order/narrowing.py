"""Selects from rows that are too long for registers, in one read.

Two values from a sample bracket the answer. One sweep counts the elements around both, and copies
those strictly between them. These candidates are a shorter row, which is selected from in turn.
Where the bracket misses or the copy overflows, a search of the whole row gives the answer.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import torch

from frontend.builder import Builder
from frontend.dtypes import extremes
from frontend.ir import Node, Permute, SkippableRank, Ticket, Unsqueeze
from frontend.shapes import with_size
from fusion.passes.order.rows import Rows, positions
from fusion.schedule.tiles import blocks, clamp, fewest_side_by_side, longest_selection, round_up

RankAmong = Callable[[Node], Node]  # takes how many elements of a row are not NaN

# Standard deviations from the expected rank to each end of a bracket, and of room for candidates.
# About one row in 100,000 is then searched whole. More would take 2**25 elements a third round.
SURE = 4.5
# A sampled element costs a read of 64 bytes. Rows of 131,072 on an H200: 126 µs, and 129 with 32.
SAMPLED_ONE_IN = 64
SMALLEST_SAMPLE = 1024
SCRATCH_SHARE = 0.2  # of the input, for the candidates of all ranks that share a read


def is_long(rows: Rows) -> bool:
    itemsize = rows.x.dtype.itemsize
    together = rows.length * fewest_side_by_side(rows.columns, rows.x.numel, itemsize)
    return rows.is_whole and together > longest_selection(itemsize)


def most_ranks(rows: Rows) -> int:
    """That can be selected from one read."""
    return max(int(SCRATCH_SHARE * rows.length / _room(rows.length, _largest_sample(rows))), 1)


def select(rows: Rows, rank_among: RankAmong, with_next: bool) -> tuple[list[Node], Node]:
    build = rows.build

    def ranks_among(numbers: Node) -> list[Node]:
        rank = rank_among(numbers)
        return [rank, build.map("add", rank, 1)][: 1 + with_next]

    found, numbers = _narrowed(_along_one_dim(rows), rows.number(rows.length), ranks_among)
    values = []
    for rank, (value, is_right) in zip(ranks_among(numbers), found, strict=True):
        is_missed = _all(
            build, build.map("bitwise_not", is_right), build.compare("lt", rank, numbers)
        )
        operands = rows.values, rank, numbers, is_missed
        searched = build.apply(SkippableRank(rows.dims), *operands, dtype=value.dtype)
        values.append(build.map("where", is_missed, searched, value))
    return values, numbers


def element_at(rows: Rows, position: Node) -> Node:
    """Any value for a position past the end."""
    rows = _along_one_dim(rows)
    inside = rows.build.map("minimum", position, rows.number(rows.length))
    return rows.build.gather(rows.x, inside, *rows.dims)


def count_numbers(rows: Rows) -> Node:
    """The elements that are not NaN."""
    if not rows.x.dtype.is_floating_point:
        return rows.number(rows.length)
    return rows.count(lambda x: rows.build.compare("eq", x, x))


def highest(node: Node) -> float:
    return extremes(node.dtype)[1]


def _narrowed(
    rows: Rows, filled: Node, ranks_among: Callable[[Node], list[Node]]
) -> tuple[list[tuple[Node, Node]], Node]:
    """Each rank's value and whether it is right; and how many elements are not NaN.

    Only the first `filled` elements of a row are data. The others hold the highest value.
    """
    build, compare, size = rows.build, rows.build.compare, _sample_size(rows)
    low, high = _bracket(_sample(rows, filled, size), filled, lambda n: ranks_among(n)[0])
    under_low, to_low, under_high, to_high, over_high = (
        rows.count(partial(compare, name, right=end))
        for name, end in [("lt", low), ("le", low), ("lt", high), ("le", high), ("gt", high)]
    )
    numbers = build.map("add", to_high, over_high) if rows.x.dtype.is_floating_point else filled
    inside, room = build.map("sub", under_high, to_low), _room(rows.length, size)
    kept = _clamped(build, inside, rows.number(room))
    last = build.map("maximum", build.map("sub", kept, 1), 0)
    ranks = ranks_among(numbers)
    inner = [_clamped(build, build.map("sub", rank, to_low), last) for rank in ranks]

    candidates = _candidates(rows, low, high, room, kept)
    if is_long(candidates):
        found, _ = _narrowed(candidates, kept, lambda _: inner)
    else:
        true = build.constant(True, torch.bool)
        found = [(candidates.of_rank(rank, kept), true) for rank in inner]

    results = []
    for rank, (value, is_right) in zip(ranks, found, strict=True):
        is_right = _all(build, is_right, compare("eq", inside, kept))
        for is_at_end, end, holds in [
            (compare("ge", rank, under_high), high, compare("lt", rank, to_high)),
            (compare("lt", rank, to_low), low, compare("ge", rank, under_low)),
        ]:
            value = build.map("where", is_at_end, end, value)
            is_right = build.map("where", is_at_end, holds, is_right)
        results.append((value, is_right))
    return results, numbers


def _sample(rows: Rows, filled: Node, size: int) -> Rows:
    """One element from each of `size` equal stretches, at places that follow no period."""
    build, (dim,) = rows.build, rows.dims
    stretch = positions(build, with_size(rows.x.shape, dim, size), rows.dims)
    scrambled = build.cast(stretch, torch.int32)
    for odd_number in (0x7FEB352D, 0x31848BAB):
        scrambled = build.map("mul", build.map("add", scrambled, 1), odd_number)
        folded = build.map("logical_right_shift", scrambled, 15)
        scrambled = build.map("bitwise_xor", scrambled, folded)
    real = partial(build.cast, dtype=torch.float64)
    within = build.map("fma", real(scrambled), 2.0**-32, 0.5)
    share = build.map("mul", build.map("add", real(stretch), within), 1 / size)
    places = build.cast(build.map("mul", share, real(filled)), rows.counts_in)
    sample = build.gather(rows.x, places, dim)
    return replace(rows, x=build.stored_along(sample, dim), columns=1)


def _bracket(sample: Rows, filled: Node, rank_among: RankAmong) -> tuple[Node, Node]:
    """Both ends lie along a new first dim, so that two programs select them side by side."""
    build, size, (dim,) = sample.build, sample.length, sample.dims
    x = build.apply(Unsqueeze((0,)), sample.x)
    both = replace(sample, x=x, dims=(dim + 1,), shape=(2, *sample.shape))
    real = partial(build.cast, dtype=torch.float32)
    scale = build.map("div", size, real(build.map("maximum", filled, 1)))
    numbers = build.cast(build.map("div", real(count_numbers(both)), scale), filled.dtype)
    centre = build.map("mul", real(rank_among(numbers)), scale)
    # Near either end of a row the count is Poisson's, whose tail is longer: hence the 4.
    variance = build.map("fma", centre, build.map("fma", centre, -1 / size, 1), 4)
    side = build.map("fma", real(positions(build, both.shape, (0,))), 2 * SURE, -SURE)
    place = build.map("fma", side, build.map("sqrt", variance), centre)
    rank = build.cast(_clamped(build, place, size - 1), both.counts_in)
    ends = both.of_rank(rank, both.number(size))
    lowest, _ = extremes(ends.dtype)
    ends = build.map("where", build.compare("lt", place, 0), lowest, ends)
    ends = build.map("where", build.compare("ge", place, size), highest(ends), ends)
    low, high = (build.squeeze(build.narrow(ends, 0, at, 1), (0,)) for at in (0, 1))
    return low, high


def _candidates(rows: Rows, low: Node, high: Node, room: int, kept: Node) -> Rows:
    build, (dim,), x = rows.build, rows.dims, rows.values
    is_inside = _all(build, build.compare("gt", x, low), build.compare("lt", x, high))
    ticket = build.apply(Ticket(dim), is_inside, dtype=rows.counts_in)
    copy = build.scatter(rows.repeated(rows.x), ticket, is_inside, dim, room)
    position = build.cast(positions(build, copy.shape, rows.dims), kept.dtype)
    padded = build.map("where", build.compare("lt", position, kept), copy, highest(copy))
    return replace(rows, x=padded, columns=1)


def _along_one_dim(rows: Rows) -> Rows:
    """The last of its dims takes all their elements."""
    if len(rows.dims) == 1:
        return rows
    build, x, last = rows.build, rows.x, rows.dims[-1]
    order = [dim for dim in range(last) if dim not in rows.dims] + list(rows.dims)
    turned = build.apply(Permute((*order, *range(last + 1, len(x.shape)))), x)
    shape = tuple(1 if dim in rows.dims else size for dim, size in enumerate(x.shape))
    merged = build.reshape(turned, with_size(shape, last, rows.length))
    return replace(rows, x=merged, dims=(last,))


def _largest_sample(rows: Rows) -> int:
    most = longest_selection(rows.x.dtype.itemsize)
    return clamp(round_up(rows.length // 8 + 1) // 2, SMALLEST_SAMPLE, most)


def _sample_size(rows: Rows) -> int:
    """A power of two. A larger one leaves fewer candidates, which may save memory or a round."""
    size = max(round_up(rows.length // SAMPLED_ONE_IN + 1) // 2, SMALLEST_SAMPLE)
    ranks = math.prod(map(blocks, rows.shape, rows.x.shape))
    most = min(SCRATCH_SHARE * rows.length / ranks, longest_selection(rows.x.dtype.itemsize))
    while size < _largest_sample(rows) and _room(rows.length, size) > most:
        size *= 2
    return min(size, _largest_sample(rows))


def _room(length: int, sample: int) -> int:
    """For the candidates of a median, whose bracket is the widest."""
    between = 2 * SURE * math.sqrt(sample / 4 + 4) + 1
    share = min((between + SURE * math.sqrt(between)) / sample, 0.5)
    return blocks(math.ceil(share * length), 16) * 16


def _all(build: Builder, *conditions: Node) -> Node:
    return reduce(partial(build.map, "bitwise_and"), conditions)


def _clamped(build: Builder, node: Node, high: Node | int) -> Node:
    return build.map("minimum", build.map("maximum", node, 0), high)
