"""A GPU fusion compiler: record tensor ops with nvFuser's API, run them as Triton kernels."""

from frontend.descriptor import compute_tensor_descriptor
from frontend.dtypes import DataType
from frontend.errors import DimensionError, FusionError
from frontend.values import TensorView, Val
from fusion.definition import FusionDefinition

__version__ = "0.1.0.dev0"
__all__ = [
    "DataType",
    "DimensionError",
    "FusionDefinition",
    "FusionError",
    "TensorView",
    "Val",
    "compute_tensor_descriptor",
]
