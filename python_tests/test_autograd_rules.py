"""The gradient of each op through generated kernels, against jax.grad, gradcheck and torch."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jax import lax
from torch import complex128, float64

from python_tests.helpers import (
    DEVICE,
    KERNELS,
    define,
    name_of,
    random_tensor,
    tensor,
    to_jax,
    to_numpy,
)
from python_tests.op_table import POINTWISE

NAN, INF = math.nan, math.inf


def normal(*shape, dtype=float64):
    return (random_tensor(shape, dtype) / 3).requires_grad_()


def leaf(values, dtype=float64):
    return tensor(values, dtype).requires_grad_()


def indices(values):
    return tensor(values, torch.int64)


def function(formula, inputs):
    """`formula` takes `fd.ops` and the inputs."""
    return define(lambda fd, *xs: formula(fd.ops, *xs), inputs).as_function(backend=KERNELS)


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def gradients(outputs, inputs, seeds):
    wanted = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
    return torch.autograd.grad(outputs, wanted, seeds)


def seeds_for(outputs):
    return [random_tensor(y.shape, y.dtype) / 3 for y in outputs]


def check_with_torch(formula, reference, *inputs, **tolerance):
    ours, theirs = function(formula, inputs)(*inputs), as_tuple(reference(*inputs))
    torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
    seeds = seeds_for(theirs)
    found, expected = (gradients(outputs, inputs, seeds) for outputs in (ours, theirs))
    torch.testing.assert_close(found, expected, equal_nan=True, **tolerance)


def check_with_jax(formula, reference, *inputs):
    """JAX's gradient of a real loss is the conjugate of torch's."""
    outputs = function(formula, inputs)(*inputs)
    seeds = seeds_for(outputs)

    def loss(*arrays):
        pairs = zip(as_tuple(reference(*arrays)), seeds, strict=True)
        return sum((y * to_numpy(seed).conj()).real.sum() for y, seed in pairs)

    wanted = [at for at, x in enumerate(inputs) if x.requires_grad]
    expected = jax.jit(jax.grad(loss, wanted))(*map(to_jax, inputs))
    for found, array in zip(gradients(outputs, inputs, seeds), expected, strict=True):
        np.testing.assert_allclose(to_numpy(found), np.conj(array), rtol=1e-9, atol=1e-12)


def check_numerically(formula, *inputs):
    # On a GPU the tolerance of 0 also asks that the backward pass repeats bit for bit.
    assert torch.autograd.gradcheck(function(formula, inputs), inputs, fast_mode=True)


def operands_of(name, arity, dtype):
    """They broadcast, and lie where the function is real."""
    values = [torch.rand(shape, dtype=dtype) * 0.8 + 0.1 for shape in [(3, 1, 2), (4, 2)][:arity]]
    if name == "acosh":
        values[0] += 1
    elif not name.startswith(("log", "sqrt", "rsqrt", "pow", "erfcinv")):
        values = [x * (1 - 2 * torch.randint(2, x.shape)) for x in values]
    if name in ("lgamma", "floor", "ceil", "round", "trunc", "frac"):
        values[0] *= 7
    return [x.to(DEVICE).requires_grad_() for x in values]


def gives_floats(op):
    tests = ("eq", "ne", "lt", "le", "gt", "ge", "signbit")
    return op.name not in tests and not op.name.startswith(("is", "logical"))


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        pytest.param(op, dtype, id=f"{op.name}-{name_of(dtype)}")
        for op in filter(gives_floats, POINTWISE)
        for dtype in (float64, complex128)
        if dtype in op.dtypes
    ],
)
def test_pointwise_op_passes_gradcheck(op, dtype):
    inputs = operands_of(op.name, op.arity, dtype)
    check_numerically(lambda ops, *xs: getattr(ops, op.name)(*xs), *inputs)


def test_real_functions_match_jax():
    names = "exp expm1 log log1p sqrt rsqrt sin cos tan sinh cosh tanh asin acos atan asinh atanh"
    names = [*names.split(), "erf", "erfc", "lgamma"]
    inputs = [(torch.rand(5, dtype=float64) * 0.8 + 0.1).to(DEVICE).requires_grad_() for _ in names]
    check_with_jax(
        lambda ops, *xs: [getattr(ops, name)(x) for name, x in zip(names, xs, strict=True)],
        lambda *xs: [getattr(lax, name)(x) for name, x in zip(names, xs, strict=True)],
        *inputs,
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


X, CUBE, ROW = (4, 6), (3, 4, 5), (6,)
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


EDGES = [-2.0, -1.0, -0.0, 0.0, 0.5, 1.0, 2.0]
TIES = [[1.0, 3.0, 3.0, 0.0, 3.0], [2.0, 2.0, 2.0, 2.0, 2.0], [1.0, 0.0, 0.0, 4.0, 1.0]]
ZEROS = [[2.0, 3.0, 0.5, 4.0], [2.0, 0.0, 3.0, 4.0], [2.0, 0.0, 3.0, 0.0], [0.0, 2.0, 3.0, 4.0]]
# The formula, the same in torch, and the values of the inputs.
AT_EDGES = {
    "relu": (lambda ops, x: ops.relu(x), torch.relu, EDGES),
    "abs": (lambda ops, x: ops.abs(x), torch.abs, EDGES),
    "sign": (lambda ops, x: ops.sign(x), torch.sign, EDGES),
    "sqrt": (lambda ops, x: ops.sqrt(x), torch.sqrt, EDGES),
    "lgamma": (lambda ops, x: ops.lgamma(x), torch.lgamma, [-30.25, -2.0, 0.0, 1e-9, 1.0, 1e9]),
    "clamp": (lambda ops, x: ops.clamp(x, -1, 1), lambda x: x.clamp(-1, 1), [*EDGES, NAN]),
    "threshold": (lambda ops, x: ops.threshold(x, 1, 5), lambda x: F.threshold(x, 1, 5), EDGES),
    "maximum": (lambda ops, a, b: ops.maximum(a, b), torch.maximum, [*EDGES, NAN], [[0.0], [1.0]]),
    "minimum": (lambda ops, a, b: ops.minimum(a, b), torch.minimum, [*EDGES, NAN], [[0.0], [1.0]]),
    "pow": (
        lambda ops, a, b: a**b,
        torch.pow,
        [0.0, 0.0, 0.0, 2.0, -2.0],
        [0.0, 1.0, 2.5, 0.0, 2.0],
    ),
    "copysign": (lambda ops, a, b: ops.copysign(a, b), torch.copysign, EDGES, [[-1.0], [0.0]]),
    "amax": (lambda ops, x: ops.amax(x, 1), lambda x: x.amax(1), [*TIES, [NAN, 0, 0, 0, 0]]),
    "median of all": (lambda ops, x: ops.median(x), torch.median, TIES),
    "cummax": (lambda ops, x: ops.cummax(x, 1), lambda x: x.cummax(1).values, TIES),
    "sort": (lambda ops, x: ops.sort(x).values, lambda x: x.sort(stable=True).values, TIES),
    "prod": (lambda ops, x: ops.prod(x, [1]), lambda x: x.prod(1), ZEROS),
    "cumprod": (lambda ops, x: ops.cumprod(x, 1), lambda x: x.cumprod(1), ZEROS),
    "a masked softmax": (
        lambda ops, x: ops.softmax(x, 1),
        lambda x: x.softmax(1),
        [[0.0, -INF, 1.0], [-INF, -INF, 800.0]],
    ),
    "a masked logsumexp": (
        lambda ops, x: ops.logsumexp(x, 1),
        lambda x: x.logsumexp(1),
        [[0.0, -INF, 1.0], [-INF, -INF, 800.0]],
    ),
    "a branch that is not taken": (
        lambda ops, x: (
            ops.where(x > 0, ops.log(ops.where(x > 0, x, 1)), x) * ops.where(x > 0, 1 / x, 2)
        ),
        lambda x: (
            torch.where(x > 0, torch.where(x > 0, x, 1).log(), x) * torch.where(x > 0, 1 / x, 2)
        ),
        EDGES,
    ),
}


@pytest.mark.parametrize("name", AT_EDGES)
def test_edges_follow_torch(name):
    formula, reference, *values = AT_EDGES[name]
    check_with_torch(formula, reference, *map(leaf, values))


def test_the_magnitude_of_zero_has_no_gradient():
    check_with_torch(lambda ops, z: ops.abs(z), torch.abs, leaf([0j, 3 + 4j], complex128))


@pytest.mark.parametrize("name", ["median", "nanmedian", "kthvalue", "topk"])
def test_a_selection_sends_its_gradient_to_its_index(name):
    x = leaf([*TIES, [1.0, NAN, 0.0, NAN, 5.0]])
    options = {"keepdim": True} if name != "topk" else {}
    k = [2] * (name in ("kthvalue", "topk"))
    values, at = function(lambda ops, x: getattr(ops, name)(x, *k, dim=1, **options), [x])(x)
    (seed,) = seeds_for([values])
    assert torch.equal(*gradients(values, [x], seed), torch.zeros_like(x).scatter(1, at, seed))


REPEATS = [[0, 2, 2], [3, 2, -4], [1, 1, 1]]
# The formula, the same in torch, the index and the shapes of the other inputs.
INDEXING = {
    "gather": (lambda ops, i, x: ops.gather(x, i, 1), lambda i, x: x.gather(1, i % 6), REPEATS, X),
    "gather of one": (
        lambda ops, i, x: ops.gather(x, i, 0),
        lambda i, x: x.gather(0, i),
        [[3, 0]],
        X,
    ),
    "take_along_axis": (
        lambda ops, i, x: ops.take_along_axis(x, i, 1),
        lambda i, x: x.expand(3, 4, 5).gather(1, i.expand(3, 2, 5)),
        [[[0], [3]], [[3], [3]], [[1], [0]]],
        (1, 4, 5),
    ),
    "index_select": (
        lambda ops, i, x: ops.index_select(x, i, 1),
        lambda i, x: x[:, i],
        *([3, 0, 3, -1], CUBE),
    ),
    "scatter": (
        lambda ops, i, x, y: ops.scatter(x * x, i, y, 0),
        lambda i, x, y: (x * x).scatter(0, i, y[:2, :3]),
        *([[0, 1, 2], [3, 2, 0]], X, (3, 4)),
    ),
    "index_put_accumulate": (
        lambda ops, i, x, y: ops.index_put_accumulate(x, i, y),
        lambda i, x, y: x.index_put([i], y, accumulate=True),
        *([1, 3, 1], X, ROW),
    ),
    "embedding": (
        lambda ops, i, x: ops.embedding_fwd(i, x),
        lambda i, x: F.embedding(i % 4, x),
        *(REPEATS, X),
    ),
    "embedding with padding and frequencies": (
        lambda ops, i, x: ops.embedding_fwd(i, x, -3, scale_grad_by_freq=True),
        lambda i, x: F.embedding(i % 4, x, -3, scale_grad_by_freq=True),
        *(REPEATS, X),
    ),
}


@pytest.mark.parametrize("name", INDEXING)
def test_indexing_matches_torch(name):
    formula, reference, index, *shapes = INDEXING[name]
    check_with_torch(formula, reference, indices(index), *(normal(*shape) for shape in shapes))


def test_select_takes_a_scalar_index():
    def formula(ops, x, at):
        return ops.select(x, at, 1), ops.select(x, -1, 0)

    check_with_torch(formula, lambda x, at: (x[:, at], x[-1]), normal(*X), 4)


def test_max_norm_scales_the_table_and_leaves_the_gradient_alone():
    at, ours = indices([[0, 2], [2, 1]]), normal(*X)
    theirs = ours.detach().clone().requires_grad_()
    (rows,) = function(lambda ops, i, x: ops.embedding_fwd(i, x, max_norm=0.5), [at, ours])(
        at, ours
    )
    for result in (rows, F.embedding(at, theirs, max_norm=0.5)):
        result.square().sum().backward()
    torch.testing.assert_close((ours, ours.grad), (theirs, theirs.grad))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((4,), (4,)),
        ((2, 3, 4), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4, 5)),
        ((2, 1, 3, 4), (5, 4, 2)),
    ],
    ids=str,
)
def test_matmul(a, b):
    inputs = (normal(*shape, dtype=complex128) for shape in (a, b))
    check_with_torch(lambda ops, a, b: ops.matmul(a, b), torch.matmul, *inputs)


@pytest.mark.parametrize(
    "shapes", [[(2, 3, 4), (5, 4), (5,)], [(4,), (5, 4)], [(2, 3, 4), (4,)]], ids=str
)
def test_linear(shapes):
    inputs = (normal(*shape, dtype=complex128) for shape in shapes)
    check_with_torch(lambda ops, *xs: ops.linear(*xs), F.linear, *inputs)


@pytest.mark.parametrize("ranks", [(2, 3), (3, 2), (2, 2)], ids=str)
def test_grouped_mm(ranks):
    """The last 8 belong to no group. Small whole numbers keep BFloat16 exact."""
    ends, places = tensor([8, 16], torch.int32), torch.arange(24, device=DEVICE)
    member = (places // 8 == torch.arange(2, device=DEVICE)[:, None]).float()
    spec = {(2, 3): "mk,gkn,gm->mn", (3, 2): "gmk,kn,gn->mn", (2, 2): "mk,kn,gk->gmn"}[ranks]

    def whole(shape):
        return torch.randint(-2, 3, shape, device=DEVICE).bfloat16()

    a, b = (whole((2, 24, 24)[-rank:]).requires_grad_() for rank in ranks)
    (ours,) = function(lambda ops, *xs: ops.grouped_mm(*xs), [a, b, ends])(a, b, ends)
    theirs, seed = torch.einsum(spec, a.float(), b.float(), member).bfloat16(), whole(ours.shape)
    assert all(map(torch.equal, *(gradients(y, [a, b], seed) for y in (ours, theirs))))


def attention(q, k, v, bias=0, keeps=True):
    scores = q @ k.mT / q.shape[-1] ** 0.5 + bias
    scores = scores.where(torch.as_tensor(keeps, device=DEVICE), -INF)
    return scores.softmax(-1) @ v, scores.logsumexp(-1).float()


def test_attention_and_its_logsumexp():
    causal = torch.ones(3, 5, dtype=torch.bool).tril(2)
    check_with_torch(
        lambda ops, *xs: ops.sdpfa_fwd(*xs, is_causal=True)[:2],
        lambda *xs: attention(*xs, keeps=causal),
        *(normal(2, 2, length, 8) for length in (3, 5, 5)),
    )


def test_attention_with_a_bias_and_a_mask():
    keeps = tensor([[[[True, False, True, True, False]]]], torch.bool)
    check_with_torch(
        lambda ops, *xs: ops.sdpfa_fwd(*xs).output,
        lambda *xs: attention(*xs)[0],
        *(normal(2, 2, length, 8) for length in (3, 5, 5)),
        *(normal(1, 2, 3, 5), keeps),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, float64], ids=name_of)
def test_attention_drops_the_same_shares_in_both_passes(dtype):
    """With the identity as its values, the output is the shares that were kept."""
    q, v = normal(1, 2, 16, 16, dtype=dtype), torch.eye(16, dtype=dtype, device=DEVICE)
    v = v.repeat(1, 2, 1, 1).requires_grad_()
    f = function(lambda ops, q, v: ops.sdpfa_fwd(q, q, v, dropout_p=0.5).output, [q, v])
    (kept,) = f(q, v)
    assert (kept == 0).any()
    torch.testing.assert_close(*gradients(kept, [v], v.detach()), kept.detach().mT)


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
