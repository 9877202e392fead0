"""The gradient of each pointwise op through generated kernels, and where there is no derivative."""

import math

import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jax import lax
from torch import complex128, float64

from frontend.pointwise.table import POINTWISE as ROWS
from frontend.pointwise.table import TO_BOOL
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
X, CUBE, ROW = (4, 6), (3, 4, 5), (6,)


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
    """It also asks that the backward pass repeats bit for bit."""
    f = function(formula, inputs)
    assert torch.autograd.gradcheck(f, inputs, fast_mode=True, check_undefined_grad=False)


def reference_at(op, number):
    return op.reference(*[to_jax(tensor([number], float64))] * op.arity)


def operands_of(op, dtype):
    """They broadcast, and lie where the function is real."""
    values = [torch.rand(shape, dtype=dtype) * 0.8 + 0.1 for shape in [(4, 2), (2,)][: op.arity]]
    if np.isnan(reference_at(op, 0.5)):
        values[0] += 1
    elif not np.isnan(reference_at(op, -0.5)):
        values = [x * (1 - 2 * torch.randint(2, x.shape)) for x in values]
    if op.name in ("lgamma", "floor", "ceil", "round", "trunc", "frac"):
        values[0] *= 7
    return [x.to(DEVICE).requires_grad_() for x in values]


def gives_floats(op):
    row = ROWS.get(op.name)
    return not row or (row.promotion is not TO_BOOL and row.result(float64) == float64)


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
    inputs = operands_of(op, dtype)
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
    # At a bound torch 2.11 passes the gradient on, as we do, and 2.14 does not.
    "clamp": (
        lambda ops, x: ops.clamp(x, -1, 1),
        lambda x: x.where(x.abs() <= 1, x.detach().clamp(-1, 1)),
        [*EDGES, NAN],
    ),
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


def test_an_infinite_gradient_reaches_only_the_median():
    x = leaf([-1.0, 0.0, 2.0])
    (root,) = function(lambda ops, x: ops.sqrt(ops.median(x)), [x])(x)
    assert gradients(root, [x], None)[0].tolist() == [0, INF, 0]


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
