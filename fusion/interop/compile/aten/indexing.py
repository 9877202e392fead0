"""Ops that read or write where the data says."""

from typing import Any

import torch

from frontend.arguments import INT64
from fusion.interop.compile.aten.table import Site, Unsupported, lowers

MASKS = (torch.bool, torch.uint8)


def _not_negative(site: Site, index: Any) -> Any:
    """Ours would count from the end where torch refuses, so it becomes one that both refuse."""
    return site.ops.where(index < 0, INT64[-1], site.cast(index, torch.int64))


def _at_least_1d(site: Site, x: Any) -> Any:
    return x if x.ndim else site.ops.reshape(x, [1])


@lowers("embedding", smooth=True)
def _embedding(site: Site, weight: Any, index: Any, *for_gradients: Any) -> Any:
    rows = site.ops.embedding_fwd(_not_negative(site, _at_least_1d(site, index)), weight)
    return rows if index.ndim else site.ops.squeeze(rows, [0])


@lowers("index_select", smooth=True)
def _index_select(site: Site, x: Any, dim: int, index: Any) -> Any:
    found = site.ops.index_select(_at_least_1d(site, x), _not_negative(site, index), dim)
    return found if x.ndim else site.ops.reshape(found, [])


@lowers("gather", smooth=True)
def _gather(site: Site, x: Any, dim: int, index: Any, sparse_grad: bool) -> Any:
    at = _not_negative(site, _at_least_1d(site, index))
    found = site.ops.gather(_at_least_1d(site, x), at, dim)
    return found if index.ndim else site.ops.reshape(found, [])


@lowers("scatter.src|value")
def _scatter(site: Site, x: Any, dim: int, index: Any, source: Any) -> Any:
    if isinstance(site.examples[3], torch.Tensor):
        source = _at_least_1d(site, source)
    at = _not_negative(site, _at_least_1d(site, index))
    result = site.ops.scatter(_at_least_1d(site, x), at, source, dim)
    return result if x.ndim else site.ops.reshape(result, [])


def _indexed_dims(indices: list[Any]) -> list[int]:
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    if any(indices[dim].node.dtype in MASKS for dim in dims):
        raise Unsupported("a mask decides how many elements it moves")
    return dims


@lowers("index.Tensor", smooth=True)
def _index(site: Site, x: Any, indices: list[Any]) -> Any:
    """The indices' dims replace neighbouring indexed ones, and otherwise come first."""
    ops, dims = site.ops, _indexed_dims(indices)
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    others = [dim for dim in range(x.ndim) if dim not in dims]
    x = ops.permute(x, [*others[:first], *dims, *others[first:]])
    end = first + max(indices[dim].ndim for dim in dims)
    x = ops.broadcast(x, [first <= at < end for at in range(x.ndim + end - first)])
    for index in (indices[dim] for dim in dims):
        at = ops.broadcast(index, [not end - index.ndim <= at < end for at in range(x.ndim)])
        x = ops.squeeze(ops.take_along_axis(x, at, end), [end])
    return x


@lowers("index_put", smooth=True)
def _index_put(site: Site, x: Any, indices: list[Any], values: Any, accumulate: bool) -> Any:
    ops, given = site.ops, [index for index in indices if index is not None]
    if len(given) > 1:
        raise Unsupported("it writes through several indices")
    index, x, values = given[0], site.cast(x, site.dtype), site.cast(values, site.dtype)
    dim = next(at for at, each in enumerate(indices) if each is not None)
    if index.node.dtype in MASKS and all(size == 1 for size in values.node.shape):
        flags = [not dim <= at < dim + index.ndim for at in range(x.ndim)]
        value = ops.reshape(values, [])
        mask = ops.broadcast(site.cast(index, torch.bool), flags)
        return ops.where(mask, x + value if accumulate else value, x)
    _indexed_dims(indices)
    before, after = x.shape()[:dim], x.shape()[dim + 1 :]
    full = [*before, *index.shape(), *after]
    values = ops.squeeze(values, [*range(values.ndim - len(full))])
    flat = ops.reshape(index, [-1])
    shape = [*before, flat.size(0), *after]
    values = ops.reshape(ops.expand(values, full), shape)
    if not accumulate:
        return ops.scatter(x, ops.broadcast_in_dim(flat, shape, [dim]), values, dim)
    order = [dim, *range(dim), *range(dim + 1, x.ndim)]
    sums = ops.index_put_accumulate(ops.permute(x, order), flat, ops.permute(values, order))
    return ops.permute(sums, [order.index(at) for at in range(x.ndim)])
