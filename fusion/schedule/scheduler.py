"""Chooses a kernel's loop nest from the way its largest operands lie in memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from frontend.ir import Dims, Median, Shape
from fusion.schedule import tiles
from fusion.schedule.body import Access, Body
from fusion.schedule.cards import Card
from fusion.schedule.indexing import Axis, count_points
from fusion.schedule.layout import VECTOR_BYTES, memory_order
from fusion.schedule.nest import Loop, Nest, Role


def choose_parts(shape: Shape, order: Dims, dims: Dims, card: Card) -> int:
    """Into how many partial results to split a reduction of `dims`; 1 for none."""
    reduced = math.prod(shape[dim] for dim in dims)
    inward = (dim for dim in reversed(order) if shape[dim] > 1)
    columns = math.prod(shape[dim] for dim in takewhile(lambda dim: dim not in dims, inward))
    work = tiles.Work(math.prod(shape) // reduced, reduced, columns, is_split=True)
    return tiles.count_parts(work, card)


def choose_nest(body: Body, card: Card) -> Nest:
    most = max(count_points(access.offset.axes) for access in body.accesses)
    streamed = [access for access in body.accesses if count_points(access.offset.axes) == most]
    nest = _nest_for(body, streamed, card)
    # Triton moves a value between threads to store it at a wider dtype than was loaded. With
    # several such stores 3.6 can fail to compile, so all accesses then take the same runs.
    widths = [s.access.buffer.dtype.itemsize for s in body.stores if s.access in streamed]
    if len(widths) > 1 and (run := VECTOR_BYTES // max(widths)) < nest.vector:
        return replace(nest, run=run)
    return nest


def _nest_for(body: Body, streamed: Sequence[Access], card: Card) -> Nest:
    axes = body.kept + body.reduced
    # Where orders are mixed, follow columns: their tiles are some way long in both directions.
    columns = [
        a for a in streamed if body.reduced and a.offset.terms and _innermost(a) in body.kept
    ]
    strides = [access.offset.coefficients(axes) for access in columns or streamed]
    order = [axes[at] for at in memory_order(tuple(axis.extent for axis in axes), strides)]
    vector = VECTOR_BYTES // min(access.buffer.dtype.itemsize for access in streamed)
    if body.reduced:
        return _reduction_nest(body, order, streamed, vector, card)
    if not order:
        return Nest((), 1, vector)
    # Operands of another order get square tiles, so that all are read in whole cache lines.
    if across := min({_innermost(access) for access in streamed} - {order[-1]}, default=None):
        rest = tuple(axis for axis in order if axis != across)
        height, width, warps = tiles.transposed_tiles(across.extent, count_points(rest))
        loops = Loop("y", (across,), height, Role.GRID), Loop("x", rest, width, Role.GRID)
        return Nest(loops, warps, vector)
    tile, warps = tiles.pointwise_tile(vector)
    return Nest((Loop("x", tuple(order), tile, Role.GRID),), warps, vector)


def _reduction_nest(
    body: Body, order: Sequence[Axis], streamed: Sequence[Access], vector: int, card: Card
) -> Nest:
    kept = tuple(axis for axis in order if axis in body.kept)
    reduced = tuple(axis for axis in order if axis in body.reduced)
    medians = [s.node for s in body.steps if s.is_fold and isinstance(s.node.op, Median)]
    widest = max(streamed, key=lambda access: access.buffer.dtype.itemsize)
    work = tiles.Work(
        kept=count_points(kept),
        reduced=count_points(reduced),
        columns=count_points(takewhile(lambda axis: axis in kept, reversed(order))),
        itemsize=max((m.dtype.itemsize for m in medians), default=widest.buffer.dtype.itemsize),
        is_aligned=_is_aligned(widest, kept if order[-1] in kept else reduced),
        sweeps=len(body.sweeps),
        selects=bool(medians),
        is_split=bool(body.part),
    )
    chosen = tiles.reduction_tiles(work, card)
    if chosen.reduced == 1:
        role = Role.UNROLLED
    else:
        role = Role.RESIDENT if chosen.reduced >= work.reduced and not body.part else Role.LOOPED
    rows, within = Loop("x", kept, chosen.kept, Role.GRID), Loop("r", reduced, chosen.reduced, role)
    inner = [within, rows] if work.columns > 1 else [rows, within]
    loops = [Loop("part", body.part, 1, Role.GRID), *inner]
    one_row_each = role is Role.LOOPED and chosen.kept == 1 and not body.part
    peels = one_row_each and work.sweeps == 1 and not work.is_aligned
    peeled = widest.offset if peels and _is_peelable(widest, within) else None
    return Nest(tuple(loop for loop in loops if loop.axes), chosen.warps, vector, peeled)


def _innermost(access: Access) -> Axis:
    return min(access.offset.terms, key=lambda term: term[1])[0]


def _is_aligned(access: Access, inner: Sequence[Axis]) -> bool:
    """Whether it is made of dense runs of `inner` axes that each start on a 16-byte boundary."""
    run, itemsize = 1, access.buffer.dtype.itemsize
    for axis, stride in sorted(access.offset.terms, key=lambda term: term[1]):
        if stride == run and axis in inner:
            run *= axis.extent
        elif stride * itemsize % VECTOR_BYTES or run * itemsize % VECTOR_BYTES:
            return False
    return access.buffer.alignment == VECTOR_BYTES


def _is_peelable(access: Access, loop: Loop) -> bool:
    return access.offset.coefficients(loop.axes) == (1,) and access.buffer.alignment == VECTOR_BYTES
