"""A script that records a definition again, and runs it on inputs like those of one call."""

from importlib.metadata import distributions
from typing import Any

import torch

from frontend.dtypes import Kind, kind_of
from frontend.source import FUNCTION, literal
from fusion.runtime.facts import fingerprint
from fusion.runtime.generator import is_capturing
from fusion.schedule.layout import VECTOR_BYTES, span
from fusion.versions import __version__


def repro_script(definition: str, arguments: list[Any] | None) -> str:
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
        fingerprint(arguments)  # refuses what is neither a dense tensor nor a number
        lines += ["", "inputs = [", *(f"    {_like(x)}," for x in arguments), "]"]
        lines.append("fd.execute(inputs)")
    return "\n".join(lines) + "\n"


def _like(argument: Any) -> str:
    """No data, but the range and order of an int tensor, which may hold indices or offsets."""
    if not isinstance(argument, torch.Tensor):
        return literal(argument)
    x, kind = argument.detach(), kind_of(argument.dtype)
    shape, device = tuple(x.shape), f"device={str(x.device)!r}"
    low, high, is_sorted = 0, 2, False
    has_values = x.numel() and not x.is_meta and not is_capturing(x.device)
    if kind is Kind.INT and x.dtype != torch.uint64 and has_values:
        low, high = int(x.min()), min(int(x.max()) + 1, 2**63 - 1)
        low, is_sorted = min(low, high - 1), x.ndim == 1 and bool((x[:-1] <= x[1:]).all())
    in_order = ".sort().values" * is_sorted
    offset = x.data_ptr() % VECTOR_BYTES // x.itemsize
    if x.is_contiguous() and not offset and x.dtype != torch.float8_e8m0fnu:
        bounds = f", low={low}, high={high}" * (kind is Kind.INT)
        return f"torch.testing.make_tensor({shape}, dtype={x.dtype}, {device}{bounds}){in_order}"
    count = offset + span(shape, x.stride())
    flat = f"torch.randint({low}, {high}, ({count},), dtype={x.dtype}, {device}){in_order}"
    if kind >= Kind.FLOAT:
        flat = f"torch.randn({count}, dtype={x.dtype}, {device})"
        flat = flat if x.itemsize > 1 else f"torch.randn({count}, {device}).to({x.dtype})"
    return f"{flat}.as_strided({shape}, {x.stride()}{f', {offset}' if offset else ''})"
