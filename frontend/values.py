"""The symbolic values that users hold, and Python's operators on them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self, cast, overload

import numpy as np
import torch

from frontend.arguments import NumberLike
from frontend.dtypes import DATA_TYPES, DataType
from frontend.errors import FusionError
from frontend.habits import UncalledShape, no_method
from frontend.ir import Constant, Node, Size
from frontend.printer import format_type
from frontend.transcript import located

if TYPE_CHECKING:
    from frontend.ops import Ops


class _OnScalar(Protocol):
    @overload
    def __call__(self, other: "TensorView", /) -> "TensorView": ...
    @overload
    def __call__(self, other: "Operand", /) -> "Val": ...


class _Operator(Protocol):
    """For type checkers: a tensor on either side gives a tensor."""

    @overload
    def __get__(self, value: "TensorView", owner: type) -> Callable[["Operand"], "TensorView"]: ...
    @overload
    def __get__(self, value: "Val", owner: type) -> _OnScalar: ...


def _operator(name: str, reflected: bool = False) -> _Operator:
    @located
    def apply(self: "Val", other: Any) -> Any:
        # Arrays go on to be refused by the op: left to Python, `==` would answer False.
        if not isinstance(other, Val | NumberLike | torch.Tensor | np.ndarray | list | tuple):
            return NotImplemented
        return getattr(self.ops, name)(*((other, self) if reflected else (self, other)))

    return cast(_Operator, apply)


def _operators(name: str) -> tuple[_Operator, _Operator]:
    return _operator(name), _operator(name, reflected=True)


class Val:
    """A tensor or a scalar of one definition."""

    __array_ufunc__ = None  # NumPy numbers on the left defer to our operators

    def __init__(self, ops: "Ops", node: Node) -> None:
        self.ops = ops
        self.node = node

    def dtype(self) -> DataType:
        return DataType.Index if isinstance(self.node.op, Size) else DATA_TYPES[self.node.dtype]

    def is_tensor(self) -> bool:
        return isinstance(self, TensorView)

    def is_symbolic(self) -> bool:
        return self.is_tensor() or not isinstance(self.node.op, Constant)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({format_type(self.node)})"

    @located
    def __bool__(self) -> bool:
        raise FusionError(
            f"bool: {self!r} has no value while recording; choose between values with ops.where"
        )

    def __deepcopy__(self, memo: object = None) -> Self:
        return self

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Subclasses of a definition keep values in attributes. Past its block they have no use."""
        return type(None), ()

    if not TYPE_CHECKING:  # which would then let every name pass

        def __getattr__(self, name: str) -> Any:
            raise no_method(self, name)

    __hash__ = object.__hash__

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("_slash")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __eq__ = _operator("eq")  # type: ignore[assignment]
    __ne__ = _operator("ne")  # type: ignore[assignment]
    __lt__ = _operator("lt")
    __le__ = _operator("le")
    __gt__ = _operator("gt")
    __ge__ = _operator("ge")

    def __neg__(self) -> Self:
        return cast(Self, self.ops.neg(self))

    def __abs__(self) -> Self:
        return cast(Self, self.ops.abs(self))

    def __invert__(self) -> Self:
        return cast(Self, self.ops.bitwise_not(self))


class TensorView(Val):
    """A tensor. Its rank and dtype are known while recording; its sizes need not be."""

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    def size(self, dim: int) -> Val:
        return self.ops.size(self, dim)

    def shape(self) -> list[Val]:
        return self.ops.shape(self)

    if not TYPE_CHECKING:
        shape = property(UncalledShape, doc="`shape()` gives the size of each dimension.")

    __matmul__, __rmatmul__ = _operators("matmul")

    @located
    def __getitem__(self, key: object) -> "TensorView":
        """By ints, scalars, slices, `None` and `...`, as in torch."""
        return self.ops._subscript(self, key)

    __iter__ = None  # or Python would index it without end


class IndexTensor(TensorView):
    """A tensor of counts. Like a size, it is an Int that calls itself an Index."""

    def dtype(self) -> DataType:
        return DataType.Index


Operand = Val | NumberLike
ShapeLike = Sequence[Operand]
