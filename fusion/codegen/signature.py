"""A kernel's parameters, and where the value of each comes from at launch."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

import torch

from fusion.codegen.memory import memory_dtype
from fusion.codegen.spellings import signature_type
from fusion.schedule.layout import Buffer


@dataclass(frozen=True)
class ScalarPart:
    argument: int
    part: Literal["real", "imag"]


Source = Buffer | ScalarPart | int
POINTER = "_ptr"  # ends the name of each


@dataclass(frozen=True)
class KernelParameter:
    name: str
    type: str
    divisor: int  # a power of two that the compiler may assume to divide it


@dataclass(frozen=True)
class KernelCode:
    """All that compiling depends on, apart from the card."""

    name: str
    source: str
    parameters: tuple[KernelParameter, ...]
    warps: int
    registers: int = 0  # for each thread; 0 leaves it to the compiler


class Signature:
    """Parameters are added as they are first asked for, and named by their order."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[KernelParameter, Source]] = {}
        self._stems: Counter[str] = Counter()

    def pointer(self, stem: str, buffer: Buffer) -> str:
        pointee = signature_type(memory_dtype(buffer.dtype))
        return self._add(buffer, stem, f"*{pointee}", buffer.alignment, buffer, POINTER)

    def scalar(self, source: ScalarPart, dtype: torch.dtype) -> str:
        return self._add(source, "scalar", signature_type(dtype), 1, source)

    def number(self, key: Hashable, stem: str, value: int, dtype: torch.dtype, divisor: int) -> str:
        """`key` is its role and not its value: the text must not change when two sizes coincide."""
        return self._add(key, stem, signature_type(dtype), divisor, value)

    def ordered(self) -> tuple[tuple[KernelParameter, ...], tuple[Source, ...]]:
        """Those that change from call to call first, then the numbers that the plan fixes."""
        entries = sorted(
            self._entries.values(),
            key=lambda entry: (isinstance(entry[1], int), not isinstance(entry[1], Buffer)),
        )
        return tuple(parameter for parameter, _ in entries), tuple(source for _, source in entries)

    def _add(
        self, key: Hashable, stem: str, type_: str, divisor: int, source: Source, suffix: str = ""
    ) -> str:
        if key not in self._entries:
            name = stem if "_" in stem else f"{stem}{self._stems[stem]}{suffix}"
            self._stems[stem] += 1
            self._entries[key] = KernelParameter(name, type_, divisor), source
        return self._entries[key][0].name
