"""Copies the device functions that a kernel calls into its text, so that it stands alone."""

import builtins
import re
from functools import cache, lru_cache
from pathlib import Path

HEADER = """import triton
import triton.language as tl
from triton.language.extra import libdevice
"""
_NAME = re.compile(r"(?<![\w.])\w+")
# Patterns suffice for formatted code, and parsing it would take a process's first plan 25 ms.
_FUNCTION = re.compile(r"^@triton\.jit\ndef (\w+)\(.*\n(?:[ )].*\n|\n)+", re.MULTILINE)
_FOR_READERS = re.compile(
    r'\n +"""[\s\S]*?"""|\n* +# .*|(?<=\)) -> .*(?=:\n)|: tl\.tensor|: tl\.tuple'
)


@lru_cache(256)  # a new size mostly gives a known text
def complete_source(kernel: str) -> str:
    functions = _device_functions()
    used: set[str] = set()
    pending = [kernel]
    while pending:
        called = (functions.keys() & _NAME.findall(pending.pop())) - used
        used |= called
        pending.extend(functions[name] for name in called)
    return "\n\n".join(
        [HEADER, kernel, *(text for name, text in functions.items() if name in used)]
    )


@cache
def global_names() -> frozenset[str]:
    """Those that a kernel's own would hide."""
    # Of the builtins only functions and types, as a shell or a notebook adds other objects.
    standard = (k for k, v in vars(builtins).items() if getattr(v, "__module__", "") == "builtins")
    return frozenset([*_device_functions(), *standard, "triton", "tl", "libdevice"])


@cache
def _device_functions() -> dict[str, str]:
    """By name, without the docstrings, comments and annotations that only our readers need."""
    functions = {}
    for path in sorted((Path(__file__).parent / "device").glob("*.py")):
        for function in _FUNCTION.finditer(path.read_text(encoding="utf-8")):
            assert function[1] not in functions, f"two functions are named {function[1]}"
            functions[function[1]] = _FOR_READERS.sub("", function[0]).rstrip() + "\n"
    return functions
