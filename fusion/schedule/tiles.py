"""A schedule's free choices, as plain data, and the limits on them."""

from dataclasses import dataclass, replace
from enum import IntEnum

from fusion.schedule.work import Work

WARP = 32
REGISTERS = 65536  # of a multiprocessor
MOST_REGISTERS_A_THREAD = 255
RESIDENT_WORDS = REGISTERS // 2  # what a resident row may fill
MOST_HOISTED = 48  # registers, of the 128 that a thread of a column loop has
SECTOR_WORDS = 8  # the fewest that memory delivers
# Up to this length one thread can sort a row. It holds a 7x7 window, and compiles in seconds.
LONGEST_NETWORK = 64
FEW_SELECTED = 2**20  # elements, up to which time is latency and not bytes; not swept
# For rows that are loaded ahead, and for transposing. The smallest cards have 99 KB.
SHARED_BYTES = 88 * 1024
# Longer rows leave one program on a multiprocessor, whose loads and stores then take turns.
# Layer norm of 2048x20001 bfloat16 on an H200: 94 µs resident, 75 looped.
LONGEST_RESIDENT = 16384
SMALL = 2**19  # elements, up to which one launch is faster than two; not swept
# Instructions for each element, from which on arithmetic decides the tiles. Overlaps of 100x300
# boxes (55) on an H200: 1.6 µs with one element a thread, and 2.2 with four.
LONG_ELEMENT = 48
ONE_PROGRAM = 2048  # elements, up to which one program folds both ways and needs no merge


class Reach(IntEnum):
    """What one kernel's text serves. Each serves all that the one before does."""

    ONE_SIZE = 0  # and such others as happen to give the same text
    BATCHES = 1  # any count of rows: tiles are not cut down to it, and no small size is a literal
    LENGTHS = 2  # shorter rows too: tiles past the `whole_pieces` have masks
    ALIGNMENTS = 3  # any strides too: no access is wide


@dataclass(frozen=True)
class Tiles:
    kept: int
    reduced: int = 1  # with no reduction: along `Work.across`
    warps: int = 4
    pieces: int = 1  # tiles of the reduced axes in a resident row, or in each step of a looped one
    parts: int = 1  # programs that share each result
    peels: bool = False
    defers: bool = False  # leaves `Work.inner` to the merge
    stages: int = 1
    # For each thread. Left to itself (0), ptxas saves registers by issuing loads one at a time.
    registers: int = 0
    is_scalar: bool = False  # without wide accesses, so that each thread has a column of its own
    is_network: bool = False  # each thread selects from a row of its own
    reach: Reach = Reach.ONE_SIZE
    whole_pieces: int = 0  # that even the shortest row within its reach fills

    def is_resident(self, work: Work) -> bool:
        is_whole = self.reduced * self.pieces >= tiled_length(work, self.peels)
        return work.crossed or (is_whole and self.parts == 1 and not self.defers)

    def words(self, work: Work) -> int:
        """That each thread holds of resident rows."""
        return self.kept * self.reduced * self.pieces * work.held // (WARP * self.warps)


def fitted(work: Work, wish: Tiles) -> Tiles:
    """The nearest tiles that this work can run with."""
    if wish.reach:  # fitted to a class of sizes, which only the count of programs may depart from
        return replace(wish, parts=_parts(work.deferred() if wish.defers else work, wish))
    if work.reduced == 1:
        return Tiles(wish.kept, min(wish.reduced, round_up(work.across)), wish.warps)
    defers = wish.defers and work.inner > 1
    work = work.deferred() if defers else work
    kept, tile = min(wish.kept, round_up(work.kept)), min(wish.reduced, round_up(work.reduced))
    if (work.selects or work.tickets) and not wish.is_network:
        tile = max(tile, 2)
    whole = blocks(work.reduced, tile)
    if work.crossed:
        parts = _parts(work, replace(wish, kept=kept))
        step = max(kept * work.row_bytes * tile * whole // work.reduced, 1)
        ahead = SHARED_BYTES // step
        return Tiles(kept, tile, wish.warps, whole, parts, stages=min(wish.stages, 1 + ahead))
    if work.selects:
        pieces = whole if work.sorts else min(wish.pieces, whole)
        return replace(
            wish, kept=kept, reduced=tile, pieces=pieces, parts=1, peels=False, defers=False
        )
    peels = wish.peels and work.can_peel and tile >= work.vector
    pieces = min(wish.pieces, blocks(tiled_length(work, peels), tile))
    parts = _parts(work, replace(wish, reduced=tile, pieces=pieces))
    registers = min(wish.registers, REGISTERS // (WARP * wish.warps), MOST_REGISTERS_A_THREAD)
    tiles = Tiles(kept, tile, wish.warps, pieces, parts, peels, defers, registers=registers)
    # Rows that are peeled differ in length, so they cannot share a loop.
    return replace(tiles, peels=False) if kept > 1 and not tiles.is_resident(work) else tiles


def _parts(work: Work, wish: Tiles) -> int:
    """None is empty."""
    if work.crossed:
        return min(wish.parts, blocks(work.kept, wish.kept))
    steps = blocks(work.reduced, wish.reduced * wish.pieces)
    return blocks(steps, blocks(steps, wish.parts if work.can_split else 1))


def overflow(work: Work) -> str:
    """Why rows that must be resident cannot be; "" if they can."""
    words = work.reduced * work.held
    is_too_wide = 8 * words > 9 * RESIDENT_WORDS or work.held > MOST_REGISTERS_A_THREAD // 2
    is_short = work.reduced <= longest_selection(work.itemsize) and not work.is_backup
    if (work.crossed and is_too_wide) or (work.selects and is_short and words > REGISTERS):
        return f"one kernel would keep {work.held} rows of {work.reduced} in registers: too many"
    # On an H200, two batch norms and their sum, of 401408x256 bfloat16: 297 µs, for 196 of memory.
    is_looped = work.columns > 1 and work.sweeps > 1 and words > RESIDENT_WORDS
    if is_looped and work.hoisted * work.vector > MOST_HOISTED:
        return f"one kernel would keep {work.hoisted} values for each column in registers: too many"
    return ""


def longest_selection(itemsize: int) -> int:
    """From a row in registers."""
    return RESIDENT_WORDS // blocks(itemsize, 4)


def fewest_side_by_side(columns: int, elements: int, itemsize: int) -> int:
    """In a tile that is selected from. The cache hands the rest of a sector to other programs."""
    half_a_sector = SECTOR_WORDS // 2 // blocks(itemsize, 4)
    return 1 if elements <= FEW_SELECTED else min(round_up(columns), half_a_sector)


def tiled_length(work: Work, peels: bool) -> int:
    """A peeled row leaves its ends to a rim."""
    return work.reduced // work.vector * work.vector if peels else work.reduced


def blocks(extent: int, tile: int) -> int:
    return -(-extent // tile)


def round_up(number: int) -> int:
    """To a power of two."""
    return 1 << max(number - 1, 0).bit_length()


def clamp(number: int, low: int, high: int) -> int:
    return max(low, min(number, high))
