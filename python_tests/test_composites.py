"""Variances, softmax, the norms and gelu, against JAX in float64.

An error is measured against the magnitudes that went into a result, which sums may have cancelled.
"""

import math

import jax
import jax.numpy as jnp
import pytest
import torch

from fusion import DataType
from python_tests.helpers import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATS,
    INTS,
    JAX_TYPE,
    LAYOUTS,
    REDUCED,
    assert_matches,
    check,
    define,
    each_back_end,
    laid_out,
    name_of,
    random_tensor,
    run,
    to_jax,
    widened,
)

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
SAMPLES = [((3, 67), (1,)), ((40, 5), (0,)), ((5, 3, 8), (0, 2))]


def double(x):
    return to_jax(x, torch.complex128 if x.is_complex() else torch.float64)


def check_rounded(build, inputs, exact, dtype, scale, ulps=4):
    """16-bit results are computed in Float, whose error may tip their one rounding."""
    info = torch.finfo(dtype)
    if dtype in REDUCED:
        scale = scale * ulps * torch.finfo(torch.float32).eps / info.eps + abs(exact)
        scale, ulps = jnp.maximum(scale, info.tiny), 1
    check(build, inputs, [exact.astype(JAX_TYPE[dtype])], ulps=ulps, scale=scale)


@pytest.mark.parametrize("dtype", ALL, ids=name_of)
def test_variance(dtype, schedule):
    turn = ALL.index(dtype)
    (shape, dims), correction, keepdim = SAMPLES[turn % 3], turn // 4, turn % 2
    x = laid_out(random_tensor(shape, dtype), LAYOUTS[turn % 4])
    result = torch.float64 if dtype in BOOL + INTS else widened(dtype).to_real()
    var = double(x).var(dims, ddof=correction, keepdims=keepdim)
    check_rounded(lambda fd, x: fd.ops.var(x, dims, correction, keepdim), [x], var, result, var)


@pytest.mark.parametrize("dtype", [torch.int32, *FLOATS[2:], *COMPLEX], ids=name_of)
def test_var_mean_and_welford(dtype, schedule):
    def build(fd, x):
        mean, squares, count = fd.ops.welford(x, [0, -1])
        assert count.dtype() == DataType.Index
        return *fd.ops.var_mean(x, [0, -1]), mean, squares / 64, count

    x = random_tensor((8, 3, 8), dtype) + 20  # so that no mean cancels
    result = torch.float64 if dtype in INTS else dtype
    mean = double(x).mean((0, 2)).astype(JAX_TYPE[result])
    var = [double(x).var((0, 2), ddof=ddof).astype(JAX_TYPE[result.to_real()]) for ddof in (0, 1)]
    check(build, [x], [var[1], mean, mean, var[0], jnp.full(3, 64)], ulps=4)


def test_variance_far_from_zero(schedule):
    """The mean's own rounding bounds any method; a sum of squares would keep no digit here."""
    x = random_tensor((3, 100), torch.float32) + 1e4
    var = double(x).var(1, ddof=1)
    scale = var + 1e4 * jnp.sqrt(var)
    check_rounded(lambda fd, x: fd.ops.var(x, [1]), [x], var, torch.float32, scale, ulps=1)


@each_float
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_softmax_family(name, dtype, schedule):
    shape, dims = SAMPLES[(FLOATS.index(dtype) + len(name)) % 3]
    x = random_tensor(shape, dtype) + 100  # exp overflows Float unless the maximum goes first
    x[(0,) * x.ndim] = -math.inf
    exact = getattr(jax.nn, name)(double(x), dims)
    scale = 1 + abs(exact)
    if name == "softmax":  # exp turns the rounding of its argument into a relative error
        scale = jnp.where(exact > 0, exact * (1 - jnp.log(exact) / 2), 0)
    check_rounded(lambda fd, x: getattr(fd.ops, name)(x, dims), [x], exact, dtype, scale)


def test_softmax_of_rows_that_begin_masked(schedule):
    x = random_tensor((3, 70), torch.float32) / 4
    x[0, :64], x[1], x[2, 3:] = -math.inf, -math.inf, -math.inf
    exact = jax.nn.softmax(double(x), 1)
    check_rounded(lambda fd, x: fd.ops.softmax(x, 1), [x], exact, torch.float32, exact)


@pytest.mark.parametrize(
    ("name", "options", "result"),
    [
        ("softmax", {"dtype": DataType.Double}, torch.float64),
        ("log_softmax", {"dtype": torch.half}, torch.half),
        ("logsumexp", {}, torch.float32),
    ],
)
def test_the_softmax_family_on_ints(name, options, result):
    n = random_tensor((5,), torch.uint8, bound=3)
    exact = getattr(jax.nn, name)(double(n))
    check_rounded(
        lambda fd, n: getattr(fd.ops, name)(n, 0, **options), [n], exact, result, abs(exact)
    )


@each_float
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_norm(name, dtype, schedule):
    last = [(67,), (5, 8)][FLOATS.index(dtype) % 2]
    x, dims = random_tensor((3, *last), dtype) + 1, tuple(range(-len(last), 0))
    weight, bias = random_tensor((2, *last), dtype)
    y, shift = double(x), 0
    if name == "layer_norm":
        y, shift = y - y.mean(dims, keepdims=True), double(bias)
    factor = double(weight) / jnp.sqrt((y * y).mean(dims, keepdims=True) + 0.25)

    def build(fd, x, weight, bias, eps):
        affine = (weight, bias) if name == "layer_norm" else (weight,)
        return getattr(fd.ops, name)(x, weight.shape(), *affine, eps=eps)

    scale = (abs(y) + 1) * abs(factor) + abs(shift)  # 1 for the mean
    check_rounded(build, [x, weight, bias, 0.25], y * factor + shift, dtype, scale)


@each_float
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_norms_default_to_torchs_eps(name, dtype):
    eps = 1e-5 if name == "layer_norm" else torch.finfo(widened(dtype)).eps
    x = torch.tensor([1.0, -1.0]).to(random_tensor((), dtype)) * eps**0.5
    exact = double(x) / jnp.sqrt(double(x) ** 2 + eps)
    check_rounded(lambda fd, x: getattr(fd.ops, name)(x, [2]), [x], exact, dtype, abs(exact))


@each_float
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(approximate, dtype):
    x = random_tensor((200,), dtype).clamp(-5, 5)
    y = double(x)
    if approximate == "tanh":
        exact, scale = jax.nn.gelu(y, approximate=True), abs(y)  # 1 + tanh cancels below zero
    else:
        # JAX's float64 erfc is itself 6 ulp off near 0.87.
        exact = y / 2 * jnp.array([math.erfc(-value / math.sqrt(2)) for value in y.tolist()])
        scale = abs(exact) * (1 + y * y / 2)  # erfc magnifies the rounding of its argument
    check_rounded(lambda fd, x: fd.ops.gelu(x, approximate), [x], exact, dtype, scale)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm", "rms_norm"])
def test_a_normalisation_is_one_kernel(name):
    x = torch.empty(4096, 1024, dtype=torch.bfloat16, device="meta")
    fd = define(lambda fd, x: getattr(fd.ops, name)(x, [1024] if "norm" in name else 1), [x])
    plan = fd.explain([x], target="h200")
    assert (len(plan.kernels), plan.bytes_moved) == (1, 2 * x.nbytes)


@each_back_end
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize(
    ("training", "channels_last"), [(True, False), (True, True), (False, False)]
)
def test_batch_norm(training, channels_last, dtype, backend):
    x, weight, bias, mean = (random_tensor(shape, dtype) for shape in [(5, 3, 7), *[(3,)] * 3])
    var, wide = weight.abs() + 1, torch.promote_types(dtype, torch.float32)
    a, w, b, old_mean, old_var = (to_jax(t, torch.float64) for t in (x, weight, bias, mean, var))
    centre, spread = (a.mean((0, 2)), a.var((0, 2))) if training else (old_mean, old_var)
    invstd = (spread + 0.5) ** -0.5
    output = (a - centre[:, None]) * (invstd * w)[:, None] + b[:, None]
    share = 0.25 * training
    running = old_mean + share * (centre - old_mean), old_var + share * (spread * 35 / 34 - old_var)

    def build(fd, x, weight, bias, *running):
        casts = (fd.ops.cast(each, wide) for each in running)
        return fd.ops.batch_norm(x, weight, bias, *casts, 0.25, 0.5, training, channels_last)

    found = run(build, x.mT if channels_last else x, weight, bias, mean, var, backend=backend)
    assert [each.dtype for each in found] == [dtype, wide, wide]
    expected = [output.mT if channels_last else output, centre, invstd, *running]
    for ours, wanted in zip([*found, mean, var], expected, strict=True):
        rounded, ulps = wanted.astype(JAX_TYPE[ours.dtype]), 1 if ours.itemsize == 2 else 4
        assert_matches(ours, rounded, ulps=ulps, scale=abs(wanted).max() + 3)
