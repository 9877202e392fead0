"""Every op: its JAX reference, the dtypes that it takes, and its samples.

A dtype that a row leaves out must be refused.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import torch
from jax import lax

from python_tests import references
from python_tests.helpers import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATS,
    INTS,
    REAL,
    random_tensor,
    special_values,
    tensor,
    widened,
)

NUMBERS = INTS + FLOATS + COMPLEX


def to_float(dtype):
    return torch.float32 if dtype in BOOL + INTS else widened(dtype)


def to_bool(dtype):
    return torch.bool


def kept(dtype):
    return dtype


@dataclass(frozen=True)
class Pointwise:
    name: str
    arity: int
    reference: Callable
    dtypes: tuple
    computes_in: Callable = widened
    ulps: int = 0  # allowed on real floats
    complex_ulps: int = 0
    divides: bool = False  # an int or complex zero divisor gives an unspecified value

    def samples(self, dtype):
        """All pairs of special values, then random operands that broadcast."""
        special = tensor(special_values(dtype), dtype)
        shapes = [(3, 1, 5), (4, 5)][: self.arity]
        for sample in (
            [special[:, None], special][: self.arity],
            [random_tensor(shape, dtype) for shape in shapes],
        ):
            if self.divides and dtype in INTS + COMPLEX:
                sample[-1] = torch.where(sample[-1] == 0, 3, sample[-1])
            yield sample


POINTWISE = [
    Pointwise("neg", 1, jnp.negative, NUMBERS),
    Pointwise("abs", 1, jnp.abs, ALL, kept, complex_ulps=4),
    Pointwise("conj", 1, jnp.conj, ALL, kept),
    Pointwise("real", 1, jnp.real, ALL, kept),
    Pointwise("imag", 1, jnp.imag, COMPLEX, kept),
    Pointwise("set", 1, jnp.copy, ALL, kept),
    Pointwise("ceil", 1, references.of_floats(jnp.ceil), REAL, kept),
    Pointwise("floor", 1, references.of_floats(jnp.floor), REAL, kept),
    Pointwise("round", 1, references.of_floats(jnp.round), REAL, kept),
    Pointwise("trunc", 1, references.of_floats(jnp.trunc), REAL, kept),
    Pointwise("reciprocal", 1, jnp.reciprocal, ALL, to_float, complex_ulps=4, divides=True),
    Pointwise("add", 2, jnp.add, ALL),
    Pointwise("sub", 2, jnp.subtract, NUMBERS),
    Pointwise("mul", 2, jnp.multiply, ALL, complex_ulps=4),
    Pointwise("div", 2, references.div, NUMBERS, complex_ulps=4, divides=True),
    Pointwise("truediv", 2, references.div, ALL, to_float, complex_ulps=4, divides=True),
    Pointwise("floor_divide", 2, references.floor_divide, INTS + FLOATS, divides=True),
    Pointwise("fmod", 2, jnp.fmod, INTS + FLOATS, divides=True),
    Pointwise("mod", 2, jnp.fmod, INTS + FLOATS, divides=True),
    Pointwise("remainder", 2, jnp.remainder, INTS + FLOATS, divides=True),
    # exp(y * log(x)) scales the error of its exponent, which reaches 30 in these samples.
    Pointwise("pow", 2, references.power, NUMBERS, ulps=4, complex_ulps=64),
    Pointwise("minimum", 2, jnp.minimum, REAL),
    Pointwise("maximum", 2, jnp.maximum, REAL),
    Pointwise("eq", 2, jnp.equal, ALL),
    Pointwise("ne", 2, jnp.not_equal, ALL),
    Pointwise("lt", 2, jnp.less, REAL),
    Pointwise("le", 2, jnp.less_equal, REAL),
    Pointwise("gt", 2, jnp.greater, REAL),
    Pointwise("ge", 2, jnp.greater_equal, REAL),
    Pointwise("logical_not", 1, jnp.logical_not, ALL, to_bool),
    Pointwise("logical_and", 2, jnp.logical_and, ALL, to_bool),
    Pointwise("logical_or", 2, jnp.logical_or, ALL, to_bool),
    Pointwise("bitwise_not", 1, jnp.bitwise_not, BOOL + INTS),
    Pointwise("bitwise_and", 2, jnp.bitwise_and, BOOL + INTS),
    Pointwise("bitwise_or", 2, jnp.bitwise_or, BOOL + INTS),
    Pointwise("bitwise_xor", 2, jnp.bitwise_xor, BOOL + INTS),
    Pointwise("bitwise_left_shift", 2, jnp.left_shift, INTS),
    Pointwise("bitwise_right_shift", 2, jnp.right_shift, INTS),
    Pointwise("logical_right_shift", 2, references.logical_right_shift, INTS),
    Pointwise("relu", 1, references.relu, REAL, kept),
    Pointwise("silu", 1, references.in_double(references.silu), FLOATS, kept, ulps=4),
    Pointwise("isnan", 1, jnp.isnan, ALL),
    Pointwise("isinf", 1, jnp.isinf, ALL),
    Pointwise("isfinite", 1, jnp.isfinite, ALL),
    Pointwise("sqrt", 1, references.in_double(jnp.sqrt), REAL, to_float, ulps=1),
]
# The GPU's maths library and the float64 reference are each within 2 ulp.
POINTWISE += [
    Pointwise(name, 1, references.in_double(function), REAL, to_float, ulps=4)
    for name, function in {
        "exp": jnp.exp,
        "exp2": lambda x: 2.0**x,  # jnp.exp2 rounds x * log(2)
        "expm1": jnp.expm1,
        "log": jnp.log,
        "log2": jnp.log2,
        "log1p": jnp.log1p,
        "rsqrt": lambda x: 1 / jnp.sqrt(x),
        "sin": jnp.sin,
        "cos": jnp.cos,
        "tanh": jnp.tanh,
        "sigmoid": references.sigmoid,
        "erf": lax.erf,
        "erfc": lax.erfc,
    }.items()
]


@dataclass(frozen=True)
class Reduction:
    name: str
    reference: Callable  # of (array, dims, keepdim); gives a tuple
    dtypes: tuple
    ulps: int = 0  # relative to the same reduction of the magnitudes
    draw: Callable = random_tensor
    takes_turns: bool = True  # under a forced schedule, each dtype runs one of the samples

    def samples(self, dtype):
        """(tensor, dims, keepdim): rows, columns, both at once, and special values."""
        yield self.draw((5, 67), dtype), [1], False
        yield self.draw((70, 6), dtype), [0], True
        yield self.draw((9, 3, 8), dtype), [-1, 0], False
        special = tensor(special_values(dtype), dtype)
        if self.ulps and dtype in FLOATS:
            special = special[special.abs() != torch.finfo(dtype).max]  # overflow depends on order
        yield special[torch.randint(len(special), (33, 3))], [1], False


def factors(shape, dtype):
    """Their products neither overflow nor, for ints, wrap to zero."""
    x = random_tensor(shape, dtype)
    if dtype in BOOL + INTS:
        return _zeros_with_chance(0.01)(shape, dtype) if dtype in BOOL else x | 1
    return x.sgn() * (1 + random_tensor(shape, dtype.to_real()) / 32)


def _zeros_with_chance(chance):
    def draw(shape, dtype):
        x = random_tensor(shape, dtype)
        is_zero = torch.rand(shape).to(x.device) < chance
        return x.masked_fill(x == 0, 1).masked_fill(is_zero, 0)

    return draw


def _accumulated(function):
    def reference(x, dims, keepdims):
        if jnp.issubdtype(x.dtype, jnp.inexact):
            return references.in_double(function)(x, dims, keepdims=keepdims)
        return function(x.astype(jnp.int64), dims, keepdims=keepdims)

    return reference


def _truth(function):
    def reference(x, dims, keepdims):
        truth = function(x != 0, dims, keepdims=keepdims)
        return truth.astype(x.dtype) if x.dtype == jnp.uint8 else truth

    return reference


def _each(*functions):
    return lambda x, dims, keepdim: tuple(f(x, tuple(dims), keepdims=keepdim) for f in functions)


REDUCTIONS = [
    Reduction("sum", _each(_accumulated(jnp.sum)), ALL, ulps=2, takes_turns=False),
    Reduction("mean", _each(_accumulated(jnp.mean)), FLOATS + COMPLEX, ulps=2),
    # Each of 72 products rounds, and the errors add up as a random walk does.
    Reduction("prod", _each(_accumulated(jnp.prod)), ALL, ulps=9, draw=factors),
    Reduction("min", _each(jnp.min), REAL),
    Reduction("max", _each(jnp.max), REAL),
    Reduction("amin", _each(jnp.min), REAL, takes_turns=False),
    Reduction("amax", _each(jnp.max), REAL, takes_turns=False),
    Reduction("aminmax", _each(jnp.min, jnp.max), REAL, takes_turns=False),
    Reduction("argmin", _each(references.over_rows(jnp.argmin)), REAL),
    Reduction("argmax", _each(references.over_rows(jnp.argmax)), REAL),
    Reduction("any", _each(_truth(jnp.any)), ALL, draw=_zeros_with_chance(0.99)),
    Reduction("all", _each(_truth(jnp.all)), ALL, draw=_zeros_with_chance(0.01)),
    Reduction("median", references.median, REAL),
]

# These have tests of their own, in the file of that name.
OTHERS = {
    "test_ops": "where cast complex size shape clamp",
    "test_views": "broadcast broadcast_in_dim expand squeeze permute reshape slice flip pad cat "
    "stride_order full iota",
    "test_order": "nanmedian kthvalue quantile topk sort argsort",
    "test_scans": "cumsum cumprod cummin cummax",
    "test_composites": "var var_mean welford softmax log_softmax logsumexp layer_norm "
    "rms_norm gelu",
}
