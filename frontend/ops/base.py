"""What every op does first and last: take in users' values, and hand new ones out."""

import math
from typing import TYPE_CHECKING, cast

import torch

from frontend.arguments import NumberLike, as_number, kind_of_number
from frontend.builder import Builder
from frontend.dtypes import DATA_TYPES, REAL, WIDEST, Kind, kind_of, optional_dtype
from frontend.errors import FusionError
from frontend.ir import Constant, Node
from frontend.sized import SizedBuilder
from frontend.transcript import Transcript, located
from frontend.values import TensorView, Val

if TYPE_CHECKING:
    from frontend.ops import Ops

TAKE_UINT64 = ("add_output", "set", "size", "shape", "sdpfa_bwd")
MAX_STATEMENTS = 50_000
MAX_RANK = 64  # as in NumPy, and in most ops of torch


class OpFamily:
    def __init__(self) -> None:
        self._is_recording = False
        self._transcript = Transcript()
        self._overwrites: dict[int, Val] = {}  # by input position
        self._draws = 0
        self._last_dropout: Node | None = None  # a result of the latest attention that may draw

    def _builder(self, op: str) -> Builder:
        if not self._is_recording:
            raise FusionError(f"{op}: a definition records only inside its `with` block")
        self._check_room(op, 1)
        return SizedBuilder(op, len(self._transcript.statements))

    def _check_room(self, op: str, count: int) -> None:
        if (total := len(self._transcript.statements) + count) > MAX_STATEMENTS:
            raise FusionError(
                f"{op}: a definition has at most {MAX_STATEMENTS:,} ops, inputs and outputs; "
                f"this makes {total:,}. Split it"
            )

    def _value(self, op: str, operand: object, name: str = "each operand") -> Val:
        """A value of this definition; a Python number becomes a constant."""
        if isinstance(operand, Val):
            if operand.ops is not self:
                raise FusionError(f"{op}: {operand!r} belongs to another FusionDefinition")
            if operand.node.dtype == torch.uint64 and op not in TAKE_UINT64:
                raise FusionError(f"{op}: UInt64 only carries the random state of attention")
            return operand
        if not isinstance(operand, NumberLike):
            raise TypeError(
                f"{op}: {name} must be a value of this definition or a number; "
                f"got {_described(operand)}"
            )
        number = as_number(op, name, operand)
        return self._scalar(Builder(op).constant(number, WIDEST[kind_of_number(type(number))]))

    def _tensor_node(self, op: str, operand: object, name: str = "arg") -> Node:
        if not isinstance(operand, TensorView):
            got = _described(operand)
            raise TypeError(f"{op}: {name} must be a tensor of this definition; got {got}")
        return self._value(op, operand).node

    def _scalar_node(self, op: str, name: str, operand: object) -> Node:
        value = self._value(op, operand, name)
        if value.is_tensor():
            raise TypeError(f"{op}: {name} must be a scalar or a number; got {value!r}")
        return value.node

    def _sizes(self, op: str, name: str, entries: object) -> list[Node]:
        """A list of numbers and scalars, mixed freely."""
        if not isinstance(entries, list | tuple):
            raise TypeError(
                f"{op}: {name} must be a list or tuple of ints and scalars; got {entries!r}"
            )
        nodes = [self._scalar_node(op, f"each entry of {name}", entry) for entry in entries]
        for node in nodes:
            check_real(op, node)
        return nodes

    def _int_scalar(self, op: str, name: str, operand: object) -> Node:
        node = self._scalar_node(op, name, operand)
        if kind_of(node.dtype) is not Kind.INT:
            raise FusionError(f"{op}: {name} must be an int; got {DATA_TYPES[node.dtype].name}")
        return node

    def _real_scalar(self, op: str, name: str, operand: object) -> Node:
        node = self._scalar_node(op, name, operand)
        check_real(op, node)
        return node

    @located
    def _constant(self, op: str, value: object, dtype: object) -> Val:
        build, node = self._builder(op), self._value(op, as_number(op, "value", value)).node
        constant = self._scalar(build.cast(node, optional_dtype(op, dtype) or node.dtype))
        assert isinstance(constant.node.op, Constant)
        if (chosen := constant.node.dtype) not in WIDEST.values():  # or a number stands for it
            self._transcript.add("define_scalar", constant, constant.node.op.value, dtype=chosen)
        return constant

    def _overwrite(self, op: str, name: str, position: int, value: Val) -> None:
        if position in self._overwrites:
            raise FusionError(
                f"{op}: an input is overwritten at most once; {name} (input {position}) already is"
            )
        self._overwrites[position] = value

    def _scalar(self, node: Node) -> Val:
        return Val(cast("Ops", self), node)

    def _tensor(self, node: Node) -> TensorView:
        if len(node.shape) > MAX_RANK:
            raise FusionError(
                f"{node.origin}: a tensor has at most {MAX_RANK} dimensions; got {len(node.shape)}"
            )
        return TensorView(cast("Ops", self), node)


def _described(operand: object) -> str:
    name = repr(operand) if isinstance(operand, Val) else type(operand).__name__
    if isinstance(operand, torch.Tensor):
        return f"{name}. Declare it with fd.from_pytorch, and pass it to execute"
    if fields := getattr(operand, "_fields", ()):
        return f"{name}. Take its {' or '.join(f'.{field}' for field in fields)}"
    return name


def check_kind(op: str, kind: Kind, accepts: frozenset[Kind], *operands: Node) -> None:
    if kind not in accepts:
        kinds = " or ".join(str(accepted) for accepted in sorted(accepts))
        got = " and ".join(DATA_TYPES[operand.dtype].name for operand in operands)
        raise FusionError(f"{op}: takes {kinds} values; got {got}")


def check_one_dtype(op: str, **operands: Node) -> None:
    if len({node.dtype for node in operands.values()}) > 1:
        got = " and ".join(DATA_TYPES[node.dtype].name for node in operands.values())
        raise FusionError(f"{op}: {' and '.join(operands)} must have one dtype; got {got}")


def check_rank(op: str, name: str, node: Node, least: int, most: float | None = None) -> None:
    """Exactly `least`, unless `most` is given."""
    if not least <= len(node.shape) <= (least if most is None else most):
        rule = "" if most is None else " or more" if most == math.inf else f" to {most}"
        raise FusionError(
            f"{op}: {name} must have rank {least}{rule}; got shape {list(node.shape)}"
        )


def check_real(op: str, operand: Node) -> None:
    check_kind(op, kind_of(operand.dtype), REAL, operand)
