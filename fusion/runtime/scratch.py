"""Places the values that pass between kernels in one block, reusing it as they die."""

from collections.abc import Collection, Sequence

from fusion.runtime.plan import Kernel
from fusion.schedule.layout import Buffer
from fusion.schedule.scheduler import LibraryStage
from fusion.schedule.tiles import blocks

CACHE_LINE = 128
SMALL_SHARE = 64  # a buffer is small if the largest is over so many times its size


def lay_out_scratch(
    steps: Sequence[Kernel | LibraryStage], buffers: Collection[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer, and the block's size.

    Small buffers lie apart, where they cannot break up the gap that a large one leaves.
    """
    largest = max((buffer.nbytes for buffer in buffers), default=0)
    small = {buffer for buffer in buffers if buffer.nbytes * SMALL_SHARE < largest}
    offsets, middle = _in_first_gaps(steps, {*buffers} - small)
    others, rest = _in_first_gaps(steps, small)
    return offsets | {buffer: middle + at for buffer, at in others.items()}, middle + rest


def _in_first_gaps(
    steps: Sequence[Kernel | LibraryStage], wanted: set[Buffer]
) -> tuple[dict[Buffer, int], int]:
    uses = [[s for s in k.sources if isinstance(s, Buffer) and s in wanted] for k in steps]
    last_use = {buffer: position for position, used in enumerate(uses) for buffer in used}
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last use
    total = 0
    for position, used in enumerate(uses):
        live = [span for span in live if span[2] >= position]
        for buffer in (buffer for buffer in used if buffer not in offsets):
            start, size = 0, blocks(buffer.nbytes, CACHE_LINE) * CACHE_LINE
            for other_start, other_end, _ in sorted(live):
                if start + size <= other_start:
                    break
                start = other_end
            offsets[buffer], total = start, max(total, start + size)
            live.append((start, start + size, last_use[buffer]))
    return offsets, total
