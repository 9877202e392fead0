"""The tiles of kernels that select by rank or sort.

The numbers were fitted on an H200 with Triton 3.6. Times are µs, for 2**25 float32 elements.
"""


from fusion.schedule import families
from fusion.schedule.cards import Card
from fusion.schedule.tiles import (
    LONGEST_NETWORK,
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
        return searched(work, _sorting_lanes(work, card))
    together = work.reduced * min(round_up(work.columns), SECTOR_WORDS)
    if work.is_backup or together > longest_selection(work.itemsize):
        return _looped(work)
    if fits_a_network(work):
        return network(work, 2)
    # Each pass costs a thread about 150 instructions beside its two for each element. Rows of
    # 16384 take 58 with 64 elements a thread and 93 with 32; of 1024, 49 with 32 and 52 with 64.
    few, many = (round_up(blocks(work.reduced * words, each)) for each in (72, 40))
    return searched(work, few if work.columns > 1 or many > WARP else many)


def _sorting_lanes(work: Work, card: Card) -> int:
    """Few rows wait for latency, so they spread thin."""
    threads = card.multiprocessors * 8 * WARP
    each = clamp(work.kept * work.reduced // threads, 4, 32 // blocks(work.itemsize, 4))
    return round_up(blocks(work.reduced, each))


def fits_a_network(work: Work) -> bool:
    pieces = work.reduced // _run(work)
    is_short = work.reduced * blocks(work.itemsize, 4) <= LONGEST_NETWORK
    return is_short and not work.sorts and pieces <= families.most_pieces(work.steps, pieces)


def network(work: Work, warps: int) -> Tiles:
    """Each thread has a row of its own."""
    warps, run = clamp(round_up(work.kept) // WARP, 1, warps), _run(work)
    return Tiles(WARP * warps, run, warps, work.reduced // run)


def _run(work: Work) -> int:
    """The neighbours in a row that a thread can load at once."""
    is_whole = work.columns == 1 and work.kept > 1 and work.reduced % work.vector == 0
    return families.unit(work, False) if is_whole else 1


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
    if work.sorts:
        return tiles
    # Rows that share a tile keep their search in each thread's registers.
    return families.crowded(work, tiles, spare=32 if rows == 1 else 56)


def _looped(work: Work) -> Tiles:
    width = min(round_up(work.columns), SECTOR_WORDS)
    return Tiles(width, MAX_WARPS * WARP * 4 // width, MAX_WARPS, 2)
