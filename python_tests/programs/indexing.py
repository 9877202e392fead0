"""Moves of the exact family that look up, scatter, draw random numbers or call torch."""

import numpy as np
import torch

from python_tests import references
from python_tests.helpers import BOOL, COMPLEX, FLOATS, INTS
from python_tests.programs import exact, views
from python_tests.programs.graph import require
from python_tests.programs.inputs import add_given_input, add_input


def _drawn(graph):
    return np.random.default_rng(graph.rng.randrange(2**32))


def _given(graph, array):
    dtype = graph.rng.choice([torch.int64, torch.int32])
    return add_given_input(graph, torch.from_numpy(np.array(array)).to(dtype), array.shape)


def _indices(graph, size, shape):
    """A new input, or the rest of a computed int, which lanes past the end also compute."""
    require(size)
    graph.require_room(shape)
    ints = [x for x in graph.values if x.dtype in (torch.int32, torch.int64) and x.size]
    if not ints or graph.chance(0.5):
        return _given(graph, _drawn(graph).integers(-size, size, shape))
    source = views.fit(graph, graph.rng.choice(ints), shape, can_broadcast=False)
    return graph.emit("fmod", source, size, gives=np.fmod(np.asarray(source.array), size))


def _length(graph, size):
    return graph.rng.choice([1, 2, 5, size, size, 2 * size + 1])


def any_lookup(graph, x):
    dim, array = graph.some_dims(x)[0], np.asarray(x.array)
    name = graph.rng.choice(
        ["index_select", "select", "gather", "take_along_axis", "embedding_fwd"]
    )
    size = x.shape[dim]
    require(x.size)
    if name == "select":
        at = graph.rng.randrange(-size, size)
        op = name if graph.chance(0.5) else select_at_run_time
        return graph.emit(op, x, at, dim, gives=array.take(at, dim))
    if name == "index_select":
        at = _indices(graph, size, (_length(graph, size),))
        return graph.emit(name, x, at, dim, gives=array.take(np.asarray(at.array), dim))
    if name == "embedding_fwd":
        require(x.ndim == 2)
        at = _indices(graph, len(array), (2, _length(graph, size))[graph.rng.randint(0, 1) :])
        return graph.emit(name, at, x, gives=array[np.asarray(at.array)])
    shape = [graph.rng.choice([n, n, 1 if name != "gather" else (n + 1) // 2]) for n in x.shape]
    shape[dim] = _length(graph, size)
    at = _indices(graph, size, tuple(shape))
    if name == "gather":
        array = array[tuple(slice(None if d == dim else n) for d, n in enumerate(shape))]
    return graph.emit(name, x, at, dim, gives=np.take_along_axis(array, np.asarray(at.array), dim))


def select_at_run_time(ops, x, at, dim):
    return ops.select(x, x.size(0) * 0 + at, dim)


def _like(graph, x, shape):
    others = [value for value in graph.values if value.dtype == x.dtype and value.size]
    if others and graph.chance(0.6):
        return views.fit(graph, graph.rng.choice(others), shape, can_broadcast=False)
    graph.require_room(shape)
    return add_input(graph, shape, x.dtype)


def any_scatter(graph, x):
    """Its indices are distinct, so that no writer has to win."""
    dim = graph.some_dims(x)[0]
    require(x.size)
    corner = [graph.rng.choice([n, n, (n + 1) // 2]) for n in x.shape]
    corner[dim] = graph.rng.choice([1, graph.rng.randint(1, x.shape[dim])])
    places = _drawn(graph).random(x.shape).argsort(dim)[tuple(map(slice, corner))]
    at, src = (
        _given(graph, places - graph.chance(0.3) * x.shape[dim]),
        _like(graph, x, tuple(corner)),
    )
    result, where = np.array(x.array), list(np.indices(corner))
    where[dim] = places
    result[tuple(where)] = np.asarray(src.array)
    return graph.emit("scatter", x, at, src, dim, gives=result)


def _summable(graph, x):
    """Small whole numbers, and no -0.0, of which a sum may keep either."""
    require(x.dtype not in COMPLEX)
    if x.dtype in BOOL + INTS:
        return x
    return exact.apply(graph, "add", exact.small_and_whole(graph, x), 0)


def any_accumulation(graph, x):
    require(x.ndim and x.size)
    x = _summable(graph, x)
    count = _length(graph, x.shape[0])
    terms = _summable(graph, _like(graph, x, (count, *x.shape[1:])))
    require(terms.dtype == x.dtype and 100 * count < exact.EXACT_UP_TO)
    at, result = _indices(graph, x.shape[0], (count,)), np.array(x.array)
    np.add.at(result, np.asarray(at.array), np.asarray(terms.array))
    return graph.emit("index_put_accumulate", x, at, terms, gives=result)


def any_product(graph, x):
    require(x.ndim and x.size and x.dtype in FLOATS and 10**4 * x.shape[-1] < exact.EXACT_UP_TO)
    x, name = _summable(graph, x), graph.rng.choice(["matmul", "linear"])
    shape = (graph.rng.choice([1, 3, 8]), x.shape[-1])
    other = _summable(graph, _like(graph, x, shape if name == "linear" else shape[::-1]))
    right = np.asarray(other.array)
    product = np.asarray(x.array) @ (right.T if name == "linear" else right)
    # Which zero a product of matrices gives is open, so no later move may see it.
    return graph.emit(with_positive_zeros, name, x, other, gives=product + 0)


def with_positive_zeros(ops, name, a, b):
    return getattr(ops, name)(a, b) + 0


def any_triu(graph, x):
    require(x.ndim >= 2)
    diagonal = graph.rng.randint(-3, 3)
    return graph.emit("triu", x, diagonal, gives=np.triu(np.asarray(x.array), diagonal))


def seeded_uniform(ops, shape, seed, offset):
    return ops.uniform(0, 1, shape, rng_seed=seed, rng_offset=offset)


def with_random_mask(graph, x):
    seed, offset = graph.rng.randrange(-(2**63), 2**63), graph.rng.randrange(2**40)
    unit = references.unit_floats(x.shape, seed, offset)
    drawn = graph.emit(seeded_uniform, list(x.shape), seed, offset, gives=unit)
    return exact.choose(graph, exact.apply(graph, "lt", drawn, 0.75), x, 0)


MOVES = {any_lookup: 6, any_scatter: 2, any_accumulation: 2, any_product: 2, any_triu: 1}
MOVES[with_random_mask] = 2
