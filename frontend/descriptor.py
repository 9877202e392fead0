"""How nvFuser describes a tensor's layout.

Kernels are planned on the strides that a call really brings, so a declared layout is checked for
sense and has no other effect.
"""

from collections.abc import Sequence

from frontend.arguments import as_flag, as_ints, check_length
from frontend.errors import FusionError
from frontend.ir import UNKNOWN, Dims, Shape


def compute_tensor_descriptor(
    sizes: Sequence[int], strides: Sequence[int]
) -> tuple[list[bool | None], list[int]]:
    """The `contiguity` and `stride_order` that declare a tensor with these sizes and strides."""
    sizes, strides = checked_strides("compute_tensor_descriptor", sizes, strides)
    dims = range(len(sizes))
    order = sorted((dim for dim in dims if strides[dim]), key=lambda dim: -strides[dim])
    for dim in dims:
        if not strides[dim]:
            order.insert(dim, dim)
    return contiguity_of(sizes, strides, order), stride_order_of(order)


def contiguity_of(sizes: Shape, strides: Sequence[int], order: Sequence[int]) -> list[bool | None]:
    """A flag for each dim of `order`, which has the outermost first."""
    contiguity: list[bool | None] = []
    dense_stride = 1
    for dim in reversed(order):
        if sizes[dim] == 1 or not strides[dim]:
            contiguity.append(None)
        else:
            contiguity.append(strides[dim] == dense_stride)
            dense_stride = sizes[dim] * strides[dim]
    return contiguity[::-1]


def checked_shape(op: str, name: str, shape: object) -> Shape:
    sizes = as_ints(op, name, shape)
    if any(size < UNKNOWN for size in sizes):
        raise FusionError(f"{op}: each size must be -1 (any size) or more; got {list(sizes)}")
    return sizes


def checked_strides(op: str, sizes: object, strides: object) -> tuple[Shape, tuple[int, ...]]:
    shape, steps = checked_shape(op, "sizes", sizes), as_ints(op, "strides", strides)
    check_length(op, "strides", steps, shape)
    if any(step < 0 for step in steps):
        raise FusionError(f"{op}: strides must not be negative; got {list(steps)}")
    return shape, steps


def checked_layout(
    op: str, shape: Shape, contiguity: object, stride_order: object
) -> tuple[list[bool | None], list[int]]:
    """Both in full, as `compute_tensor_descriptor` gives them."""
    order = memory_order(op, shape, stride_order) or tuple(range(len(shape)))
    if not isinstance(contiguity, list | tuple):
        contiguity = [as_flag(op, "contiguity", contiguity)] * len(shape)
    check_length(op, "contiguity", contiguity, shape)
    flags = [None if flag is None else as_flag(op, "contiguity", flag) for flag in contiguity]
    flags = [None if shape[dim] == 1 else flag for dim, flag in zip(order, flags, strict=True)]
    return flags, stride_order_of(order)


def stride_order_of(order: Sequence[int]) -> list[int]:
    """The inverse of `memory_order`."""
    return [order[::-1].index(dim) for dim in range(len(order))]


def memory_order(op: str, shape: Shape, stride_order: object) -> Dims:
    """The dims, outermost first; none if `stride_order` is empty."""
    given, rank = as_ints(op, "stride_order", stride_order), len(shape)
    if not given:
        return ()
    check_length(op, "stride_order", given, shape)
    places = [place + rank if place < 0 else place for place in given]
    if sorted(places) != list(range(rank)):
        raise FusionError(
            f"{op}: stride_order must be a permutation of 0 to {rank - 1}; got {list(given)}"
        )
    return tuple(places.index(place) for place in reversed(range(rank)))
