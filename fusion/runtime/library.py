"""The calls that are left to torch. Each takes its tensors, then its options."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from frontend.errors import FusionError
from frontend.ir import LibraryCall
from fusion.runtime.attention import Results, aligned, attention, attention_backward
from fusion.runtime.torch_order import sort_keys
from fusion.schedule.layout import Buffer


def call_library(call: LibraryCall, tensors: Sequence[Tensor]) -> Results:
    """Autograd and autocast stay out. Entering either's context costs as much as a launch."""
    operands = [x.detach() if x.requires_grad else x for x in tensors[: len(tensors) - call.waits]]
    kind = "cuda" if operands[0].is_cuda else "cpu"
    if torch.is_autocast_enabled(kind):
        with torch.autocast(kind, enabled=False):
            return call_library(call, tensors)
    try:
        results = _CALLS[call.name](*operands, *call.options)
    except FusionError as error:
        error.statement = call.statement
        raise
    return [results] if isinstance(results, Tensor) else results


def as_planned(buffer: Buffer, device: torch.device, result: Tensor | None) -> Tensor:
    """Later kernels rely on its strides, which torch does not promise. None stands for zeros."""
    if result is not None:
        assert (result.dtype, result.shape) == (buffer.dtype, buffer.shape)
        if result.stride() == buffer.strides:
            return result
        dims = zip(buffer.shape, buffer.strides, result.stride(), strict=True)
        if all(size == 1 or planned == given for size, planned, given in dims):
            return result.as_strided(buffer.shape, buffer.strides)
    new = torch.empty_strided(buffer.shape, buffer.strides, dtype=buffer.dtype, device=device)
    return new.zero_() if result is None else new.copy_(result)


def _grouped_mm(a: Tensor, b: Tensor, offsets: Tensor) -> Results:
    if offsets.is_cpu:  # reading them from a GPU would make the host wait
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
