"""The work of one process of a bulk run."""

import time
import traceback
from random import Random
from unittest.mock import patch

import jax
import torch

from fusion import FusionCache
from fusion.schedule import classes
from python_tests import helpers
from python_tests.programs.program import random_program
from python_tests.programs.stand_in import NUMPY

# What a run should reach, as tests of a kernel's body and its loop nest.
SCHEDULES = {
    "pointwise": lambda body, nest: not nest.reduction,
    "transposed": lambda body, nest: nest.named("y"),
    "resident rows": lambda body, nest: nest.reduction and not nest.is_looped and _in_rows(nest),
    "resident columns": lambda body, nest: (
        nest.reduction and not (nest.is_looped or _in_rows(nest))
    ),
    "looped rows": lambda body, nest: nest.is_looped and _in_rows(nest),
    "looped columns": lambda body, nest: nest.is_looped and not _in_rows(nest),
    "padded": lambda body, nest: nest.reduction and nest.reduction.is_padded,
    "split": lambda body, nest: body.part and not body.crossed,
    "peeled": lambda body, nest: nest.peeled,
    "crossed": lambda body, nest: body.crossed,
    "scan": lambda body, nest: body.scans,
    "network": lambda body, nest: nest.is_network,
    "search": lambda body, nest: not nest.is_network and any(x.kind == "rank" for x in body.folds),
    "narrowed": lambda body, nest: body.tickets,
    "sort": lambda body, nest: nest.ranked,
    "words": lambda body, nest: any(x.lanes > 1 for x in body.accesses),
    "gather or scatter": lambda body, nest: any(x.offset.lookups for x in body.accesses),
}


def _in_rows(nest):
    return nest.loops[-1] is nest.reduction


def start_worker():
    """As `conftest.py` does for the tests."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    torch.set_num_threads(1)


def program_of(seed, scale=1, xp=NUMPY):
    rng = Random(seed)
    family, in_place = rng.choice(["exact", "exact", "inexact"]), rng.random() < 0.25
    return random_program(rng, family, scale=scale, xp=xp, in_place=in_place)


def check_seed(scales, uses_jax, deadline, seed):
    """Gives the schedules that it reached, or None if it came too late.

    Odd seeds take the tiles of large inputs, whatever their size.
    """
    if time.time() > deadline:
        return None
    scale, program = scales[seed // 2 % len(scales)], None
    FusionCache.reset()
    with patch.object(classes, "LARGE", 0 if seed % 2 else classes.LARGE):
        try:
            program = program_of(seed, scale, jax.numpy if uses_jax else NUMPY)
            program.check()
        except Exception:  # printed here, since a slow seed holds back the results after it
            command, report = f"--first {seed} --count 1 --scales {scale}", traceback.format_exc(-3)
            print(f"FAILED {command}\n{program!r}\n{report}", flush=True)
            raise
        inputs = list(program.graph.inputs.values())
        kernels = helpers.define(program.build, inputs).explain(inputs).kernels
    return {name for name, has in SCHEDULES.items() for k in kernels if has(k.body, k.nest)}
