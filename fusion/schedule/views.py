"""Index maps: where in its operands each primitive looks for one element of its result."""

from itertools import accumulate

from frontend.ir import Cat, Fold, Gather, Map, Node, Pad, Permute, Reshape, Shape, Window
from fusion.schedule.axes import Axes
from fusion.schedule.indexing import ZERO, Guard, Index, divide, guards_of, offset_of, row_major


def operand_indices(node: Node, index: Index, axes: Axes) -> dict[int, Index]:
    """By the operand's position. A fold runs over new axes.

    Under a pad or a cat an index can leave its operand. One that it never enters is left out.
    """
    if not node.operands:
        return {}
    shape = node.operands[0].shape
    match node.op:
        case Map():
            pass
        case Reshape():
            index = _reshaped(index, node.shape, shape, axes)
        case Permute(dims):
            index = tuple(index[dims.index(dim)] for dim in range(len(dims)))
        case Window(starts, steps):
            moves = zip(index, starts, steps, strict=True)
            index = tuple(offset_of([at], [step]) + start for at, start, step in moves)
        case Pad() | Cat():
            return _taken_operands(node, index)
        case Gather(dim):
            x, positions = node.operands
            at = _broadcast(index, positions)
            return {0: _broadcast(looked_up(index, dim, positions, shape[dim], axes), x), 1: at}
        case Fold(dims):
            index = tuple(axes.new(n) if dim in dims else index[dim] for dim, n in enumerate(shape))
    return {at: _broadcast(index, operand) for at, operand in enumerate(node.operands)}


def looked_up(index: Index, dim: int, positions: Node, size: int, axes: Axes) -> Index:
    """The index, with its coordinate along `dim` taken from `positions`."""
    at = axes.lookup(positions, _broadcast(index, positions), size)
    return (*index[:dim], at, *index[dim + 1 :])


def choice_guards(node: Node, index: Index) -> list[tuple[Guard, ...]]:
    """For a pad or a cat: where each operand but the last is the one to take."""
    if isinstance(node.op, Pad):
        moved = shifted(index, [-width for width in node.op.before])
        return [guards_of(zip(moved, node.operands[0].shape, strict=True))]
    assert isinstance(node.op, Cat)
    dim = node.op.dim
    places = zip(node.operands[:-1], cat_corners(node), strict=False)
    return [guards_of([(index[dim] + -corner[dim], x.shape[dim])]) for x, corner in places]


def _taken_operands(node: Node, index: Index) -> dict[int, Index]:
    """With the last one wherever an index may leave all others, as it then stands in."""
    corners = [node.op.before] * 2 if isinstance(node.op, Pad) else cat_corners(node)
    taken = {}
    for position, guards in enumerate([*choice_guards(node, index), ()]):
        if all(at.bounds[1] >= 0 and at.bounds[0] < size for at, size in guards):
            moved = shifted(index, [-at for at in corners[position]])
            taken[position] = _broadcast(moved, node.operands[position])
        if not guards:
            break
    return taken


def cat_corners(node: Node) -> list[Shape]:
    """Where each operand starts in the result."""
    assert isinstance(node.op, Cat)
    starts = accumulate((x.shape[node.op.dim] for x in node.operands[:-1]), initial=0)
    return [tuple(at * (dim == node.op.dim) for dim in range(len(node.shape))) for at in starts]


def shifted(index: Index, distances: Shape | list[int]) -> Index:
    return tuple(at + distance for at, distance in zip(index, distances, strict=True))


def _reshaped(index: Index, shape: Shape, operand_shape: Shape, axes: Axes) -> Index:
    """Takes in only as many dims as the next size needs, so that the others stay simple."""
    result, dims = [], list(zip(index, shape, strict=True))
    flat, left = ZERO, 1  # a coordinate that is not yet handed out, and its size
    for size in reversed(operand_shape):
        while left % size:
            outer, outer_size = dims.pop()
            flat, left = row_major([outer, flat], [outer_size, left]), left * outer_size
        left //= size
        if left == 1:
            at, flat = flat, ZERO
        else:
            flat, at = divide(axes.refine(flat, size), size)
        result.append(at)
    return tuple(result[::-1])


def _broadcast(index: Index, operand: Node) -> Index:
    trailing = index[len(index) - len(operand.shape) :]
    if 1 not in operand.shape:
        return trailing
    return tuple(
        ZERO if size == 1 else at for size, at in zip(operand.shape, trailing, strict=True)
    )
