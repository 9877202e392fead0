"""Compiles kernel text with Triton. Needs no GPU and no C compiler."""

import gc
import hashlib
import linecache
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from fusion.codegen.signature import KernelCode

# The interpreter patches Triton's modules while it runs, so it excludes itself and the compiler.
TRITON_LOCK = threading.Lock()
CACHED_KERNELS = 4096

# IEEE arithmetic: no multiply-add that the text does not ask for, and no flushing of subnormals.
_OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False}
# Our assertions stay in, and Triton adds none against ints that wrap.
_OPTIONS |= {"debug": True, "sanitize_overflow": False}


@dataclass(frozen=True, eq=False, repr=False)
class CompiledKernel:
    ptx: str
    cubin: bytes
    shared_bytes: int

    @property
    def registers(self) -> int:
        return self._resources["REG"]

    @property
    def spill_bytes(self) -> int:
        return self._resources["STACK"]

    @cached_property
    def _resources(self) -> dict[str, int]:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.cubin)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
            report = subprocess.check_output(command, text=True)
        return {name: int(count) for name, count in re.findall(r"(REG|STACK):(\d+)", report)}


def load_module(source: str) -> dict[str, Any]:
    """The globals of a kernel's text. Triton reads the text back through `linecache`."""
    path = f"<fusion {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    module: dict[str, Any] = {"__name__": "fusion_kernel"}
    exec(compile(source, path, "exec", dont_inherit=True), module)
    return module


def compile_kernels(codes: Sequence[KernelCode], capability: int) -> list[CompiledKernel]:
    """Side by side: most of a compile runs outside Python."""
    distinct = list(dict.fromkeys(codes))
    with TRITON_LOCK, _collector_paused(), ThreadPoolExecutor(os.cpu_count()) as pool:
        compiled = pool.map(partial(_compile, capability=capability), distinct)
        return list(map(dict(zip(distinct, compiled, strict=True)).__getitem__, codes))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Python 3.11's `ast.parse` fails if a collection lets another thread parse in its midst."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@lru_cache(CACHED_KERNELS)
def _compile(code: KernelCode, capability: int) -> CompiledKernel:
    signature = {parameter.name: parameter.type for parameter in code.parameters}
    hints = {
        (position,): [["tt.divisibility", parameter.divisor]]
        for position, parameter in enumerate(code.parameters)
        if parameter.divisor > 1
    }
    compiled = triton.compile(
        ASTSource(load_module(code.source)[code.name], signature, {}, hints),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": code.warps, "maxnreg": code.registers or None, **_OPTIONS},
    )
    return CompiledKernel(compiled.asm["ptx"], compiled.asm["cubin"], compiled.metadata.shared)
