"""The tiles of kernels that select by rank or sort: the default, and those that tuning tries.

The numbers were fitted on an H200 with Triton 3.6. Times are µs.
"""

from fusion.schedule import families
from fusion.schedule.cards import Card
from fusion.schedule.tiles import (
    SECTOR_WORDS,
    WARP,
    Tiles,
    blocks,
    clamp,
    longest_selection,
    round_up,
)
from fusion.schedule.work import Work

MAX_WARPS = 32
MAX_PIECES = 16


def selection_tiles(work: Work, card: Card) -> Tiles:
    words = blocks(work.itemsize, 4)
    if work.sorts:
        return _sharing(work, 32 // words, card)
    together = work.reduced * min(round_up(work.columns), SECTOR_WORDS)
    if work.is_backup or together > longest_selection(work.itemsize):
        return _looped(work)
    longest = (64 if work.columns > 1 else 16) // words
    if work.reduced <= families.most_pieces(work.steps, longest):
        return families.one_row_a_thread(work, clamp(round_up(work.kept) // WARP, 1, 4))
    return _sharing(work, (64 if work.reduced <= 4096 else 32) // words, card)


def _sharing(work: Work, per_thread: int, card: Card) -> Tiles:
    lanes = round_up(blocks(work.reduced, per_thread))
    return searched(work, lanes)


def searched(work: Work, lanes: int, warps: int = 1) -> Tiles:
    """`lanes` threads share a resident row."""
    is_columns = work.columns > 1
    fewest = min(round_up(work.columns), SECTOR_WORDS) if is_columns else 1
    if not is_columns and not work.is_aligned:
        lanes = max(lanes, 2)
    lanes = min(lanes, MAX_WARPS * WARP // fewest)
    unit = 1 if is_columns else families.unit(work, False)
    pieces = families.most_pieces(work.steps, MAX_PIECES)
    tile = max(lanes * unit, round_up(blocks(work.reduced, pieces)), 2)
    rows = min(max(WARP * warps // lanes, fewest), round_up(work.kept))
    warps = blocks(rows * lanes, WARP)
    tiles = Tiles(rows, tile, warps, blocks(work.reduced, tile), is_scalar=is_columns)
    return tiles if work.sorts else families.crowded(work, tiles)


def _looped(work: Work) -> Tiles:
    width = min(round_up(work.columns), SECTOR_WORDS)
    return Tiles(width, MAX_WARPS * WARP * 4 // width, MAX_WARPS, 2)
