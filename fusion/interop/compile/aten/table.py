"""The table from ATen's ops to ours, and what each entry is given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload

from frontend.dtypes import arithmetic_dtype
from frontend.ops import Ops
from frontend.values import Val
from fusion.interop.compile.nodes import arguments_of, example, tensors_of

_RENAMED = {
    "conj_physical": "conj",
    "_conj_physical": "conj",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
}


class Unsupported(Exception):
    """Says why this call of an op is left to torch."""


class Site(NamedTuple):
    """One call of an ATen op.

    A 16-bit operand may arrive as an unrounded Float, and an entry may return any dtype from which
    a cast gives the result.
    """

    ops: Ops
    node: fx.Node

    @property
    def dtype(self) -> torch.dtype:
        """That torch gives the first result."""
        return tensors_of(self.node)[0].dtype

    @property
    def examples(self) -> list[Any]:
        """The arguments as torch saw them."""
        return example([*arguments_of(self.node).values()])

    def cast(self, value: Any, dtype: torch.dtype) -> Any:
        is_done = isinstance(value, Val) and value.node.dtype == dtype
        return value if is_done else self.ops.cast(value, dtype)

    def widened(self, value: Any) -> Any:
        """In the dtype in which the result is computed."""
        return self.cast(value, arithmetic_dtype(self.dtype))


def namesake(site: Site, prefix: str = "") -> Any:
    """Our op of the same name."""
    assert isinstance(site.node.target, OpOverload)
    name = site.node.target.overloadpacket.__name__
    return getattr(site.ops, prefix + _RENAMED.get(name, name))


class Entry(NamedTuple):
    lower: Callable[..., Any]  # takes the `Site`, then every argument of the op's schema
    is_cheap: bool = False  # enough to compute again in each region that needs it
    is_smooth: bool = False  # so that an operand's last bit cannot change the result by much


TABLE: dict[object, Entry] = {}


def overloads(name: str) -> Sequence[OpOverload]:
    """For `"add.Tensor|Scalar"` or `"prims::iota"`. An overload left blank is the default."""
    space, _, name = name.rpartition("::")
    packet, _, chosen = name.partition(".")
    found = getattr(getattr(torch.ops, space or "aten"), packet)
    return [getattr(found, each or "default") for each in chosen.split("|")]


def lowers[Function: Callable[..., Any]](
    *names: str, cheap: bool = False, smooth: bool = False
) -> Callable[[Function], Function]:
    def enter(lower: Function) -> Function:
        TABLE.update({op: Entry(lower, cheap, smooth) for name in names for op in overloads(name)})
        return lower

    return enter
