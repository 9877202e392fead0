"""Data types. Users name them by `DataType`; everything inside uses `torch.dtype`."""

from enum import Enum, IntEnum, auto

import torch

from frontend.errors import FusionError

Number = bool | int | float | complex


class DataType(Enum):
    Bool = auto()
    UInt8 = auto()
    Int8 = auto()
    Int16 = auto()
    Int32 = auto()
    Int = auto()
    Half = auto()
    BFloat16 = auto()
    Float = auto()
    Double = auto()
    ComplexFloat = auto()
    ComplexDouble = auto()
    Float8_e4m3fn = auto()
    Float8_e5m2 = auto()
    Float8_e8m0fnu = auto()
    Index = auto()
    UInt64 = auto()  # only for the random state of attention
    Float4_e2m1fn = auto()  # these two are names alone, which clients read on import
    Float4_e2m1fn_x2 = auto()
    Null = auto()

    def __repr__(self) -> str:
        return str(self)


class Kind(IntEnum):
    BOOL = 0
    INT = 1
    FLOAT = 2
    COMPLEX = 3

    def __str__(self) -> str:
        return self.name.lower()


ANY = frozenset(Kind)
REAL = ANY - {Kind.COMPLEX}
FLOATS = frozenset({Kind.FLOAT})
NUMBERS = ANY - {Kind.BOOL}

DATA_TYPES = {
    torch.bool: DataType.Bool,
    torch.uint8: DataType.UInt8,
    torch.int8: DataType.Int8,
    torch.int16: DataType.Int16,
    torch.int32: DataType.Int32,
    torch.int64: DataType.Int,
    torch.float16: DataType.Half,
    torch.bfloat16: DataType.BFloat16,
    torch.float32: DataType.Float,
    torch.float64: DataType.Double,
    torch.complex64: DataType.ComplexFloat,
    torch.complex128: DataType.ComplexDouble,
    torch.float8_e4m3fn: DataType.Float8_e4m3fn,
    torch.float8_e5m2: DataType.Float8_e5m2,
    torch.float8_e8m0fnu: DataType.Float8_e8m0fnu,
    torch.uint64: DataType.UInt64,
}
TORCH_DTYPES = {name: dtype for dtype, name in DATA_TYPES.items()} | {DataType.Index: torch.int64}

# What a Python number of each kind holds.
WIDEST = {
    Kind.BOOL: torch.bool,
    Kind.INT: torch.int64,
    Kind.FLOAT: torch.float64,
    Kind.COMPLEX: torch.complex128,
}
SIGNED_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def kind_of(dtype: torch.dtype) -> Kind:
    if dtype.is_complex:
        return Kind.COMPLEX
    if dtype.is_floating_point:
        return Kind.FLOAT
    return Kind.BOOL if dtype == torch.bool else Kind.INT


def as_dtype(op: str, dtype: object, is_input: bool = False) -> torch.dtype:
    """The dtype that a user named. Only a tensor input may be UInt64."""
    if not isinstance(dtype, DataType | torch.dtype):
        raise TypeError(f"{op}: dtype must be a DataType or a torch.dtype; got {dtype!r}")
    named = TORCH_DTYPES.get(dtype) if isinstance(dtype, DataType) else dtype
    if named and named in DATA_TYPES and (is_input or named != torch.uint64):
        return named
    names = ", ".join(name.name for name in TORCH_DTYPES if name is not DataType.UInt64)
    raise FusionError(f"{op}: dtype must be one of {names}; got {dtype}")


def optional_dtype(op: str, dtype: object) -> torch.dtype | None:
    return None if dtype is None or dtype is DataType.Null else as_dtype(op, dtype)


def arithmetic_dtype(dtype: torch.dtype) -> torch.dtype:
    """Narrow floats are for storage: their arithmetic runs in Float."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def extremes(dtype: torch.dtype) -> tuple[float, float]:
    """The lowest and the highest value of a real dtype."""
    if dtype == torch.bool:
        return False, True
    if dtype.is_floating_point:
        return -torch.inf, torch.inf
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def convert(value: Number, source: torch.dtype, target: torch.dtype) -> Number:
    """What a cast makes of one number: floats round, ints wrap."""
    if isinstance(value, complex) and kind_of(target) in (Kind.INT, Kind.FLOAT):
        value, source = value.real, source.to_real()
    return converted(torch.tensor(value, dtype=source, device="cpu"), target).item()


def converted(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Float8_e4m3fn has no infinity. It saturates, where older torch gives NaN."""
    if dtype == torch.float8_e4m3fn:
        tensor = tensor.float().clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    if dtype == torch.float8_e8m0fnu:  # older torch rounds up all that is over its least value
        tensor = torch.where(tensor.float().abs() < 1.5 * 2.0**-127, 0, tensor.float())
    return tensor.to(dtype)
