"""Chooses a kernel's loop nest. Every tuned number of the compiler is here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import torch

from frontend.ir import Dims, Median, Shape
from fusion.schedule.body import Access, Body
from fusion.schedule.cards import Card
from fusion.schedule.indexing import Axis, count_points
from fusion.schedule.layout import VECTOR_BYTES, memory_order
from fusion.schedule.nest import Loop, Nest, Role

WARP = 32
RESIDENT_ELEMENTS = 32768
POINTWISE_WARPS = 4
TRANSPOSE_TILE = 64
ROW_TILE = 2048
COLUMN_TILE = 4096
COLUMN_WIDTH = 128
SPLIT_ELEMENTS = 32768
PROGRAMS_PER_MULTIPROCESSOR = 4


@dataclass(frozen=True)
class Work:
    """What the tiles of a reduction depend on."""

    kept: int
    reduced: int
    columns: int  # how many kept elements lie side by side in memory; 1 if the reduced ones do
    itemsize: int = 4  # of the widest value that is held in registers
    sweeps: int = 1
    selects: bool = False


@dataclass(frozen=True)
class Tiles:
    kept: int
    reduced: int
    warps: int


def fits_in_registers(elements: int, dtype: torch.dtype) -> bool:
    return elements <= _resident_limit(dtype.itemsize)


def count_parts(shape: Shape, order: Dims, dims: Dims, card: Card) -> int:
    """How many programs should share each result of a reduction."""
    reduced = math.prod(shape[dim] for dim in dims)
    inner = takewhile(lambda dim: dim not in dims, (d for d in order[::-1] if shape[d] > 1))
    work = Work(math.prod(shape) // reduced, reduced, math.prod(shape[dim] for dim in inner))
    tiles = reduction_tiles(work)
    if tiles.kept * reduced <= SPLIT_ELEMENTS:
        return 1
    programs = -(-work.kept // tiles.kept)
    wanted = card.multiprocessors * PROGRAMS_PER_MULTIPROCESSOR // programs
    return max(1, min(wanted, reduced // (2 * tiles.reduced)))


def choose_nest(body: Body) -> Nest:
    axes = body.kept + body.reduced
    most = max(map(_elements, body.accesses))
    streamed = [access for access in body.accesses if _elements(access) == most]
    strides = [access.offset.coefficients(axes) for access in streamed]
    order = [axes[at] for at in memory_order(tuple(axis.extent for axis in axes), strides)]
    vector = VECTOR_BYTES // min(access.buffer.dtype.itemsize for access in streamed)
    if body.reduced:
        return _reduction_nest(body, order, vector)
    if not order:
        return Nest((), 1, vector)
    across = {_innermost(access) for access in streamed} - {order[-1], None}
    if across:
        return _transposed_nest(order, min(axis for axis in across if axis), vector)
    tile, warps = pointwise_tile(vector)
    return Nest((Loop("x", tuple(order), tile, Role.GRID),), warps, vector)


def pointwise_tile(vector: int) -> tuple[int, int]:
    return POINTWISE_WARPS * WARP * max(vector, 4), POINTWISE_WARPS


def reduction_tiles(work: Work) -> Tiles:
    length, limit = _power_of_two(work.reduced), _resident_limit(work.itemsize)
    if work.columns > 1:
        width = min(_power_of_two(work.columns), COLUMN_WIDTH)
        narrowest = min(width, 8)
        if work.selects or (work.sweeps > 1 and length * narrowest <= limit):
            width = max(COLUMN_TILE // length, min(narrowest, limit // length))
        else:
            length = min(length, max(COLUMN_TILE // width, 2))
            width = max(width, COLUMN_TILE // length)
    else:
        if not work.selects and (work.sweeps == 1 or length > limit):
            length = min(length, ROW_TILE)
        width = max((1024 if work.selects else ROW_TILE) // length, 1)
    width = min(width, _power_of_two(work.kept))
    per_thread = 32 if work.selects else 16
    return Tiles(width, length, min(max(width * length // (WARP * per_thread), 1), 16))


def _reduction_nest(body: Body, order: Sequence[Axis], vector: int) -> Nest:
    kept = tuple(axis for axis in order if axis in body.kept)
    reduced = tuple(axis for axis in order if axis in body.reduced)
    work = Work(
        kept=count_points(kept),
        reduced=count_points(reduced),
        columns=count_points(list(takewhile(lambda axis: axis in kept, order[::-1]))),
        itemsize=max(fold.operands[0].node.dtype.itemsize for fold in body.steps if fold.is_fold),
        sweeps=len(body.sweeps),
        selects=any(step.is_fold and isinstance(step.node.op, Median) for step in body.steps),
    )
    tiles = reduction_tiles(Work(work.kept, work.reduced, work.columns) if body.part else work)
    is_resident = tiles.reduced >= work.reduced and not body.part
    loops = [
        Loop("x", kept, tiles.kept, Role.GRID),
        Loop("r", reduced, tiles.reduced, Role.RESIDENT if is_resident else Role.LOOPED),
    ]
    loops = [Loop("part", body.part, 1, Role.GRID), *(loops[::-1] if work.columns > 1 else loops)]
    return Nest(tuple(loop for loop in loops if loop.axes), tiles.warps, vector)


def _transposed_nest(order: Sequence[Axis], across: Axis, vector: int) -> Nest:
    """Square tiles, so that operands of either order are read in whole cache lines."""
    rest = tuple(axis for axis in order if axis != across)
    area = TRANSPOSE_TILE**2
    height = min(
        _power_of_two(across.extent), max(TRANSPOSE_TILE, area // _power_of_two(count_points(rest)))
    )
    loops = Loop("y", (across,), height, Role.GRID), Loop("x", rest, area // height, Role.GRID)
    return Nest(loops, 8, vector)


def _innermost(access: Access) -> Axis | None:
    return min(access.offset.terms, key=lambda term: term[1], default=(None, 0))[0]


def _elements(access: Access) -> int:
    return count_points(access.offset.axes)


def _resident_limit(itemsize: int) -> int:
    return RESIDENT_ELEMENTS // 2 if itemsize > 4 else RESIDENT_ELEMENTS


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
