"""Ops that move elements."""

from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from frontend.arguments import INT64
from fusion.interop.compile.aten.table import Site, lowers

moves = partial(lowers, cheap=True, smooth=True)
END = INT64[-1]  # of any dim, since bounds are clamped


@moves("alias")
def _alias(site: Site, x: Any) -> Any:
    return x


@moves("_conj")
def _conj(site: Site, x: Any) -> Any:
    return site.ops.conj(x)


@moves("_neg_view")
def _neg_view(site: Site, x: Any) -> Any:
    return -x


@moves("view", "_unsafe_view")
def _view(site: Site, x: Any, sizes: list[Any]) -> Any:
    return site.ops.reshape(x, sizes)


@moves("expand")
def _expand(site: Site, x: Any, sizes: list[Any], implicit: bool) -> Any:
    return site.ops.expand(x, sizes)


@moves("permute")
def _permute(site: Site, x: Any, dims: list[int]) -> Any:
    return site.ops.permute(x, dims)


@moves("unsqueeze")
def unsqueeze(site: Site, x: Any, dim: int) -> Any:
    return site.ops.broadcast(x, [at == dim % (x.ndim + 1) for at in range(x.ndim + 1)])


@moves("squeeze.dims")
def _squeeze(site: Site, x: Any, dims: list[int]) -> Any:
    shape = site.examples[0].shape
    return site.ops.squeeze(
        x, [at for at in dims if shape and statically_known_true(shape[at] == 1)]
    )


@moves("slice.Tensor")
def sliced(site: Site, x: Any, dim: int, start: Any, end: Any, step: Any = 1) -> Any:
    starts, ends, steps = [0] * x.ndim, [END] * x.ndim, [1] * x.ndim
    start, end = 0 if start is None else start, END if end is None else end
    if isinstance(start, int) and (start < 0 or (isinstance(end, int) and end < start)):
        start = site.ops.set(start)  # only a scalar may count from the end, as in Python
    starts[dim], ends[dim], steps[dim] = start, end, step
    return site.ops.slice(x, starts, ends, steps)


@moves("select.int")
def _select(site: Site, x: Any, dim: int, index: Any) -> Any:
    return site.ops.select(x, index, dim)


@moves("view_as_real")
def _view_as_real(site: Site, x: Any) -> Any:
    parts = (unsqueeze(site, part(x), -1) for part in (site.ops.real, site.ops.imag))
    return site.ops.cat([*parts], -1)


@moves("view_as_complex")
def _view_as_complex(site: Site, x: Any) -> Any:
    return site.ops.complex(site.ops.select(x, 0, -1), site.ops.select(x, 1, -1))


@moves("flip")
def _flip(site: Site, x: Any, dims: list[int]) -> Any:
    return site.ops.flip(x, dims)


@moves("constant_pad_nd")
def _pad(site: Site, x: Any, widths: list[Any], value: Any) -> Any:
    return site.ops.pad(x, widths, site.cast(site.cast(value, site.dtype), x.node.dtype))


@lowers("cat", smooth=True)
def _cat(site: Site, tensors: list[Any], dim: int) -> Any:
    """Torch skips a tensor of shape [0], whatever the rank of the others."""
    rank = max(x.ndim for x in tensors)
    tensors = [x for x in tensors if x.ndim == rank]
    if len({x.node.dtype for x in tensors}) > 1:
        tensors = [*map(site.widened, tensors)]
    return site.ops.cat(tensors, dim)


@lowers("slice_scatter", smooth=True)
def _slice_scatter(site: Site, x: Any, new: Any, dim: int, start: Any, end: Any, step: Any) -> Any:
    ops, x, new = site.ops, site.widened(x), site.widened(new)
    if isinstance(step, int) and step == 1:
        before = sliced(site, x, dim, 0, 0 if start is None else start)
        after = sliced(site, x, dim, before.size(dim) + new.size(dim), None)
        return ops.cat([before, new, after], dim)
    if _takes_one_turn(site, dim, start, step):
        dim %= x.ndim
        turns = (new if at == start else sliced(site, x, dim, at, None, step) for at in range(step))
        stacked = ops.cat([unsqueeze(site, turn, dim + 1) for turn in turns], dim + 1)
        return ops.reshape(stacked, x.shape())
    places = sliced(site, ops.iota(x.size(dim)), 0, start, end, step)
    return ops.scatter(x, ops.broadcast_in_dim(places, new.shape(), [dim % x.ndim]), new, dim)


def _takes_one_turn(site: Site, dim: int, start: Any, step: Any) -> bool:
    """Whether it replaces the same one of every few elements, from end to end."""
    whole, part = (tensor.shape[dim] for tensor in site.examples[:2])
    is_few = isinstance(start, int) and isinstance(step, int) and 0 <= start < step <= 4
    return is_few and statically_known_true(part * step == whole)


@lowers("select_scatter", smooth=True)
def _select_scatter(site: Site, x: Any, new: Any, dim: int, index: Any) -> Any:
    ops, size = site.ops, x.size(dim)
    is_hit = ops.iota(size, dtype=torch.int32) == ops.remainder(index, size)
    is_hit = ops.broadcast(is_hit, [at != dim % x.ndim for at in range(x.ndim)])
    return ops.where(is_hit, site.widened(unsqueeze(site, new, dim)), site.widened(x))
