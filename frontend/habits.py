"""What to write in place of the names that users bring from torch."""

from difflib import get_close_matches
from typing import Any, NoReturn

_BY_SPELLING = {
    "fd.ops.cast(x, dtype)": "to type type_as float double half bfloat16 int long bool",
    "fd.ops.reshape(x, shape)": "view flatten unflatten",
    "fd.ops.transpose(x, -2, -1)": "T mT t",
    "a slice for each part, such as x[..., : x.size(-1) // 2]": "chunk split unbind narrow",
    "fd.ops.where(mask, value, x)": "masked_fill",
    "fd.ops.set(x)": "clone",
    "fd.ops.stride_order(x, order)": "contiguous",
    "fd.ops.full(shape, value, dtype)": "zeros ones zeros_like ones_like full_like",
    "fd.ops.iota(length)": "arange",
    "x * x": "square",
    "x.ndim": "dim",
}
_SPELLINGS = {name: text for text, names in _BY_SPELLING.items() for name in names.split()}


def no_op(ops: object, name: str) -> AttributeError:
    return AttributeError(f"fd.ops has no op {name!r}{_advice(ops, name)}")


def no_method(value: Any, name: str) -> AttributeError:
    advice = _advice(vars(value).get("ops"), name)
    return AttributeError(f"a recorded {type(value).__name__} has no attribute {name!r}{advice}")


def _advice(ops: object, name: str) -> str:
    if name.startswith("_"):  # a probe of Python's or of a library
        return ""
    known = [each for each in dir(ops) if not each.startswith("_")]
    if name in known:
        return f"; write fd.ops.{name}(x, ...)"
    if name in _SPELLINGS:
        return f"; write {_SPELLINGS[name]}"
    if name.endswith("_"):
        return "; to write in place, use fd.add_output(value, alias_input=x)"
    if near := get_close_matches(name, known, 1, 0.75):
        return f"; the nearest op is fd.ops.{near[0]}"
    return "; dir(fd.ops) lists the ops"


class UncalledShape:
    """`x.shape`, which is a method here and a tuple in torch."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __call__(self) -> Any:
        return self._tensor.ops.shape(self._tensor)

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError("shape: is a method; write x.size(dim), or x.shape() for all sizes")

    def __repr__(self) -> str:
        return "the method x.shape, without its ()"
