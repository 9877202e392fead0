"""The ops whose result depends on numbers that only a call may fix, and what each becomes.

One rule serves twice. While recording, it gives the sizes and the errors that are already certain.
Once a call is bound, it also gives the primitive that takes the op's place.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from frontend.arguments import INT64, check_index
from frontend.builder import Builder
from frontend.dtypes import Number
from frontend.errors import FusionError
from frontend.ir import (
    UNKNOWN,
    Dims,
    Expand,
    Iota,
    Kth,
    LibraryCall,
    Node,
    Pad,
    Primitive,
    Reshape,
    Shape,
    Sized,
    Top,
    Window,
)
from frontend.library_shapes import library_shapes
from frontend.scalars import value_of
from frontend.shapes import check_within, flipping, infer_shape, with_size

Ints = Sequence[int | None]  # None for a number that is not known yet
Resolved = tuple[Primitive | None, Shape]  # no primitive where the operand serves as it is


@dataclass(frozen=True)
class ReshapeTo(Sized):
    """Takes the new sizes. One of them may be -1."""


@dataclass(frozen=True)
class ExpandTo(Sized):
    """Takes the new sizes, where -1 keeps a size."""


@dataclass(frozen=True)
class Slice(Sized):
    """Takes a start, an end and a step for each dim in turn."""


@dataclass(frozen=True)
class Flip(Sized):
    dims: Dims


@dataclass(frozen=True)
class Unexpand(Sized):
    """The first element along dims that only repeat it."""

    dims: Dims


@dataclass(frozen=True)
class PadBy(Sized):
    """Takes the widths before and after each dim in turn."""

    @property
    def data_operands(self) -> int:
        return 2


@dataclass(frozen=True)
class Count(Sized):
    """0, 1, 2 and so on, in row-major order. Takes the sizes."""

    @property
    def data_operands(self) -> int:
        return 0


@dataclass(frozen=True)
class Element(Sized):
    """The slice of size 1 at a fixed index, which may count from the end."""

    dim: int
    index: int


@dataclass(frozen=True)
class Within(Sized):
    """The corner of the operand `name` that an index covers. Takes the index's sizes."""

    name: str
    whole: int | None = None  # a dim that is left as it is


@dataclass(frozen=True)
class Library(Sized):
    """Takes the call's options, after so many tensors."""

    call: LibraryCall
    tensors: int

    @property
    def data_operands(self) -> int:
        return self.tensors


@dataclass(frozen=True)
class EndsIn(Sized):
    """The operand as it is, checked against the last sizes that it must have."""

    name: str


@dataclass(frozen=True)
class KthOf(Sized):
    """Takes k, from 1."""

    dims: Dims


@dataclass(frozen=True)
class TopOf(Sized):
    """Takes k."""

    dims: Dims
    descending: bool


@dataclass(frozen=True)
class Fraction(Sized):
    """The operand as it is. Takes it again, to check that it is from 0 to 1."""


class SizedBuilder(Builder):
    """For graphs that are not bound yet."""

    def apply(self, op: Primitive, *operands: Node, dtype: torch.dtype | None = None) -> Node:
        """Unless a dtype is given, the result of a `Sized` has the first operand's."""
        if not isinstance(op, Sized):
            return super().apply(op, *operands, dtype=dtype)
        _, shape = resolve(self.origin, op, operands, {})
        return self.node(op, operands, dtype or operands[0].dtype, shape)


def resolve(
    origin: str, op: Sized, operands: Sequence[Node], numbers: Mapping[int, Number]
) -> Resolved:
    """`numbers` holds the scalar inputs that are known, by position."""
    data, scalars = op.split(operands)
    values = [value_of(node, numbers) for node in scalars]
    if isinstance(op, Library):
        shapes = [x.shape for x in data[: len(data) - op.call.waits]]
        shape = library_shapes(op.call.name, shapes, values)[op.call.result]
        return replace(op.call, options=tuple(0 if x is None else x for x in values)), shape
    if isinstance(op, Fraction):
        if values[0] is not None and not 0 <= values[0].real <= 1:
            raise FusionError(f"{origin}: q must be from 0 to 1; got {values[0]}")
        return None, ()
    primitive, shape = _apply(origin, op, operands[0].shape, [_as_size(origin, v) for v in values])
    if _numel(shape) is not None and math.prod(size or 1 for size in shape) not in INT64:
        raise FusionError(f"{origin}: a tensor holds under 2**63 elements; got shape {list(shape)}")
    return primitive, shape


def _apply(origin: str, op: Sized, shape: Shape, values: Ints) -> Resolved:
    match op:
        case ReshapeTo():
            return Reshape(), _reshaped(origin, shape, values)
        case ExpandTo():
            return Expand(), _expanded(origin, shape, values)
        case Slice():
            return _sliced(origin, shape, values)
        case Flip(dims):
            return flipping(shape, dims), shape
        case Unexpand(dims):
            first = tuple(1 if dim in dims and size else size for dim, size in enumerate(shape))
            return Window((0,) * len(shape), (1,) * len(shape)), first
        case PadBy():
            return _padded(origin, shape, values)
        case Count():
            if (least := min(size or 0 for size in values)) < 0:
                raise FusionError(f"{origin}: a length must not be negative; got {least}")
            return Iota(), _known(values)
        case Element(dim, index):
            if shape[dim] != UNKNOWN:
                check_index(origin, index, shape[dim])
            corner = with_size((0,) * len(shape), dim, index % shape[dim])
            return Window(corner, (1,) * len(shape)), with_size(shape, dim, 1)
        case Within(name, whole):
            check_within(origin, _known(values), name, shape, whole)
            sizes = (shape[dim] if dim == whole else n for dim, n in enumerate(_known(values)))
            return Window((0,) * len(shape), (1,) * len(shape)), tuple(sizes)
        case EndsIn(name):
            _check_last_sizes(origin, name, shape, values)
            return None, shape
        case KthOf(dims):
            (k,) = values
            kth = Kth(dims, rank=(k or 1) - 1)
            result = infer_shape(origin, kth, [shape])
            _check_k(origin, k, 1, dims, shape)
            return kth, result
        case TopOf(dims, descending):
            (k,) = values
            _check_k(origin, k, 0, dims, shape)
            top = Top(
                dims, allow_empty=True, count=UNKNOWN if k is None else k, descending=descending
            )
            return top, infer_shape(origin, top, [shape])
    raise AssertionError(f"{op} has no rule")


def _as_size(origin: str, value: Number | None) -> int | None:
    if value is None:
        return None
    if not math.isfinite(value.real):
        raise FusionError(f"{origin}: sizes and bounds must be finite; got {value}")
    return int(value.real)


def _numel(shape: Sequence[int]) -> int | None:
    return None if UNKNOWN in shape else math.prod(shape)


def _known(values: Ints) -> Shape:
    return tuple(UNKNOWN if value is None else value for value in values)


def _listed(values: Ints) -> str:
    return f"[{', '.join('?' if value is None else str(value) for value in values)}]"


def _reshaped(origin: str, shape: Shape, values: Ints) -> Shape:
    if values.count(-1) > 1 or any(value is not None and value < -1 for value in values):
        raise FusionError(
            f"{origin}: sizes must not be negative, except for one -1; got {_listed(values)}"
        )
    sizes = _known(values)
    if -1 in values and 0 in values:
        raise FusionError(f"{origin}: -1 is ambiguous beside a size of 0; got {_listed(values)}")
    numel = _numel(shape)
    if numel is None or None in values:
        return sizes
    given = math.prod(size for size in sizes if size != -1)
    sizes = tuple(numel // given if size == -1 else size for size in sizes)
    if math.prod(sizes) != numel:
        raise FusionError(
            f"{origin}: the new shape must hold the {numel} elements of {list(shape)}; "
            f"got {_listed(values)}"
        )
    return sizes


def _expanded(origin: str, shape: Shape, values: Ints) -> Shape:
    added = len(values) - len(shape)
    if added < 0:
        raise FusionError(
            f"{origin}: shape must have a size for each dimension of {list(shape)}; "
            f"got {_listed(values)}"
        )
    sizes = []
    for dim, (size, value) in enumerate(zip((1,) * added + shape, values, strict=True)):
        if value is None:
            sizes.append(UNKNOWN if size == 1 else size)
        elif value == -1 and dim >= added:
            sizes.append(size)
        elif value < 0:
            rule = "a new size must not be negative" if dim < added else "a size must be -1 or more"
            raise FusionError(f"{origin}: {rule}; got {_listed(values)}")
        elif size in (1, UNKNOWN, value):
            sizes.append(value)
        else:
            raise FusionError(
                f"{origin}: only a size of 1 can change; got {_listed(values)} for {list(shape)}"
            )
    return tuple(sizes)


def _sliced(origin: str, shape: Shape, values: Ints) -> Resolved:
    starts, steps, sizes = [], [], []
    for dim, size in enumerate(shape):
        start, end, step = bounds = values[3 * dim : 3 * dim + 3]
        if step is not None and step < 1:
            raise FusionError(f"{origin}: strides must be positive; got {_listed(values[2::3])}")
        is_known = size != UNKNOWN and None not in bounds
        taken = range(size)[start:end:step] if is_known else range(0)
        # Only the starts and steps that reach an element matter; the others could be of any size.
        starts.append(taken.start if taken else 0)
        steps.append(taken.step if len(taken) > 1 else 1)
        sizes.append(len(taken) if is_known else UNKNOWN)
    return Window(tuple(starts), tuple(steps)), tuple(sizes)


def _padded(origin: str, shape: Shape, values: Ints) -> Resolved:
    sizes = []
    for dim, size in enumerate(shape):
        before, after = values[2 * dim : 2 * dim + 2]
        if size == UNKNOWN or before is None or after is None:
            sizes.append(UNKNOWN)
        elif before + size + after >= 0:
            sizes.append(before + size + after)
        else:
            raise FusionError(
                f"{origin}: a padded size must not be negative; got widths {before} and {after} "
                f"for dimension {dim} of {list(shape)}"
            )
    return Pad(tuple(before or 0 for before in values[::2])), tuple(sizes)


def _check_k(origin: str, k: int | None, least: int, dims: Dims, shape: Shape) -> None:
    size = _numel([shape[dim] for dim in dims])
    if k is not None and (k < least or (size is not None and k > size)):
        raise FusionError(
            f"{origin}: k must be from {least} to {'' if size is None else f'{size}, '}"
            f"the size along dims {list(dims)} of {list(shape)}; got {k}"
        )


def _check_last_sizes(origin: str, name: str, shape: Shape, values: Ints) -> None:
    pairs = zip(reversed(shape), reversed(values), strict=False)
    if len(values) > len(shape) or any(
        size != UNKNOWN and value not in (None, size) for size, value in pairs
    ):
        raise FusionError(
            f"{origin}: the shape of {name} must end in {_listed(values)}; got {list(shape)}"
        )
