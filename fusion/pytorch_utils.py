"""nvFuser's helpers from torch's and Python's types to `DataType`."""

import torch

from frontend.dtypes import DATA_TYPES, WIDEST, DataType, Number

_NAMES: dict[torch.dtype | type, DataType] = {
    **DATA_TYPES,  # type: ignore[dict-item]
    **{(bool, int, float, complex)[kind]: DATA_TYPES[dtype] for kind, dtype in WIDEST.items()},
}


def torch_dtype_to_nvfuser_dtype(dtype: torch.dtype | type) -> DataType:
    """Of a torch dtype or of a Python number's type. Any other raises `KeyError`."""
    return _NAMES[dtype]


def python_scalar_to_nvfuser_dtype(a: Number) -> DataType:
    return _NAMES[type(a)]
