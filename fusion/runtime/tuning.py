"""`tune=True`: times a group's candidate tiles, and remembers the fastest on disk."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
import triton

from fusion.runtime.compiler import compile_kernels
from fusion.runtime.plan import Kernel
from fusion.runtime.planner import make_kernel
from fusion.runtime.timing import time_on_stand_ins
from fusion.schedule.candidates import candidates
from fusion.schedule.scheduler import Schedulable
from fusion.schedule.tiles import Tiles

Trials = dict[Tiles, list[Kernel]]  # the default first

# Timings repeat to about 1%, and within that the default should stay.
LEAST_GAIN = 1.02


def tuned_tiles(content: Schedulable, device: torch.device) -> Tiles:
    options = candidates(content.work, content.card)
    path = _record_path(_kernels(content, options[0]))
    by_text = {repr(tiles): tiles for tiles in options}
    with suppress(OSError, UnicodeError, KeyError):  # a missing or damaged record is made again
        return by_text[path.read_text(encoding="ascii")]
    trials = compiled_trials(content)
    times = dict(zip(trials, time_on_stand_ins(list(trials.values()), device), strict=True))
    best = min(times, key=lambda tiles: times[tiles] * (1 if tiles == options[0] else LEAST_GAIN))
    with suppress(OSError):  # the result holds for this process even where it cannot be kept
        _write_whole(path, repr(best))
    return best


def compiled_trials(content: Schedulable) -> Trials:
    trials = {tiles: _kernels(content, tiles) for tiles in candidates(content.work, content.card)}
    codes = [kernel.code for kernels in trials.values() for kernel in kernels]
    compile_kernels(codes, content.card.capability)
    return trials


def _kernels(content: Schedulable, tiles: Tiles) -> list[Kernel]:
    return [make_kernel(stage, {}, content.card) for stage in content.stages(tiles)]


def _record_path(default: Sequence[Kernel]) -> Path:
    """Named after all that the times depend on: the card, the compiler, the code and its sizes."""
    numbers = [source for kernel in default for source in kernel.sources if isinstance(source, int)]
    codes = [(kernel.code, kernel.nest.programs) for kernel in default]
    key = repr((default[0].card, triton.__version__, codes, numbers))
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("FUSION_CACHE_DIR") or user_cache / "fusion")
    return folder / "tuned" / hashlib.sha256(key.encode()).hexdigest()


def _write_whole(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(text)
    os.replace(file.name, path)
