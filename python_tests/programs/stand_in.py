"""NumPy in the place of `jax.numpy`, which compiles every op anew for each shape."""

import jax.numpy as jnp
import numpy as np


def _extreme(reduce, zero):
    """Of two zeros NumPy keeps whichever it meets, where JAX puts the negative one lower."""

    def extreme(x, axis, keepdims=False):
        found = reduce(x, axis, keepdims=keepdims)
        if not jnp.issubdtype(x.dtype, jnp.floating):
            return found
        is_zero = (x == 0) & (np.signbit(x) == np.signbit(zero))
        return np.where((found == 0) & is_zero.any(axis, keepdims=keepdims), zero, found)

    return staticmethod(extreme)


class NumPy:
    min = _extreme(np.min, -0.0)
    max = _extreme(np.max, 0.0)

    def minimum(self, a, b):
        return self.min(np.stack(np.broadcast_arrays(a, b)), 0)

    def maximum(self, a, b):
        return self.max(np.stack(np.broadcast_arrays(a, b)), 0)

    def conj(self, x):
        return np.conj(x).astype(x.dtype)  # NumPy makes int8 of bool

    def __getattr__(self, name):
        return getattr(np, name)


NUMPY = NumPy()


def version_for(xp, reference):
    """`xp`'s namesake of a `jax.numpy` function. Any other reference stays as it is."""
    name = getattr(reference, "__name__", "")
    return getattr(xp, name) if getattr(jnp, name, None) is reference else reference


def accumulate(xp, combine, x, dim):
    """The running results of `xp`'s function named `combine`, in the dtype of `x`."""
    return getattr(np if xp is NUMPY else xp, combine).accumulate(x, dim, dtype=x.dtype)
