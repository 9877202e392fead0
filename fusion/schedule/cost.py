"""How long kernels take, roughly, in µs. It only has to rank ways of cutting one graph."""

from collections import Counter
from collections.abc import Iterable, Sequence

from fusion.schedule.body import Access, Body
from fusion.schedule.cards import Card
from fusion.schedule.indexing import count_points
from fusion.schedule.layout import Buffer
from fusion.schedule.nest import Nest
from fusion.schedule.scheduler import Stage

# Measured on an H200. Rates are for each multiprocessor: a copy moves 4.27 TB/s on 132 of them.
LAUNCH = 4.5
BYTES_A_MICROSECOND = 32_000
# 128 lanes at 1.75 GHz. A step averages two instructions, since many run at half rate.
STEPS_A_MICROSECOND = 112_000


def cost(stages: Sequence[Stage], card: Card) -> float:
    """For each: the launch, then memory or arithmetic on the multiprocessors that it keeps busy."""
    total = 0.0
    for stage in stages:
        busy = min(stage.nest.programs, card.multiprocessors)
        memory = bytes_moved(stage.body, stage.nest) / BYTES_A_MICROSECOND
        total += LAUNCH + max(memory, arithmetic(stage) / STEPS_A_MICROSECOND) / busy
    return total


def least_cost(body: Body, card: Card) -> float:
    nbytes = _distinct_bytes(body.loads) + sum(store.access.nbytes for store in body.stores)
    return LAUNCH + nbytes / BYTES_A_MICROSECOND / card.multiprocessors


def is_cheaper_to_store(nbytes: int, steps: int, bytes_read: int) -> bool:
    """Than to compute again in another kernel, in so many steps over so many bytes."""
    again = max(bytes_read / BYTES_A_MICROSECOND, steps / STEPS_A_MICROSECOND)
    return 2 * nbytes / BYTES_A_MICROSECOND + LAUNCH < again


def bytes_moved(body: Body, nest: Nest) -> int:
    """What a kernel reads and writes. A looped one reads again in each sweep that must run."""
    reads: list[Iterable[Access]] = [body.loads]
    if nest.is_looped:
        reads = [sweep.loads for sweep in body.sweeps if not sweep.is_skippable]
        reads.append(set(body.loads).difference(*(sweep.loads for sweep in body.sweeps)))
    return sum(map(_distinct_bytes, reads)) + sum(store.access.nbytes for store in body.stores)


def _distinct_bytes(loads: Iterable[Access]) -> int:
    """Loads of one buffer at several places mostly hit the cache."""
    totals: Counter[Buffer] = Counter()
    for load in loads:
        totals[load.buffer] += load.nbytes
    return sum(min(total, buffer.nbytes) for buffer, total in totals.items())


def arithmetic(stage: Stage) -> int:
    """Looped sweeps repeat steps. Parts share the elements out, so they add none."""
    body, steps = stage.body, stage.body.steps
    if stage.nest.is_looped:
        steps = tuple(step for sweep in body.sweeps for step in sweep.steps)
    counts = Counter(step.axes for step in steps)
    return sum(count * count_points(axes.difference(body.part)) for axes, count in counts.items())
