"""Launches compiled kernels through the CUDA driver, on torch's current stream."""

import ctypes
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from cuda.bindings import driver

from fusion.codegen.signature import KernelCode
from fusion.runtime.compiler import compile_kernels
from fusion.runtime.plan import MAX_PARAMETERS, Kernel

_SCRATCH_POINTERS = (0, 0)  # Triton appends two parameters, which our kernels never use


class _Parameters(threading.local):
    """A thread's eight bytes for each parameter, and their addresses, which the driver reads."""

    def __init__(self) -> None:
        count = MAX_PARAMETERS + len(_SCRATCH_POINTERS)
        self.values = (ctypes.c_uint64 * count)()
        start = ctypes.addressof(self.values)
        self._addresses = (ctypes.c_void_p * count)(*range(start, start + 8 * count, 8))
        self.address = ctypes.addressof(self._addresses)
        self.has_context = False  # a thread has none until it uses CUDA


_parameters = _Parameters()


class CudaLaunch:
    def __init__(self, kernel: Kernel, device: int) -> None:
        code = kernel.code
        self._device = device
        function, shared_bytes = _load(code, kernel.card.capability, device)
        self._setup = (function, kernel.nest.programs, 1, 1, 32 * code.warps, 1, 1, shared_bytes)
        self._fixed = (*(n for n in kernel.sources if isinstance(n, int)), *_SCRATCH_POINTERS)
        # An int32 is the low half of its eight bytes.
        formats = "".join("d" if parameter.type == "fp64" else "q" for parameter in code.parameters)
        self._pack = struct.Struct(f"<{formats}qq").pack_into

    def __call__(self, values: Sequence[float]) -> None:
        parameters = _parameters
        self._pack(parameters.values, 0, *values, *self._fixed)
        stream = torch._C._cuda_getCurrentRawStream(self._device)
        if parameters.has_context and torch._C._cuda_getDevice() == self._device:
            status = driver.cuLaunchKernel(*self._setup, stream, parameters.address, 0)
        else:
            with _context_of(self._device):
                status = driver.cuLaunchKernel(*self._setup, stream, parameters.address, 0)
            parameters.has_context = int(_checked(driver.cuCtxGetCurrent())) != 0
        if status[0]:
            _checked(status)


def _checked(answer: tuple[Any, ...]) -> Any:
    """The driver answers with a status, then its result if there is one."""
    if answer[0]:
        raise RuntimeError(f"CUDA driver error: {answer[0].name}")
    return answer[-1]


@cache
def _primary_context(device: int) -> Any:
    _checked(driver.cuInit(0))
    return _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(device))))


@contextmanager
def _context_of(device: int) -> Iterator[None]:
    _checked(driver.cuCtxPushCurrent(_primary_context(device)))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


@cache  # never unloaded: a captured CUDA graph may launch it at any later time
def _load(code: KernelCode, capability: int, device: int) -> tuple[Any, int]:
    (compiled,) = compile_kernels([code], capability)
    with _context_of(device):
        module = _checked(driver.cuModuleLoadData(compiled.cubin))
        function = _checked(driver.cuModuleGetFunction(module, code.name.encode()))
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(driver.cuFuncSetAttribute(function, limit, compiled.shared_bytes))
    return function, compiled.shared_bytes
