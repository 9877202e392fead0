"""The tiles that tuning tries."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from fusion.schedule import families
from fusion.schedule.cards import Card
from fusion.schedule.heuristics import choose_tiles
from fusion.schedule.tiles import (
    RESIDENT_WORDS,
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
    wishes = [choose_tiles(work, card), *_wishes(work, card)]
    return list(dict.fromkeys(fitted(work, wish) for wish in wishes))


def _wishes(work: Work, card: Card) -> Iterator[Tiles]:
    if work.across > 1:
        for width, height in product((32, 64, 128), repeat=2):
            if width * height * work.itemsize <= SHARED_BYTES:
                yield Tiles(width, height, min(width * height // 512, 8))
    elif work.reduced == 1:
        for warps, accesses in product((4, 8), (1, 2, 4)):
            yield Tiles(WARP * warps * work.vector * accesses, 1, warps)
    elif work.selects:
        yield from _selections(work, choose_tiles(work, card))
    elif work.crossed:
        yield from _crossed(work, card)
    else:
        yield from _columns(work, card) if work.columns > 1 else _rows(work, card)
        if work.inner > 1:
            yield from (replace(tiles, defers=True) for tiles in _columns(work.deferred(), card))


def _selections(work: Work, default: Tiles) -> Iterator[Tiles]:
    for width, warps in product((1, 2, 4), (default.warps // 2, default.warps, 2 * default.warps)):
        tiles = replace(default, kept=max(default.kept * width // 2, 1), warps=max(warps, 1))
        if _fits(work, tiles):
            yield tiles


def _crossed(work: Work, card: Card) -> Iterator[Tiles]:
    for tiles in _resident(work, False, (1, 4)):
        per_thread = _words(work, tiles)
        for warps_in_flight, stages in product(
            (2, 4, 8, 12, 16, 32), (3,) if work.is_aligned else (1,)
        ):
            programs = warps_in_flight // tiles.warps
            if programs and programs * tiles.warps * WARP * per_thread <= 45000:
                yield replace(tiles, parts=card.multiprocessors * programs, stages=stages)


def _rows(work: Work, card: Card) -> Iterator[Tiles]:
    for peels in {False, work.can_peel}:
        yield from _resident(work, peels, (2, 8))
    for warps, accesses in product((1, 4, 8, 16, 32), (2, 4)):
        tiles = families.looped_rows(work, warps, accesses, work.can_peel)
        if tiles.reduced * tiles.pieces < work.reduced and (warps > 4 or work.sweeps == 1):
            yield from _splits(work, tiles, card)


def _resident(work: Work, peels: bool, warp_counts: tuple[int, ...]) -> Iterator[Tiles]:
    unit = families.unit(work, peels)
    for lanes, warps in product(LANES, warp_counts):
        if lanes * unit <= round_up(work.reduced) and (lanes >= 4 or work.reduced <= 4 * unit):
            for rows in (1, 2) if lanes <= WARP and work.reduced <= 16 * lanes else (1,):
                tiles = families.resident_rows(work, lanes, warps, peels, rows)
                if _fits(work, tiles) and _words(work, tiles) >= 4:
                    yield tiles


def _columns(work: Work, card: Card) -> Iterator[Tiles]:
    unit, length = families.unit(work, False), round_up(work.reduced)
    for line, warps, accesses in product((32, 64, 128, 256, 512), (4, 16), (4,)):
        width = min(line // work.itemsize, round_up(work.columns))
        yield from _splits(work, families.columns(work, width, warps, accesses), card)
    for warps in (1, 4):
        yield from _splits(work, families.columns(work, WARP * warps * unit, warps, 8), card)
    for line, per_thread in product((16, 32, 64, 128), (16, 32, 64)):
        width = max(line // work.itemsize, 1)
        tiles = Tiles(width, length, max(width * length // (WARP * per_thread), 1))
        if _fits(work, tiles):
            yield tiles


def _splits(work: Work, tiles: Tiles, card: Card) -> Iterator[Tiles]:
    if blocks(work.kept, tiles.kept) * tiles.warps >= card.multiprocessors or not work.can_split:
        yield tiles
    for warps_in_flight in (8, 16, 32, 64):
        yield families.split_to(work, tiles, card.multiprocessors * warps_in_flight // tiles.warps)


def _words(work: Work, tiles: Tiles) -> int:
    """That a thread holds."""
    return tiles.kept * tiles.reduced * tiles.pieces * work.held // (WARP * tiles.warps)


def _fits(work: Work, tiles: Tiles) -> bool:
    words = _words(work, tiles)
    is_light = words <= (MOST_WORDS_A_THREAD if work.crossed or work.selects else 96)
    return tiles.warps <= 32 and is_light and 2 * words * WARP * tiles.warps <= 3 * RESIDENT_WORDS
