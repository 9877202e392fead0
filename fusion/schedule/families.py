"""Families of tiles, each described by how threads share the work. Heuristics and tuning pick."""

from dataclasses import replace

from fusion.schedule.cards import Card
from fusion.schedule.tiles import (
    MOST_REGISTERS_A_THREAD,
    REGISTERS,
    WARP,
    Tiles,
    blocks,
    clamp,
    round_up,
    tiled_length,
)
from fusion.schedule.work import Work

# Each piece repeats a kernel's text.
MAX_PIECES = 8
MAX_REPEATED_STEPS = 1200
LONG_BODY = 100  # steps; not swept. Such a loop needs registers for its terms more than for loads.
# Instructions of a thread in one step of a loop. On an H200, the sum of a focal loss (86 for each
# element) over 40 million takes 89 µs with 8 elements a step, and 111 with 16.
LONG_STEP = 1200
# For addresses and arithmetic. Layer norm of 16384x5120 bfloat16 on an H200 takes 89 µs with 24,
# and 82 with 40.
SPARE_REGISTERS = 32


def most_pieces(steps: int, wanted: int = MAX_PIECES) -> int:
    return clamp(MAX_REPEATED_STEPS // steps, 1, wanted)


def _elements_a_step(work: Work, per_access: int, accesses: int) -> int:
    """For a thread in a loop: those of so many accesses, or fewer where each takes long."""
    steps = work.looped_steps
    pieces = most_pieces(steps, min(accesses, 2) if steps > LONG_BODY else accesses)
    affordable = round_up(LONG_STEP // work.instructions + 1) // 2
    return min(pieces * per_access, max(affordable, 4))


def unit(work: Work, peels: bool) -> int:
    """Elements in one access of a thread."""
    return work.vector if work.is_aligned or peels else 1


def resident_rows(work: Work, lanes: int, warps: int, peels: bool = False, rows: int = 1) -> Tiles:
    """`lanes` threads share a row, and take `rows` rows each."""
    length = tiled_length(work, peels)
    tile = max(lanes * unit(work, peels), round_up(blocks(length, most_pieces(work.steps))))
    warps = max(warps, lanes // WARP)
    # Less text, unless Triton would then spread an odd row over more warps. Softmax of 32768x127
    # float32 on an H200 takes 12 µs in one tile of 128, and 7 in eight.
    is_free = work.is_aligned or lanes == WARP * warps
    while not peels and length % (2 * tile) == 0 and (is_free or tile < WARP):
        tile *= 2
    return Tiles(WARP * warps // lanes * rows, tile, warps, blocks(length, tile), peels=peels)


def looped_rows(work: Work, warps: int, accesses: int, peels: bool = False) -> Tiles:
    """A program takes one row, and a thread makes so many accesses of 16 bytes in each step."""
    each = _elements_a_step(work, work.vector, accesses)
    per_piece = min(each, work.vector)
    pieces = each // per_piece
    registers = _loop_registers(work, per_piece, pieces)
    warps = clamp(REGISTERS // WARP // registers, 1, warps)
    tile = WARP * warps * per_piece
    if work.sweeps > 1 and tile * pieces >= work.reduced:  # one step would hold the whole row
        pieces = max(blocks(work.reduced, tile) // 2, 1)
    return Tiles(1, tile, warps, pieces, peels=peels, registers=registers)


def columns(work: Work, width: int, warps: int, accesses: int) -> Tiles:
    """Threads lie `width` columns wide, and the rest of them below one another."""
    per_piece = unit(work, False)
    length = max(WARP * warps * per_piece // width, 1)
    pieces = blocks(_elements_a_step(work, per_piece, accesses), per_piece)
    is_full = per_piece * (work.states + work.hoisted + work.read_bytes // 2) > 64
    registers = max(_loop_registers(work, per_piece, pieces), 128 * is_full)
    return Tiles(width, length, warps, pieces, registers=registers)


def one_row_a_thread(work: Work, warps: int, rows: int = 1) -> Tiles:
    return Tiles(WARP * warps * rows, 1, warps, work.reduced)


def crowded(work: Work, tiles: Tiles, needed: int = 0) -> Tiles:
    """Resident rows with few registers to spare, so that more programs share a multiprocessor."""
    threads = WARP * tiles.warps
    programs = max(REGISTERS // threads // (needed or tiles.words(work) + SPARE_REGISTERS), 1)
    registers = REGISTERS // threads // programs // 8 * 8
    return replace(tiles, registers=min(registers, MOST_REGISTERS_A_THREAD))


def wave(tiles: Tiles, card: Card, warps_in_flight: int) -> int:
    """The programs that put so many warps on each multiprocessor."""
    return card.multiprocessors * max(warps_in_flight // tiles.warps, 1)


def split_to_fill(work: Work, tiles: Tiles, card: Card, waves: int = 1) -> Tiles:
    """Looped tiles, in as many parts as the card has registers for."""
    programs = waves * wave(tiles, card, REGISTERS // WARP // tiles.registers)
    return replace(tiles, parts=max(programs // blocks(work.kept, tiles.kept), 1))


def loaded_ahead(work: Work, tiles: Tiles, card: Card, warps_in_flight: int, nbytes: int) -> Tiles:
    """Programs take resident rows by turns, with so many bytes in flight on a multiprocessor."""
    parts = wave(tiles, card, warps_in_flight)
    step = parts // card.multiprocessors * tiles.kept * work.row_bytes
    return replace(tiles, parts=parts, stages=1 + clamp(round(nbytes / max(step, 1)), 2, 5))


def _loop_registers(work: Work, per_piece: int, pieces: int) -> int:
    """For a thread's states, one step's loads with room to convert them, and a long body."""
    loads = pieces * blocks(per_piece * max(work.itemsize, work.read_bytes // 4), 4)
    words = (
        per_piece * work.states
        + loads * 5 // 2
        + (work.looped_steps > LONG_BODY) * 2 * SPARE_REGISTERS
    )
    return clamp(round_up(words), 64, 256)
