"""How large tiles are, and when a reduction is split. Every tuned number of the compiler is here.

All were fitted on an H200 with Triton 3.6, by `python -m benchmarks.sweep`. Times are in µs.
"""

from dataclasses import dataclass

import torch

from fusion.schedule.cards import Card

WARP = 32
MAX_WARPS = 16
RESIDENT_ELEMENTS = 32768  # half of a multiprocessor's registers, for values of up to 4 bytes
ROW_TILE = 4096
COLUMN_WIDTH = 128
COLUMN_TILE = 8192
SPLIT_ELEMENTS = 32768
WARPS_IN_FLIGHT = 32
TRANSPOSE_TILE = 64
UNROLLED_SELECTION = 32
UNROLLED_REDUCTION = 16


@dataclass(frozen=True)
class Work:
    """What the tiles of a reduction depend on."""

    kept: int
    reduced: int
    columns: int  # how many kept elements lie side by side in memory; 1 if the reduced ones do
    itemsize: int = 4  # of the widest value that is read
    is_aligned: bool = True  # whether loads can be 16 bytes wide
    sweeps: int = 1
    selects: bool = False
    is_split: bool = False


@dataclass(frozen=True)
class Tiles:
    kept: int
    reduced: int  # 1 to unroll
    warps: int


def fits_in_registers(elements: int, dtype: torch.dtype) -> bool:
    return elements <= _resident_limit(dtype.itemsize)


def pointwise_tile(vector: int) -> tuple[int, int]:
    """Elements and warps: one 16-byte access a thread was within 2% of the best for every dtype."""
    return 4 * WARP * max(vector, 4), 4


def transposed_tiles(height: int, width: int) -> tuple[int, int, int]:
    """Square where both sides are long enough; then warps."""
    area = TRANSPOSE_TILE**2
    rows = min(_round_up(height), max(TRANSPOSE_TILE, area // _round_up(width)))
    return rows, area // rows, 8


def count_parts(work: Work, card: Card) -> int:
    """How many programs should share each result, so that one wave of them fills the card."""
    tiles = reduction_tiles(work, card)
    if tiles.kept * work.reduced <= SPLIT_ELEMENTS:
        return 1
    warps = -(-work.kept // tiles.kept) * tiles.warps
    wanted = card.multiprocessors * WARPS_IN_FLIGHT // warps
    return max(1, min(wanted, work.reduced // (2 * tiles.reduced)))


def reduction_tiles(work: Work, card: Card) -> Tiles:
    if _is_unrolled(work):
        per_thread = 1 if work.selects or work.columns == 1 else 4
        width, length = 4 * WARP * per_thread, 1
    elif work.selects:
        width, length, per_thread = _selection(work)
    elif work.columns > 1:
        width, length, per_thread = _columns(work, card)
    else:
        width, length, per_thread = _rows(work)
    width = min(width, _round_up(work.kept))
    return Tiles(width, length, _clamp(width * length // (WARP * per_thread), 1, MAX_WARPS))


def _is_unrolled(work: Work) -> bool:
    if work.selects:
        return work.reduced <= UNROLLED_SELECTION
    is_cheap = work.columns > 1 or (not work.is_aligned and work.sweeps == 1)
    return work.reduced <= UNROLLED_REDUCTION and is_cheap and not work.is_split


def _selection(work: Work) -> tuple[int, int, int]:
    """Every pass ends in an exchange between the threads of a row, so few threads share one."""
    length, limit = _round_up(work.reduced), _resident_limit(work.itemsize)
    per_thread = 64 if work.itemsize <= 4 else 32
    if work.columns > 1:
        return max(WARP * per_thread // length, min(8, limit // length)), length, per_thread
    return max(256 // length, 1), length, per_thread if length <= 4096 else 32


def _rows(work: Work) -> tuple[int, int, int]:
    length = _round_up(work.reduced)
    per_thread = _clamp(64 // work.itemsize, 8, 32) if work.is_aligned else 8
    if not work.is_aligned:
        longest = ROW_TILE // 4
    else:
        longest = ROW_TILE if work.sweeps == 1 else _resident_limit(work.itemsize)
    if length > longest or work.is_split:
        return 1, min(longest, ROW_TILE), min(per_thread, 16)
    return max(4 * WARP * per_thread // length, 1), length, per_thread


def _columns(work: Work, card: Card) -> tuple[int, int, int]:
    length, widest = _round_up(work.reduced), min(_round_up(work.columns), COLUMN_WIDTH)
    narrowest = min(widest, 8)
    per_thread = 16 if work.is_aligned else 8
    if work.sweeps > 1 and length * narrowest <= _resident_limit(work.itemsize):
        return max(WARP * 32 // length, narrowest), length, 32
    if work.is_split:
        width, warps = min(widest, 64), 4
    else:
        width = _clamp(_round_up(work.kept) // 1024, narrowest, widest)
        warps = _clamp(
            _round_up(card.multiprocessors * WARPS_IN_FLIGHT * width // work.kept) // 2, 1, 8
        )
    area = min(warps * WARP * per_thread, COLUMN_TILE)
    length = min(length, max(area // width, 2))
    return max(width, WARP * 4 // length), length, per_thread


def _resident_limit(itemsize: int) -> int:
    return RESIDENT_ELEMENTS // 2 if itemsize > 4 else RESIDENT_ELEMENTS


def _round_up(number: int) -> int:
    """To a power of two."""
    return 1 << max(number - 1, 0).bit_length()


def _clamp(number: int, low: int, high: int) -> int:
    return max(low, min(number, high))
