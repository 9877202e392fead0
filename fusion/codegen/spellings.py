"""How Triton spells each dtype, constant and elementwise primitive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from frontend.dtypes import Kind, Number, arithmetic_dtype, converted, is_float8, kind_of

Parts = tuple[str, ...]  # a value's text: one expression, or two for a complex value

# The name in `triton.language`, and in a kernel's signature.
_TYPES = {
    torch.bool: ("int1", "u1"),
    torch.uint8: ("uint8", "u8"),
    torch.int8: ("int8", "i8"),
    torch.int16: ("int16", "i16"),
    torch.int32: ("int32", "i32"),
    torch.int64: ("int64", "i64"),
    torch.uint64: ("uint64", "u64"),
    # Kernels hold a Float8 as its bits, since cards before sm_89 have no such type.
    torch.float8_e4m3fn: ("uint8", "u8"),
    torch.float8_e5m2: ("uint8", "u8"),
    torch.float8_e8m0fnu: ("uint8", "u8"),
    torch.float16: ("float16", "fp16"),
    torch.bfloat16: ("bfloat16", "bf16"),
    torch.float32: ("float32", "fp32"),
    torch.float64: ("float64", "fp64"),
}


@dataclass(frozen=True)
class Spelling:
    """Templates by the kind of the last operand; `real` serves where a kind has none of its own.

    A complex operand fills two places. Without a `complex` template, `real` is applied to the
    real parts and to the imaginary parts.
    """

    real: str = ""
    bool: str = ""
    float: str = ""
    complex: str = ""


_ALSO_COMPLEX = (
    "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh asin acos asinh acosh atanh"
)
_ONLY_REAL = "erf erfc erfinv erfcinv lgamma nextafter"
SPELLINGS = {
    "cast": Spelling("{0}.to({type})"),
    "to_float8_natively": Spelling("to_float8_natively({0})"),
    "bitcast": Spelling("{0}.to({type}, bitcast=True)"),
    "lane": Spelling("lane_of({all}, {type})"),
    "word": Spelling("word_of(({all}), {type})"),
    "sort_key": Spelling("sort_key({0})"),
    "of_rank": Spelling("of_rank(({all}))"),
    "where": Spelling("tl.where({0}, {1}, {2})"),
    "real": Spelling(complex="{0}"),
    "imag": Spelling(complex="{1}"),
    "complex": Spelling("tl.broadcast({0}, {1})"),
    "conj": Spelling("{0}", complex="{0}, {1} * -1.0"),
    # `-x` is `0 - x` in Triton 3.6, which loses the sign of a zero.
    "neg": Spelling("0 - {0}", float="{0} * -1.0", complex="{0} * -1.0, {1} * -1.0"),
    "abs": Spelling("tl.abs({0})", bool="{0}", complex="modulus({all})"),
    "ceil": Spelling("{0}", float="tl.ceil({0})"),
    "floor": Spelling("{0}", float="tl.floor({0})"),
    "round": Spelling("{0}", float="libdevice.rint({0})"),
    "trunc": Spelling("{0}", float="libdevice.trunc({0})"),
    "sqrt": Spelling("square_root({0})", complex="complex_sqrt({all})"),
    "rsqrt": Spelling("inverse_root({0})", complex="complex_rsqrt({all})"),
    "sigmoid": Spelling("sigmoid({0})", complex="complex_sigmoid({all})"),
    **{
        name: Spelling(f"libdevice.{name}({{0}})", complex=f"complex_{name}({{all}})")
        for name in _ALSO_COMPLEX.split()
    },
    **{name: Spelling(f"libdevice.{name}({{all}})") for name in _ONLY_REAL.split()},
    "tanh": Spelling("hyperbolic_tangent({0})", complex="complex_tanh({all})"),
    "atan": Spelling("arctangent_of({0})", complex="complex_atan({all})"),
    "atan2": Spelling("arctangent({all})"),
    "signbit": Spelling("sign_bit({0})"),
    "copysign": Spelling("copy_sign({all})"),
    "gcd": Spelling("greatest_common_divisor({all})"),
    "random_bits": Spelling("random_bits({0}, {all}, {type})"),
    "keyed_add": Spelling(complex="keyed_add({all})"),
    "exp_fast": Spelling("fast_exp({0})"),
    "erfc_fast": Spelling("fast_erfc({0})"),
    "asinh_fast": Spelling("fast_asinh({0})"),
    "sigmoid_fast": Spelling("fast_sigmoid({0})"),
    "div_zeros": Spelling("divide_zeros({all})"),
    "div_sparse": Spelling("divide_sparse({all})"),
    "div_fast": Spelling("{0} / {1}"),
    "add": Spelling("{0} + {1}", bool="{0} | {1}"),
    "sub": Spelling("{0} - {1}"),
    "mul": Spelling("{0} * {1}", bool="{0} & {1}", complex="complex_multiply({all})"),
    "fma": Spelling(
        "{0} * {1} + {2}",
        bool="{0} & {1} | {2}",
        float="tl.fma({all})",
        complex="complex_multiply_add({all})",
    ),
    "div": Spelling("{0} // nonzero({1})", float="divide({all})", complex="complex_divide({all})"),
    "floor_divide": Spelling("floor_divide({all})"),
    "fmod": Spelling("truncated_rest({all})"),
    "remainder": Spelling("floored_rest({all})"),
    "pow": Spelling(
        "integer_power({all})", float="real_power({all})", complex="complex_power({all})"
    ),
    "minimum": Spelling("minimum({all})", bool="{0} & {1}"),
    "maximum": Spelling("maximum({all})", bool="{0} | {1}"),
    "eq": Spelling("{0} == {1}", complex="({0} == {2}) & ({1} == {3})"),
    "ne": Spelling("{0} != {1}", complex="({0} != {2}) | ({1} != {3})"),
    "lt": Spelling("{0} < {1}"),
    "le": Spelling("{0} <= {1}"),
    "gt": Spelling("{0} > {1}"),
    "ge": Spelling("{0} >= {1}"),
    # The interpreter has no `~` on unsigned ints before Triton 3.9.
    "bitwise_not": Spelling("0 - {0} - 1", bool="{0} ^ True"),
    "bitwise_and": Spelling("{0} & {1}"),
    "bitwise_or": Spelling("{0} | {1}"),
    "bitwise_xor": Spelling("{0} ^ {1}"),
    "bitwise_left_shift": Spelling("shift_left({all})"),
    "bitwise_right_shift": Spelling("shift_right({all})"),
    "logical_right_shift": Spelling("shift_right_logical({all})"),
}
# Operators and Triton's own functions, which take a bare number beside a tensor.
TAKE_LITERALS = frozenset(
    ["add", "sub", "mul", "div_fast", "eq", "ne", "lt", "le", "gt", "ge", "where", "fma"]
)
_FLOAT32 = torch.finfo(torch.float32)


@cache
def type_name(dtype: torch.dtype) -> str:
    return f"tl.{_TYPES[dtype.to_real()][0]}"


def signature_type(dtype: torch.dtype) -> str:
    return _TYPES[dtype.to_real()][1]


def spell_map(
    name: str, operands: Sequence[Parts], source: torch.dtype, result: torch.dtype
) -> str:
    """`source` is the dtype of the last operand."""
    spelling, kind = SPELLINGS[name], kind_of(source)
    if name == "cast" and (is_float8(source) or is_float8(result)):
        way, dtype = ("from", source) if is_float8(source) else ("to", result)
        spelling = Spelling(f"{way}_{str(dtype).removeprefix('torch.')}({{0}})")

    def fill(template: str, places: Sequence[str]) -> str:
        return template.format(*places, all=", ".join(places), type=type_name(result))

    if kind is Kind.COMPLEX and not spelling.complex:
        return ", ".join(fill(spelling.real, [parts[at] for parts in operands]) for at in (0, -1))
    template = getattr(spelling, str(kind), "") or spelling.real
    return fill(template, [part for parts in operands for part in parts])


def _shortest(number: float) -> float:
    """The same float32 in the fewest digits: 1e-05 for 9.999999747378752e-06."""
    if not _FLOAT32.smallest_normal <= abs(number) <= _FLOAT32.max:
        return number
    short = float(str(exact := np.float32(number)))
    return short if abs(short) <= _FLOAT32.max and np.float32(short) == exact else number


def spell_literal(value: Number, dtype: torch.dtype) -> str:
    """A bare number, if Triton gives it this very type and value; else ""."""
    if dtype == torch.int32:
        return str(int(value.real))
    if dtype != torch.float32:
        return ""
    number = _shortest(float(value.real))
    is_normal = _FLOAT32.smallest_normal <= abs(number) <= _FLOAT32.max
    return repr(number) if is_normal or repr(number) == "0.0" else ""


def spell_constant(value: Number, dtype: torch.dtype, shape: Sequence[int] = ()) -> str:
    """Typed, because Triton takes a bare float literal through float32."""
    if dtype.is_complex:
        parts = value.real, value.imag
        return ", ".join(spell_constant(part, dtype.to_real(), shape) for part in parts)
    if is_float8(dtype):
        bits = converted(torch.tensor(float(value.real), device="cpu"), dtype).view(torch.uint8)
        return spell_constant(bits.item(), torch.uint8, shape)
    if (wide := arithmetic_dtype(dtype)) != dtype:
        return f"{spell_constant(value, wide, shape)}.to({type_name(dtype)})"
    number = float(value.real) if kind_of(dtype) is Kind.FLOAT else int(value.real)
    number = _shortest(number) if dtype == torch.float32 else number
    sign = "-" * (math.copysign(1, number) < 0)
    literal = repr(number) if math.isfinite(number) else f'float("{sign}{abs(number)}")'
    if literal == "-0.0":  # Triton drops a literal's sign before 3.9
        return f"({spell_constant(0, dtype, shape)} * -1.0)"
    return f"tl.full({list(shape)}, {literal}, {type_name(dtype)})"
