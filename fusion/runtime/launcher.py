"""Loads and launches compiled kernels through the CUDA driver, on torch's current stream.

The caller makes the kernel's device the current one.
"""

import ctypes
import struct
import threading
import weakref
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import torch
from cuda.bindings import driver

from fusion.codegen.signature import KernelCode
from fusion.runtime.compiler import CACHED_KERNELS, compile_kernels
from fusion.runtime.plan import MAX_PARAMETERS, Kernel

UNLOADED_AT_ONCE = 1024
_SCRATCH_POINTERS = (0, 0)  # Triton appends two parameters, which our kernels never use

_UNLOADING = threading.Lock()
_thread = threading.local()
_captured: set["_Module"] = set()  # a CUDA graph may launch these at any later time
_unused: dict[int, list[Any]] = {}  # for each device, the driver's modules that await unloading


def cuda_launch(kernel: Kernel, device: int, outlives_graphs: bool = False) -> Callable[..., None]:
    """A function of the addresses and scalars of one call.

    Once captured, the kernel stays loaded for good, unless the function `outlives_graphs`.
    """
    code = kernel.code
    module = _module(code, kernel.card.capability, device)
    function, shared_bytes, pack = module.function, module.shared_bytes, module.pack
    programs, threads = kernel.nest.programs, 32 * code.warps
    fixed = (*(n for n in kernel.sources if isinstance(n, int)), *_SCRATCH_POINTERS)
    current_stream, launch_kernel = torch._C._cuda_getCurrentRawStream, driver.cuLaunchKernel

    def launch(*values: float) -> None:
        try:
            parameters, addresses = _thread.buffers
        except AttributeError:
            parameters, addresses = _start_thread(device)
        pack(parameters, 0, *values, *fixed)
        # The default stream is 0, and cannot be captured.
        stream = current_stream(device)
        if stream and not outlives_graphs and torch._C._cuda_isCurrentStreamCapturing():
            _captured.add(module)
        status = launch_kernel(
            function, programs, 1, 1, threads, 1, 1, shared_bytes, stream, addresses, 0
        )
        if status[0]:
            _checked(status)

    return launch


class _Module:
    """A kernel in a device's memory. It stays there while a plan or `_module` holds it."""

    def __init__(self, code: KernelCode, capability: int, device: int) -> None:
        (compiled,) = compile_kernels([code], capability)
        self.shared_bytes = compiled.shared_bytes
        # An int32 is the low half of its eight bytes.
        formats = "".join("d" if parameter.type == "fp64" else "q" for parameter in code.parameters)
        self.pack = struct.Struct(f"<{formats}qq").pack_into
        _checked(driver.cuCtxPushCurrent(_primary_context(device)))
        try:
            _unload(unused := _unused.setdefault(device, []))
            module = _checked(driver.cuModuleLoadData(compiled.cubin))
            weakref.finalize(self, unused.append, module)
            self.function = _checked(driver.cuModuleGetFunction(module, code.name.encode()))
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _checked(driver.cuFuncSetAttribute(self.function, limit, self.shared_bytes))
        finally:
            driver.cuCtxPopCurrent()


_module = lru_cache(CACHED_KERNELS)(_Module)


def _unload(unused: list[Any]) -> None:
    """Their last launches must end first. That wait would spoil a capture, and one in another
    thread cannot be seen, so it comes only once in many compiles.
    """
    with _UNLOADING:
        if (
            count := len(unused)
        ) >= UNLOADED_AT_ONCE and not torch.cuda.is_current_stream_capturing():
            _checked(driver.cuCtxSynchronize())
            for _ in range(count):
                _checked(driver.cuModuleUnload(unused.pop(0)))


def _start_thread(device: int) -> tuple[Any, int]:
    """Gives it a context, and eight bytes for each parameter. The driver takes their addresses."""
    if not int(_checked(driver.cuCtxGetCurrent())):
        _checked(driver.cuCtxSetCurrent(_primary_context(device)))
    count = MAX_PARAMETERS + len(_SCRATCH_POINTERS)
    parameters = bytearray(8 * count)
    start = ctypes.addressof(ctypes.c_char.from_buffer(parameters))
    _thread.addresses = (ctypes.c_void_p * count)(*range(start, start + 8 * count, 8))
    _thread.buffers = parameters, ctypes.addressof(_thread.addresses)
    return _thread.buffers


@cache
def _primary_context(device: int) -> Any:
    _checked(driver.cuInit(0))
    return _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(device))))


def _checked(answer: tuple[Any, ...]) -> Any:
    """The driver answers with a status, then its result if there is one."""
    if answer[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise torch.OutOfMemoryError("CUDA out of memory, while loading or launching a kernel")
    if answer[0]:
        raise RuntimeError(f"CUDA driver error: {answer[0].name}")
    return answer[-1]
