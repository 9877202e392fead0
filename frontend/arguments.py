"""Checks of the plain Python arguments that users pass: numbers, flags, dims and lists."""

from collections.abc import Sequence

import numpy as np

from frontend.dtypes import Kind, Number
from frontend.errors import DimensionError, FusionError
from frontend.ir import Dims, Shape

NumberLike = Number | np.number | np.bool_
INT64 = range(-(2**63), 2**63)


def as_number(op: str, name: str, value: object) -> Number:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, Number):
        raise TypeError(f"{op}: {name} must be a number; got {type(value).__name__}")
    if isinstance(value, int) and int(value) not in INT64:
        raise TypeError(f"{op}: {name} must fit in int64; got an int of {value.bit_length()} bits")
    return value


def kind_of_number(number_type: type) -> Kind:
    return next(kind for kind in Kind if issubclass(number_type, (bool, int, float, complex)[kind]))


def as_int(op: str, name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{op}: {name} must be an int; got {value!r}")
    as_number(op, name, value)
    return int(value)


def as_ints(op: str, name: str, values: object) -> tuple[int, ...]:
    if not isinstance(values, list | tuple | range):
        advice = f". Write [{values}]" if type(values) is int else ""
        raise TypeError(f"{op}: {name} must be a list or tuple of ints; got {values!r}{advice}")
    return tuple(as_int(op, f"each entry of {name}", value) for value in values)


def as_flag(op: str, name: str, value: object) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise TypeError(f"{op}: {name} must be True or False; got {value!r}")
    return bool(value)


def listed_dims(op: str, dims: object) -> tuple[int, ...]:
    """One dim or a sequence of them, as typed."""
    return as_ints(op, "dims", dims) if isinstance(dims, Sequence) else (as_int(op, "dim", dims),)


def wrap_dim(op: str, dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise DimensionError(f"{op}: dim {dim} is out of range for a tensor of rank {rank}")
    return dim % rank


def check_index(op: str, index: int, size: int) -> None:
    if not -size <= index < size:
        raise DimensionError(f"{op}: index {index} is out of range for a dimension of size {size}")


def as_distinct_dims(op: str, dims: object, rank: int) -> Dims:
    """From 0, in the order given."""
    listed = listed_dims(op, dims)
    wrapped = tuple(wrap_dim(op, dim, rank) for dim in listed)
    if len(set(wrapped)) < len(listed):
        raise FusionError(f"{op}: each dim may be named once; got {list(listed)} at rank {rank}")
    return wrapped


def as_dims(op: str, dims: object, rank: int) -> Dims:
    """Distinct dims, from 0 and sorted. As in torch, 0 and -1 name a 0-d tensor's element."""
    if rank == 0 and listed_dims(op, dims) in ((0,), (-1,)):
        return ()
    return tuple(sorted(as_distinct_dims(op, dims, rank)))


def check_length(op: str, name: str, entries: Sequence[object], shape: Shape) -> None:
    if len(entries) != len(shape):
        raise FusionError(
            f"{op}: {name} must have one entry for each dimension of {list(shape)}; "
            f"got {list(entries)}"
        )
