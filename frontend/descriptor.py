"""How nvFuser describes a tensor's layout.

Kernels are planned on the strides that a call really brings, so a declared layout is checked for
sense and has no other effect.
"""

from collections.abc import Sequence

from frontend.arguments import as_flag, as_ints
from frontend.errors import FusionError
from frontend.ir import UNKNOWN, Shape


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
    order.reverse()
    contiguity: list[bool | None] = []
    dense_stride = 1
    for dim in order:
        if sizes[dim] == 1 or not strides[dim]:
            contiguity.append(None)
        else:
            contiguity.append(strides[dim] == dense_stride)
            dense_stride = sizes[dim] * strides[dim]
    return contiguity[::-1], [order.index(dim) for dim in dims]


def checked_shape(op: str, name: str, shape: object) -> Shape:
    sizes = as_ints(op, name, shape)
    if any(size < UNKNOWN for size in sizes):
        raise FusionError(f"{op}: each size must be -1 (any size) or more; got {list(sizes)}")
    return sizes


def checked_strides(op: str, sizes: object, strides: object) -> tuple[Shape, tuple[int, ...]]:
    shape, steps = checked_shape(op, "sizes", sizes), as_ints(op, "strides", strides)
    _check_length(op, "strides", steps, shape)
    if any(step < 0 for step in steps):
        raise FusionError(f"{op}: strides must not be negative; got {list(steps)}")
    return shape, steps


def check_layout(op: str, shape: Shape, contiguity: object, stride_order: object) -> None:
    flags = [contiguity]
    if isinstance(contiguity, list | tuple):
        flags = [flag for flag in contiguity if flag is not None]
        _check_length(op, "contiguity", contiguity, shape)
    for flag in flags:
        as_flag(op, "contiguity", flag)
    order = as_ints(op, "stride_order", stride_order)
    if order:
        _check_length(op, "stride_order", order, shape)
        rank = len(shape)
        if sorted(place + rank if place < 0 else place for place in order) != list(range(rank)):
            raise FusionError(
                f"{op}: stride_order must be a permutation of 0 to {rank - 1}; got {list(order)}"
            )


def _check_length(op: str, name: str, entries: Sequence[object], shape: Shape) -> None:
    if len(entries) != len(shape):
        raise FusionError(
            f"{op}: {name} must have one entry for each dimension of {list(shape)}; "
            f"got {list(entries)}"
        )
