"""Evaluates elementwise primitives in torch, and corrects it where we mean something else."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from frontend.dtypes import WIDEST, Number, converted, kind_of
from frontend.ir import Map, Node
from frontend.philox import random_bits
from frontend.pointwise.table import POINTWISE

Unary = Callable[[Tensor], Tensor]
Binary = Callable[[Tensor, Tensor], Tensor]


def apply_map(node: Node, operands: Sequence[Tensor]) -> Tensor:
    assert isinstance(node.op, Map)
    if node.op.name == "cast":
        return converted(operands[0], node.dtype)
    if node.op.name == "bitcast":
        return operands[0].view(node.dtype)
    if node.op.name == "random_bits":
        index, seed, offset = operands
        return random_bits(index, seed, offset, node.dtype)
    return torch_function(node.op.name)(*operands)


def torch_function(name: str) -> Callable[..., Tensor]:
    return _TORCH_MAPS.get(name) or getattr(torch, name)


def filled(node: Node, value: Number, device: torch.device) -> Tensor:
    """A Python number in the node's shape, converted to its dtype as a cast would."""
    wide = torch.full(node.shape, value, dtype=WIDEST[kind_of(node.dtype)], device=device)
    return converted(wide, node.dtype)


def extreme(rows: Tensor, combine: str) -> Tensor:
    """Over the last dim, with -0.0 below 0.0. Torch gives whichever zero it meets first."""
    result = rows.amin(-1) if combine == "minimum" else rows.amax(-1)
    if not rows.is_floating_point():
        return result
    negative = rows.signbit().any(-1) if combine == "minimum" else rows.signbit().all(-1)
    return torch.where(negative, -result.abs(), result.abs())


def _pairwise(combine: str) -> Binary:
    return lambda a, b: extreme(torch.stack(torch.broadcast_tensors(a, b), -1), combine)


def _by_parts(function: Binary) -> Binary:
    """Torch multiplies a complex operand by an alpha of 1 + 0j, which turns inf into NaN."""

    def apply(a: Tensor, b: Tensor) -> Tensor:
        if a.is_complex():
            return torch.complex(function(a.real, b.real), function(a.imag, b.imag))
        return function(a, b)

    return apply


def _fma(alpha: Tensor, b: Tensor, a: Tensor) -> Tensor:
    return torch.addcmul(a, alpha, b) if alpha.ndim else torch.add(a, b, alpha=alpha.item())


def _of_floats(function: Unary) -> Unary:
    return lambda x: function(x) if x.is_floating_point() else x


def _quotient(of_floats: Binary, rounding: str) -> Binary:
    """On the CPU an int divisor of 0 raises, and one of -1 can kill the process."""

    def divide(a: Tensor, b: Tensor) -> Tensor:
        if a.is_floating_point() or a.is_complex():
            return of_floats(a, b)
        negates = (b == -1) & b.dtype.is_signed
        safe = torch.where((b == 0) | negates, 1, b)
        return torch.where(negates, -a, torch.div(a, safe, rounding_mode=rounding))

    return divide


def _rest(of_floats: Binary, rounding: str) -> Binary:
    quotient = _quotient(of_floats, rounding)

    def rest(a: Tensor, b: Tensor) -> Tensor:
        if not a.is_floating_point():
            return a - quotient(a, b) * b
        # The CPU's vectorised loop gives NaN where a / b overflows; strides select the plain one.
        a, b = torch.stack(torch.broadcast_tensors(a, b), -1).unbind(-1)
        return of_floats(a, b)

    return rest


def _times(z: Tensor, factor: Tensor | float) -> Tensor:
    """By parts, which keeps infinities and the signs of zeros."""
    return torch.complex(z.real * factor, z.imag * factor)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """Torch's complex division overflows within, and rounds among the subnormals."""
    if not b.is_complex():
        return torch.div(a, b)
    info = torch.finfo(b.dtype)

    def scale_of(z: Tensor) -> Tensor:
        size = torch.maximum(z.real.abs(), z.imag.abs())
        scale = torch.ones_like(size).masked_fill(size > info.max / 4, 0.25)
        return scale.masked_fill(size < info.tiny / info.eps, info.eps**-2)

    above, below = scale_of(a), scale_of(b)
    return _times(_times(a, above) / _times(b, below), below / above)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    if not base.is_complex():
        return torch.pow(base, exponent)
    power = torch.where((base == 0) & (exponent.real > 0), 0, torch.pow(base, exponent))
    return torch.where(exponent == 0, 1, power)


def _if_complex(correction: Unary, of_reals: Unary) -> Unary:
    return lambda x: correction(x) if x.is_complex() else of_reals(x)


def _acos(z: Tensor) -> Tensor:
    """Torch subtracts `asin` from pi / 2, which cancels near 1."""
    turned = torch.acosh(z)
    return torch.complex(turned.imag.abs(), turned.real.copysign(-z.imag))


def _exp2(z: Tensor) -> Tensor:
    """Torch rounds z * log(2), which costs |z| ulp. Here most of the angle is an exact product."""
    x, y = z.real.double(), z.imag.double()
    head, tail = 372130559 / 2**29, -4.2009150726810846e-11  # of log(2)
    whole = y.round()
    turn = torch.exp(1j * (whole * head)) * torch.exp(1j * ((y - whole) * head + y * tail))
    root = torch.exp2(x / 2)  # the power may overflow where a part does not
    power = _times(_times(turn, root), root)
    return torch.complex(power.real, torch.where(y == 0, y, power.imag)).to(z.dtype)


def _expm1(z: Tensor) -> Tensor:
    """Torch's overflows before its result does."""
    return torch.where(z.real < 1, torch.expm1(z), _by_parts(torch.sub)(z.exp(), z.new_ones(())))


def _log_to(base: int) -> Unary:
    """Torch's plain loop divides by a complex log(base), which turns inf into NaN."""
    return lambda z: _times(torch.log(z), 1 / math.log(base))


def _log1p(z: Tensor) -> Tensor:
    """Torch's divides by z, and so fails on subnormals and loses the sign of a zero."""
    x, y = z.real, z.imag
    log = torch.log(torch.complex(1 + x, y))
    near_zero = torch.log1p(x * (2 + x) + y * y) / 2
    return torch.complex(torch.where(z.abs() < 0.5, near_zero, log.real), log.imag)


def _rsqrt(z: Tensor) -> Tensor:
    """Torch's gives NaN at infinity, and loses the sign of a zero."""
    inverse = torch.where(z.isinf(), 0, torch.rsqrt(z))
    return torch.complex(inverse.real.abs(), inverse.imag.copysign(-z.imag))


def _sigmoid(z: Tensor) -> Tensor:
    """Torch's overflows on the left, and cancels near the poles."""
    tanh = torch.tanh(_times(z, 0.5))
    power = torch.exp(z)
    real = torch.where(z.real < -1, (power / (1 + power)).real, (1 + tanh.real) / 2)
    return torch.complex(real, tanh.imag / 2)


_TORCH_MAPS: dict[str, Callable[..., Tensor]] = {
    **{name: row.in_torch for name, row in POINTWISE.items() if row.in_torch},
    "set": lambda x: x,
    "conj": torch.conj_physical,
    "neg": lambda x: torch.complex(-x.real, -x.imag) if x.is_complex() else -x,
    "abs": lambda x: x if x.dtype == torch.bool else x.abs(),
    "ceil": _of_floats(torch.ceil),
    "floor": _of_floats(torch.floor),
    "round": _of_floats(torch.round),
    "trunc": _of_floats(torch.trunc),
    "add": _by_parts(torch.add),
    "sub": _by_parts(torch.sub),
    "fma": _fma,
    "div": _quotient(_divide, "trunc"),
    "floor_divide": _quotient(torch.floor_divide, "floor"),
    "fmod": _rest(torch.fmod, "trunc"),
    "remainder": _rest(torch.remainder, "floor"),
    "pow": _power,
    "minimum": _pairwise("minimum"),
    "maximum": _pairwise("maximum"),
    "gcd": lambda a, b: torch.gcd(a, b).abs(),  # which beside the most negative int may be negative
    "acos": _if_complex(_acos, torch.acos),
    "exp2": _if_complex(_exp2, torch.exp2),
    "expm1": _if_complex(_expm1, torch.expm1),
    "log2": _if_complex(_log_to(2), torch.log2),
    "log10": _if_complex(_log_to(10), torch.log10),
    "log1p": _if_complex(_log1p, torch.log1p),
    "rsqrt": _if_complex(_rsqrt, torch.rsqrt),
    "sigmoid": _if_complex(_sigmoid, torch.sigmoid),
}
