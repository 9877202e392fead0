"""Max pooling and its backward, in ops that fuse. Between the passes, a byte names the winner."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from frontend.dtypes import arithmetic_dtype
from fusion.schedule.tiles import blocks

MAX_TAPS = 25  # each is a load in the kernel's text


class _Axis(NamedTuple):
    dim: int
    taps: int
    stride: int
    padding: int
    dilation: int

    def windows(self, size: int) -> int:
        return (size + 2 * self.padding - self.taps) // self.stride + 1

    def counted(self, size: int, like: Tensor) -> Tensor:
        positions = torch.arange(size, dtype=torch.int32, device=like.device)
        return positions.reshape(-1, *[1] * (-1 - self.dim))


def _axes(*options: Sequence[int]) -> list[_Axis]:
    """A list of one serves both axes."""
    return [_Axis(dim, *(each[dim % len(each)] for each in options)) for dim in (-2, -1)]


def max_pool(
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Any:
    down, across = axes = _axes(kernel, stride or kernel, padding, dilation)
    if not _is_spelled_out(x, axes, ceil_mode):
        return NotImplemented
    values, tap = _greatest(x, down, across)
    row, column = (
        axis.counted(values.shape[axis.dim], x) * axis.stride - axis.padding + steps
        for axis, steps in zip(axes, (tap // across.taps, tap % across.taps), strict=True)
    )
    return _laid_out_as(x, values), _laid_out_as(x, row.long() * x.shape[-1] + column)


def max_pool_backward(
    gradient: Tensor,
    x: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    indices: Tensor,
) -> Any:
    """Called by autograd, `indices` come from `x`. So it asks for the forward pass's taps again."""
    down, across = axes = _axes(kernel, stride or kernel, padding, dilation)
    caller = torch._C._current_autograd_node()
    is_paired = caller and caller.name().startswith("MaxPool2DWithIndicesBackward")
    if not (is_paired and _is_spelled_out(x, axes, ceil_mode)):
        return NotImplemented
    _, tap = _greatest(x, down, across)
    taps, gradients = (_stretched(each, down, across) for each in (tap, gradient))
    terms = []
    for backs in itertools.product(*(range(blocks(axis.taps, axis.stride)) for axis in axes)):
        # Each element looks at one of the windows that may cover it.
        widths, own = list[int](), []
        for axis, back in zip(axes, backs, strict=True):
            size, before = x.shape[axis.dim], back * axis.stride - axis.padding
            widths = [before, size - before - taps.shape[axis.dim], *widths]
            within = (axis.counted(size, x) + axis.padding) % axis.stride + back * axis.stride
            own.append(torch.where(within < axis.taps, within, MAX_TAPS))
        is_winner = F.pad(taps, widths) == own[0] * across.taps + own[1]
        terms.append(torch.where(is_winner, F.pad(gradients, widths), 0))
    return _laid_out_as(x, sum(terms[1:], terms[0]))


def _is_spelled_out(x: Tensor, axes: Sequence[_Axis], ceil_mode: bool) -> bool:
    is_plain = not ceil_mode and all(axis.dilation == 1 for axis in axes)
    return is_plain and x.is_floating_point() and axes[0].taps * axes[1].taps <= MAX_TAPS


def _greatest(x: Tensor, down: _Axis, across: _Axis) -> tuple[Tensor, Tensor]:
    """The value and the tap. As in torch, the last NaN wins, or else the first of equal values."""
    widths = [across.padding] * 2 + [down.padding] * 2
    padded = F.pad(x.to(arithmetic_dtype(x.dtype)), widths, value=-torch.inf)
    rows, columns = down.windows(x.shape[-2]), across.windows(x.shape[-1])
    # Where all are -inf, it is the first tap that is no padding.
    top, left = (
        (axis.padding - axis.counted(count, x) * axis.stride).clamp(min=0)
        for axis, count in ((down, rows), (across, columns))
    )
    best, tap = padded.new_full((), -torch.inf), top * across.taps + left
    for at, (i, j) in enumerate(itertools.product(range(down.taps), range(across.taps))):
        ends = i + (rows - 1) * down.stride + 1, j + (columns - 1) * across.stride + 1
        value = padded[..., i : ends[0] : down.stride, j : ends[1] : across.stride]
        wins = (value > best) | value.isnan()
        best, tap = torch.where(wins, value, best), torch.where(wins, at, tap)
    return best.to(x.dtype), tap.to(torch.int8)


def _stretched(windows: Tensor, down: _Axis, across: _Axis) -> Tensor:
    """With each element repeated for the positions up to the next window."""
    *outer, rows, columns = windows.shape
    repeated = windows[..., None, :, None].expand(*outer, rows, down.stride, columns, across.stride)
    return repeated.reshape(*outer, rows * down.stride, columns * across.stride)


def _laid_out_as(x: Tensor, result: Tensor) -> Tensor:
    return result.clone(memory_format=torch._prims_common.suggest_memory_format(x))
