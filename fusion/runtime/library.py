"""The calls that are left to torch. Each takes its tensors, then its options."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from frontend.ir import LibraryCall
from fusion.runtime.attention import Results, aligned, attention, attention_backward
from fusion.runtime.torch_order import sort_keys


def call_library(call: LibraryCall, tensors: Sequence[Tensor]) -> Results:
    """Our dtypes hold under autocast too."""
    with torch.no_grad(), torch.autocast(tensors[0].device.type, enabled=False):
        results = _CALLS[call.name](*tensors, *call.options)
    return [results] if isinstance(results, Tensor) else results


def _grouped_mm(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    a, b = (aligned(x.mT).mT if x.stride(-2) == 1 else aligned(x) for x in (a, b))
    return torch._grouped_mm(a, b, offs=offsets.contiguous())


_CALLS: dict[str, Callable[..., Tensor | Results]] = {
    "sort": sort_keys,
    "matmul": torch.matmul,
    "linear": F.linear,
    "grouped_mm": _grouped_mm,
    "sdpfa_fwd": attention,
    "sdpfa_bwd": attention_backward,
}
