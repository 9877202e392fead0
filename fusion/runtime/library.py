"""The calls that are left to torch. Each takes its tensors, then its options."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor

from frontend.errors import FusionError
from frontend.ir import LibraryCall
from fusion.runtime.attention import Results, aligned, attention, attention_backward
from fusion.runtime.torch_order import sort_keys


def call_library(call: LibraryCall, tensors: Sequence[Tensor]) -> Results:
    """Our dtypes hold under autocast too."""
    kind = tensors[0].device.type
    plain = (
        torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
    )
    with torch.no_grad(), plain:
        results = _CALLS[call.name](*tensors[: len(tensors) - call.waits], *call.options)
    return [results] if isinstance(results, Tensor) else results


def _grouped_mm(a: Tensor, b: Tensor, offsets: Tensor) -> Results:
    if offsets.is_cpu:  # on a GPU, torch asserts this
        size = len(a) if b.ndim == 3 else b.shape[-1] if a.ndim == 3 else len(b)
        if (ends := [0, *offsets.tolist(), size]) != sorted(ends):
            raise FusionError(
                f"grouped_mm: offsets must rise from 0 to at most {size}; got {ends[1:-1]}"
            )
    if 0 in a.shape + b.shape + offsets.shape:
        return [None]
    a, b = (aligned(x.mT).mT if x.stride(-2) == 1 else aligned(x) for x in (a, b))
    return [torch._grouped_mm(a, b, offs=offsets.contiguous())]


_CALLS: dict[str, Callable[..., Tensor | Results]] = {
    "sort": sort_keys,
    "matmul": torch.matmul,
    "linear": F.linear,
    "grouped_mm": _grouped_mm,
    "sdpfa_fwd": attention,
    "sdpfa_bwd": attention_backward,
}
