"""Counts, bytes and schedules in plain words."""

from tqdm import tqdm

from fusion.schedule.body import Body
from fusion.schedule.nest import Loop, Nest


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def in_units(nbytes: int) -> str:
    """Decimal ones, as bandwidth has."""
    if nbytes < 1000:
        return f"{nbytes} B"
    short = tqdm.format_sizeof(nbytes)
    return f"{short[:-1]} {short[-1]}B"


def launch_of(nest: Nest) -> str:
    return f"{counted(nest.programs, 'program')} of {counted(nest.warps, 'warp')}"


def schedule_of(body: Body, nest: Nest) -> str:
    x, y = nest.named("x"), nest.named("y")
    if nest.reduction:
        return _along_rows(body, nest, nest.reduction)
    if x and y:
        return (
            f"{y.extent:,} x {x.extent:,} elements in two memory orders, "
            f"in tiles of {y.tile} x {x.tile}"
        )
    return f"{counted(x.extent, 'element')}{_share(x)}" if x else "1 element"


def _along_rows(body: Body, nest: Nest, within: Loop) -> str:
    x, part = nest.named("x"), nest.named("part")
    noun = "column" if nest.loops[-1] is x else "row"
    phrases = [f"{counted(x.extent if x else 1, noun)} of {within.extent:,}"]
    if body.crossed:
        phrases.append(f"taken {x.tile if x else 1:,} at a time")
    elif part:
        phrases.append(f"split into {part.extent:,} parts")
    elif x:
        phrases[0] += _share(x)
    if nest.is_looped:
        passes = sum(not sweep.is_skippable for sweep in body.sweeps)
        times = {0: "only where needed", 1: "once", 2: "twice"}.get(passes, f"{passes} times")
        if passes and any(fold.selects and not fold.is_skippable for fold in body.folds):
            times = "again for each pass of a search"
        phrases.append(f"read {times} in steps of {within.step:,}")
    else:
        phrases.append("each in one thread" if nest.is_network else "held in registers")
    if nest.peeled:
        phrases.append("with the unaligned ends apart")
    if body.crossed:
        phrases.append("while each program also folds the columns")
    if nest.ranked:
        phrases.append(f"then the first {nest.ranked.extent:,} of each in order")
    return ", ".join(phrases)


def _share(loop: Loop) -> str:
    return f", {min(loop.tile, loop.extent):,} to a program" if loop.extent > 1 else ""
