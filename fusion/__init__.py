"""A GPU fusion compiler: record tensor ops with nvFuser's API, run them as Triton kernels."""

from frontend.descriptor import compute_tensor_descriptor
from frontend.dtypes import DataType
from frontend.errors import DimensionError, FusionError, InternalError
from frontend.older import Scalar, Tensor, Vector, compute_contiguity
from frontend.values import TensorView, Val
from fusion import pytorch_utils
from fusion.alias import install_as_nvfuser
from fusion.cache import FusionCache, LruFusionCache
from fusion.definition import FusionDefinition
from fusion.interop.compile.report import CompileReport
from fusion.interop.dtensor import execute_with_dtensors
from fusion.versions import __version__ as __version__
from fusion.versions import version

__all__ = [
    "CompileReport",
    "DataType",
    "DimensionError",
    "FusionCache",
    "FusionDefinition",
    "FusionError",
    "InternalError",
    "LruFusionCache",
    "Scalar",
    "Tensor",
    "TensorView",
    "Val",
    "Vector",
    "compute_contiguity",
    "compute_tensor_descriptor",
    "execute_with_dtensors",
    "install_as_nvfuser",
    "pytorch_utils",
    "version",
]
