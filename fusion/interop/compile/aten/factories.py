"""Tensors made from numbers."""

from typing import Any

from fusion.interop.compile.aten.table import Site, lowers


@lowers("full", cheap=True)
def _full(site: Site, sizes: list[Any], value: Any, *options: Any) -> Any:
    return site.ops.full(sizes, value, site.dtype)


@lowers("scalar_tensor", cheap=True)
def _scalar_tensor(site: Site, value: Any, *options: Any) -> Any:
    return _full(site, [], value)


@lowers("prims::iota", cheap=True)
def _iota(site: Site, length: Any, start: Any, step: Any, *options: Any) -> Any:
    return site.ops.iota(length, start, step, site.dtype)


@lowers("rand")
def _rand(site: Site, sizes: list[Any], *options: Any) -> Any:
    return site.ops.uniform(0, 1, sizes, dtype=site.dtype)


@lowers("randn")
def _randn(site: Site, sizes: list[Any], *options: Any) -> Any:
    return site.ops.normal(0, 1, sizes, dtype=site.dtype)
