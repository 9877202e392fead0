"""How large tiles are, and when a reduction is split.

The numbers were fitted on an H200 with Triton 3.6 by `python -m benchmarks.sweep`. Times are µs.
"""

from dataclasses import dataclass

import torch

from fusion.schedule.cards import Card

WARP = 32
MAX_WARPS = 16
# Half of a multiprocessor's registers, for values of up to 4 bytes.
RESIDENT_ELEMENTS = 32768
# aminmax of 16384x4096 bfloat16: 31.5 with the row in one tile, 37.4 in two.
ROW_TILE = 4096
# aminmax down 50x2000000: 97 at 128 wide, 125 at 16.
COLUMN_WIDTH = 128
COLUMN_TILE = 4096
# a + b.T of 8192x8192 float32: 186, at the floor, so no other size was tried.
TRANSPOSE_TILE = 64
# On each multiprocessor. aminmax of all 9001x7001 bfloat16: 33 with 32, 42 with 16.
WARPS_IN_FLIGHT = 32
# An estimate, not swept: one program reads this many in about the time of a second launch.
SPLIT_ELEMENTS = 32768
# Medians of 9: 49 unrolled, 1115 resident. The code grows with the square of the length, and
# 64-bit values compile several times slower, so they stop at half of it.
UNROLLED_SELECTION = 32
UNROLLED_REDUCTION = 16


@dataclass(frozen=True)
class Work:
    """What the tiles of a reduction depend on."""

    kept: int
    reduced: int
    columns: int  # how many kept elements lie side by side in memory; 1 if the reduced ones do
    itemsize: int = 4  # of the widest value that is streamed, or selected from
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
    """Elements and warps. One 16-byte access a thread is within 2% of the best on each target."""
    return 4 * WARP * max(vector, 4), 4


def transposed_tiles(height: int, width: int) -> tuple[int, int, int]:
    """Square where both sides are long enough; then warps."""
    area = TRANSPOSE_TILE**2
    rows = min(_round_up(height), max(TRANSPOSE_TILE, area // _round_up(width)))
    return rows, area // rows, 8


def count_parts(work: Work, card: Card) -> int:
    """How many programs should share each result, so that one wave of them fills the card."""
    tiles = reduction_tiles(work, card)
    warps = -(-work.kept // tiles.kept) * tiles.warps
    wanted = card.multiprocessors * WARPS_IN_FLIGHT // warps
    if wanted <= 2 or tiles.kept * work.reduced <= SPLIT_ELEMENTS:
        return 1
    return _clamp(work.reduced // (2 * tiles.reduced), 1, wanted)


def reduction_tiles(work: Work, card: Card) -> Tiles:
    if _is_unrolled(work):
        shape = _unrolled(work, card)
    elif work.selects:
        shape = _selection(work)
    else:
        shape = _columns(work, card) if work.columns > 1 else _rows(work, card)
    width, length, per_thread = shape
    width = min(width, _round_up(work.kept))
    return Tiles(width, length, _clamp(width * length // (WARP * per_thread), 1, MAX_WARPS))


_Shape = tuple[int, int, int]  # kept elements, reduced elements, and elements for each thread


def _is_unrolled(work: Work) -> bool:
    if work.selects:
        return work.reduced <= UNROLLED_SELECTION // (2 if work.itemsize > 4 else 1)
    is_cheap = work.columns > 1 or (not work.is_aligned and work.sweeps == 1)
    return work.reduced <= UNROLLED_REDUCTION and is_cheap and not work.is_split


def _unrolled(work: Work, card: Card) -> _Shape:
    """One row a thread, or four adjacent columns where there are enough to fill the card."""
    is_wide = work.columns >= 4 * WARP * WARPS_IN_FLIGHT * card.multiprocessors
    per_thread = 4 if is_wide and not work.selects else 1
    return 4 * WARP * per_thread, 1, per_thread


def _selection(work: Work) -> _Shape:
    """Each pass ends in an exchange between a row's threads, so few share one.

    Medians of 1024: 46 on one warp, 62 on two, 90 on four. Masks take registers too: of 3000,
    95 with 32 a thread and 109 with 64.
    """
    length, limit = _round_up(work.reduced), _resident_limit(work.itemsize)
    most = 64 if work.itemsize <= 4 else 32
    if work.columns > 1:
        return max(WARP * most // length, min(8, limit // length)), length, most
    return max(128 // length, 1), length, most if work.reduced == length <= ROW_TILE else 32


def _rows(work: Work, card: Card) -> _Shape:
    length = _round_up(work.reduced)
    is_snug = work.is_aligned and 8 * work.reduced >= 7 * length
    if work.sweeps > 1 and work.is_aligned:
        longest = _resident_limit(work.itemsize)
    else:
        longest = ROW_TILE if is_snug else ROW_TILE // 4
    if length <= longest and not work.is_split:
        per_thread = (
            _clamp(max(64 // work.itemsize, length // 128), 8, 32) if work.is_aligned else 8
        )
        return max(4 * WARP * per_thread // length, 1), length, per_thread
    if work.sweeps > 1 and not work.is_aligned:
        # Few rows in flight let the cache serve later sweeps: quantise at width 5001 takes 91
        # with 1024 on four warps, and 134 with 512 on one.
        warps, per_thread = 4, 8
    else:
        # The exchange that ends a row costs more with each warp: aminmax of 20000x5120 bfloat16
        # takes 48 on one warp and 80 on eight.
        few = work.is_split or work.sweeps > 1
        warps, per_thread = 8 if few else _warps_to_fill(work.kept, card), 16
    return 1, min(warps * WARP * per_thread, 2 * ROW_TILE), per_thread


def _columns(work: Work, card: Card) -> _Shape:
    """Warps exchange a whole row of results: aminmax down 50x2000000 is 97 on one, 313 on eight."""
    length, widest = _round_up(work.reduced), min(_round_up(work.columns), COLUMN_WIDTH)
    narrowest = min(widest, 8)
    if work.sweeps > 1 and length * narrowest <= _resident_limit(work.itemsize):
        return max(WARP * 32 // length, narrowest), length, 32
    if work.is_split:
        width, warps = min(widest, 64), 4
    else:
        width = _clamp(_round_up(work.kept) // 1024, narrowest, widest)
        warps = min(_warps_to_fill(-(-work.kept // width), card), 8)
    # Scalar loads each hold an address: down 9001x7001, 66 with 8 a thread and 72 with 16.
    per_thread = 16 if work.is_aligned else 8
    length = _clamp(min(warps * WARP * per_thread, COLUMN_TILE) // width, 2, length)
    return max(width, 4 * WARP // length), length, per_thread


def _warps_to_fill(programs: int, card: Card) -> int:
    return min(_round_up(card.multiprocessors * WARPS_IN_FLIGHT // programs), MAX_WARPS)


def _resident_limit(itemsize: int) -> int:
    return RESIDENT_ELEMENTS // 2 if itemsize > 4 else RESIDENT_ELEMENTS


def _round_up(number: int) -> int:
    """To a power of two."""
    return 1 << max(number - 1, 0).bit_length()


def _clamp(number: int, low: int, high: int) -> int:
    return max(low, min(number, high))
