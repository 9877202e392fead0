"""Views: first each op with its reference, then moves that draw their parameters."""

import math

from python_tests.helpers import PYTHON_TYPE
from python_tests.programs.graph import ShapeOf, require


def permute(graph, x, dims):
    return graph.emit("permute", x, list(dims), gives=graph.xp.transpose(x.array, dims))


def reshape(graph, x, shape):
    written = list(shape)
    if x.size and written and graph.chance(0.3):
        written[graph.rng.randrange(len(written))] = -1
    return graph.emit("reshape", x, written, gives=x.array.reshape(shape))


def flip(graph, x, dims):
    return graph.emit("flip", x, dims, gives=graph.xp.flip(x.array, tuple(dims)))


def window(graph, x, ranges):
    """`ranges` maps some dims to (start, end, step)."""
    bounds = [ranges.get(dim, (0, size, 1)) for dim, size in enumerate(x.shape)]
    lists = [[each[part] for each in bounds] for part in range(3)]
    return graph.emit("slice", x, *lists, gives=x.array[tuple(slice(*each) for each in bounds)])


def pad(graph, x, widths):
    """`widths` maps some dims to (before, after); negative ones crop."""
    pairs = [widths.get(dim, (0, 0)) for dim in range(x.ndim)]
    sized = list(zip(x.shape, pairs, strict=True))
    graph.require_room([size + sum(pair) for size, pair in sized])
    fill = PYTHON_TYPE[x.dtype](graph.rng.randint(0, 3))
    cropped = x.array[
        tuple(slice(max(-low, 0), size + min(high, 0)) for size, (low, high) in sized)
    ]
    added = [(max(low, 0), max(high, 0)) for low, high in pairs]
    written = [width for pair in reversed(pairs[min(widths) :]) for width in pair]
    return graph.emit(
        "pad", x, written, fill, gives=graph.xp.pad(cropped, added, constant_values=fill)
    )


def cat(graph, parts, dim):
    return graph.emit("cat", parts, dim, gives=graph.xp.concatenate([x.array for x in parts], dim))


def expand(graph, x, shape):
    graph.require_room(shape)
    return graph.emit("expand", x, list(shape), gives=graph.xp.broadcast_to(x.array, shape))


def broadcast(graph, x, new_dims):
    flags = [dim in new_dims for dim in range(x.ndim + len(new_dims))]
    return graph.emit("broadcast", x, flags, gives=graph.xp.expand_dims(x.array, tuple(new_dims)))


def broadcast_in_dim(graph, x, shape, new_dims, written=None):
    graph.require_room(shape)
    array = graph.xp.broadcast_to(graph.xp.expand_dims(x.array, tuple(new_dims)), shape)
    old_dims = [dim for dim in range(len(shape)) if dim not in new_dims]
    return graph.emit("broadcast_in_dim", x, written or list(shape), old_dims, gives=array)


def restore_dims(graph, x, source, dims):
    """Gives back to `x` the `dims` that a reduction of `source` dropped, in one of three ways."""
    if graph.chance(0.5):
        written = ShapeOf(source) if graph.chance(0.5) else None
        return broadcast_in_dim(graph, x, source.shape, dims, written)
    if graph.chance(0.6):
        return broadcast(graph, x, dims)
    return reshape(graph, x, [1 if dim in dims else n for dim, n in enumerate(source.shape)])


def fit(graph, x, shape, can_broadcast=True):
    """Any value, viewed so that it has `shape` or, if allowed, broadcasts to it."""
    pairs = zip(x.shape[::-1], shape[::-1], strict=False)
    if x.ndim <= len(shape) and all(size in (1, wanted) for size, wanted in pairs):
        return x if can_broadcast or x.shape == shape else expand(graph, x, shape)
    if sorted(x.shape) == sorted(shape) and graph.chance(0.8):
        free = graph.rng.sample(range(x.ndim), x.ndim)
        dims = [free.pop([x.shape[dim] for dim in free].index(size)) for size in shape]
        return permute(graph, x, dims)
    if x.size == math.prod(shape):
        return reshape(graph, x, shape)
    require(shape)
    if x.ndim > len(shape):
        extra = x.ndim - len(shape)
        x = reshape(graph, x, (math.prod(x.shape[: extra + 1]), *x.shape[extra + 1 :]))
    elif x.ndim < len(shape):
        x = broadcast(graph, x, graph.rng.sample(range(len(shape)), len(shape) - x.ndim))
    spare = {dim: n - shape[dim] for dim, n in enumerate(x.shape) if n not in (1, shape[dim])}
    starts = {dim: graph.rng.randint(0, abs(count)) for dim, count in spare.items()}
    if spare and min(spare.values()) > 0:
        x = window(graph, x, {dim: (at, at + shape[dim], 1) for dim, at in starts.items()})
    elif spare:
        before = {dim: -at if spare[dim] > 0 else at for dim, at in starts.items()}
        x = pad(graph, x, {dim: (n, -spare[dim] - n) for dim, n in before.items()})
    return fit(graph, x, shape, can_broadcast)


def _split(rng, size):
    factor = rng.choice([n for n in range(2, math.isqrt(size) + 1) if size % n == 0] or [1])
    return rng.sample([factor, size // factor], 2)


def any_permute(graph, x):
    require(x.ndim > 1)
    dims = graph.rng.sample(range(x.ndim), x.ndim)
    return permute(graph, x, dims[::-1] if dims == sorted(dims) else dims)


def split_or_merge(graph, x):
    require(x.ndim)
    shape, at = list(x.shape), graph.rng.randrange(x.ndim)
    if at + 1 < x.ndim and graph.chance(0.6):
        shape[at : at + 2] = [shape[at] * shape[at + 1]]
    else:
        shape[at : at + 1] = _split(graph.rng, shape[at])
    return reshape(graph, x, shape)


def refactor(graph, x):
    """A reshape whose dims need share no boundary with the old ones."""
    shape = [x.size]
    for _ in range(graph.rng.randint(1, 3)):
        at = shape.index(max(shape))
        shape[at : at + 1] = _split(graph.rng, shape[at])
    return reshape(graph, x, shape)


def any_flip(graph, x):
    return flip(graph, x, graph.some_dims(x))


def any_slice(graph, x):
    def bounds(size):
        start, end = graph.rng.randint(0, size // 3), size - graph.rng.randint(-1, size // 3)
        return start, end, graph.rng.choice([1, 1, 2, 3])

    return window(graph, x, {dim: bounds(x.shape[dim]) for dim in graph.some_dims(x)})


def any_pad(graph, x):
    def width(size):
        return graph.rng.randint(-(size // 3), max(3, size // 4))

    dims = graph.some_dims(x)
    return pad(graph, x, {dim: (width(x.shape[dim]), width(x.shape[dim])) for dim in dims})


def any_cat(graph, x):
    dim, parts = graph.some_dims(x)[0], [x]
    alike = [value for value in graph.values if value.dtype == x.dtype]
    for other in graph.rng.choices(alike, k=graph.rng.choice([1, 1, 2])):
        length = other.shape[dim] if other.ndim == x.ndim else graph.rng.randint(0, 3)
        parts.append(fit(graph, other, (*x.shape[:dim], length, *x.shape[dim + 1 :]), False))
    graph.rng.shuffle(parts)
    return cat(graph, parts, dim - graph.rng.choice([0, x.ndim]))


def equal_pieces(graph, x):
    """A cat of equal operands, or a pad that stands for one. Most take turns element by element."""
    require(x.ndim and x.size)
    dim = x.ndim - 1 if graph.chance(0.5) else graph.some_dims(x)[0]
    count, shape = graph.rng.choice([2, 2, 3, 4]), x.shape
    if shape[dim] % count == 0 and graph.chance(0.5):
        starts = graph.rng.sample(range(count), count)
        parts = [window(graph, x, {dim: (at, shape[dim], count)}) for at in starts]
    else:
        alike = [y for y in graph.values if (y.dtype, y.shape) == (x.dtype, shape)]
        parts = [x, *graph.rng.choices(alike, k=count - 1)]
        shape = (*shape[:dim], count * shape[dim], *shape[dim + 1 :])
    if graph.chance(0.3):
        return cat(graph, parts, dim)
    if graph.chance(0.3):
        before = graph.rng.randrange(count)
        widths = {dim + 1: (before, count - 1 - before)}
        return reshape(graph, pad(graph, broadcast(graph, parts[0], [dim + 1]), widths), shape)
    return reshape(
        graph, cat(graph, [broadcast(graph, y, [dim + 1]) for y in parts], dim + 1), shape
    )


def any_broadcast(graph, x):
    at, size = graph.rng.randint(0, x.ndim), graph.rng.choice([2, 3, 4, 7])
    if 1 in x.shape and graph.chance(0.7):
        return expand(graph, x, [size if n == 1 else n for n in x.shape])
    if graph.chance(0.3):
        return broadcast(graph, x, [at])
    return broadcast_in_dim(graph, x, (*x.shape[:at], size, *x.shape[at:]), [at])


def any_squeeze(graph, x):
    require(1 in x.shape)
    ones = [dim for dim, size in enumerate(x.shape) if size == 1]
    dims = graph.rng.sample(ones, graph.rng.randint(1, len(ones)))
    return graph.emit("squeeze", x, dims, gives=x.array.squeeze(tuple(dims)))


def any_stride_order(graph, x):
    return graph.emit("stride_order", x, graph.rng.sample(range(x.ndim), x.ndim), gives=x.array)


def rearrange(graph, x):
    """A view that loses nothing, and a function that undoes it on any value of its shape."""
    y = graph.rng.choice([any_permute, any_permute, split_or_merge, refactor, any_flip])(graph, x)
    op, (_, dims) = graph.steps[-1].op, graph.steps[-1].arguments

    def undo(z):
        if op == "reshape":
            return reshape(graph, fit(graph, z, y.shape, can_broadcast=False), x.shape)
        if op == "flip":
            return flip(graph, z, dims)
        return permute(graph, z, [dims.index(dim) for dim in range(x.ndim)])

    return y, undo


# Each move, and how often it is drawn.
VIEWS = {any_permute: 3, split_or_merge: 2, refactor: 2, any_flip: 1, any_slice: 2, any_pad: 2}
VIEWS |= {any_cat: 2, equal_pieces: 3, any_broadcast: 2, any_squeeze: 2, any_stride_order: 1}
