"""The gradients of views, folds and composites, against jax.grad, gradcheck and torch."""

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F
from jax import lax
from torch import complex128, float64

from python_tests.helpers import (
    name_of,
    tensor,
)
from python_tests.test_autograd_rules import (
    CUBE,
    ROW,
    X,
    check_with_jax,
    check_with_torch,
    function,
    gradients,
    indices,
    leaf,
    normal,
    seeds_for,
)


def standardised(x, dims, eps=1e-5):
    return (x - x.mean(dims, keepdims=True)) / jnp.sqrt(x.var(dims, keepdims=True) + eps)


def spelled_softmax(ops, x):
    powers = ops.exp(x - ops.broadcast(ops.max(x, [1]), [False, True]))
    return powers * ops.broadcast(ops.reciprocal(ops.sum(powers, [1])), [False, True])


def spelled_layer_norm(ops, x, weight, bias):
    """As nvFuser's users write it, with the statistics as results."""
    var, mean = ops.var_mean(x, [1], 0)
    rstd = ops.rsqrt(var + 1e-5)
    centre, scale = (ops.broadcast_in_dim(each, x.shape(), [0]) for each in (mean, rstd))
    return (x - centre) * scale * weight + bias, mean, rstd


# The formula, the same in JAX, and the shapes of the inputs.
WITH_JAX = {
    "softmax": (lambda ops, x: ops.softmax(x, 0), lambda x: jax.nn.softmax(x, 0), X),
    "spelled softmax": (spelled_softmax, jax.nn.softmax, X),
    "log_softmax": (lambda ops, x: ops.log_softmax(x, 1), jax.nn.log_softmax, X),
    "logsumexp": (
        lambda ops, x: ops.logsumexp(x, [0, 2]),
        lambda x: jax.nn.logsumexp(x, (0, 2)),
        CUBE,
    ),
    "a maximum that does not cancel": (
        lambda ops, x: ops.sum(ops.exp(x - ops.max(x, [1], True)), [1]),
        lambda x: jnp.exp(x - x.max(1, keepdims=True)).sum(1),
        X,
    ),
    "a centre that is not the mean": (
        lambda ops, x: ops.sum((x - ops.sum(x, [1], True) / 5) ** 2, [1]),
        lambda x: ((x - x.sum(1, keepdims=True) / 5) ** 2).sum(1),
        X,
    ),
    "a mean along another dim": (
        lambda ops, x: ops.sum((x - ops.mean(x, 0, True)) ** 2, [1]),
        lambda x: ((x - x.mean(0)) ** 2).sum(1),
        (4, 4),
    ),
    "layer_norm": (
        lambda ops, x, w, b: ops.layer_norm(x, [4, 5], w, b),
        lambda x, w, b: standardised(x, (1, 2)) * w + b,
        *(CUBE, (4, 5), (4, 5)),
    ),
    "spelled layer norm": (
        spelled_layer_norm,
        lambda x, w, b: (standardised(x, 1) * w + b, x.mean(1), lax.rsqrt(x.var(1) + 1e-5)),
        *(X, ROW, ROW),
    ),
    "rms_norm": (
        lambda ops, x, w: ops.rms_norm(x, [6], w, 0.1),
        lambda x, w: x * lax.rsqrt((x * x).mean(1, keepdims=True) + 0.1) * w,
        *(X, ROW),
    ),
    "gelu": (
        lambda ops, x: (ops.gelu(x), ops.gelu(x, "tanh")),
        lambda x: (jax.nn.gelu(x, False), jax.nn.gelu(x, True)),
        X,
    ),
    "moments": (
        lambda ops, x: (ops.var(x, [0, 2]), ops.mean(x), ops.welford(x, [1]).var_sum),
        lambda x: (x.var((0, 2), ddof=1), x.mean(), x.var(1) * 4),
        CUBE,
    ),
    "reductions": (
        lambda ops, x: (ops.sum(x, [1]), ops.prod(x, [0, 2]), *ops.aminmax(x, 2)),
        lambda x: (x.sum(1), x.prod((0, 2)), x.min(2), x.max(2)),
        CUBE,
    ),
    "scans": (
        lambda ops, x: (ops.cumsum(x, 0), ops.cumprod(x, 1), ops.cummax(x, 1), ops.cummin(x, 0)),
        lambda x: (x.cumsum(0), x.cumprod(1), lax.cummax(x, 1), lax.cummin(x, 0)),
        X,
    ),
    "views": (
        lambda ops, x: ops.reshape(ops.expand(ops.permute(x, [2, 0, 1]), [2, 5, 3, 4]), [6, 20]),
        lambda x: jnp.broadcast_to(x.transpose(2, 0, 1), (2, 5, 3, 4)).reshape(6, 20),
        CUBE,
    ),
    "slices and flips": (
        lambda ops, x: ops.flip(ops.slice(x, [1, 0, 1], [3, 4, 5], [1, 3, 2]), [0, 2]),
        lambda x: x[1:, ::3, 1::2][::-1, :, ::-1],
        CUBE,
    ),
    "pad and cat": (
        lambda ops, x, y: ops.cat([ops.pad(x, [-1, 1, 2, 0], 3.0), y * y, y], 0),
        lambda x, y: jnp.concatenate([lax.pad(x, 3.0, [(2, 0, 0), (-1, 1, 0)]), y * y, y]),
        *(X, (2, 6)),
    ),
    "median": (
        lambda ops, x: (ops.median(x, 2).values, ops.nanmedian(x, [0, 2]).values, ops.median(x)),
        lambda x: (jnp.median(x, 2), jnp.median(x, (0, 2)), jnp.sort(x.ravel())[29]),
        CUBE,
    ),
    "sorting": (
        lambda ops, x: (ops.topk(x, 2).values, ops.sort(x, 0).values, ops.kthvalue(x, 2).values),
        lambda x: (lax.top_k(x, 2)[0], jnp.sort(x, 0), jnp.sort(x)[:, 1]),
        X,
    ),
    "quantile": (
        lambda ops, x: (ops.quantile(x, [0, 0.3, 0.4], 1), ops.quantile(x, 0.7)),
        lambda x: (jnp.quantile(x, jnp.array([0, 0.3, 0.4]), 1), jnp.quantile(x, 0.7)),
        X,
    ),
    "three operands": (
        lambda ops, a, b, c: (
            ops.where(a > b, ops.lerp(a, b, c), ops.addcmul(a, b, c, value=2)),
            ops.sub(ops.triu(a), b, alpha=3),
        ),
        lambda a, b, c: (jnp.where(a > b, a + c * (b - a), a + 2 * b * c), jnp.triu(a) - 3 * b),
        *(X, ROW, (4, 1)),
    ),
}


@pytest.mark.parametrize("name", WITH_JAX)
def test_formula_matches_jax(name):
    formula, reference, *shapes = WITH_JAX[name]
    check_with_jax(formula, reference, *(normal(*shape) for shape in shapes))


def test_a_graph_of_several_outputs_passes_gradcheck_in_full():
    def formula(ops, x, w):
        rows = ops.layer_norm(x, [3], w)
        return ops.softmax(rows, 1), ops.median(rows, 0).values, ops.topk(x, 1).indices

    inputs = normal(2, 3), normal(3)
    assert torch.autograd.gradcheck(function(formula, inputs), inputs)


def test_norms_match_torch_under_every_schedule(schedule):
    def formula(ops, x, w, b):
        return ops.layer_norm(x, [37], w, b), ops.softmax(x, 1)

    def reference(x, w, b):
        return F.layer_norm(x, [37], w, b), x.softmax(1)

    check_with_torch(formula, reference, normal(6, 37), normal(37), normal(37))


def test_complex_values_match_jax():
    def formula(ops, z, x):
        w = ops.sub(ops.exp(z) * x, ops.complex(x, ops.imag(z)), alpha=2 - 1j) / ops.conj(z)
        folds = ops.prod(w, [0]), ops.mean(w, 1), ops.cumprod(z, 1), ops.cumsum(w, 0)
        return ops.abs(w), ops.var(w, [1]), *folds

    def reference(z, x):
        w = (jnp.exp(z) * x - (2 - 1j) * lax.complex(x, z.imag)) / z.conj()
        return abs(w), w.var(1, ddof=1), w.prod(0), w.mean(1), z.cumprod(1), w.cumsum(0)

    check_with_jax(formula, reference, normal(3, 4, dtype=complex128), normal(3, 4))


@pytest.mark.parametrize("how", ["lower", "higher", "midpoint", "nearest"])
def test_interpolations_of_a_quantile(how):
    check_with_torch(
        lambda ops, x: ops.quantile(x, 0.35, 1, interpolation=how),
        lambda x: x.quantile(0.35, 1, interpolation=how),
        normal(*X),
    )


@pytest.mark.parametrize("q", [0.3, [0, 0.3, 0.4, 1]], ids=str)
@pytest.mark.parametrize("how", ["linear", "midpoint", "lower"])
def test_a_tensor_of_fractions(how, q):
    check_with_torch(
        lambda ops, x, q: ops.quantile(x, q, 1, interpolation=how),
        lambda x, q: x.quantile(q, 1, interpolation=how),
        normal(*X),
        leaf(q).requires_grad_(how == "linear"),
    )


def test_a_row_with_a_nan_does_not_move_the_fractions():
    x, q = tensor([[1, 2, 4], [0, torch.nan, 1]], float64), leaf([0.25, 0.75])
    (found,) = function(lambda ops, x, q: ops.quantile(x, q, 1), [x, q])(x, q)
    assert gradients(found.nansum(), [q], None)[0].tolist() == [2, 4]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=name_of)
def test_narrow_gradients_are_as_exact_as_their_dtype(dtype):
    def formula(ops, x, w, b, at):
        rows = ops.embedding_fwd(at, x)
        return ops.layer_norm(x, [64], w, b), ops.softmax(x, 1), ops.matmul(rows, w)

    def reference(x, w, b, at):
        return F.layer_norm(x, [64], w, b), x.softmax(1), x[at] @ w

    inputs = [
        *(normal(*shape, dtype=dtype) for shape in [(8, 64), (64,), (64,)]),
        indices([1, 1, 5]),
    ]
    wide = [x.detach().double().requires_grad_() for x in inputs[:3]]
    outputs = function(formula, inputs)(*inputs)
    seeds = seeds_for(outputs)
    expected = gradients(reference(*wide, inputs[3]), wide, [seed.double() for seed in seeds])
    for found, wanted in zip(gradients(outputs, inputs, seeds), expected, strict=True):
        assert found.dtype == dtype
        assert (found - wanted).norm() <= 2 * torch.finfo(dtype).eps * wanted.norm()


def test_formulas_that_round_their_sums():
    def formula(ops, x):
        centred = x - ops.sum(x, [1], True) / 64
        results = spelled_softmax(ops, x), centred / ops.sqrt(ops.mean(centred**2, 1, True))
        return [ops.cast(y, torch.bfloat16) for y in results]

    x = normal(8, 64, dtype=torch.bfloat16)
    wide = x.detach().double().requires_grad_()
    for at, reference in enumerate([wide.softmax(1), F.layer_norm(wide, [64], eps=0)]):
        seed = torch.randn_like(x)
        (found,) = gradients(function(formula, [x])(x)[at], [x], seed)
        (wanted,) = gradients(reference, [wide], seed.double())
        assert (found - wanted).norm() <= torch.finfo(x.dtype).eps * wanted.norm()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name_of)
def test_a_rounded_mean_does_not_bias_the_gradient_of_a_variance(dtype):
    x = (normal(8, 64) + 50).detach().to(dtype).requires_grad_()
    wide = x.detach().double().requires_grad_()
    f = function(lambda ops, x: ops.mean((x - ops.mean(x, 1, True)) ** 2, 1), [x])
    (found,) = gradients(f(x)[0].sum(), [x], None)
    (wanted,) = gradients(wide.var(1, correction=0).sum(), [wide], None)
    assert (found - wanted).norm() <= torch.finfo(dtype).eps * wanted.norm()


def test_a_result_that_underflows_does_not_stand_for_its_float():
    def formula(ops, x):
        shares = ops.softmax(x, 0, torch.float32)
        return ops.cast(shares, torch.float16), ops.log(shares + 1e-30)

    x = leaf([0, -20], torch.float16)
    assert gradients(function(formula, [x])(x)[1][1], [x], None)[0].tolist() == [-1, 1]


def test_a_float_gradient_shows_each_rounding_and_adds_none():
    def formula(ops, x, w):
        power = ops.exp(x)
        return ops.cast(power, torch.bfloat16), power, ops.cast(x, torch.bfloat16) * w

    def reference(x, w):
        return x.exp().bfloat16().detach(), x.exp(), x.bfloat16().float().detach() * w

    inputs = [normal(20, dtype=torch.float32) for _ in range(2)]
    for output, x in zip((1, 2), inputs, strict=True):
        pair = function(formula, inputs)(*inputs), reference(*inputs)
        torch.testing.assert_close(*(gradients(y[output].sum(), [x], None) for y in pair))


def test_casts_convert_the_gradient():
    def formula(ops, x, z):
        eighth = ops.cast(ops.cast(x, torch.float8_e4m3fn), torch.float32)
        return eighth * x, ops.cast(x, complex128), ops.cast(z, float64)

    x, z = leaf([0.3, 1.1], torch.float32), leaf([1j, 2], torch.complex64)
    seeds = [tensor([1, 2]), tensor([1j, 1 + 1j], complex128), tensor([3, 4], float64)]
    found = gradients(function(formula, [x, z])(x, z), [x, z], seeds)
    expected = tensor([0.3 + 0.3125, 2 * (1.1 + 1.125) + 1]), tensor([3, 4], torch.complex64)
    torch.testing.assert_close(found, expected)


def test_tensors_without_elements():
    def formula(ops, x, w):
        return ops.layer_norm(x, [6], w), ops.sum(x * w, [0]) + w

    def reference(x, w):
        return F.layer_norm(x, [6], w), (x * w).sum(0) + w

    check_with_torch(formula, reference, normal(0, 6), normal(6))
