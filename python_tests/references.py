"""JAX references for the ops whose `jax.numpy` namesakes mean something else."""

import math

import jax.numpy as jnp
from jax import lax


def is_int(x):
    return jnp.issubdtype(x.dtype, jnp.integer)


def div(a, b):
    # Broadcast first: XLA multiplies by the reciprocal of a broadcast divisor.
    return lax.div(*jnp.broadcast_arrays(a, b))


def floor_divide(a, b):
    """As Python and torch: a zero takes the quotient's sign, and a zero divisor gives inf."""
    if is_int(a):
        return a // b
    rest = jnp.fmod(a, b)
    whole = jnp.round(div(a - rest, b) - ((rest != 0) & ((rest < 0) != (b < 0))))
    return jnp.where(b == 0, div(a, b), jnp.where(whole == 0, jnp.copysign(0, div(a, b)), whole))


def power(a, b):
    a, b = jnp.broadcast_arrays(a, b)
    if jnp.iscomplexobj(a):
        return jnp.where(b == 0, 1, jnp.where((a == 0) & (b.real > 0), 0, a**b))
    if not is_int(a):
        return a**b
    # JAX looks at only the low six bits of an exponent.
    pairs = zip(a.ravel().tolist(), b.ravel().tolist(), strict=True)
    exact = [pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0 for x, y in pairs]
    return jnp.array(exact, jnp.uint64).astype(a.dtype).reshape(a.shape)


def logical_right_shift(a, b):
    return lax.shift_right_logical(*jnp.broadcast_arrays(a, b))


def of_floats(function):
    return lambda x: function(x) if jnp.issubdtype(x.dtype, jnp.floating) else x


def median(x, dims, keepdim=False):
    """The first element that equals the one of rank (n - 1) // 2, or else the first NaN."""
    xp = x.__array_namespace__()  # the fuzzer also passes NumPy arrays
    dims = sorted(dim % x.ndim for dim in dims)
    rows = _rows(x, dims)
    middle = xp.sort(rows, axis=-1)[..., (rows.shape[-1] - 1) // 2, None]
    is_nan = rows != rows
    indices = xp.argmax(xp.where(is_nan.any(-1, keepdims=True), is_nan, rows == middle), axis=-1)
    values = xp.take_along_axis(rows, indices[..., None], axis=-1)[..., 0]
    return tuple(xp.expand_dims(part, dims) if keepdim else part for part in (values, indices))


def in_double(function):
    """Computed in float64 and rounded once, to the dtype of the first argument."""

    def reference(x, *arguments, **options):
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float64))
        return function(wide, *arguments, **options).astype(x.dtype)

    return reference


def relu(x):
    return jnp.where(x < 0, jnp.zeros_like(x), x)  # as in torch, -0.0 stays


def sigmoid(x):
    return 1 / (1 + jnp.exp(-x))


def silu(x):
    return x * sigmoid(x)


def over_rows(function):
    """For a function that takes one dim: several count in row-major order."""

    def reference(x, dims, keepdims):
        result = function(_rows(x, dims), axis=-1)
        return jnp.expand_dims(result, [dim % x.ndim for dim in dims]) if keepdims else result

    return reference


def _rows(x, dims):
    dims = sorted(dim % x.ndim for dim in dims)
    kept = [size for dim, size in enumerate(x.shape) if dim not in dims]
    length = math.prod(x.shape[dim] for dim in dims)
    moved = x.__array_namespace__().moveaxis(x, dims, range(-len(dims), 0))
    return moved.reshape(*kept, length)
