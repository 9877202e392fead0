"""Moves in which values meet again, by paths that a scheduler has to reconcile.

Each takes first the family, whose `combine` and `reduce` supply the arithmetic.
"""

from python_tests.programs import views
from python_tests.programs.graph import require


def join(family, graph, x):
    """With an earlier value: one that nothing has read yet, if there is one."""
    unused = [value for value in graph.unused() if value is not x]
    other = graph.rng.choice(unused if unused and graph.chance(0.8) else graph.values)
    if other.size > x.size:
        x, other = other, x
    return family.combine(graph, x, views.fit(graph, other, x.shape))


def _reduce_keeping_rank(family, graph, x, dims):
    keepdim = graph.chance(0.5)
    reduced = family.reduce(graph, x, dims, keepdim)
    return reduced if keepdim else views.restore_dims(graph, reduced, x, dims)


def reduce_and_return(family, graph, x):
    """A reduction of a view of `x`, broadcast and viewed back onto `x`."""
    viewed, undoings = x, []
    for _ in range(graph.rng.choice([0, 0, 1, 1, 2])):
        viewed, undo = views.rearrange(graph, viewed)
        undoings.insert(0, undo)
    result = _reduce_keeping_rank(family, graph, viewed, graph.some_dims(viewed))
    meets_in_view = graph.chance(0.4)
    if meets_in_view:
        result = family.combine(graph, viewed, result)
    for undo in undoings:
        result = undo(result)
    return result if meets_in_view else family.combine(graph, x, result)


def rows_and_columns(family, graph, x):
    require(x.ndim > 1)
    dims = graph.rng.sample(range(x.ndim), x.ndim)
    cut = graph.rng.randint(1, x.ndim - 1)
    if graph.chance(0.5):  # as in the backward of a norm, where the columns' result is an output
        family.reduce(graph, x, dims[cut:], graph.chance(0.3))
        return family.combine(graph, x, _reduce_keeping_rank(family, graph, x, dims[:cut]))
    rows, columns = (_reduce_keeping_rank(family, graph, x, d) for d in (dims[:cut], dims[cut:]))
    return family.combine(graph, family.combine(graph, x, rows), columns)


def with_transpose(family, graph, x):
    require(x.ndim > 1)
    first, second = graph.rng.sample(range(x.ndim), 2)
    side = min(x.shape[first], x.shape[second])
    if x.shape[first] != x.shape[second] and side > 2 and graph.chance(0.5):
        x = views.window(graph, x, dict.fromkeys((first, second), (0, side, 1)))
    dims = [{first: second, second: first}.get(dim, dim) for dim in range(x.ndim)]
    turned = views.permute(graph, x, dims)
    if turned.shape != x.shape:
        turned = views.reshape(graph, turned, x.shape)
    return family.combine(graph, x, turned)


def with_shift(family, graph, x):
    dim = graph.some_dims(x)[0]
    size = x.shape[dim]
    require(size > 1)
    shift = graph.rng.choice([1, size // 2, graph.rng.randint(1, size - 1)])

    def part(start, end, step=1):
        return views.window(graph, x, {dim: (start, end, step)})

    def rolled():
        return views.cat(graph, [part(shift, size), part(0, shift)], dim)

    pairs = [
        lambda: (part(0, size - shift), part(shift, size)),
        lambda: (part(0, size - 1, 2), part(1, size, 2)),
        lambda: (x, views.pad(graph, x, {dim: graph.rng.sample([shift, -shift], 2)})),
        lambda: (x, views.flip(graph, x, [dim])),
        lambda: (x, rolled()),
    ]
    return family.combine(graph, *graph.rng.choice(pairs)())


MEETINGS = {join: 9, reduce_and_return: 8, rows_and_columns: 3, with_transpose: 2, with_shift: 3}
