"""The spellings of nvFuser's older frontend. Each turns into a call of today's, and ends here."""

import threading
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, overload

from frontend.arguments import NumberLike, as_int
from frontend.descriptor import checked_strides, contiguity_of
from frontend.dtypes import DataType
from frontend.errors import FusionError
from frontend.ops import Ops
from frontend.recorder import DTypeLike, Recorder
from frontend.transcript import located
from frontend.values import Operand, ShapeLike, TensorView, Val

Tensor, Scalar, Vector = TensorView, Val, list

_KEYWORDS = {
    "gather": {"arg1": "arg"},
    "take_along_axis": {"arg1": "arg"},
    "triu": {"input": "arg"},
    "sdpfa_bwd": {"log_sumexp": "logsumexp"},
}


class OlderOps(Ops):
    """The ops of one definition."""

    @located
    def at(self, arg: ShapeLike, index: int) -> Val:
        """One element of a vector."""
        if not isinstance(arg, list | tuple):
            raise TypeError(f"at: arg must be a vector, a list or a tuple; got {arg!r}")
        if not -len(arg) <= as_int("at", "index", index) < len(arg):
            raise FusionError(f"at: index {index} is out of range for a vector of {len(arg)}")
        entry = arg[index]
        return entry if isinstance(entry, Val) else self._constant("at", entry, None)

    @located
    def tensor_sizes(self, arg: TensorView) -> list[Val]:
        """`shape`."""
        return self.shape(arg)

    @overload
    def add_alpha(self, a: TensorView, b: Operand, /, alpha: Operand) -> TensorView: ...

    @overload
    def add_alpha(self, a: Operand, b: Operand, /, alpha: Operand) -> Val: ...

    @located
    def add_alpha(self, a: Operand, b: Operand, /, alpha: Operand) -> Val:
        """`a + alpha*b`."""
        return self.add(a, b, alpha=alpha)

    @overload
    def sub_alpha(self, a: TensorView, b: Operand, /, alpha: Operand) -> TensorView: ...

    @overload
    def sub_alpha(self, a: Operand, b: Operand, /, alpha: Operand) -> Val: ...

    @located
    def sub_alpha(self, a: Operand, b: Operand, /, alpha: Operand) -> Val:
        """`a - alpha*b`."""
        return self.sub(a, b, alpha=alpha)


def _with_old_keywords(method: Callable[..., Any], renamed: dict[str, str]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for old, new in renamed.items():
            if old in keywords and new not in keywords:
                keywords[new] = keywords.pop(old)
        return method(*arguments, **keywords)

    return call


@wraps(Ops.sdpfa_fwd)
def _attention(ops: Ops, *arguments: Any, **keywords: Any) -> Any:
    """It had no bias and no mask before its three scalars."""
    scalars = arguments[3:]
    is_old = not any(isinstance(each, TensorView) for each in scalars[:2])
    # Two Nones before a keyword that would repeat them are today's absent bias and mask.
    repeats = keywords.keys() & ("dropout_p", "is_causal", "scale")[: len(scalars)]
    if 0 < len(scalars) <= 3 and is_old and not repeats and "mask" not in keywords:
        arguments = (*arguments[:3], None, None, *scalars)
    return Ops.sdpfa_fwd(ops, *arguments, **keywords)


_REPLACED = {name: _with_old_keywords(getattr(Ops, name), old) for name, old in _KEYWORDS.items()}
for _name, _method in {**_REPLACED, "sdpfa_fwd": _attention}.items():
    setattr(OlderOps, _name, _method)


class OlderRecorder(Recorder):
    ops: OlderOps
    _recording = threading.RLock()  # several threads may make the first call

    def __init__(self) -> None:
        super().__init__(OlderOps())

    def __repr__(self) -> str:
        self._record_definition()
        return super().__repr__()

    def definition(self) -> None:
        """A subclass may record here, in place of a `with` block."""

    def define_constant(self, value: NumberLike, dtype: DTypeLike | None = None) -> Val:
        """`define_scalar` with a value."""
        return self.ops._constant("define_constant", value, dtype)

    @overload
    def define_vector(self, size: int) -> list[Val]: ...

    @overload
    def define_vector(self, values: ShapeLike, dtype: DTypeLike = ...) -> list[Operand]: ...

    @located  # type: ignore[misc]
    def define_vector(
        self, size: Any = None, dtype: DTypeLike = DataType.Int, *, values: Any = None
    ) -> list[Any]:
        """Declare `size` Int scalar inputs. A list of ints and scalars is a shape, and no input."""
        entries = size if values is None else values
        if not isinstance(entries, list | tuple):
            return super().define_vector(entries)
        self.ops._sizes("define_vector", "values", entries)
        for entry in entries:
            if not isinstance(entry, Val) and as_int("define_vector", "each value", entry) < -1:
                raise FusionError(f"define_vector: each value must be -1 or more; got {entry}")
        return list(entries)

    @located
    def add_output(
        self,
        output: Operand,
        alias_input: TensorView | Sequence[int] | None = None,
        *,
        stride_order: Sequence[int] | None = None,
    ) -> None:
        """Return `output` from `execute` or, with `alias_input`, write it into that input.

        A list in second place is `stride_order`: the output is that of `ops.stride_order`.
        """
        target: Any = alias_input
        if isinstance(target, list | tuple) and stride_order is None:
            target, stride_order = None, target
        if stride_order is not None:
            if target is not None:
                raise TypeError("add_output: takes alias_input or stride_order, not both")
            output = self.ops.stride_order(output, stride_order)  # type: ignore[arg-type]
        super().add_output(output, target)

    def _record_definition(self) -> None:
        if type(self).definition is not OlderRecorder.definition:
            with self._recording:
                if not self._was_entered:
                    with self:
                        self.definition()


def compute_contiguity(sizes: Sequence[int], strides: Sequence[int]) -> list[bool | None]:
    """The flags of `compute_tensor_descriptor`, with the dims taken in row-major order."""
    sizes, strides = checked_strides("compute_contiguity", sizes, strides)
    return contiguity_of(sizes, strides, range(len(sizes)))
