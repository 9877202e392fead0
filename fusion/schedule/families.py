"""Families of tiles, each described by how threads share the work. Heuristics and tuning pick."""

from dataclasses import replace

from fusion.schedule.tiles import WARP, Tiles, blocks, round_up, tiled_length
from fusion.schedule.work import Work

# Each piece repeats a kernel's text.
MAX_PIECES = 8
MAX_REPEATED_STEPS = 1200


def most_pieces(work: Work, wanted: int = MAX_PIECES) -> int:
    return max(min(wanted, MAX_REPEATED_STEPS // work.steps), 1)


def unit(work: Work, peels: bool) -> int:
    """Elements in one access of a thread."""
    return work.vector if work.is_aligned or peels else 1


def resident_rows(work: Work, lanes: int, warps: int, peels: bool = False, rows: int = 1) -> Tiles:
    """`lanes` threads share a row, and take `rows` rows each."""
    length = tiled_length(work, peels)
    tile = max(lanes * unit(work, peels), round_up(blocks(length, most_pieces(work))))
    while not peels and length % (2 * tile) == 0:  # the same layout in less text
        tile *= 2
    warps = max(warps, lanes // WARP)
    return Tiles(WARP * warps // lanes * rows, tile, warps, blocks(length, tile), peels=peels)


def looped_rows(work: Work, warps: int, accesses: int, peels: bool = False) -> Tiles:
    """A program takes one row, and a thread makes so many accesses of 16 bytes in each step."""
    pieces = most_pieces(work, accesses)
    return Tiles(1, WARP * warps * work.vector, warps, pieces, peels=peels)


def columns(work: Work, width: int, warps: int, accesses: int) -> Tiles:
    """Threads lie `width` columns wide, and the rest of them below one another."""
    length = max(WARP * warps * unit(work, False) // width, 1)
    return Tiles(width, length, warps, most_pieces(work, accesses))


def one_row_a_thread(work: Work, warps: int, rows: int = 1) -> Tiles:
    return Tiles(WARP * warps * rows, 1, warps, work.reduced)


def split_to(work: Work, tiles: Tiles, programs: int) -> Tiles:
    """With as many parts as make about so many programs."""
    return replace(tiles, parts=max(programs // blocks(work.kept, tiles.kept), 1))
