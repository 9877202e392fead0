"""Reductions, scans and order statistics."""

from typing import Any

from frontend.dtypes import arithmetic_dtype
from fusion.interop.compile.aten.table import Site, Unsupported, lowers, namesake
from fusion.interop.compile.quantile import quantiles


@lowers("sum.dim_IntList", "prod.dim_int", smooth=True)
def _sum_or_prod(site: Site, x: Any, dims: Any, keepdim: bool, dtype: Any) -> Any:
    dims = None if dims == [] else dims
    return namesake(site)(site.widened(x), dims, keepdim, arithmetic_dtype(site.dtype))


@lowers("sum", "prod", smooth=True)
def _sum_or_prod_of_all(site: Site, x: Any, dtype: Any) -> Any:
    return _sum_or_prod(site, x, None, False, dtype)


@lowers("mean.dim", smooth=True)
def _mean(site: Site, x: Any, dims: Any, keepdim: bool, dtype: Any) -> Any:
    return site.ops.mean(site.widened(x), dims, keepdim)


@lowers("mean", smooth=True)
def _mean_of_all(site: Site, x: Any, dtype: Any) -> Any:
    return _mean(site, x, None, False, dtype)


@lowers("var.correction", "var_mean.correction", smooth=True)
def _variance(site: Site, x: Any, dims: Any, correction: Any, keepdim: bool) -> Any:
    correction = 1 if correction is None else correction
    if not isinstance(correction, int | float) or correction % 1:
        raise Unsupported("its correction is no constant whole number")
    x = site.cast(x, arithmetic_dtype(x.node.dtype))
    return namesake(site)(x, dims or [*range(x.ndim)], int(correction), keepdim)


@lowers(
    *("amin", "aminmax", "argmin", "argmax", "any.|dim|dims", "all.|dim|dims"),
    *("median.|dim", "nanmedian.|dim", "kthvalue", "topk", "sort"),
)
def _with_the_same_arguments(site: Site, *arguments: Any) -> Any:
    return namesake(site)(*arguments)


@lowers("amax")
def _amax(site: Site, x: Any, dims: list[int], keepdim: bool) -> Any:
    """A softmax takes empty rows, which only a run can tell where their size depends on data."""
    is_own = "amax" in str(site.node.meta.get("original_aten", "amax"))
    return (site.ops.amax if is_own else site.ops.max)(x, dims or None, keepdim)


@lowers("min", "max")
def _extreme(site: Site, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    return namesake(site, "a")(x, dim, keepdim)


@lowers("min.dim", "max.dim")
def _extreme_and_index(site: Site, x: Any, dim: int, keepdim: bool) -> Any:
    return _extreme(site, x, dim, keepdim), namesake(site, "arg")(x, dim, keepdim)


@lowers("sort.stable")
def _stable_sort(site: Site, x: Any, stable: bool | None, dim: int, descending: bool) -> Any:
    return site.ops.sort(x, dim, descending)


@lowers("cumsum", "cumprod", smooth=True)
def _scan(site: Site, x: Any, dim: int, dtype: Any) -> Any:
    return namesake(site)(site.widened(x), dim) if x.ndim else x


@lowers(quantiles._qualname)
def _quantile(site: Site, x: Any, q: Any, dim: int, interpolation: Any) -> Any:
    return site.ops.quantile(x, q, dim, True, interpolation)
