"""Elementwise ops. Operands are first cast by torch's rules, so ours promote nothing."""

import math
from functools import partial
from typing import Any

import torch
import torch._inductor.inductor_prims  # which defines `fma`, as torch's optimisers use it

from fusion.interop.compile.aten.table import Site, Unsupported, lowers, namesake
from fusion.interop.compile.nodes import without_symbol

smooth = partial(lowers, cheap=True, smooth=True)
abrupt = partial(lowers, cheap=True)

# By the overloads that take only operands. Each has a namesake among ours.
SMOOTH = """
    neg exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid sin cos tan sinh cosh tanh
    asin acos atan asinh acosh atanh erf erfc erfinv lgamma relu silu atan2 minimum maximum
    mul.Tensor|Scalar pow.Tensor_Tensor|Tensor_Scalar|Scalar lerp.Scalar|Tensor
    conj_physical _conj_physical
"""
ABRUPT = """
    ceil floor round trunc frac sign gcd copysign.Tensor|Scalar floor_divide.|Scalar bitwise_not
    bitwise_and.Tensor|Scalar|Scalar_Tensor bitwise_or.Tensor|Scalar|Scalar_Tensor
    bitwise_xor.Tensor|Scalar|Scalar_Tensor bitwise_left_shift.Tensor|Tensor_Scalar|Scalar_Tensor
    bitwise_right_shift.Tensor|Tensor_Scalar|Scalar_Tensor
    __lshift__.Tensor|Scalar __rshift__.Tensor|Scalar
"""
# A number is rounded to the tensor's dtype, so that a bfloat16 0.1 equals 0.1.
IN_COMMON_DTYPE = """
    eq.Tensor|Scalar ne.Tensor|Scalar lt.Tensor|Scalar le.Tensor|Scalar gt.Tensor|Scalar
    ge.Tensor|Scalar fmod.Tensor|Scalar remainder.Tensor|Scalar|Scalar_Tensor
"""
UNCAST = "isnan isinf isposinf isneginf signbit logical_not logical_and logical_or"


@smooth(*SMOOTH.split())
@abrupt(*ABRUPT.split())
def _in_result_dtype(site: Site, *operands: Any) -> Any:
    return namesake(site)(*map(site.widened, operands))


@abrupt(*IN_COMMON_DTYPE.split())
def _in_common_dtype(site: Site, *operands: Any) -> Any:
    # Only a symbolic number's kind matters, and `result_type` would fix its value.
    dtype = torch.result_type(*map(without_symbol, site.examples))
    return namesake(site)(*(site.cast(x, dtype) for x in operands))


@smooth("abs")
@abrupt(*UNCAST.split())
def _uncast(site: Site, *operands: Any) -> Any:
    return namesake(site)(*operands)


@smooth("add.Tensor|Scalar", "sub.Tensor|Scalar")
def _add_or_sub(site: Site, a: Any, b: Any, alpha: Any) -> Any:
    if site.dtype == torch.bool and not (type(alpha) is int and alpha == 1):
        b, alpha = site.ops.logical_and(b, alpha), 1
    return namesake(site)(site.widened(a), site.widened(b), alpha=alpha)


@smooth("div.Tensor|Scalar")
def _div(site: Site, a: Any, b: Any) -> Any:
    """As on torch's GPUs, a number divides through its reciprocal."""
    if isinstance(b, int | float) and torch.finfo().tiny < abs(b) < 1 / torch.finfo().tiny:
        return site.ops.mul(site.widened(a), site.widened(1 / b))
    return site.ops.truediv(site.widened(a), site.widened(b))


@abrupt("div.Tensor_mode|Scalar_mode")
def _div_rounded(site: Site, a: Any, b: Any, mode: str | None) -> Any:
    if mode == "floor":
        return site.ops.floor_divide(site.widened(a), site.widened(b))
    quotient = site.ops.div(site.widened(a), site.widened(b))
    return site.ops.trunc(site.cast(quotient, site.dtype)) if mode else quotient


@smooth("prims::fma")
def _fma(site: Site, a: Any, b: Any, c: Any) -> Any:
    return site.ops.addcmul(*map(site.widened, (c, a, b)))


@smooth("where.self")
def _where(site: Site, condition: Any, a: Any, b: Any) -> Any:
    return site.ops.where(site.cast(condition, torch.bool), site.widened(a), site.widened(b))


@smooth("clamp.|Tensor")
def _clamp(site: Site, x: Any, low: Any, high: Any) -> Any:
    x = site.widened(x)
    x = x if low is None else site.ops.maximum(x, site.widened(low))
    return x if high is None else site.ops.minimum(x, site.widened(high))


@smooth("fmin", "fmax")
def _extreme_without_nan(site: Site, a: Any, b: Any) -> Any:
    ops, a, b = site.ops, site.widened(a), site.widened(b)
    wins = a < b if site.node.target is torch.ops.aten.fmin.default else a > b
    return ops.where(wins | ops.isnan(b), a, b)


@smooth("gelu")
def _gelu(site: Site, x: Any, approximate: str) -> Any:
    return site.ops.gelu(site.widened(x), approximate)


@abrupt("logical_xor")
def _logical_xor(site: Site, a: Any, b: Any) -> Any:
    return site.cast(a, torch.bool) ^ site.cast(b, torch.bool)


@abrupt("nextafter")
def _nextafter(site: Site, a: Any, b: Any) -> Any:
    return site.ops.nextafter(site.cast(a, site.dtype), site.cast(b, site.dtype))


@smooth("complex")
def _complex(site: Site, real: Any, imag: Any) -> Any:
    return site.ops.complex(real, imag)


@smooth("polar")
def _polar(site: Site, size: Any, angle: Any) -> Any:
    return site.ops.complex(size * site.ops.cos(angle), size * site.ops.sin(angle))


@smooth("hypot")
def _hypot(site: Site, a: Any, b: Any) -> Any:
    return abs(site.ops.complex(site.widened(a), site.widened(b)))


@abrupt("angle")
def _angle(site: Site, x: Any) -> Any:
    ops = site.ops
    if x.node.dtype.is_complex:
        return ops.atan2(ops.imag(x), ops.real(x))
    x = site.widened(x)
    return ops.where(ops.isnan(x), x, ops.where(x < 0, site.widened(math.pi), site.widened(0)))


@smooth("_to_copy", "prims::convert_element_type", "clone", "lift_fresh_copy")
def _converted(site: Site, x: Any, *options: Any) -> Any:
    """The dtype and the strides are those of the node."""
    if site.node.kwargs.get("pin_memory"):
        raise Unsupported("it pins memory")
    return x


@smooth("copy")
def _copy(site: Site, like: Any, source: Any, non_blocking: bool) -> Any:
    return site.ops.expand(source, like.shape())
