"""What each elementwise primitive means, in torch: its function of that name, or one below."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from frontend.dtypes import WIDEST, Number, converted, kind_of
from frontend.ir import Map, Node
from frontend.philox import random_bits

Binary = Callable[[Tensor, Tensor], Tensor]


def apply_map(node: Node, operands: Sequence[Tensor]) -> Tensor:
    assert isinstance(node.op, Map)
    if node.op.name == "cast":
        return converted(operands[0], node.dtype)
    if node.op.name == "random_bits":
        return random_bits(*operands, dtype=node.dtype)
    function: Callable[..., Tensor] = TORCH_MAPS.get(node.op.name) or getattr(torch, node.op.name)
    return function(*operands)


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


def _of_floats(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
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


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    if not base.is_complex():
        return torch.pow(base, exponent)
    power = torch.where((base == 0) & (exponent.real > 0), 0, torch.pow(base, exponent))
    return torch.where(exponent == 0, 1, power)


def _logical_right_shift(x: Tensor, count: Tensor) -> Tensor:
    if not x.dtype.is_signed:
        return x >> count
    without_sign = (x >> 1) & torch.iinfo(x.dtype).max
    return torch.where(count == 0, x, without_sign >> (count - 1))


def _erfcinv(x: Tensor) -> Tensor:
    """`erfinv(1 - x)` would lose a small x."""
    return (0 - torch.special.ndtri(x.double() / 2) * 0.5**0.5).to(x.dtype)


TORCH_MAPS: dict[str, Callable[..., Tensor]] = {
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
    "fma": lambda alpha, b, a: torch.add(a, b, alpha=alpha.item()),
    "div": _quotient(torch.div, "trunc"),
    "floor_divide": _quotient(torch.floor_divide, "floor"),
    "fmod": _rest(torch.fmod, "trunc"),
    "remainder": _rest(torch.remainder, "floor"),
    "pow": _power,
    "minimum": _pairwise("minimum"),
    "maximum": _pairwise("maximum"),
    "logical_right_shift": _logical_right_shift,
    "erfcinv": _erfcinv,
}
