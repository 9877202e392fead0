"""JAX references for the ops whose `jax.numpy` namesakes mean something else."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jax.scipy import special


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


def sign(x):
    return ((x > 0).astype(jnp.int8) - (x < 0).astype(jnp.int8)).astype(x.dtype)


def copysign(a, b):
    return jnp.where(b < 0, -abs(a), abs(a)) if is_int(a) else jnp.copysign(a, b)


def gcd(a, b):
    """JAX's never ends on the most negative int."""
    pairs = np.broadcast_arrays(np.asarray(a, object), np.asarray(b, object))
    return jnp.array(np.array(np.frompyfunc(math.gcd, 2, 1)(*pairs), np.uint64)).astype(a.dtype)


def inverse(name):
    """On a branch cut JAX ignores the sign of a zero, so complex operands go to NumPy."""
    return lambda x: jnp.asarray(getattr(np if jnp.iscomplexobj(x) else jnp, f"arc{name}")(x))


def erfinv(x):
    return jnp.where(abs(x) > 1, jnp.nan, lax.erf_inv(x))


def erfcinv(x):
    return jnp.where((x < 0) | (x > 2), jnp.nan, 0 - special.ndtri(x / 2) / math.sqrt(2))


def lgamma(x):
    """From SciPy, since JAX's own is less accurate near the roots."""

    return jnp.where(jnp.isinf(x), jnp.inf, scipy.special.gammaln(np.asarray(x)))


def widening(function):
    def wide(x):
        return x.astype(jnp.float32) if getattr(x, "dtype", None) in ("float16", "bfloat16") else x

    return lambda *operands: function(*map(wide, operands))


def _corner(x, index, whole=None):
    return tuple(slice(None if dim == whole else size) for dim, size in enumerate(index.shape))


def gather(x, index, dim):
    return jnp.take_along_axis(x[_corner(x, index, dim % x.ndim)], index, dim)


def scatter(x, index, src, dim):
    places = list(jnp.indices(index.shape))
    places[dim] = index
    return x.at[tuple(places)].set(src[_corner(src, index)] if jnp.ndim(src) else src)


def index_put_accumulate(x, index, value):
    wide = jnp.int32 if x.dtype == bool else x.dtype
    return x.astype(wide).at[index].add(value.astype(wide)).astype(x.dtype)


def grouped_mm(a, b, ends):
    spans = [slice(*pair) for pair in itertools.pairwise([0, *ends.tolist()])]
    if a.ndim == b.ndim:
        return jnp.stack([a[:, span] @ b[span] for span in spans])
    if a.ndim == 2:
        return jnp.concatenate([a[span] @ each for span, each in zip(spans, b, strict=True)])
    return jnp.concatenate([each @ b[:, span] for span, each in zip(spans, a, strict=True)], 1)


def random_words(count, seed, offset):
    """The first words of our stream, by the published Philox 4x32-10."""
    low, high = np.uint64(2**32 - 1), np.uint64(32)
    seed, offset = (np.uint64(number % 2**64) for number in (seed, offset))
    at = np.arange(-(-count // 4), dtype=np.uint64)
    c0, c1, c2, c3, k0, k1 = (
        offset & low,
        offset >> high,
        at & low,
        at >> high,
        seed & low,
        seed >> high,
    )
    for _ in range(10):
        first, second = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (
            second >> high ^ c1 ^ k0,
            second & low,
            first >> high ^ c3 ^ k1,
            first & low,
        )
        k0, k1 = (k0 + np.uint64(0x9E3779B9)) & low, (k1 + np.uint64(0xBB67AE85)) & low
    return np.stack([c0, c1, c2, c3], 1).ravel()[:count]


def unit_floats(shape, seed, offset):
    words = random_words(math.prod(shape), seed, offset)
    return (words % 2**24 / 2**24).astype(np.float32).reshape(shape)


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
