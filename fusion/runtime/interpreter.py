"""Runs generated kernels on CPU tensors, in Triton's interpreter.

`TRITON_INTERPRET` would stop the process from compiling, so the interpreter is switched on for one
launch at a time. That takes Triton's private names, which no other module uses. The same patches
make the interpreter compute what a GPU does, where it would not.
"""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from frontend.arguments import check_index
from frontend.dtypes import converted
from frontend.torch_maps import torch_function
from fusion.codegen.signature import KernelCode
from fusion.runtime.compiler import CACHED_KERNELS
from fusion.runtime.plan import Kernel
from fusion.runtime.toolchain import TRITON_LOCK, load_module

_BUILDER = interpreter.interpreter_builder
_STOCK_BINARY_OP = interpreter.InterpreterBuilder.binary_op
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "atan2": np.arctan2,
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ffs": lambda x: np.frexp(x & -x)[1].astype(x.dtype),
}


class InterpretedLaunch:
    def __init__(self, kernel: Kernel) -> None:
        self._function = _load(kernel.code)
        self._types = [tl.str_to_ty(parameter.type, None) for parameter in kernel.code.parameters]
        self._fixed = [number for number in kernel.sources if isinstance(number, int)]
        self._programs = kernel.nest.programs

    def __call__(self, *values: float) -> None:
        with TRITON_LOCK, np.errstate(all="ignore"):
            patches = interpreter._patch_lang(SimpleNamespace(__globals__={0: tl, 1: tl.core}))
            try:
                for owner, name, replacement in _CORRECTIONS:
                    patches.set_attr(owner, name, replacement)
                arguments = [
                    _tensor(np.array([value], interpreter._get_np_dtype(type_)), type_)
                    for value, type_ in zip([*values, *self._fixed], self._types, strict=True)
                ]
                _BUILDER.set_grid_dim(self._programs, 1, 1)
                for program in range(self._programs):
                    _BUILDER.set_grid_idx(program, 0, 0)
                    self._function(*arguments)
            finally:
                patches.restore()


@lru_cache(CACHED_KERNELS)
def _load(code: KernelCode) -> Callable[..., None]:
    with TRITON_LOCK:
        module = load_module(code.source)
    module["libdevice"] = _Libdevice()
    module["inverse_root"] = module["libdevice"].rsqrt
    module["to_float8_natively"] = _to_float8
    module["divide_by_shared"] = operator.truediv
    module["approximate"] = _approximate
    module["assert_in_range"] = _assert_in_range
    module["store_apart"] = _store_apart
    return module[code.name].fn


def _tensor(data: np.ndarray, type_: Any) -> Any:
    return tl.tensor(interpreter.TensorHandle(data, type_.scalar), type_)


class _Libdevice:
    """The interpreter has no libdevice; NumPy or the torch back end has the same functions."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = _FUNCTIONS.get(name) or getattr(np, name, None) or partial(_in_torch, name)

        def call(*operands: Any) -> Any:
            widest = max(operands, key=lambda operand: len(operand.shape))
            # Copies, or NumPy takes a power of one exponent by a shortcut with other edge cases.
            arrays = np.broadcast_arrays(*(operand.handle.data for operand in operands))
            data = function(*map(np.array, arrays))
            shape = list(data.shape)
            return _tensor(
                data, tl.block_type(widest.dtype, shape) if widest.shape else widest.type
            )

        return call


def _in_torch(name: str, *operands: np.ndarray) -> np.ndarray:
    return torch_function(name)(*map(torch.from_numpy, operands)).numpy()


def _assert_in_range(holds: Any, index: Any, size: Any, op: str) -> None:
    """An exception, where a GPU has its assertion."""
    indices, is_fine = np.broadcast_arrays(index.handle.data, holds.handle.data)
    if not is_fine.all():
        check_index(op, indices[~is_fine.astype(bool)][0], size.handle.data.item())


def _approximate(x: Any, instruction: str) -> Any:
    """The interpreter runs no assembly."""
    functions = {"ex2": np.exp2, "lg2": np.log2, "rcp": np.reciprocal, "sqrt": np.sqrt}
    data = functions[instruction](x.handle.data)
    return _tensor(np.where(abs(data) < np.finfo(np.float32).tiny, 0, data), x.type)


def _to_float8(x: Any) -> Any:
    """The interpreter's own rounds ties away from zero."""
    rounded = converted(torch.tensor(x.handle.data, device="cpu"), torch.float8_e4m3fn)
    return _tensor(rounded.view(torch.uint8).numpy(), x.type.with_element_ty(tl.uint8))


def _store_apart(pointer: Any, value: Any, mask: Any, *assembly: str) -> None:
    tl.store(pointer, value, mask)


def _binary_op(builder: object, a: Any, b: Any, op: Callable[..., np.ndarray]) -> Any:
    """The stock one tags a comparison with its operands' type, which a broadcast then takes."""
    result = _STOCK_BINARY_OP(builder, a, b, op)
    return interpreter.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result


def _convert_bfloat16(data: np.ndarray, source: Any, target: Any, rounding: object) -> np.ndarray:
    """Between bfloat16, held as uint16, and float32. The interpreter's own truncates."""
    if source == tl.bfloat16:
        return data.astype(np.uint32) << 16
    return torch.tensor(data, device="cpu").bfloat16().view(torch.uint16).numpy()


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma(builder: object, a: Any, b: Any, c: Any) -> Any:
    """Rounds once. A float32 product is exact in float64."""
    if c.data.dtype == np.float64:
        data = np.frompyfunc(_exact_fma, 3, 1)(a.data, b.data, c.data)
    else:
        data = a.data.astype(np.float64) * b.data + c.data
    return interpreter.TensorHandle(data.astype(c.data.dtype), c.dtype.scalar)


def _extreme(choose: np.ufunc, takes_negative_zero: bool) -> Callable[..., Any]:
    """Orders -0.0 below 0.0."""

    def create(builder: object, a: Any, b: Any) -> Any:
        of_equals = np.where(np.signbit(a.data) == takes_negative_zero, a.data, b.data)
        data = np.where(a.data == b.data, of_equals, choose(a.data, b.data))
        return interpreter.TensorHandle(data, a.dtype.scalar)

    return create


def _reduce_by_halves(reduction: Any, operands: Sequence[Any]) -> list[Any]:
    """One call of the combining function for each halving, where the stock one makes n."""
    axis, arrays = reduction.axis, [operand.handle.data for operand in operands]
    while arrays[0].shape[axis] > 1:
        left, right = zip(*(np.split(array, 2, axis) for array in arrays), strict=True)
        arrays = _combined(reduction, operands, left, right)
    arrays = [array if reduction.keep_dims else array.squeeze(axis) for array in arrays]
    return [reduction.to_tensor(a, x.dtype) for a, x in zip(arrays, operands, strict=True)]


def _wrapping_sum(reduction: Any, operand: Any) -> Any:
    """The stock one widens an int32 sum, and raises where that does not fit back."""
    data = operand.handle.data
    total = data.sum(reduction.axis, data.dtype, keepdims=reduction.keep_dims)
    return reduction.to_tensor(total, operand.dtype)


def _scan_by_doubling(scan: Any, operands: Sequence[Any]) -> list[Any]:
    axis, arrays = scan.axis, [operand.handle.data for operand in operands]
    length = arrays[0].shape[axis]
    for distance in (2**power for power in range(length.bit_length() - 1)):
        earlier = [np.roll(array, distance, axis) for array in arrays]
        has_earlier = np.indices(arrays[0].shape)[axis] >= distance
        pairs = zip(_combined(scan, operands, earlier, arrays), arrays, strict=True)
        arrays = [np.where(has_earlier, *pair) for pair in pairs]
    return [scan.to_tensor(a, x.dtype) for a, x in zip(arrays, operands, strict=True)]


def _combined(fold: Any, operands: Sequence[Any], *sides: Sequence[np.ndarray]) -> list[np.ndarray]:
    pairs = (pair for side in sides for pair in zip(side, operands, strict=True))
    results = fold.combine_fn.fn(*(fold.to_tensor(array, x.dtype) for array, x in pairs))
    return [result.handle.data for result in (results if len(operands) > 1 else [results])]


_CORRECTIONS = (
    (triton.JITFunction, "__call__", lambda jit, *args, **kwargs: jit.fn(*args, **kwargs)),
    (tl.tensor, "__index__", lambda tensor: tensor.handle.data.item()),
    (interpreter, "_convert_float", _convert_bfloat16),
    (interpreter.InterpreterBuilder, "binary_op", _binary_op),
    (interpreter.InterpreterBuilder, "create_fma", _fma),
    (interpreter.InterpreterBuilder, "create_minimumf", _extreme(np.minimum, True)),
    (interpreter.InterpreterBuilder, "create_maximumf", _extreme(np.maximum, False)),
    (interpreter.InterpreterBuilder, "create_minnumf", _extreme(np.fmin, True)),
    (interpreter.InterpreterBuilder, "create_maxnumf", _extreme(np.fmax, False)),
    (interpreter.ReduceOps, "generic_reduce", _reduce_by_halves),
    (interpreter.ReduceOps, "sum", _wrapping_sum),
    (interpreter.ScanOps, "generic_scan", _scan_by_doubling),
)
