"""A script that records a definition again, and runs it on inputs like those of one call."""

from collections.abc import Sequence
from importlib.metadata import distributions
from typing import Any

import torch

from frontend.arguments import as_number
from frontend.dtypes import Kind, kind_of
from frontend.source import FUNCTION, literal
from fusion.runtime.generator import is_capturing
from fusion.schedule.layout import VECTOR_BYTES, span
from fusion.versions import __version__


def repro_script(definition: str, arguments: Sequence[Any] | None) -> str:
    cards = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
    tritons = "".join(f", Triton {found.version}" for found in distributions(name="triton"))
    lines = [
        f"# CUDA devices: {', '.join(cards) or 'none'}",
        f"# fusion {__version__}, torch {torch.__version__}{tritons}",
        "import torch",
        "from fusion import FusionDefinition, DataType",
        "",
        definition,
        "with FusionDefinition() as fd:",
        f"    {FUNCTION}(fd)",
    ]
    if arguments is not None:
        lines += ["", "inputs = [", *(f"    {_like(x)}," for x in arguments), "]"]
        lines.append("fd.execute(inputs)")
    return "\n".join(lines) + "\n"


def _like(argument: Any) -> str:
    """No data, but the range of an int tensor, since it may hold indices."""
    if not isinstance(argument, torch.Tensor):
        return literal(as_number("repro_script_for", "each input that is no tensor", argument))
    x, kind = argument.detach(), kind_of(argument.dtype)
    shape, device = tuple(x.shape), f"device={str(x.device)!r}"
    low, high = 0, 2
    has_values = x.numel() and not x.is_meta and not is_capturing(x.device)
    if kind is Kind.INT and x.dtype != torch.uint64 and has_values:
        low, high = int(x.min()), min(int(x.max()) + 1, 2**63 - 1)
        low = min(low, high - 1)
    offset = x.data_ptr() % VECTOR_BYTES // x.itemsize
    if x.is_contiguous() and not offset and x.dtype != torch.float8_e8m0fnu:
        bounds = f", low={low}, high={high}" * (kind is Kind.INT)
        return f"torch.testing.make_tensor({shape}, dtype={x.dtype}, {device}{bounds})"
    count = offset + span(shape, x.stride())
    flat = f"torch.randint({low}, {high}, ({count},), dtype={x.dtype}, {device})"
    if kind >= Kind.FLOAT:
        flat = f"torch.randn({count}, dtype={x.dtype}, {device})"
        flat = flat if x.itemsize > 1 else f"torch.randn({count}, {device}).to({x.dtype})"
    return f"{flat}.as_strided({shape}, {x.stride()}{f', {offset}' if offset else ''})"
