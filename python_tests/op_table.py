"""Every op: its JAX reference, the dtypes that it takes, its samples and its error cases.

A dtype that a row leaves out must be refused.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import torch

from fusion import DimensionError, FusionError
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
]


@dataclass(frozen=True)
class Reduction:
    name: str
    reference: Callable  # of (array, dims, keepdim); gives a tuple
    dtypes: tuple
    is_exact: bool = True

    def samples(self, dtype):
        """(tensor, dims, keepdim): rows, columns, both at once, and special values."""
        yield random_tensor((5, 67), dtype), [1], False
        yield random_tensor((70, 6), dtype), [0], True
        yield random_tensor((9, 3, 8), dtype), [-1, 0], False
        special = tensor(special_values(dtype), dtype)
        if not self.is_exact and dtype in FLOATS:
            special = special[special.abs() != torch.finfo(dtype).max]  # overflow depends on order
        yield special[torch.randint(len(special), (33, 3))], [1], False


def _sum(x, dims, keepdim):
    if jnp.issubdtype(x.dtype, jnp.inexact):
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float64))
        return (wide.sum(dims, keepdims=keepdim).astype(x.dtype),)
    return (x.astype(jnp.int64).sum(dims, keepdims=keepdim),)


def _each(*functions):
    return lambda x, dims, keepdim: tuple(f(x, tuple(dims), keepdims=keepdim) for f in functions)


REDUCTIONS = [
    Reduction("sum", _sum, ALL, is_exact=False),
    Reduction("amin", _each(jnp.min), REAL),
    Reduction("amax", _each(jnp.max), REAL),
    Reduction("aminmax", _each(jnp.min, jnp.max), REAL),
    Reduction("median", references.median, REAL),
]

# These have tests of their own in test_ops.py.
OTHERS = {"where", "cast", "complex", "size", "shape"}

# (op, call on `fd.ops`, a Float matrix and an Int32 matrix, exception, part of the message)
ERRORS = [
    ("add", lambda ops, x, n: ops.add(x, "1"), TypeError, "got str"),
    ("add", lambda ops, x, n: ops.add(x, torch.ones(1)), TypeError, "got Tensor"),
    ("add", lambda ops, x, n: ops.add(n, 2**63), TypeError, "int64"),
    ("add", lambda ops, x, n: ops.add(x, x, alpha=x), TypeError, "alpha must be a scalar"),
    ("add", lambda ops, x, n: ops.add(n > 0, n > 1, alpha=2), FusionError, "int alpha for Bool"),
    ("sub", lambda ops, x, n: ops.sub(n, n, alpha=2.0), FusionError, "float alpha for Int32"),
    ("sub", lambda ops, x, n: ops.sub(x, x, alpha=1j), FusionError, "complex alpha for Float"),
    ("sub", lambda ops, x, n: ops.sub(x, n > 0), FusionError, "Float and Bool"),
    ("eq", lambda ops, x, n: x == torch.tensor(2.0), TypeError, "from_pytorch"),
    ("ne", lambda ops, x, n: torch.tensor(2.0) != x, TypeError, "from_pytorch"),
    ("neg", lambda ops, x, n: ops.neg(ops.median(x, 1)), TypeError, r"\.values or \.indices"),
    ("div", lambda ops, x, n: ops.div(x, 2, rounding_mode="floor"), TypeError, "rounding_mode"),
    ("mul", lambda ops, x, n: ops.mul(x), TypeError, "takes 2 operands; got 1"),
    ("/", lambda ops, x, n: n / 2, FusionError, "truediv.*//.*div"),
    ("bool", lambda ops, x, n: bool(x > 0), FusionError, "where"),
    ("bitwise_and", lambda ops, x, n: n & x, FusionError, "Int32 and Float"),
    ("bitwise_left_shift", lambda ops, x, n: n << 1.0, FusionError, "Int32 and Double"),
    ("where", lambda ops, x, n: ops.where(n, x, x), FusionError, "Bool; got Int32"),
    ("cast", lambda ops, x, n: ops.cast(x, float), TypeError, "DataType"),
    ("cast", lambda ops, x, n: ops.cast(x, torch.uint32), FusionError, "uint32"),
    ("complex", lambda ops, x, n: ops.complex(x, n), FusionError, "Float and Int32"),
    ("complex", lambda ops, x, n: ops.complex(x, 1.0), TypeError, "two tensors or two scalars"),
    ("size", lambda ops, x, n: x.size(2), DimensionError, "dim 2 .* rank 2"),
    ("sum", lambda ops, x, n: ops.sum(x, []), FusionError, "name a dimension"),
    ("sum", lambda ops, x, n: ops.sum(x, [0], dim=1), TypeError, "not both"),
    ("median", lambda ops, x, n: ops.median(x, []), FusionError, "name a dimension"),
]
for _name in (op.name for op in REDUCTIONS):
    ERRORS += [
        (_name, lambda ops, x, n, f=_name, a=arguments: getattr(ops, f)(x, *a), error, message)
        for arguments, error, message in [
            ((2,), DimensionError, "dim 2 .* rank 2"),
            (([0, -3],), DimensionError, "dim -3 .* rank 2"),
            (([1, -1],), FusionError, "named once"),
            ((1.0,), TypeError, "must be an int"),
            (([1.0],), TypeError, "must be an int"),
            ((1, 2), TypeError, "keepdim"),
        ]
    ]
    ERRORS.append((_name, lambda ops, x, n, f=_name: getattr(ops, f)(2.0), TypeError, "tensor"))
