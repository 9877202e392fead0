"""How the dims of each primitive's operands and of its result belong together."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from frontend.ir import (
    Arrange,
    Cat,
    Dims,
    Fold,
    Gather,
    LibraryCall,
    Node,
    Overwrite,
    Pad,
    Permute,
    Quantile,
    Reshape,
    Scan,
    Shape,
    Squeeze,
    Top,
    Unsqueeze,
    Window,
)
from fusion.interop.dtensor.sharding import Sharding

# Dims with one label are split alike. An int is a dim of the result along which ranks need nothing
# from each other, and a str is one that the op works along. None must not be split.
Label = int | str | None
Row = tuple[Label, ...]
Spread = Mapping[Label, Dims]  # the mesh dims that split each label


class Labels(NamedTuple):
    operands: Sequence[Row]
    result: Row


def sharded(row: Row, spread: Spread) -> Sharding:
    return tuple(spread.get(label, ()) for label in row)


def labels_of(node: Node, shardings: Sequence[Sharding]) -> Labels:
    """`shardings` are those that the operands come with."""
    shape, shapes = node.shape, [x.shape for x in node.operands]
    free = tuple(range(len(shape)))

    def along(*dims: int) -> Row:
        return tuple(f"along {dim}" if dim in dims else dim for dim in free)

    def without(*dims: int) -> Row:
        return tuple(None if dim in dims else dim for dim in free)

    match node.op:
        case Permute(dims):
            return Labels([tuple(map(dims.index, free))], free)
        case Arrange():
            return Labels([free], free)
        case Unsqueeze(dims):
            return Labels([tuple(dim for dim in free if dim not in dims)], without(*dims))
        case Squeeze(dims):
            kept = iter(free)
            row = tuple(None if dim in dims else next(kept) for dim in range(len(shapes[0])))
            return Labels([row], free)
        case Reshape():
            return _of_reshape(shapes[0], shape)
        case Window(starts) | Pad(starts):
            moved = (dim for dim in free if starts[dim] or shapes[0][dim] != shape[dim])
            result = along(*moved)
            return Labels([result, ()][: len(shapes)], result)
        case Cat(dim):  # each rank takes what it needs from an operand that it has whole
            return Labels([along(dim) if x[dim] else without(dim) for x in shardings], along(dim))
        case Scan(dim):
            return Labels([along(dim)], along(dim))
        case Top(dims) if shape == shapes[0]:
            return Labels([along(*dims)], along(*dims))
        case Quantile(dims):
            return Labels([(*along(*dims)[:-1], None), (None,)], without(*dims, free[-1]))
        case Fold(dims):
            return Labels([along(*dims), without(*dims)][: len(shapes)], without(*dims))
        case Gather():
            return _of_gather(node, shardings)
        case Overwrite(dim):
            values = without(dim, *(each for each in free if shapes[0][each] != shapes[1][each]))
            base = (*values[:dim], along(dim)[dim], *values[dim + 1 :])
            return Labels([base, values, _broadcast(shapes[2], shapes[1], values)], base)
        case LibraryCall(name):
            return _of_library_call(name, shapes, shape)
    return Labels([_broadcast(each, shape, free) for each in shapes], free)


def _broadcast(shape: Shape, to: Shape, labels: Row) -> Row:
    first = len(to) - len(shape)
    return tuple(labels[dim] if size == to[dim] else None for dim, size in enumerate(shape, first))


def reshape_runs(old: Shape, new: Shape) -> list[tuple[range, range]]:
    """The shortest runs of dims that hold the same elements. A stray dim of size 1 is in none."""
    runs, i, j = [], 0, 0
    while i < len(old) and j < len(new) and 0 not in old:
        if old[i] != new[j] and 1 in (old[i], new[j]):
            i, j = i + (old[i] == 1), j + (new[j] == 1)
            continue
        first, before, after = (i, j), old[i], new[j]
        while before != after:
            if before < after:
                before *= old[i := i + 1]
            else:
                after *= new[j := j + 1]
        i, j = i + 1, j + 1
        runs.append((range(first[0], i), range(first[1], j)))
    return runs


def _of_reshape(old: Shape, new: Shape) -> Labels:
    """Only a split of a run's first dim leaves each rank with neighbours in row-major order."""
    operand, result = dict[int, Label](), dict[int, Label]()
    for before, after in reshape_runs(old, new):
        is_kept = len(before) == len(after) == 1
        operand[before[0]] = result[after[0]] = after[0] if is_kept else f"along {after[0]}"
    rows = tuple(map(operand.get, range(len(old)))), tuple(map(result.get, range(len(new))))
    return Labels([rows[0]], rows[1])


def _of_gather(node: Node, shardings: Sequence[Sharding]) -> Labels:
    assert isinstance(node.op, Gather)
    (x, positions), dim = node.operands, node.op.dim
    result: list[Label] = [*range(len(node.shape))]
    source = [*_broadcast(x.shape, node.shape, tuple(result))]
    source[dim] = f"along {dim}"
    of_x, of_positions = shardings[0][dim], shardings[1][dim] if positions.shape else ()
    is_shared = not set(of_x).isdisjoint(of_positions)
    # Replicated, a result as large as the operand would amount to a gather of the whole.
    if is_shared or (of_x and not of_positions and node.numel >= x.numel and x.shape[dim] > 1):
        result[dim] = source[dim]
    row = tuple(result)
    return Labels([tuple(source), _broadcast(positions.shape, node.shape, row)], row)


def _of_library_call(name: str, shapes: Sequence[Shape], shape: Shape) -> Labels:
    free = tuple(range(len(shape)))
    if name == "matmul":
        a, b = shapes
        batch = shape[: len(shape) - (len(a) > 1) - (len(b) > 1)]
        rows, columns = (len(batch),) * (len(a) > 1), free[-1:] * (len(b) > 1)
        left, right = (_broadcast(x[:-2], batch, free) for x in shapes)
        return Labels([(*left, *rows, "inner"), (*right, "inner", *columns)], free)
    if name == "linear":
        rows, columns = free[: len(shapes[0]) - 1], free[len(shapes[0]) - 1 :]
        operands: list[Row] = [(*rows, "inner"), (*columns, "inner"), columns]
        return Labels(operands[: len(shapes)], free)
    batch = shapes[0][:-2] if name.startswith("sdpfa") else ()

    def of_heads(own: Shape) -> Row:
        """Attention's random state has no batch."""
        heads = _broadcast(own[: len(batch)], batch, (*range(len(batch)),)) if len(own) > 1 else ()
        return heads + (None,) * (len(own) - len(heads))

    return Labels([*map(of_heads, shapes)], of_heads(shape))
