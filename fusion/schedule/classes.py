"""Sorts small problems into classes that share a kernel.

A compile takes 100 ms or more, which the best tiles for a kernel of a few µs seldom win back. The
class follows from the sizes alone, and not from earlier calls, so results repeat bit for bit.
Times are µs on an H200.
"""

from dataclasses import replace
from typing import NamedTuple

from frontend.ir import Fold, Graph, Input, Overwrite, View
from fusion.schedule.tiles import (
    LONG_ELEMENT,
    LONGEST_NETWORK,
    LONGEST_RESIDENT,
    ONE_PROGRAM,
    SMALL,
    Reach,
    blocks,
    longest_selection,
    overflow,
    round_up,
    tiled_length,
)
from fusion.schedule.work import Work

LARGE = 2**24  # elements, from which on a call gets tiles that fit its very sizes
FILLING = 2**23  # elements, from which on the tiles of resident rows no longer follow their count
FEW_ROWS = 128
SHORTEST = 16
BARE_FOLD = 6  # instructions for each element, of one that does little but load
# Of rows that do without wide accesses. Float8 from eight of 16,384: 5.9, against 3.3 with them.
LONGEST_SCALAR = 4096


class SizeClass(NamedTuple):
    like: Work  # the problem whose tiles all its members take
    reach: Reach
    shortest: int = 0  # that no member's row is shorter than


def is_small(graph: Graph) -> bool:
    """Whatever its inputs' sizes, as it may read a few rows of a table or of a cache."""
    computed = [x for x in graph.nodes if not isinstance(x.op, (Input, View, Overwrite))]
    computed += [x.operands[0] for x in computed if isinstance(x.op, Fold)]
    written = (output.value for output in graph.outputs)
    computed += [x.operands[1] if isinstance(x.op, Overwrite) else x for x in written]
    return all(x.numel < LARGE for x in computed)


def size_class(work: Work) -> SizeClass:
    is_tiny = work.kept * work.reduced <= SMALL
    if work.reduced == 1 or (work.reduced <= LONGEST_NETWORK and not is_tiny):
        return SizeClass(work, Reach.BATCHES)
    found = _of_columns(work) if work.columns > 1 else _of_rows(work, is_tiny)
    return SizeClass(work, Reach.BATCHES) if overflow(found.like) else found


def _of_rows(work: Work, is_tiny: bool) -> SizeClass:
    if _is_a_usual_width(work):
        shortest, length, reach = 0, work.reduced, Reach.BATCHES
    elif work.reduced > (longest_selection(work.itemsize) if work.selects else LONGEST_RESIDENT):
        return SizeClass(work, Reach.LENGTHS, work.reduced)
    elif is_tiny and work.reduced <= (1024 if work.selects else LONGEST_SCALAR):
        (shortest, length), reach = _lengths_alike(work, is_tiny), Reach.ALIGNMENTS
        work = replace(work, is_aligned=False, can_peel=False, is_inner_aligned=False)
    else:
        (shortest, length), reach = _lengths_alike(work, False), Reach.LENGTHS
    kept = min(FEW_ROWS, max(SMALL // length, 2))
    if work.kept == 1:
        kept = 1
    elif work.crossed and work.kept * length <= ONE_PROGRAM:
        kept = ONE_PROGRAM // length
    elif reach is not Reach.ALIGNMENTS:
        kept = max(work.kept, kept if is_tiny or reach is Reach.BATCHES else FILLING // length)
    row_bytes = work.row_bytes // work.reduced * length if length > work.reduced else work.row_bytes
    like = replace(work, kept=kept, reduced=length, row_bytes=row_bytes)
    return SizeClass(like, reach, shortest)


def _of_columns(work: Work) -> SizeClass:
    """Their length is mostly a batch size."""
    kept, shortest, length = round_up(work.kept), 0, work.reduced
    is_tiny = kept * length <= SMALL
    if work.sweeps > 1 or work.selects:
        shortest = length
        if length <= LONGEST_RESIDENT:
            shortest, length = _lengths_alike(work, is_tiny and length <= 1024)
    elif is_tiny:
        length = _padded_column(work, SMALL // kept)
    elif not work.can_split or length <= FEW_ROWS:
        length = round_up(length)
    is_rounded = is_tiny or work.kept * length <= SMALL
    like = replace(work, kept=kept if is_rounded else work.kept, reduced=length)
    return SizeClass(replace(like, columns=round_up(work.columns)), Reach.LENGTHS, shortest)


def _padded_column(work: Work, longest: int) -> int:
    """The less an idle row costs, the more lengths share a kernel."""
    if work.instructions >= LONG_ELEMENT:
        return _power_of_four(max(work.reduced, SHORTEST))
    # The gradients of a norm's scale and shift down 64x768: 2.8 as 512 rows, and 2.3 as 256.
    if work.instructions > BARE_FOLD:
        return min(_power_of_four(max(work.reduced, 2 * FEW_ROWS)), longest)
    return longest


def _power_of_four(least: int) -> int:
    return 4 ** blocks(max(least - 1, 0).bit_length(), 2)


def _is_a_usual_width(work: Work) -> bool:
    """Such as 96, 768, 1152 or 7168: 32 times a number of at most four significant bits."""
    lowest_bit = work.reduced & -work.reduced
    is_one_dim = work.kept > 1 and work.inner == 1
    return is_one_dim and lowest_bit >= 32 and work.reduced < 16 * lowest_bit


def _lengths_alike(work: Work, is_latency: bool) -> tuple[int, int]:
    """The least and the greatest. Idle lanes cost little where the time is latency."""
    length = tiled_length(work, work.can_peel and not is_latency)
    longest = round_up(max(length, SHORTEST))
    # Sigma clipping of 64x500, in many sweeps: 3.2 padded to 1,024, and 2.75 to 512.
    has_few_sweeps = work.sweeps == 1 or (longest < 1024 and work.sweeps <= 4)
    if is_latency and has_few_sweeps and not work.selects:
        return 0, _power_of_four(longest)
    step = longest // 2
    if (work.crossed or work.selects) and not (work.sorts or is_latency):
        step //= 4  # Memory does not hide their padding. Median of 4000x2200: 42 at 4096, 17 exact.
    elif longest > 1024 and not is_latency:
        step //= 2  # Softmax of 6000x2200 bfloat16: 19 padded to 4096, 13 exact
    longest = max(blocks(length, step) * step, SHORTEST)
    return (longest - step) * (longest > SHORTEST), max(longest, work.reduced)
