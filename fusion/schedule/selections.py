"""The tiles of kernels that select by rank or sort.

The numbers were fitted on an H200 with Triton 3.6. Times are µs, for 2**25 float32 elements.
"""

from dataclasses import replace

from fusion.schedule import families
from fusion.schedule.cards import Card
from fusion.schedule.tiles import (
    LONGEST_NETWORK,
    WARP,
    Tiles,
    blocks,
    clamp,
    fewest_side_by_side,
    longest_selection,
    round_up,
)
from fusion.schedule.work import Work

WARPS_A_PROGRAM = 32  # CUDA's limit
# Triton's time to compile grows with the square of a kernel's loads.
MAX_PIECES = 16
MAX_NETWORK_STEPS = 2400
FEW_ROWS = 4096  # for which a long network would save less time than it takes to compile


def selection_tiles(work: Work, card: Card) -> Tiles:
    words = blocks(work.itemsize, 4)
    if work.sorts:
        return searched(work, _sorting_lanes(work, card))
    if work.is_backup or work.reduced * _side_by_side(work) > longest_selection(work.itemsize):
        return _looped(work)
    if fits_a_network(work):
        # A card starts a program in 0.6 ns. Rows of 3 take 107 on two warps, and 72 on four.
        return network(work, min(round_up(blocks(72, work.reduced * work.read_bytes or 1)), 4))
    # Each pass costs a thread about 150 instructions beside its two for each element. With 64
    # elements a thread, and with 32: rows of 128 take 66 and 81, of 1024 52 and 49, of 16384 58
    # and 93. Columns of 128 take 131 and 112.
    words = max(work.held - (work.vector > 4), words)  # a narrow input stays packed
    few, many = (round_up(blocks(work.reduced * words, each)) for each in (72, 40))
    lanes = many if many * _side_by_side(work) == WARP else max(few, 2)
    return searched(work, max(lanes, WARP) if work.kept <= card.multiprocessors else lanes)


def _sorting_lanes(work: Work, card: Card) -> int:
    """Few rows wait for latency, so they spread thin."""
    threads = card.multiprocessors * 8 * WARP
    each = clamp(work.kept * work.reduced // threads, 4, 32 // blocks(work.itemsize, 4))
    return round_up(blocks(work.reduced, each))


def fits_a_network(work: Work) -> bool:
    pieces = blocks(work.reduced, _run(work))
    longest = LONGEST_NETWORK if work.kept > FEW_ROWS else 2 * MAX_PIECES
    is_short = work.reduced * blocks(work.itemsize, 4) <= longest
    return is_short and not work.sorts and pieces * work.steps <= MAX_NETWORK_STEPS


def network(work: Work, warps: int) -> Tiles:
    """Each thread has a row of its own."""
    warps, run = clamp(round_up(work.kept) // WARP, 1, warps), _run(work)
    pieces = blocks(work.reduced, run)
    return Tiles(WARP * warps, run, warps, pieces, is_scalar=work.columns > 1, is_network=True)


def _run(work: Work) -> int:
    """The places of a row in one load."""
    if work.kept == 1:
        return 1
    if work.columns > 1:
        return 4 if work.reduced > 2 * MAX_PIECES else 1
    return work.vector if work.is_aligned and work.reduced % work.vector == 0 else 1


def searched(work: Work, lanes: int) -> Tiles:
    """`lanes` threads share a resident row, and rows share a warp."""
    is_columns, fewest = work.columns > 1, _side_by_side(work)
    unit = 1 if is_columns else families.unit(work, False)
    # Triton lays threads along a row first, and each thread should stay within one row.
    is_shared = not is_columns and lanes < WARP
    pieces = families.most_pieces(work.steps // (1 + is_shared), MAX_PIECES * (1 + is_shared))
    lanes = min(lanes, WARPS_A_PROGRAM * WARP // fewest)
    tile = max(lanes * unit, round_up(blocks(work.reduced, pieces)), 2)
    lanes = clamp(tile // unit, 1, WARP) if is_shared else lanes
    rows = min(max(WARP // lanes, fewest), round_up(work.kept))
    warps = blocks(rows * lanes, WARP)
    tiles = Tiles(rows, tile, warps, blocks(work.reduced, tile), is_scalar=is_columns)
    if work.sorts or work.scans:
        return tiles
    # Passes read one copy of a row, so half of any other may spill. Rows of 4096 take 46 with 96
    # registers, and 56 with the compiler's 135. Masks and a search in each thread need more.
    searched_words = tiles.words(replace(work, held=blocks(work.itemsize, 4)))
    spare = 32 if rows == 1 and work.is_aligned else 56
    return families.crowded(work, tiles, (searched_words + tiles.words(work)) // 2 + spare)


def _side_by_side(work: Work) -> int:
    """The fewest rows in a tile."""
    fewest = fewest_side_by_side(work.columns, work.kept * work.reduced, work.itemsize)
    has_room = work.is_backup or 2 * fewest * work.reduced <= longest_selection(work.itemsize)
    return 2 * fewest if 1 < fewest < work.columns and has_room else fewest


def _looped(work: Work) -> Tiles:
    width = _side_by_side(work)
    return Tiles(width, WARPS_A_PROGRAM * WARP * 4 // width, WARPS_A_PROGRAM, 2)
