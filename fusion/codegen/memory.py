"""How each dtype is loaded and stored."""

import torch

from frontend.ir import Manner
from fusion.codegen.spellings import Parts


def memory_dtype(dtype: torch.dtype) -> torch.dtype:
    """What a pointer to this dtype points at."""
    return {torch.bool: torch.int8, torch.complex64: torch.int64}.get(dtype, dtype.to_real())


def spell_load(dtype: torch.dtype, pointer: str, offset: str, mask: str, eviction: str) -> str:
    address, mask = _place(dtype, pointer, offset, mask)
    load = _call("tl.load", eviction, address, mask and f"mask={mask}, other=0")
    return {
        torch.bool: f"{load} != 0",
        torch.complex64: f"unpack_complex({load})",
        torch.complex128: f"tl.split({load})",
    }.get(dtype, load)


def spell_store(
    dtype: torch.dtype, value: Parts, pointer: str, offset: str, mask: str, eviction: str
) -> str:
    address, mask = _place(dtype, pointer, offset, mask)
    parts = ", ".join(value)
    stored = {
        torch.bool: f"{parts}.to(tl.int8)",
        torch.complex64: f"pack_complex({parts})",
        torch.complex128: f"tl.join({parts})",
    }.get(dtype, parts)
    return _call("tl.store", eviction, address, stored, mask and f"mask={mask}")


def spell_scatter(
    dtype: torch.dtype, value: Parts, pointer: str, offset: str, mask: str, manner: Manner
) -> str:
    if manner == "dense":
        return spell_store(dtype, value, pointer, offset, mask, "")
    if manner == "atomic":
        return f'tl.atomic_add({pointer} + {offset}, {value[0]}, {mask}, sem="relaxed")'
    register = {4: "r", 8: "l"}.get(dtype.itemsize, "h")
    assembly = f'"@$3 st.global.b{8 * dtype.itemsize} [$1], $2;", "=r,l,{register},b"'
    stored = value[0] + ".to(tl.int8)" * (dtype == torch.bool)
    return f"store_apart({pointer} + {offset}, {stored}, {mask}, {assembly})"


def _call(function: str, eviction: str, *arguments: str) -> str:
    policy = eviction and f'eviction_policy="{eviction}"'
    return f"{function}({', '.join(filter(None, [*arguments, policy]))})"


def _place(dtype: torch.dtype, pointer: str, offset: str, mask: str) -> tuple[str, str]:
    if dtype == torch.complex128:
        offset = f"both_parts({offset})" if offset else "tl.arange(0, 2)"
        mask = mask and f"tl.expand_dims({mask}, -1)"
    return f"{pointer} + {offset}" if offset else pointer, mask
