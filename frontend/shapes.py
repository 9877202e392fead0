"""The shape of each primitive's result: checked while recording, and again with a call's sizes."""

from collections.abc import Sequence
from itertools import zip_longest

from frontend.errors import DimensionError, FusionError
from frontend.ir import (
    UNKNOWN,
    Arrange,
    Cat,
    Dims,
    Fold,
    Gather,
    InRange,
    LibraryCall,
    Map,
    Overwrite,
    Permute,
    Primitive,
    Quantile,
    Scan,
    Shape,
    Size,
    Squeeze,
    Ticket,
    Top,
    Unsqueeze,
    Window,
)


def infer_shape(origin: str, op: Primitive, shapes: Sequence[Shape]) -> Shape:
    match op:
        case Map() | InRange():
            return broadcast(origin, shapes)
        case Squeeze(dims):
            return _squeeze(origin, dims, shapes[0])
        case Unsqueeze(dims):
            sizes = iter(shapes[0])
            rank = len(shapes[0]) + len(dims)
            return tuple(1 if dim in dims else next(sizes) for dim in range(rank))
        case Permute(dims):
            return tuple(shapes[0][dim] for dim in dims)
        case Arrange() | Scan() | Ticket() | LibraryCall():
            return shapes[0]
        case Cat(dim):
            return _cat(origin, dim, shapes)
        case Gather(dim):
            return broadcast(origin, [with_size(shapes[0], dim, 1), shapes[1]], shapes)
        case Overwrite(dim):
            check_within(origin, shapes[1], "arg", shapes[0], dim)
            return shapes[0]
        case Top(dims, count=count):
            return with_size(shapes[0], dims[0], count) if dims and count is not None else shapes[0]
        case Quantile():
            return broadcast(origin, [_fold(origin, op, shapes[0]), shapes[1]])
        case Fold():
            return _fold(origin, op, shapes[0])
        case Size():
            return ()
    raise AssertionError(f"{op} does not take its shape from its operands")


def with_size(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def innermost(dim: int, rank: int) -> Dims:
    """A memory order that ends in this dim."""
    return (*range(dim), *range(dim + 1, rank), dim)


def flipping(shape: Shape, dims: Dims) -> Window:
    steps = tuple(-1 if dim in dims and size > 1 else 1 for dim, size in enumerate(shape))
    starts = (size - 1 if step < 0 else 0 for size, step in zip(shape, steps, strict=True))
    return Window(tuple(starts), steps)


def check_within(
    origin: str, shape: Shape, other_name: str, other: Shape, free: int | None
) -> None:
    for dim, (size, limit) in enumerate(zip(shape, other, strict=True)):
        if dim != free and UNKNOWN != limit < size:
            raise FusionError(
                f"{origin}: index must be no larger than {other_name} in dimension {dim}; "
                f"got shapes {list(shape)} and {list(other)}"
            )


def broadcast(origin: str, shapes: Sequence[Shape], shown: Sequence[Shape] = ()) -> Shape:
    """`shown` has the whole shapes, for the error, where only parts of them broadcast."""
    if len(distinct := {*shapes, ()}) <= 2:
        return max(distinct, key=len)
    result = []
    for back, sizes in enumerate(zip_longest(*map(reversed, shapes), fillvalue=1), start=1):
        fixed = set(sizes) - {1, UNKNOWN}
        if len(fixed) > 1:
            listed = " and ".join(str(list(shape)) for shape in shown or shapes if shape)
            raise FusionError(
                f"{origin}: sizes must be equal or 1 in each dimension; "
                f"got shapes {listed}, which conflict in dimension "
                f"{len(max(shapes, key=len)) - back if shown else -back}"
            )
        result.append(fixed.pop() if fixed else min(sizes))
    return tuple(reversed(result))


def _squeeze(origin: str, dims: Dims, shape: Shape) -> Shape:
    for dim in dims:
        if shape[dim] not in (1, UNKNOWN):
            raise FusionError(
                f"{origin}: a dropped dimension must have size 1; "
                f"got dimension {dim} of shape {list(shape)}"
            )
    return tuple(size for dim, size in enumerate(shape) if dim not in dims)


def _cat(origin: str, along: int, shapes: Sequence[Shape]) -> Shape:
    result = []
    for dim, sizes in enumerate(zip(*shapes, strict=True)):
        if dim == along:
            result.append(UNKNOWN if UNKNOWN in sizes else sum(sizes))
        elif len(set(sizes) - {UNKNOWN}) <= 1:
            result.append(max(sizes))
        else:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise FusionError(
                f"{origin}: sizes must be equal except in dimension {along}; got shapes {listed}"
            )
    return tuple(result)


def _fold(origin: str, op: Fold, shape: Shape) -> Shape:
    result = list(shape)
    for dim in op.dims:
        if shape[dim] == 0 and not op.allow_empty:
            raise DimensionError(
                f"{origin}: needs at least one element to reduce; "
                f"dimension {dim} of shape {list(shape)} is empty"
            )
        result[dim] = 1
    return tuple(result)
