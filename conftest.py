import os
from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, settings

from fusion import FusionCache
from fusion.passes.order import narrowing, top
from fusion.runtime import compiler
from fusion.schedule import classes, heuristics, tiles
from fusion.schedule.tiles import Tiles

# The references run on the CPU, in 64 bits where asked, and leave the GPU's memory alone.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_ENABLE_X64"] = "1"
os.environ.pop("FUSION_BACKEND", None)
torch.set_num_threads(1)  # pytest's workers fill the cores

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=500, derandomize=False
)
settings.load_profile("quick")

# Tiles so small that inputs of a few hundred elements reach every schedule. Each kernel gets the
# nearest ones that it can run with.
SCHEDULES = {
    "default": None,
    "one size": None,  # what large inputs get: exact tiles, literals and every divisibility
    "pieces": Tiles(kept=4, reduced=16, pieces=8, peels=True),
    "looped": Tiles(kept=4, reduced=4, pieces=3),
    "split": Tiles(kept=8, reduced=4, pieces=2, parts=3, defers=True),
    "peeled": Tiles(kept=1, reduced=8, pieces=2, parts=2, peels=True),
}


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    FusionCache.reset()  # or a plan made under one test's patches would serve another


@pytest.fixture
def empty_caches(monkeypatch, tmp_path):
    """Of compiled kernels. Gives the folder of the one on disk."""
    monkeypatch.setenv("FUSION_CACHE_DIR", str(tmp_path / "cache"))
    compiler._slot.cache_clear()
    return tmp_path / "cache"


@pytest.fixture(params=SCHEDULES)
def schedule(request, monkeypatch):
    if request.param != "default":
        monkeypatch.setattr(classes, "LARGE", 0)
    if wish := SCHEDULES[request.param]:
        default = heuristics.choose_tiles

        def choose(work, card):
            if work.reduced == 1 or work.sorts:
                return default(work, card)
            # Few programs, since the interpreter runs them one by one.
            return replace(wish, kept=max(wish.kept, tiles.round_up(work.kept) // 16))

        monkeypatch.setattr(heuristics, "choose_tiles", choose)
        if request.param in ("looped", "split"):
            shorten_long_rows(monkeypatch, 16 if request.param == "split" else 64)
    return request.param


def shorten_long_rows(monkeypatch, longest):
    """Rows longer than this are narrowed by a sample, or cut down before they are sorted."""
    monkeypatch.setattr(narrowing, "longest_selection", lambda itemsize: longest)
    for name, value in {"SMALLEST_SAMPLE": longest, "SURE": 1}.items():
        monkeypatch.setattr(narrowing, name, value)
    for name, value in {"LONGEST_SORTED": longest, "SHORT": 0, "FEW": 0}.items():
        monkeypatch.setattr(top, name, value)
    monkeypatch.setattr(top, "SHORTEST_GROUP_BYTES", 16)


@pytest.fixture(autouse=True)
def accesses_stay_in_bounds(monkeypatch):
    """In the interpreter, each load and store must fall within a tensor of its launch."""
    from tests.bounds import check_bounds

    check_bounds(monkeypatch)
