"""Copies the device functions that a kernel calls into its text, so that it stands alone."""

import ast
import re
from functools import cache
from pathlib import Path

HEADER = """import triton
import triton.language as tl
from triton.language.extra import libdevice
"""
_NAME = re.compile(r"(?<![\w.])\w+")


def complete_source(kernel: str) -> str:
    functions = _device_functions()
    used: set[str] = set()
    pending = [kernel]
    while pending:
        called = (functions.keys() & _NAME.findall(pending.pop())) - used
        used |= called
        pending.extend(functions[name] for name in called)
    return "\n\n".join(
        [HEADER, *(text for name, text in functions.items() if name in used), kernel]
    )


@cache
def _device_functions() -> dict[str, str]:
    """By name, without the docstrings and annotations that only our readers need."""
    functions = {}
    for path in sorted((Path(__file__).parent / "device").glob("*.py")):
        for function in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(function, ast.FunctionDef):
                assert function.name not in functions, f"two functions are named {function.name}"
                function.returns = None
                del function.body[: bool(ast.get_docstring(function))]
                functions[function.name] = (
                    ast.unparse(function).replace(": tl.tensor", "").replace(": tl.tuple", "")
                    + "\n"
                )
    return functions
