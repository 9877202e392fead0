import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from fusion.schedule import tiles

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

# Limits so low that inputs of a few hundred elements reach every schedule.
TINY = {"RESIDENT_ELEMENTS": 16, "ROW_TILE": 16, "COLUMN_TILE": 32, "COLUMN_WIDTH": 4}
TINY |= {"UNROLLED_SELECTION": 2, "UNROLLED_REDUCTION": 2}
SCHEDULES = {"default": {}, "looped": TINY, "split": TINY | {"SPLIT_ELEMENTS": 32}}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=SCHEDULES)
def schedule(request, monkeypatch):
    for name, value in SCHEDULES[request.param].items():
        monkeypatch.setattr(tiles, name, value)
    return request.param


@pytest.fixture(autouse=True)
def accesses_stay_in_bounds(monkeypatch):
    """In the interpreter, each load and store must fall within a tensor of its launch."""
    from tests.bounds import check_bounds

    check_bounds(monkeypatch)
