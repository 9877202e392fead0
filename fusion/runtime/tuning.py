"""`tune=True`: times a group's candidate tiles, and remembers the fastest on disk."""

import logging
from collections.abc import Sequence

import torch

from fusion.runtime import disk
from fusion.runtime.compiler import compile_kernels, compiler_identity
from fusion.runtime.plan import Kernel
from fusion.runtime.planner import make_kernel
from fusion.runtime.progress import progress_bar
from fusion.runtime.timing import time_on_stand_ins
from fusion.schedule.candidates import candidates
from fusion.schedule.scheduler import Schedulable
from fusion.schedule.tiles import Tiles

Trials = dict[Tiles, list[Kernel]]  # the default first

# Timings repeat to about 1%, and within that the default should stay.
LEAST_GAIN = 1.02

_log = logging.getLogger(__name__)


def tuned_tiles(content: Schedulable, device: torch.device) -> Tiles:
    options = candidates(content.work, content.card)
    default = _kernels(content, options[0])
    key, name = _record_key(default), default[0].code.name
    by_record = {repr(tiles).encode(): tiles for tiles in options}
    if (record := disk.read("tuned", key)) in by_record:
        _log.debug("found tuned tiles for %s on disk", name)
        return by_record[record]
    with progress_bar(f"tuning {name}", len(options)) as bar:
        trials, times = compiled_trials(content), {}
        for tiles, time in zip(trials, time_on_stand_ins([*trials.values()], device), strict=True):
            times[tiles] = time
            bar.update()
    best = min(times, key=lambda tiles: times[tiles] * (1 if tiles == options[0] else LEAST_GAIN))
    _log.info("tuned %s: %.1f µs, from %.1f by default", name, times[best], times[options[0]])
    disk.write("tuned", key, repr(best).encode())
    return best


def compiled_trials(content: Schedulable) -> Trials:
    trials = {tiles: _kernels(content, tiles) for tiles in candidates(content.work, content.card)}
    codes = [kernel.code for kernels in trials.values() for kernel in kernels]
    compile_kernels(codes, content.card.capability)
    return trials


def _kernels(content: Schedulable, tiles: Tiles) -> list[Kernel]:
    return [make_kernel(stage, {}, content.card) for stage in content.stages(tiles)]


def _record_key(default: Sequence[Kernel]) -> str:
    """All that the times depend on: the card, the compiler, the code and its sizes."""
    numbers = [source for kernel in default for source in kernel.sources if isinstance(source, int)]
    codes = [(kernel.code, kernel.nest.programs) for kernel in default]
    return repr((default[0].card, compiler_identity(), codes, numbers))
