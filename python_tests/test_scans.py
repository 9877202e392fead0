"""The four scans, for each dtype, against JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
import torch
from jax import lax

from python_tests.helpers import (
    ALL,
    COMPLEX,
    FLOATS,
    LAYOUTS,
    REAL,
    REDUCED,
    check,
    laid_out,
    name_of,
    random_tensor,
    special_values,
    tensor,
    to_jax,
)
from python_tests.op_table import factors
from python_tests.references import in_double

# (how two elements combine, the dtypes taken, the samples, ulps of the scanned magnitudes)
SCANS = {
    # Up to 67 roundings lie behind an element, and their errors add up as a random walk does.
    "cumsum": (jnp.add, ALL, random_tensor, 4),
    "cumprod": (jnp.multiply, ALL, factors, 9),
    "cummin": (jnp.minimum, REAL, random_tensor, 0),
    "cummax": (jnp.maximum, REAL, random_tensor, 0),
}
SAMPLES = [((3, 67), -1), ((40, 5), 0), ((2, 19, 3), 1)]


@partial(jax.jit, static_argnums=(0, 2))
def scanned(combine, x, dim):
    def scan(x):
        rows = jnp.moveaxis(x, dim, 0)
        _, later = lax.scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])
        return jnp.moveaxis(jnp.concatenate([rows[:1], later]), 0, dim)

    return in_double(scan)(x) if jnp.issubdtype(x.dtype, jnp.inexact) else scan(x)


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name in SCANS for dtype in SCANS[name][1]], ids=name_of
)
def test_scan(name, dtype, schedule):
    combine, _, draw, ulps = SCANS[name]
    turn = ALL.index(dtype) + list(SCANS).index(name)
    shape, dim = SAMPLES[turn % len(SAMPLES)]
    x = laid_out(draw(shape, dtype), LAYOUTS[turn % len(LAYOUTS)])
    tolerance = {}
    if ulps and dtype in FLOATS + COMPLEX:
        scale = scanned(combine, abs(to_jax(x)), dim)
        tolerance = {"ulps": 1 if dtype in REDUCED else ulps, "scale": scale}
    counts = dtype == torch.bool and name in ("cumsum", "cumprod")
    expected = [scanned(combine, to_jax(x.long() if counts else x), dim)]
    check(lambda fd, x: getattr(fd.ops, name)(x, dim), [x], expected, **tolerance)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_running_extremes_of_special_values(dtype, schedule):
    special = tensor(special_values(dtype), dtype)
    x = special[torch.randint(len(special), (9, 21))]
    expected = [scanned(combine, to_jax(x), 1) for combine in (jnp.minimum, jnp.maximum)]
    check(lambda fd, x: [fd.ops.cummin(x, 1), fd.ops.cummax(x, 1)], [x], expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float64], ids=name_of)
def test_init_joins_every_element(dtype):
    def build(fd, x, scalar):
        return [getattr(fd.ops, name)(x, 1, init) for name in SCANS for init in (scalar, 3)]

    x = tensor([[2, -1, 4, 1], [5, 1, -2, 3]], dtype)
    expected = [combine(3, scanned(combine, to_jax(x), 1)) for combine, *_ in SCANS.values()]
    check(build, [x, 3], [values for values in expected for _ in range(2)])


def test_scans_between_views_and_reductions(schedule):
    def build(fd, x):
        ops = fd.ops
        from_the_end = ops.flip(ops.cumsum(ops.flip(x, 1), 1), 1)
        centred = ops.cummax(x - ops.amax(x, 1, True), 1)
        return from_the_end, ops.sum(centred, 1), ops.cumsum(ops.cumsum(x, 0), 1)

    x = random_tensor((6, 37), torch.int64)
    y = to_jax(x)
    centred = lax.cummax(y - y.max(1, keepdims=True), 1)
    check(build, [x], [lax.cumsum(y, 1, reverse=True), centred.sum(1), y.cumsum(0).cumsum(1)])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [1, 3])
def test_a_scan_of_merged_dims_keeps_their_order(rows, layout, schedule):
    x = laid_out(random_tensor((rows, 7, 12), torch.int32), layout)
    expected = scanned(jnp.add, to_jax(x).reshape(rows, -1), 1)
    check(lambda fd, x: fd.ops.cumsum(fd.ops.reshape(x, [rows, -1]), 1), [x], [expected])


@pytest.mark.parametrize("dim", [0, 1])
def test_a_scan_of_broadcasts_alone(dim, schedule):
    column, row = random_tensor((70, 1), torch.int64), random_tensor((1, 16), torch.int32)[:, ::2]
    total = (row + column) * 3

    def build(fd, column, row):
        return fd.ops.cumsum(scaled := (row + column) * 3, dim), scaled

    check(build, [column, row], [total.cumsum(dim), total])
