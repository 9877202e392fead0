"""Kernel text to machine code, through Triton's stages and its ptxas.

`triton.compile` runs the same stages around a cache of its own, which hashes 400 MB in each
process, trusts damaged entries and needs a writable disk. This touches no file, needs no GPU and no
C compiler, and a test holds its machine code equal to that of `triton.compile`.
"""

import hashlib
import linecache
import re
import subprocess
import tempfile
import threading
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas, sm_arch_from_capability
from triton.compiler import ASTSource, make_backend

from frontend.errors import FusionError
from fusion.codegen.signature import KernelCode

# The interpreter patches Triton's modules while it runs, so it excludes itself and the compiler.
TRITON_LOCK = threading.Lock()
_LOADING = threading.Lock()  # two kernels may have one text

# IEEE arithmetic: no multiply-add that the text does not ask for, and no flushing of subnormals.
_OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False}
# Our assertions stay in, and Triton adds none against ints that wrap.
_OPTIONS |= {"debug": True, "sanitize_overflow": False}
# Triton passes the second from 3.8 on, against a fault of ptxas 13.
_PTXAS_FLAGS = ("--fmad=false", "--regAllocOptLevel=2")
_NEGATION = re.compile(r"\bneg\.s(\d+)\s+(%\w+), (%\w+);")


def load_module(source: str) -> dict[str, Any]:
    """The globals of a kernel's text. `triton.jit` reads the text back through `linecache`."""
    path = f"<fusion {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    module: dict[str, Any] = {"__name__": "fusion_kernel"}
    with _LOADING:
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), module)
        finally:
            linecache.cache.pop(path, None)
    return module


def job_for(code: KernelCode, capability: int) -> tuple[ASTSource, GPUTarget, dict[str, Any]]:
    """As `triton.compile` takes it."""
    if triton.knobs.runtime.interpret:
        raise FusionError(
            "execute: Triton cannot compile while TRITON_INTERPRET is set. Unset it, or pass "
            'backend="interpreter" with CPU tensors'
        )
    signature = {parameter.name: parameter.type for parameter in code.parameters}
    hints = {
        (position,): [["tt.divisibility", parameter.divisor]]
        for position, parameter in enumerate(code.parameters)
        if parameter.divisor > 1
    }
    source = ASTSource(load_module(code.source)[code.name], signature, {}, hints)
    options = {"num_warps": code.warps, "maxnreg": code.registers or None, **_OPTIONS}
    return source, GPUTarget("cuda", capability, 32), options


def build(code: KernelCode, capability: int) -> tuple[str, bytes, int]:
    """The PTX, the cubin, and the bytes of shared memory that a launch must ask for.

    Any threads may call it, while one of them holds `TRITON_LOCK`.
    """
    source, target, settings = job_for(code, capability)
    backend, context = make_backend(target), ir.context()
    options, stages = backend.parse_options(settings), dict[str, Any]()
    backend.add_stages(stages, options, source.language)
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    lowered = source.make_ir(target, options, functions, modules, context)
    metadata = {"target": target, **vars(options)}
    del stages["cubin"]  # it goes through temporary files
    for stage in stages.values():
        lowered = stage(lowered, metadata)
    ptx = _without_negations(lowered)
    return ptx, _assembled(ptx, capability), metadata["shared"]


def resources_of(cubin: bytes) -> dict[str, int]:
    """A thread's registers under "REG", and its bytes of spills under "STACK"."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        report = subprocess.check_output(command, text=True)
    return {name: int(count) for name, count in re.findall(r"(REG|STACK):(\d+)", report)}


def _without_negations(ptx: str) -> str:
    """ptxas 12.8 and 12.9 drop an int's negation when they merge two minima or maxima into one."""
    if not re.search(r"\b(min|max)\.[su]\d", ptx):
        return ptx
    return _NEGATION.sub(r"not.b\1 \2, \3; add.s\1 \2, \2, 1;", ptx)


def _assembled(ptx: str, capability: int) -> bytes:
    ptxas, card = get_ptxas(capability).path, sm_arch_from_capability(capability)
    command = [ptxas, *_PTXAS_FLAGS, f"--gpu-name={card}", "/dev/stdin", "-o", "/dev/stdout"]
    done = subprocess.run(command, input=ptx.encode(), capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"ptxas ended with status {done.returncode}: {done.stderr.decode()}")
    return done.stdout
