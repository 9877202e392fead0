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
    DEVICE,
    FLOATS,
    INTS,
    REAL,
    random_number,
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
    reads_bits: bool = False  # of a NaN's sign or a subnormal, which other ops do not all keep
    poles: tuple = ()  # complex samples at which JAX does not follow C99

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
            for pole in self.poles if dtype in COMPLEX else ():
                sample[0] = torch.where(sample[0] == pole, 3, sample[0])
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
    Pointwise("isreal", 1, jnp.isreal, ALL),
    Pointwise("isposinf", 1, jnp.isposinf, REAL),
    Pointwise("isneginf", 1, jnp.isneginf, REAL),
    Pointwise("signbit", 1, jnp.signbit, REAL, reads_bits=True),
    Pointwise("copysign", 2, references.copysign, INTS + FLOATS, reads_bits=True),
    Pointwise("nextafter", 2, jnp.nextafter, FLOATS[2:], kept, reads_bits=True),
    Pointwise("sign", 1, references.sign, REAL, kept),
    Pointwise("frac", 1, lambda x: x - references.of_floats(jnp.trunc)(x), INTS + FLOATS, kept),
    Pointwise("gcd", 2, references.gcd, INTS),
    Pointwise("segment_set", 1, jnp.copy, ALL, kept),
    Pointwise("sqrt", 1, references.in_double(jnp.sqrt), ALL, to_float, ulps=1, complex_ulps=8),
    Pointwise("atan2", 2, references.in_double(jnp.arctan2), REAL, to_float, ulps=4),
]
# The GPU's maths library and the float64 reference are each within 2 ulp.
# test_complex_functions.py has the hard complex operands.
_POLES = {"rsqrt": (0,), "atan": (1j,), "atanh": (1, -1), "log1p": (-1,)}
POINTWISE += [
    Pointwise(
        name,
        1,
        references.in_double(function),
        ALL,
        to_float,
        ulps=4,
        complex_ulps=16,
        poles=_POLES.get(name, (0,) * name.startswith("log")),
    )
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
        "log10": jnp.log10,
        "tan": jnp.tan,
        "sinh": jnp.sinh,
        "cosh": jnp.cosh,
        **{f"a{name}": references.inverse(name) for name in ("sin", "cos", "tan")},
        **{f"a{name}": references.inverse(name) for name in ("sinh", "cosh", "tanh")},
    }.items()
]
POINTWISE += [
    Pointwise(name, 1, references.in_double(function), REAL, to_float, ulps=ulps)
    for name, function, ulps in [
        ("erf", lax.erf, 4),
        ("erfc", lax.erfc, 4),
        ("erfinv", references.erfinv, 8),
        ("erfcinv", references.erfcinv, 8),
        ("lgamma", references.lgamma, 8),
    ]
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


@dataclass(frozen=True)
class Call:
    """An op with operands of several roles."""

    name: str
    dtypes: tuple
    samples: Callable  # of a dtype. Gives argument lists, whose tensors become inputs
    reference: Callable  # of those, as JAX arrays


def _indices(size, *shape, dtype=torch.int64):
    return torch.randint(-size, size, shape).to(DEVICE, dtype)


def _whole(dtype, *shape):
    """So small that sums of products are exact in any order, in BFloat16 too."""
    parts = torch.randint(-2 * dtype.is_signed, 3, (2, *shape)).to(DEVICE)
    return (parts[0] + 1j * parts[1] if dtype in COMPLEX else parts[0]).to(dtype)


def _selections(dtype):
    x = random_tensor((5, 7, 4), dtype)
    yield x, _indices(7, 9), 1
    yield x, _indices(4, 3, dtype=torch.int32), -1
    yield x, _indices(5), 0
    yield x, _indices(7, 1, 3, 1), 1


def _gathers(dtype):
    x = random_tensor((5, 7), dtype)
    yield x, _indices(7, 5, 11), 1
    yield x, _indices(5, 9, 3, dtype=torch.int32), 0


def _takes(dtype):
    yield random_tensor((5, 7), dtype), _indices(7, 5, 2), -1
    yield random_tensor((1, 7, 3), dtype), _indices(7, 4, 2, 1), 1


def _scatters(dtype):
    x, distinct = random_tensor((5, 7), dtype), torch.rand(5, 7).argsort(1).to(DEVICE)
    yield x, distinct[:, :4] - 7, random_tensor((6, 5), dtype), 1
    yield x, distinct[:3, :5].argsort(1).T.int(), random_tensor((5, 3), dtype), 0
    yield x, _indices(7, 5, 1), random_tensor((5, 1), dtype), -1
    yield x, _indices(7, 5, 9), random_number(dtype), 1


def _accumulations(dtype):
    yield _whole(dtype, 6, 5), _indices(6, 19), _whole(dtype, 19, 5)
    yield _whole(dtype, 9), _indices(9, 30, dtype=torch.int32), _whole(dtype)
    yield _whole(dtype, 4, 2, 3), _indices(4, 1), _whole(dtype, 2, 1)


def _products(dtype):
    for a, b in [((5, 7), (7, 3)), ((7,), (2, 7, 3)), ((2, 1, 5, 7), (3, 7, 4)), ((7,), (7,))]:
        yield _whole(dtype, *a), _whole(dtype, *b)


def _linears(dtype):
    yield _whole(dtype, 2, 5, 7), _whole(dtype, 3, 7), _whole(dtype, 3)
    yield _whole(dtype, 7), _whole(dtype, 3, 7)
    yield _whole(dtype, 5, 7), _whole(dtype, 7)


def _groups(dtype):
    ends = tensor([8, 8, 24], torch.int32)
    for a, b in [((5, 24), (24, 3)), ((24, 7), (3, 7, 5)), ((3, 5, 7), (7, 24))]:
        yield _whole(dtype, *a), _whole(dtype, *b), ends


def _thresholds(dtype):
    x = torch.cat([random_tensor((20,), dtype), tensor(special_values(dtype), dtype)])
    yield x, x[0].item(), random_number(dtype)


def _lerps(dtype):
    weights = _whole(dtype, 4, 1)
    yield _whole(dtype, 5), _whole(dtype, 4, 5), weights if dtype in INTS else weights / 4


CALLS = [
    Call("index_select", ALL, _selections, lambda x, at, dim: jnp.take(x, at.ravel(), dim)),
    Call("select", ALL, lambda d: [(random_tensor((5, 7), d), -2, n) for n in (0, 1)], jnp.take),
    Call("gather", ALL, _gathers, references.gather),
    Call("take_along_axis", ALL, _takes, jnp.take_along_axis),
    Call("scatter", ALL, _scatters, references.scatter),
    Call("index_put_accumulate", ALL, _accumulations, references.index_put_accumulate),
    Call(
        "embedding_fwd",
        ALL,
        lambda d: [(_indices(6, *shape), random_tensor((6, 5), d)) for shape in [(9,), (2, 3)]],
        lambda at, weight: weight[at],
    ),
    Call("triu", ALL, lambda d: [(random_tensor((2, 5, 7), d), k) for k in (0, 2, -1)], jnp.triu),
    Call("matmul", FLOATS + COMPLEX, _products, jnp.matmul),
    Call("linear", FLOATS + COMPLEX, _linears, lambda x, w, *bias: sum(bias, x @ w.T)),
    Call("grouped_mm", FLOATS[:3], _groups, references.grouped_mm),
    Call("threshold", REAL, _thresholds, lambda x, low, to: jnp.where(x <= low, to, x)),
    Call("lerp", NUMBERS, _lerps, references.widening(lambda a, b, w: a + w * (b - a))),
    Call(
        "addcmul",
        NUMBERS,
        lambda d: [(_whole(d, 5), _whole(d, 4, 5), _whole(d, 4, 1), 3)],
        references.widening(lambda a, b, c, value: a + value * b * c),
    ),
]

# These have tests of their own, in the file of that name.
OTHERS = {
    "test_ops": "where cast complex size shape clamp",
    "test_views": "broadcast broadcast_in_dim expand squeeze permute reshape slice flip pad cat "
    "stride_order full iota",
    "test_habits": "stack transpose unsqueeze std",
    "test_order": "nanmedian kthvalue quantile topk sort argsort",
    "test_scans": "cumsum cumprod cummin cummax",
    "test_composites": "var var_mean welford softmax log_softmax logsumexp layer_norm "
    "rms_norm gelu batch_norm",
    "test_random": "uniform normal rand_like randn_like",
    "test_library": "sdpfa_fwd sdpfa_bwd",
    "test_nvfuser": "at tensor_sizes add_alpha sub_alpha",
}
