"""The shape of each primitive's result: checked while recording, and again with a call's sizes."""

from collections.abc import Sequence
from itertools import zip_longest

from frontend.errors import DimensionError, FusionError
from frontend.ir import UNKNOWN, Fold, Map, Primitive, Reduce, Shape, Size, Squeeze


def infer_shape(origin: str, op: Primitive, shapes: Sequence[Shape]) -> Shape:
    match op:
        case Map():
            return _broadcast(origin, shapes)
        case Squeeze(dims):
            return tuple(size for dim, size in enumerate(shapes[0]) if dim not in dims)
        case Fold():
            return _fold(origin, op, shapes[0])
        case Size():
            return ()
    raise AssertionError(f"{op} has no operand to take a shape from")


def _broadcast(origin: str, shapes: Sequence[Shape]) -> Shape:
    result = []
    for back, sizes in enumerate(zip_longest(*map(reversed, shapes), fillvalue=1), start=1):
        fixed = set(sizes) - {1, UNKNOWN}
        if len(fixed) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes if shape)
            raise FusionError(
                f"{origin}: sizes must be equal or 1 in each dimension; "
                f"got shapes {listed}, which conflict in dimension {-back}"
            )
        result.append(fixed.pop() if fixed else min(sizes))
    return tuple(reversed(result))


def _fold(origin: str, op: Fold, shape: Shape) -> Shape:
    result = list(shape)
    for dim in op.dims:
        if shape[dim] == 0 and not op.allow_empty:
            raise DimensionError(
                f"{origin}: needs at least one element to reduce; "
                f"dimension {dim} of shape {list(shape)} is empty"
            )
        result[dim] = 1
    if isinstance(op, Reduce) and op.parts > 1:
        result[op.dims[0]] = op.parts
    return tuple(result)
