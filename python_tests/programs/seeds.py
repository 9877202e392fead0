"""The work of one process of a bulk run."""

from random import Random

import jax
import torch

from python_tests.programs.program import random_program
from python_tests.programs.stand_in import NUMPY


def start_worker():
    """As `conftest.py` does for the tests."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    torch.set_num_threads(1)


def program_of(seed, scale=1, xp=NUMPY):
    rng = Random(seed)
    family, in_place = rng.choice(["exact", "exact", "inexact"]), rng.random() < 0.25
    return random_program(rng, family, scale=scale, xp=xp, in_place=in_place)


def check_seed(scale, uses_jax, seed):
    program = program_of(seed, scale, jax.numpy if uses_jax else NUMPY)
    try:
        program.check()
    except Exception as error:
        error.add_note(repr(program))
        raise
