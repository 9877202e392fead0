"""The default tiles.

The numbers were fitted on an H200 with Triton 3.6 by `python -m benchmarks.sweep`. Times are µs.
"""

from dataclasses import replace

from fusion.schedule import families
from fusion.schedule.cards import Card
from fusion.schedule.tiles import RESIDENT_WORDS, WARP, Tiles, blocks, clamp, round_up
from fusion.schedule.work import Work

MAX_WARPS = 16
# a + b.T of 8192x8192 float32: 186, at the floor, so no other size was tried.
TRANSPOSE_TILE = 64
# On each multiprocessor. aminmax of all 9001x7001 bfloat16: 33 with 32, 42 with 16.
WARPS_IN_FLIGHT = 32
SPLIT_ELEMENTS = 32768
LONGEST_RESIDENT = 24576
SMALL = 2**19
# Medians of 9: 49 with a row a thread, 1115 resident. The code grows with the square of the
# length, and 64-bit values compile several times slower, so they stop at half of it.
UNROLLED_SELECTION = 32
UNROLLED_REDUCTION = 16


def choose_tiles(work: Work, card: Card) -> Tiles:
    if work.reduced == 1:
        return _transposed(work) if work.across > 1 else _pointwise(work)
    if work.crossed:
        return _crossed(work, card)
    if _is_unrolled(work):
        return _unrolled(work, card)
    if work.selects:
        return _selection(work)
    if _defers(work):
        return replace(_looped_columns(work.deferred(), card), defers=True)
    return _columns(work, card) if work.columns > 1 else _rows(work, card)


def _pointwise(work: Work) -> Tiles:
    """One 16-byte access a thread is within 2% of the best on each target."""
    return Tiles(4 * WARP * max(work.vector, 4))


def _transposed(work: Work) -> Tiles:
    """Square where both sides are long enough."""
    area, width = TRANSPOSE_TILE**2, round_up(work.kept // work.across)
    height = min(round_up(work.across), max(TRANSPOSE_TILE, area // width))
    return Tiles(area // height, height, 8)


def _is_unrolled(work: Work) -> bool:
    if work.reduced > families.most_pieces(work, work.reduced):
        return False
    if work.selects:
        return work.reduced <= UNROLLED_SELECTION // (2 if work.itemsize > 4 else 1)
    is_cheap = work.columns > 1 or (not work.is_aligned and not work.writes)
    return work.reduced <= UNROLLED_REDUCTION and is_cheap


def _unrolled(work: Work, card: Card) -> Tiles:
    """One row a thread, or four adjacent columns where there are enough to fill the card."""
    is_wide = work.columns >= 4 * WARP * WARPS_IN_FLIGHT * card.multiprocessors
    warps = clamp(round_up(work.kept) // WARP, 1, 4)
    return families.one_row_a_thread(work, warps, 4 if is_wide and not work.selects else 1)


def _selection(work: Work) -> Tiles:
    """Each pass ends in an exchange between a row's threads, so few share one.

    Medians of 1024: 46 on one warp, 62 on two, 90 on four. Masks take registers too: of 3000,
    95 with 32 a thread and 109 with 64.
    """
    length, limit = round_up(work.reduced), RESIDENT_WORDS // blocks(work.itemsize, 4)
    most = 64 if work.itemsize <= 4 else 32
    if work.columns > 1:
        width, per_thread = max(WARP * most // length, min(8, limit // length), 1), most
    else:
        width, per_thread = max(128 // length, 1), most if work.reduced == length <= 4096 else 32
    width = min(width, round_up(work.kept))
    return Tiles(width, length, clamp(width * length // (WARP * per_thread), 1, MAX_WARPS))


def _defers(work: Work) -> bool:
    is_narrow = work.inner * work.itemsize < 80 or (not work.is_aligned and work.inner < 1024)
    is_large = work.kept * work.reduced > 2**20 and work.reduced // work.inner >= 16
    return work.inner > 1 and is_narrow and is_large


def _crossed(work: Work, card: Card) -> Tiles:
    lanes = _lanes(work, 128 // work.held, False)
    tiles = families.resident_rows(
        work, max(lanes, min(round_up(work.reduced) // work.vector, 8)), 1
    )
    programs = card.multiprocessors * max(8 // tiles.warps, 1)
    return replace(tiles, parts=programs, stages=3 if work.is_aligned else 1)


def _lanes(work: Work, per_thread: int, peels: bool) -> int:
    """Threads for a row: about `per_thread` elements each, and little padding."""

    def padded(lanes: int) -> int:
        tiles = families.resident_rows(work, lanes, 1, peels)
        return tiles.reduced * tiles.pieces

    fewest = min(round_up(blocks(4 * work.reduced, 5 * per_thread)), MAX_WARPS * WARP)
    options = {fewest, min(2 * fewest, MAX_WARPS * WARP)}
    return min(options, key=lambda lanes: (padded(lanes), lanes))


def _rows(work: Work, card: Card) -> Tiles:
    threads = card.multiprocessors * WARPS_IN_FLIGHT * WARP
    longest = LONGEST_RESIDENT // work.held if work.writes or work.sweeps > 1 else 4096
    if work.reduced <= longest:
        peels = work.can_peel and work.reduced >= 256 and work.itemsize < 4
        most = 40 if families.unit(work, peels) > 1 else 16
        per_thread = clamp(work.kept * work.reduced // threads, 8, most)
        fewest = min(round_up(work.reduced) // work.vector, 8 if work.is_aligned else WARP)
        return families.resident_rows(work, max(_lanes(work, per_thread, peels), fewest), 2, peels)
    if work.sweeps > 1 and work.kept >= card.multiprocessors:
        warps = clamp(round_up(work.reduced * work.read_bytes // 10000), 8, 32)
        return families.looped_rows(work, warps, 4, work.can_peel)
    # The exchange that ends a row costs more with each warp: aminmax of 20000x5120 bfloat16
    # takes 48 on one warp and 80 on eight.
    warps = clamp(round_up(threads // WARP // work.kept), 1, 8)
    return _filled(work, families.looped_rows(work, warps, 4, work.can_peel), card, WARPS_IN_FLIGHT)


def _columns(work: Work, card: Card) -> Tiles:
    length, narrowest = round_up(work.reduced), min(round_up(work.columns), 32 // work.itemsize)
    if work.sweeps > 1 and length * narrowest * work.held <= RESIDENT_WORDS:
        width = min(max(WARP * 32 // length, narrowest), round_up(work.kept))
        return Tiles(width, length, clamp(width * length // (WARP * 32), 1, MAX_WARPS))
    return _looped_columns(work, card)


def _looped_columns(work: Work, card: Card) -> Tiles:
    """Warps exchange a whole row of results: aminmax down 50x2000000 is 97 on one, 313 on eight."""
    unit = families.unit(work, False)
    if work.kept >= card.multiprocessors * WARPS_IN_FLIGHT * WARP * unit // 2:
        return families.columns(work, 4 * WARP * unit, 4, 4)
    width = min(round_up(work.columns), 256 // work.itemsize)
    if work.kept * work.reduced <= SMALL or not work.can_split:
        # Time is latency here: many narrow programs, whose threads make few loads each.
        width = clamp(
            round_up(work.kept // card.multiprocessors) // 2, min(width, 32 // work.itemsize), width
        )
        warps = clamp(round_up(width * work.reduced // (WARP * unit * 4)), 1, MAX_WARPS)
        return families.columns(work, width, warps, 4)
    if work.kept < 2048 or work.columns < WARP:
        return _filled(work, families.columns(work, width, 4, 4), card, 16)
    if work.is_aligned:
        return _filled(work, families.columns(work, WARP * unit, 1, 8), card, 16)
    return _filled(work, families.columns(work, 4 * WARP, 4, 8), card, 32)


def _filled(work: Work, tiles: Tiles, card: Card, warps_in_flight: int) -> Tiles:
    """Split, so that one wave of programs fills the card."""
    tiles = families.split_to(work, tiles, card.multiprocessors * warps_in_flight // tiles.warps)
    is_worth_it = tiles.parts > 1 and tiles.kept * work.reduced > SPLIT_ELEMENTS
    return tiles if is_worth_it else replace(tiles, parts=1)
