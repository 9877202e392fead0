"""Random graphs of views, maps, reductions and scans, on any strides, against jax.numpy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st

from python_tests.helpers import JAX_TYPE
from python_tests.programs.exact import MAPS
from python_tests.programs.program import MAX_OPS, random_program
from python_tests.programs.seeds import program_of
from python_tests.programs.stand_in import NUMPY, version_for


def graphs(share):
    """Runs a test on this share of the profile's examples.

    Hypothesis's own draws favour the simplest choice, which makes shallow graphs, so it draws just
    a seed and a length. A failure shrinks to the shortest start of its graph that still fails.
    """
    examples = max(1, round(share * settings.default.max_examples))
    drawn = given(rng=st.randoms(use_true_random=True), length=st.integers(2, MAX_OPS))
    return lambda test: settings(max_examples=examples)(drawn(test))


def check_random_program(rng, family, length, in_place=False):
    program = random_program(rng, family, length, in_place=in_place)
    note(repr(program))
    program.check()


@graphs(share=0.5)
def test_exact_graph(schedule, rng, length):
    check_random_program(rng, "exact", length)


@graphs(share=0.2)
def test_graph_of_norms(schedule, rng, length):
    check_random_program(rng, "inexact", length)


@graphs(share=0.25)
def test_graph_written_over_its_own_inputs(schedule, rng, length):
    check_random_program(rng, rng.choice(["exact", "exact", "inexact"]), length, in_place=True)


@pytest.mark.parametrize("seed", range(4))
def test_numpy_stands_in_for_jax(seed):
    in_numpy, in_jax = program_of(seed), program_of(seed, xp=jnp)
    assert repr(in_numpy) == repr(in_jax)
    for ours, theirs in zip(in_numpy.graph.values, in_jax.graph.values, strict=True):
        assert ours.dtype == theirs.dtype
        pair = (np.asarray(x.array).astype(np.complex128) for x in (ours, theirs))
        np.testing.assert_allclose(*pair, rtol=0, atol=8 * ours.error * torch.finfo(float).eps)


def _dtype_in_jax(op, operands):
    if op.name == "gcd":  # whose reference needs the values
        return op.reference(*map(jnp.array, operands)).dtype
    return jax.eval_shape(op.reference, *operands).dtype


def test_numpy_gives_each_map_the_dtype_that_jax_does():
    """Later moves are chosen by it, so a wrong one leads to ops that must be refused."""
    for op in MAPS.values():
        for dtype in {op.computes_in(dtype) for dtype in op.dtypes}:
            operands = [np.ones(2, JAX_TYPE[dtype])] * op.arity
            ours = version_for(NUMPY, op.reference)(*operands)
            assert ours.dtype == _dtype_in_jax(op, operands), (op.name, dtype)
