"""The benchmarks' formulas agree with each other, and their checks refuse wrong results."""

import math
import os

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import bfloat16, float32

from benchmarks import recipes
from benchmarks.pool import Failure, in_workers
from benchmarks.workloads import layers, norms, streams
from benchmarks.workloads.single_ops import SINGLE_OPS
from fusion import FusionDefinition
from python_tests.helpers import DEVICE, KERNELS


def small_workloads(dtype):
    matrix = (37, 130)
    of_matrices = [streams.bias_gelu, streams.swiglu, streams.transpose_add, norms.logsumexp]
    of_matrices += [norms.softmax, norms.layer_norm, norms.rms_norm, norms.add_rms_norm]
    of_matrices += [norms.softmax_backward, norms.layer_norm_backward, norms.rms_norm_backward]
    of_rank_4 = [streams.rope, norms.batch_norm_silu, norms.group_norm_silu]
    return [
        *(make(matrix, dtype) for make in of_matrices),
        *(make((3, 5, 7, 6), dtype) for make in of_rank_4),
        *(streams.cumsum(matrix, dtype, dim) for dim in (0, 1)),
        *(norms.batch_norm((3, 5, 7, 7), dtype, layout) for layout in norms.LAYOUTS),
        *(norms.group_norm((3, 64, 3, 3), dtype, layout) for layout in norms.LAYOUTS),
    ]


each_workload = pytest.mark.parametrize(
    "workload", small_workloads(bfloat16) + small_workloads(float32), ids=lambda w: w.title
)


@each_workload
def test_our_results_pass_and_spoiled_ones_fail(workload):
    inputs = workload.make_inputs("cpu")
    *others, last = workload.define(inputs).execute(inputs, backend="torch")
    workload.check(inputs, [*others, last])
    scaled = last * (1 + (0.01 if last.dtype == bfloat16 else 1e-4))
    one_lost, one_nan = last.clone(), last.clone()
    one_lost[torch.unravel_index(last.abs().argmax(), last.shape)] *= 0.97
    one_nan[(-1,) * last.ndim] = torch.nan
    for spoiled in (scaled, one_lost, one_nan):
        with pytest.raises(AssertionError):
            workload.check(inputs, [*others, spoiled])


@pytest.mark.parametrize("workload", small_workloads(float32), ids=lambda w: w.title)
def test_jax_computes_the_same(workload):
    inputs = workload.make_inputs("cpu")
    results = workload.jax(jnp, *(jnp.array(x.numpy()) for x in inputs))
    workload.check(inputs, [torch.from_numpy(np.array(result)) for result in results])


def small_layers(dtype):
    of_matrices = [layers.cross_entropy, layers.cross_entropy_backward, layers.dropout_add_norm]
    of_tables = [layers.embedding_layer_norm, layers.embedding_rms_norm]
    return [
        *(make((37, 130), dtype) for make in [*of_matrices, layers.dropout_add_norm_backward]),
        *(make((37, 130), (3, 5), dtype) for make in of_tables),
        *(make((2, 3, 40, 40), dtype) for make in (layers.causal_softmax, layers.padded_softmax)),
    ]


@pytest.mark.parametrize("workload", small_layers(bfloat16), ids=lambda w: w.title)
def test_a_layer_is_right_and_needs_no_cut(workload, schedule):
    inputs = workload.make_inputs(DEVICE)
    fd = workload.define(inputs)
    workload.check(inputs, fd.execute(inputs, backend=KERNELS))
    assert schedule != "default" or len(fd.explain(inputs).kernels) <= 2  # one may merge rows


SMALL_RECIPES = [
    x for x in recipes.RECIPES if math.prod(x.shape) < 200_000 and x.shape != (3000, 4)
]


@pytest.mark.parametrize("workload", SMALL_RECIPES, ids=lambda w: w.title)
def test_a_recipe_is_right_through_each_interface(workload, monkeypatch):
    monkeypatch.setenv("FUSION_BACKEND", KERNELS)
    inputs = workload.make_inputs(DEVICE)
    functions = recipes.functions_of(workload, inputs)
    for name in recipes.OURS:
        recipes.check(workload, inputs, functions[name])
    if workload.learns:
        recipes.training_steps(workload, inputs, functions | {"torch.compile": workload.torch})


def test_every_op_that_computes_is_timed_alone():
    ops = {name for name in dir(FusionDefinition().ops) if not name.startswith("_")}
    untimed = ops - {workload.name.split()[0] for workload in SINGLE_OPS}
    assert untimed == {"size", "shape", "at", "tensor_sizes", "add_alpha", "sub_alpha"}


def test_a_job_that_raises_or_dies_stops_no_other():
    jobs = ["1 / 0", "__import__('os')._exit(1)", "6 * 7"]
    with in_workers(eval, jobs, 1, os.getpid) as results:
        raised, died, answer = results
    assert "ZeroDivisionError" in raised.report
    assert isinstance(died, Failure)
    assert answer == 42
