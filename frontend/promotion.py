"""The dtype in which operands of mixed dtypes meet."""

from collections.abc import Iterable
from enum import Enum, IntEnum, auto

import torch

from frontend.dtypes import Kind, arithmetic_dtype, is_float8, kind_of


class Tier(IntEnum):
    TENSOR = 0
    ZERO_DIM = 1
    SCALAR = 2


class Promotion(Enum):
    COMMON = auto()  # the common dtype, with narrow floats becoming Float
    TO_FLOAT = auto()  # the same, with ints and Bool becoming Float too
    KEEP = auto()  # the common dtype as it is
    TO_BOOL = auto()  # operands are cast to Bool


def promote(rule: Promotion, operands: Iterable[tuple[Tier, torch.dtype]]) -> torch.dtype:
    if rule is Promotion.TO_BOOL:
        return torch.bool
    dtype = _common_dtype(operands)
    if rule is Promotion.TO_FLOAT and kind_of(dtype) < Kind.FLOAT:
        return torch.float32
    return dtype if rule is Promotion.KEEP else arithmetic_dtype(dtype)


def _common_dtype(operands: Iterable[tuple[Tier, torch.dtype]]) -> torch.dtype:
    """A later tier counts only if its kind is higher, and then keeps its own width."""
    tiers: dict[Tier, torch.dtype] = {}
    for tier, dtype in operands:
        if tier is Tier.SCALAR:
            dtype = arithmetic_dtype(dtype)
        tiers[tier] = _promote_types(tiers.get(tier, dtype), dtype)
    common, *later = (tiers[tier] for tier in sorted(tiers))
    for dtype in later:
        if kind_of(dtype) > kind_of(common):
            # Floats that turn complex keep their precision.
            common = arithmetic_dtype(common).to_complex() if common.is_floating_point else dtype
    return common


def _promote_types(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    """Torch mixes a Float8 with nothing. Here it beats an int, and meets other floats in Float."""
    if a == b or not (is_float8(a) or is_float8(b)):
        return torch.promote_types(a, b)
    if min(kind_of(a), kind_of(b)) < Kind.FLOAT:
        return max(a, b, key=kind_of)
    return torch.promote_types(arithmetic_dtype(a), arithmetic_dtype(b))
