"""The tiles that tuning tries."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from fusion.schedule import families, selections
from fusion.schedule.cards import Card
from fusion.schedule.heuristics import BYTES_AHEAD, choose_tiles, tiles_for_one_size
from fusion.schedule.tiles import (
    REGISTERS,
    SHARED_BYTES,
    WARP,
    Tiles,
    blocks,
    fitted,
    round_up,
)
from fusion.schedule.work import Work

LANES = [2**power for power in range(11)]
MOST_WORDS_A_THREAD = 160  # of its 255 registers


def candidates(work: Work, card: Card) -> list[Tiles]:
    """The default comes first."""
    wishes = [choose_tiles(work, card), tiles_for_one_size(work, card), *_wishes(work, card)]
    return list(dict.fromkeys(fitted(work, wish) for wish in wishes))


def _wishes(work: Work, card: Card) -> Iterator[Tiles]:
    if work.across > 1:
        for width, height in product((32, 64, 128), repeat=2):
            if width * height * work.itemsize <= SHARED_BYTES:
                yield Tiles(width, height, min(width * height // 512, 8))
    elif work.reduced == 1:
        yield Tiles(4 * WARP)
        for warps, accesses in product((4, 8), (1, 2, 4)):
            yield Tiles(WARP * warps * work.vector * accesses, 1, warps)
    elif work.selects:
        yield from _selections(work)
    elif work.crossed:
        yield from _crossed(work, card)
    else:
        yield from _columns(work, card) if work.columns > 1 else _rows(work, card)
        if work.inner > 1:
            yield from (replace(tiles, defers=True) for tiles in _columns(work.deferred(), card))


def _selections(work: Work) -> Iterator[Tiles]:
    if selections.fits_a_network(work):
        yield from (selections.network(work, warps) for warps in (1, 2, 4))
    for each in () if work.is_backup else (16, 32, 64, 128):
        tiles = selections.searched(work, round_up(blocks(work.reduced, each)))
        if _fits(work, tiles):
            yield from (tiles, replace(tiles, registers=0))


def _crossed(work: Work, card: Card) -> Iterator[Tiles]:
    for tiles, warps_in_flight in product(_resident(work, False, (1, 4)), (4, 8, 16)):
        parts = families.wave(tiles, card, warps_in_flight)
        words = parts // card.multiprocessors * tiles.warps * WARP * tiles.words(work)
        if not REGISTERS // 16 <= words <= REGISTERS * 2 // 3:
            continue
        if work.is_aligned:
            for nbytes in (BYTES_AHEAD, BYTES_AHEAD * 3 // 2):
                yield families.loaded_ahead(work, tiles, card, warps_in_flight, nbytes)
        else:
            yield replace(tiles, parts=parts)


def _rows(work: Work, card: Card) -> Iterator[Tiles]:
    for peels in {False, work.can_peel}:
        for tiles in _resident(work, peels, (2, 4)):
            yield tiles
            if tiles.words(work) > 32:
                yield families.crowded(work, tiles)
    for warps, accesses in product((1, 4, 8) if work.sweeps == 1 else (8, 16, 32), (2, 4)):
        tiles = families.looped_rows(work, warps, accesses, work.can_peel)
        if tiles.reduced * tiles.pieces < work.reduced:
            yield from _splits(work, tiles, card)


def _resident(work: Work, peels: bool, warp_counts: tuple[int, ...]) -> Iterator[Tiles]:
    unit = families.unit(work, peels)
    for lanes, warps in product(LANES, warp_counts):
        if lanes * unit <= round_up(work.reduced) and (lanes >= 4 or work.reduced <= 4 * unit):
            for rows in (1, 2) if lanes <= WARP and work.reduced <= 16 * lanes else (1,):
                tiles = families.resident_rows(work, lanes, warps, peels, rows)
                if _fits(work, tiles) and tiles.words(work) >= 4:
                    yield tiles


def _columns(work: Work, card: Card) -> Iterator[Tiles]:
    unit, length = families.unit(work, False), round_up(work.reduced)
    for line, (warps, accesses) in product((64, 128, 256), [(4, 4), (4, 8), (16, 4)]):
        width = min(line // work.itemsize, round_up(work.columns))
        yield from _splits(work, families.columns(work, width, warps, accesses), card)
    for warps, accesses in product((1, 4), (4, 8)):
        yield from _splits(work, families.columns(work, WARP * warps * unit, warps, accesses), card)
    for line, per_thread in product((32, 64, 128), (16, 32)):
        width = max(line // work.itemsize, 1)
        tiles = Tiles(width, length, max(width * length // (WARP * per_thread), 1))
        if _fits(work, tiles):
            yield tiles


def _splits(work: Work, tiles: Tiles, card: Card) -> Iterator[Tiles]:
    if blocks(work.kept, tiles.kept) * tiles.warps >= card.multiprocessors or not work.can_split:
        yield tiles
    for waves in (1, 2):
        yield families.split_to_fill(work, tiles, card, waves)


def _fits(work: Work, tiles: Tiles) -> bool:
    words = tiles.words(work)
    is_light = words <= (MOST_WORDS_A_THREAD if work.crossed or work.selects else 96)
    return tiles.warps <= 32 and is_light and words * WARP * tiles.warps <= REGISTERS * 3 // 4
