"""Finds each kernel's machine code in memory or on disk, and compiles the rest side by side.

Triton is imported only when something must be compiled.
"""

import logging
import os
import struct
import time
import zlib
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path

from fusion.codegen.signature import KernelCode
from fusion.runtime import disk
from fusion.runtime.collector import collector_paused
from fusion.runtime.progress import progress_bar
from fusion.versions import __version__

CACHED_KERNELS = 1024  # in memory
QUIET_SECONDS = 2.0  # before a compile shows its progress
_SETTINGS = ("TRITON_", "LLVM_", "MLIR_", "NVPTX_", "DISABLE_LLVM_", "DISABLE_MMA_")
_HEADER = struct.Struct("<II")

_log = logging.getLogger(__name__)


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
        from fusion.runtime.toolchain import resources_of

        return resources_of(self.cubin)

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(self.shared_bytes, len(self.cubin))
        return header + zlib.compress(self.cubin + self.ptx.encode(), level=1)

    @staticmethod
    def from_bytes(entry: bytes) -> "CompiledKernel":
        shared_bytes, size = _HEADER.unpack_from(entry)
        both = zlib.decompress(entry[_HEADER.size :])
        return CompiledKernel(both[size:].decode(), both[:size], shared_bytes)


def compile_kernels(codes: Sequence[KernelCode], capability: int) -> list[CompiledKernel]:
    slots = {code: _slot(code, capability) for code in codes}
    if missing := [slot for slot in slots.values() if not slot.find()]:
        _compile_all(missing)
    return [slots[code].compiled for code in codes]


def compiler_identity() -> str:
    """All that machine code depends on, beside a kernel and a card."""
    settings = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith(_SETTINGS) and not name.endswith(("_DIR", "_HOME"))
    )
    return repr((__version__, _installed(), settings))


@cache
def _installed() -> tuple[int, ...]:
    """Triton's version and build, and our way of calling it, from their files."""
    spec = find_spec("triton")
    if not (spec and spec.origin):
        raise ImportError('execute: kernels need Triton. Pass backend="torch" to run unfused')
    texts = Path(spec.origin), Path(__file__).with_name("toolchain.py")
    library = Path(spec.origin).parent / "_C" / "libtriton.so"
    return *(zlib.crc32(path.read_bytes()) for path in texts), library.stat().st_size


class _Slot:
    """Where one kernel's machine code is, or will be."""

    compiled: CompiledKernel

    def __init__(self, code: KernelCode, capability: int) -> None:
        self._code, self._capability = code, capability

    def find(self) -> bool:
        if hasattr(self, "compiled"):
            _log.debug("found %s in memory", self._code.name)
            return True
        if entry := disk.read("kernels", self._key()):
            self.compiled = CompiledKernel.from_bytes(entry)
            _log.debug("found %s on disk", self._code.name)
        return bool(entry)

    def fill(self) -> None:
        from fusion.runtime.toolchain import build

        if self.find():  # another thread or process was quicker
            return
        start = time.perf_counter()
        self.compiled = CompiledKernel(*build(self._code, self._capability))
        elapsed = 1000 * (time.perf_counter() - start)
        _log.info("compiled %s for sm_%d in %.0f ms", self._code.name, self._capability, elapsed)
        disk.write("kernels", self._key(), self.compiled.to_bytes())

    def _key(self) -> str:
        return repr((compiler_identity(), self._capability, self._code))


_slot = lru_cache(CACHED_KERNELS)(_Slot)


def _compile_all(slots: Sequence[_Slot]) -> None:
    """Threads suffice, as most of a compile runs outside Python."""
    from fusion.runtime.toolchain import TRITON_LOCK

    with TRITON_LOCK, collector_paused():
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            jobs = [pool.submit(slot.fill) for slot in slots]
            _wait_for(jobs)
        finally:
            pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for them all
    for job in jobs:
        job.result()


def _wait_for(jobs: Collection[Future[None]]) -> None:
    done, pending = wait(jobs, QUIET_SECONDS)
    if pending:
        with progress_bar("compiling kernels", len(jobs), len(done)) as bar:
            while pending:
                done, pending = wait(pending, 0.25)
                bar.update(len(done))
