"""The default tiles.

The numbers were fitted on an H200 with Triton 3.6 by `python -m benchmarks.sweep`. Times are µs.
"""

from dataclasses import replace

from fusion.schedule import families
from fusion.schedule.cards import Card
from fusion.schedule.classes import size_class
from fusion.schedule.layout import VECTOR_BYTES
from fusion.schedule.selections import selection_tiles
from fusion.schedule.tiles import (
    LONG_ELEMENT,
    LONGEST_RESIDENT,
    MOST_HOISTED,
    ONE_PROGRAM,
    RESIDENT_WORDS,
    SMALL,
    WARP,
    Tiles,
    blocks,
    clamp,
    fitted,
    round_up,
)
from fusion.schedule.work import FEW_CHANNELS, Work

MAX_WARPS = 16
LINE = 128  # bytes, of the cache
# a + b.T of 8192x8192 float32: 186, at the floor. Eight other tiles were no faster.
TRANSPOSE_TILE = 64
# On each multiprocessor. aminmax of all 9001x7001 bfloat16: 33 with 32, 42 with 16.
WARPS_IN_FLIGHT = 32
# A merge costs about as much as so many steps of a loop, each of which waits for its loads.
STEPS_WORTH_A_SPLIT = 4
# On each multiprocessor. Layer norm backward of 16384x5120 bfloat16: 148 with 40 KB, 127 with 60
# and 131 with 80.
BYTES_AHEAD = 58 * 1024
# Up to which a second sweep finds much of its input in L2. Channels-last norms on the first sweep's
# tiles and on their own: 51 and 52 for 67 MB, but 75 and 73 for 84 MB.
CACHED_BYTES = 72 * 10**6
UNROLLED_REDUCTION = 16
# Instructions for each element; not swept. Overlaps of 3000x12000 boxes (36): 53 as columns.
WORTH_HOISTING = 32


def choose_tiles(work: Work, card: Card) -> Tiles:
    if not card.shares_kernels:
        return tiles_for_one_size(work, card)
    like, reach, shortest = size_class(work)
    tiles = fitted(like, tiles_for_one_size(like, card))
    # A peeled row leaves up to two vectors to its rim.
    whole = max(shortest - 2 * work.vector * tiles.peels, 0) // tiles.reduced
    return replace(tiles, reach=reach, whole_pieces=min(whole, tiles.pieces - 1))


def tiles_for_one_size(work: Work, card: Card) -> Tiles:
    if work.reduced == 1:
        return _transposed(work) if work.across > 1 else _pointwise(work)
    if work.columns > 1 and not (work.states or work.scans or work.tickets):
        return _elementwise_columns(work, card)
    if work.crossed:
        return _crossed(work, card)
    if work.selects:
        return selection_tiles(work, card)
    if _is_unrolled(work, card):
        return _unrolled(work, card)
    if _defers(work):
        return replace(_looped_columns(work.deferred(), card), defers=True)
    return _columns(work, card) if work.columns > 1 else _rows(work, card)


def _pointwise(work: Work) -> Tiles:
    """One 16-byte access a thread, or two where a program would have too little in flight."""
    tile = 4 * WARP * max(work.vector, 4)
    if work.kept <= SMALL // 4 and work.instructions >= LONG_ELEMENT:
        # Batch norm from stored statistics, of 1568x64: 1.3 in 196 programs, and 1.6 in 784.
        return Tiles(4 * WARP) if work.kept <= SMALL // 8 else Tiles(16 * WARP, warps=8)
    if work.kept <= SMALL and work.vector > 8:  # 65,536 bytes to bfloat16 pairs: 1.06, against 1.3
        return Tiles(tile // 2)
    # Gradient of a focal loss from a mask, of 500000x80 float32: 142, and 176 with 16 a thread.
    if work.instructions >= LONG_ELEMENT and work.vector * work.itemsize > VECTOR_BYTES:
        return Tiles(4 * WARP * max(VECTOR_BYTES // work.itemsize, 4))
    if work.kept <= 8 * SMALL:
        return Tiles(tile)
    if work.gathers:  # Neighbours share a row in L1. Of 8192x4096 float32: 138, against 179.
        return Tiles(max(tile, 2048), warps=8)
    # Bias gelu of 16384x4096 bfloat16: 65, against 67. And of 8192x4096 float32: full 29, against
    # 40; rows that are looked up 64, against 70; erfc 66, against 77.
    is_thin = work.read_bytes == work.itemsize == 2 or not work.read_bytes
    waits = work.vector <= 4 and (work.looks_up or work.has_long_function)
    return Tiles(2 * tile if is_thin or waits else tile)


def suits_rows(length: int, is_odd: bool, steps_a_row: int, accesses: int) -> bool:
    """For elementwise work. Cross entropy backward of 8192x32000 bfloat16 takes 263 as rows and 306
    flat, but a mere scale for each row is up to 15% faster flat, at odd lengths too.
    """
    return steps_a_row >= 6 and accesses <= 8 and length >= (512 if is_odd else 8192)


def _elementwise_rows(work: Work, card: Card) -> Tiles:
    """About four steps a program. The same of 4096x50257: 227, against 250 whole and 257 by one."""
    tile, pieces = 4 * WARP * work.vector, 2
    steps = blocks(work.reduced, tile * pieces)
    each = clamp(work.kept * steps // (card.multiprocessors * WARPS_IN_FLIGHT), 1, 4)
    return Tiles(1, tile, 4, pieces, blocks(steps, each), work.can_peel)


def suits_columns(work: Work) -> bool:
    """For elementwise work, of which much is the same all down a column."""
    is_large = work.kept * work.reduced > 2 * SMALL and min(work.columns, work.reduced) >= WARP
    return is_large and work.is_aligned and work.hoisted * work.vector <= MOST_HOISTED


def _elementwise_columns(work: Work, card: Card) -> Tiles:
    """Batch norm from stored statistics, of 301056x256 bfloat16: 78 in four waves, 81 in one."""
    tiles = families.columns(work, min(round_up(work.columns), 4 * WARP * work.vector), 4, 4)
    return families.split_to_fill(work, tiles, card, 4)


def outgrows_cache(work: Work) -> bool:
    return work.kept * work.reduced * work.read_bytes > CACHED_BYTES


def last_sweep(work: Work, card: Card) -> Tiles:
    """Of a split that outgrows the cache. It folds nothing, so it may take many short programs.

    Batch norm and silu of 128x256x56x56 bfloat16: 153 in all, and 159 on the first sweep's tiles.
    Channels-last group norm of 24x2304x960 bfloat16: 93 and 105.
    """
    if work.columns > 1:
        tiles = families.columns(work, min(round_up(work.columns), WARP * work.vector), 4, 4)
        roomy = replace(tiles, registers=max(tiles.registers, 80))  # at 64 a norm spills
        return families.split_to_fill(work, roomy, card, 8)
    if not work.is_aligned:
        return _elementwise_rows(work, card)
    tile, pieces = 4 * WARP * work.vector, families.most_pieces(work.steps, 4)
    return Tiles(1, tile, 4, pieces, blocks(work.reduced, tile * pieces))


def _transposed(work: Work) -> Tiles:
    """Square where both sides are long enough."""
    # One image of 224x224x3 bytes to bfloat16 planes: 1.28 with a quarter of the area, 1.44 whole.
    side = TRANSPOSE_TILE if work.kept > SMALL else TRANSPOSE_TILE // 2
    area, width = side**2, round_up(work.kept // work.across)
    height = min(round_up(work.across), max(side, area // width))
    # Images of 256x320x320x3 bytes to bfloat16 planes: 72 on four warps, and 75 on eight.
    return Tiles(area // height, height, 4 if width <= FEW_CHANNELS else 8)


def _is_unrolled(work: Work, card: Card) -> bool:
    if work.reduced > families.most_pieces(work.steps, work.reduced):
        return False
    if work.columns > 1:
        return work.reduced <= (4 if _has_many_columns(work, card) else UNROLLED_REDUCTION)
    return work.reduced <= UNROLLED_REDUCTION and not (work.is_aligned or work.writes)


def _unrolled(work: Work, card: Card) -> Tiles:
    is_wide = _has_many_columns(work, card)
    warps = clamp(round_up(work.kept) // WARP, 1, 4)
    return families.one_row_a_thread(work, warps, max(work.vector, 4) if is_wide else 1)


def _has_many_columns(work: Work, card: Card) -> bool:
    """Whether programs that are a line of the cache wide would be more than one wave."""
    return work.columns >= WARP and work.kept * work.itemsize > card.multiprocessors * 4 * LINE


def _defers(work: Work) -> bool:
    """Batch norm of 14x14 bfloat16 images: 41 deferred, 40 not. A resident row saves a read."""
    shortest = 256 if not work.is_aligned else 96 if work.reduced > LONGEST_RESIDENT else 64
    is_large = work.kept * work.reduced > 2**20 and work.reduced // work.inner >= 16
    return work.inner > 1 and work.inner * work.itemsize < shortest and is_large


def _crossed(work: Work, card: Card) -> Tiles:
    """Few programs, since each stores a row of partial results, and loads run far ahead."""
    lanes = _lanes(work, clamp(128 // work.held, 1, 32), False)
    if work.kept * work.reduced <= ONE_PROGRAM:
        tiles = families.resident_rows(work, lanes, 4)
        return replace(tiles, kept=round_up(work.kept))
    if not work.is_aligned:  # nothing is loaded ahead, so more warps must hide the wait
        if lanes < WARP:
            tiles = families.resident_rows(work, max(lanes, round_up(work.reduced) // 8), 4)
            return replace(tiles, parts=families.wave(tiles, card, 16))
        tiles = families.resident_rows(work, lanes, 1)
        return replace(tiles, parts=families.wave(tiles, card, 8))
    tiles = families.resident_rows(work, lanes, 1, rows=2 if work.reduced <= 8 * lanes else 1)
    is_busy = tiles.warps == 1 and (work.itemsize < 4 or work.reduced < 256)
    return families.loaded_ahead(work, tiles, card, 8 if is_busy else 4, BYTES_AHEAD)


def _rows(work: Work, card: Card) -> Tiles:
    if not (work.states or work.scans or work.tickets) and work.reduced > 4096:
        return _elementwise_rows(work, card)
    is_read_once = work.sweeps == 1 and not work.writes
    longest = 4096 if is_read_once else LONGEST_RESIDENT // work.held
    # Scan of 20000x3001 bfloat16: 84 on one warp, 169 on eight.
    if work.scans and not work.is_aligned and work.kept >= card.multiprocessors * 8:
        return families.looped_rows(work, 1, 2) if work.reduced > 1024 else _resident(work, card)
    if work.reduced <= longest:
        return _resident(work, card)
    # Too long for L2, but not for registers. RMS norm of 4096x32768 float32: 261, looped 280.
    is_heavy = work.reduced * work.read_bytes >= 96_000 and work.kept >= card.multiprocessors
    fits = work.is_aligned and work.reduced * work.held <= RESIDENT_WORDS
    if work.sweeps > 1 and is_heavy and fits:
        return families.crowded(work, families.resident_rows(work, 32 * WARP, 32))
    return _looped_rows(work, card)


def _resident(work: Work, card: Card) -> Tiles:
    elements = work.kept * work.reduced
    # Softmax of 8192x4099 float32: 67 peeled, 73 not. Of 4096x197 bfloat16: 2.5 and 2.2.
    shortest = 2048 if work.itemsize >= 4 else 64 if elements > 2**21 else 256
    peels = work.can_peel and work.reduced >= shortest
    most = min(128 // work.itemsize, 40) if families.unit(work, peels) > 1 else 16
    if work.reduced * work.itemsize <= 8192:  # RMS norm of 2048x2048 float32: 6.5, against 7.8
        most = min(most, 80 // work.itemsize)
    if work.draws:  # Dropout and layer norm of 30000x1600 bfloat16: 126, against 162
        most = min(most, 32)
    threads = card.multiprocessors * WARPS_IN_FLIGHT * WARP
    share = elements // threads  # small inputs wait for latency, so they spread thin
    lanes = _lanes(work, clamp(share, min(work.vector, 8), most), peels)
    # A card starts a program in 0.6 ns, so each must have several KB to move.
    # Float8 from rows of 128 bfloat16, 88 million in all: 67 with two rows a thread, 70 with one.
    few = max(8, work.vector) if work.is_aligned else 4
    is_short = work.reduced <= few * lanes and lanes <= WARP
    rows = 2 if is_short and share >= 16 else 1
    tiles = families.resident_rows(work, lanes, 4 if lanes <= WARP else 1, peels, rows)
    # Layer norm of 4096x12288 bfloat16: 53 with 80 registers and so three programs, 61 with 86.
    is_large = tiles.warps >= (8 if work.itemsize < 4 else 16) and tiles.words(work) >= 24
    return families.crowded(work, tiles) if is_large and not work.scans else tiles


def _lanes(work: Work, per_thread: int, peels: bool) -> int:
    """Threads for a row: about `per_thread` elements each, little padding, and whole sectors."""

    def padded(lanes: int) -> int:
        tiles = families.resident_rows(work, lanes, 1, peels)
        return tiles.reduced * tiles.pieces

    fewest = round_up(blocks(4 * work.reduced, 5 * per_thread))
    side_by_side = min(round_up(work.reduced) // work.vector, 8 if work.is_aligned or peels else 16)
    options = (clamp(lanes, side_by_side, MAX_WARPS * WARP) for lanes in (fewest, 2 * fewest))
    return min(options, key=padded)


def _looped_rows(work: Work, card: Card) -> Tiles:
    streamed = work.reduced * work.read_bytes
    accesses = 2 if work.sweeps > 1 and work.read_bytes > work.itemsize else 4
    is_few_and_long = 3 / 4 <= work.kept / card.multiprocessors < 3 and streamed > 400_000
    if work.tickets:
        # Warps wait for one another at each step. Median of 256x131072: 51 here, 57 on eight warps.
        tiles = families.looped_rows(work, 4, 4, work.can_peel)
        return families.split_to_fill(work, replace(tiles, registers=tiles.registers + 8), card, 4)
    if work.sweeps == 1:
        # The exchange that ends a row costs more with each warp: aminmax of 20000x5120 bfloat16
        # takes 48 on one warp and 80 on eight.
        to_fill = card.multiprocessors * WARPS_IN_FLIGHT // work.kept
        warps = clamp(round_up(max(to_fill, streamed // 32768)), 1, 8)
    elif is_few_and_long and work.can_split and outgrows_cache(work):
        # L2 keeps little of such rows, and their few waves end unevenly. Softmax of 300x400000
        # bfloat16: 188 split, 196 whole. Of 1024x262144: 400 and 356.
        tiles = families.looped_rows(work, 4, accesses, work.can_peel)
        return replace(tiles, parts=max(families.split_to_fill(work, tiles, card).parts, 2))
    elif work.kept >= card.multiprocessors * 3 // 4:
        # The rows in flight must stay in L2 for the next sweep, so longer ones take more warps.
        # RMS norm of 4096x32768 bfloat16: 131 on 16 warps, 161 on 8.
        # 32 warps are alone on their multiprocessor, so nothing hides a ragged end.
        longest = 240_000 if work.reduced % (4 * 32 * WARP * work.vector) else 120_000
        warps = 8 if streamed < 56_000 else 16 if streamed < longest else 32
        return families.looped_rows(work, warps, 4, work.can_peel)
    else:
        warps = 8
    return _filled(work, families.looped_rows(work, warps, accesses, work.can_peel), card)


def _columns(work: Work, card: Card) -> Tiles:
    length, narrowest = round_up(work.reduced), min(round_up(work.columns), 32 // work.itemsize)
    if work.sweeps > 1 and length * narrowest * work.held <= RESIDENT_WORDS:
        width = min(max(WARP * 32 // length, narrowest), round_up(work.kept))
        each = 32
        # Instance norm of 2x32x32x32, channels last: 3.3 on 32 programs, and 4.3 on four.
        if work.kept * work.reduced <= SMALL:
            width, each = clamp(round_up(work.kept) // 32, min(width, 2), width), 8
        return Tiles(width, length, clamp(width * length // (WARP * each), 1, MAX_WARPS))
    return _looped_columns(work, card)


def _looped_columns(work: Work, card: Card) -> Tiles:
    """Warps exchange a whole row of results: aminmax down 50x2000000 is 97 on one, 313 on eight."""
    unit, elements = families.unit(work, False), work.kept * work.reduced
    is_wide_and_odd = unit == 1 and work.columns >= 16 * WARP and elements > 2**22
    # Scan down 60000x1024 bfloat16: 102 with columns for each thread alone, 224 at best shared.
    is_wide_scan = work.scans and work.columns >= WARP and elements > SMALL
    if _has_many_columns(work, card) or (work.can_split and (is_wide_and_odd or is_wide_scan)):
        warps = 4 if work.can_split and not work.scans else 1
        return _filled(work, families.columns(work, warps * WARP * unit, warps, 8), card)
    width = min(round_up(work.columns), LINE // work.itemsize)
    if elements <= SMALL or not work.can_split:
        # Time is latency here: many narrow programs, whose threads make few loads each.
        spread = round_up(work.kept // card.multiprocessors) // 2
        width = clamp(spread, min(width, (32 if spread else 16) // work.itemsize), width)
        warps = clamp(
            round_up(width * work.reduced // (WARP * unit * (4 if spread else 2))), 1, MAX_WARPS
        )
        return _filled(work, families.columns(work, width, warps, 8), card)
    # Batch norm's backward pass from four tensors of 401408x256 bfloat16: 254 with 2, 284 with 8.
    # Channels-last batch norm of 128x1024x14x14 bfloat16: 43.5, and 45 to 50 with other tiles.
    accesses = 2 if work.read_bytes >= 4 * work.itemsize else 8
    # Backward pass of an LSTM cell, of 16384x1024: 153 when 128 wide, and 171 when 32.
    if work.instructions >= LONG_ELEMENT:
        width = max(width, min(round_up(work.columns), WARP * unit))
    return _filled(work, families.columns(work, width, 4, accesses), card)


def _filled(work: Work, tiles: Tiles, card: Card) -> Tiles:
    """Split, so that one wave of programs fills the card."""
    split = families.split_to_fill(work, tiles, card)
    steps = blocks(work.reduced, tiles.reduced * tiles.pieces)
    is_worth_it = steps - blocks(steps, split.parts) >= STEPS_WORTH_A_SPLIT
    # A split scan reads twice. Down 1024x65536 float32: 200 in four parts, 162 whole.
    return split if is_worth_it and not (work.scans and split.parts <= 4) else tiles
