"""What a plan depends on in a call's arguments, and the checks of those facts."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from frontend.arguments import INT64, as_number, kind_of_number
from frontend.dtypes import DATA_TYPES, Number, kind_of
from frontend.errors import FusionError
from frontend.ir import UNKNOWN, Input, Node, Shape
from fusion.schedule.layout import VECTOR_BYTES, Strides

Fingerprint = tuple[Any, ...]  # the fields of `TensorFacts`, or a number's type, for each argument
Numbers = tuple[tuple[int, Number], ...]  # scalar inputs, each after its position


class TensorFacts(NamedTuple):
    shape: Shape
    strides: Strides
    dtype: torch.dtype
    device: torch.device
    misalignment: int
    is_conj: bool
    is_neg: bool
    type: type[torch.Tensor]
    is_null: bool = False


Facts = TensorFacts | type


def listed(inputs: Iterable[Any]) -> list[Any]:
    if isinstance(inputs, torch.Tensor):
        raise TypeError("execute: inputs must be a list of tensors and numbers; got one tensor")
    return [*inputs]


def flatten(inputs: Iterable[Any]) -> list[Any]:
    flat: list[Any] = []
    for item in listed(inputs):
        if isinstance(item, (list, tuple)):
            flat.extend(item)
        else:
            flat.append(item)
    return flat


def check_out(out: object) -> None:
    if not isinstance(out, (list, tuple)):
        raise TypeError(f"execute: out must be a list of tensors; got {type(out).__name__}")
    for position, item in enumerate(out):
        if not isinstance(item, torch.Tensor):
            raise TypeError(f"execute: out[{position}] must be a tensor; got {type(item).__name__}")


def fingerprint(arguments: list[Any]) -> Fingerprint:
    """Runs on every call, hence the plain tuples. Turns NumPy numbers into Python's, in place."""
    facts: list[object] = []
    for position, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor):
            try:
                facts.append(
                    (
                        argument.shape,
                        argument.stride(),
                        argument.dtype,
                        argument.device,
                        (address := argument.data_ptr()) % VECTOR_BYTES,
                        argument.is_conj(),
                        argument.is_neg(),
                        type(argument),
                        not address,
                    )
                )
            except RuntimeError as error:
                got = (
                    "a nested one"
                    if argument.is_nested
                    else f"one of layout {argument.layout} ({error})"
                )
                raise FusionError(
                    f"execute: argument {position} must be a dense tensor with memory of its own; "
                    f"got {got}"
                ) from None
            continue
        if type(argument) is not float and not (type(argument) is int and argument in INT64):
            name = f"input {position}, if not a torch.Tensor,"
            arguments[position] = argument = as_number("execute", name, argument)
        facts.append(type(argument))
    return tuple(facts)


def numbers_at(positions: Sequence[int], arguments: Sequence[Any]) -> Numbers:
    """Leaves out what is missing or is a tensor, for `check_inputs` to refuse."""
    return tuple(
        (at, arguments[at])
        for at in positions
        if at < len(arguments) and not isinstance(arguments[at], torch.Tensor)
    )


def facts_of(fingerprint: Fingerprint) -> list[Facts]:
    return [
        TensorFacts(tuple(entry[0]), *entry[1:]) if isinstance(entry, tuple) else entry
        for entry in fingerprint
    ]


def check_inputs(declared: Sequence[Node], given: Sequence[Facts]) -> None:
    if len(given) != len(declared):
        raise FusionError(f"execute: the definition has {len(declared)} inputs; got {len(given)}")
    for position, (node, facts) in enumerate(zip(declared, given, strict=True)):
        if problem := _mismatch(node, facts):
            raise FusionError(f"execute: input {position} {problem}")


def check_tensor(name: str, facts: TensorFacts) -> TensorFacts:
    if facts.dtype not in DATA_TYPES:
        raise FusionError(f"execute: {name} has dtype {facts.dtype}, which is not supported")
    if facts.type.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        kind = facts.type.__name__  # DTensor takes a second to import
        advice = ". Use fusion.execute_with_dtensors(fd, inputs)" if kind == "DTensor" else ""
        raise FusionError(
            f"execute: {name} must be a dense tensor with memory of its own; got a {kind}{advice}"
        )
    if facts.is_null and 0 not in facts.shape and facts.device.type != "meta":
        raise FusionError(
            f"execute: {name} must be a dense tensor with memory of its own; "
            f"got one of shape {list(facts.shape)} whose storage is freed or was never allocated"
        )
    return facts


def _mismatch(node: Node, facts: Facts) -> str:
    assert isinstance(node.op, Input)
    declared = DATA_TYPES[node.dtype].name
    if node.op.form == "scalar":
        if isinstance(facts, TensorFacts):
            return f"is declared a {declared} scalar; got a tensor of shape {list(facts.shape)}"
        if kind_of_number(facts) > kind_of(node.dtype):
            return f"is declared a {declared} scalar; got a {facts.__name__}"
        return ""
    if not isinstance(facts, TensorFacts):
        return f"is declared a tensor; got a number of type {facts.__name__}"
    if facts.dtype != node.dtype:
        return f"is declared {declared} ({node.dtype}); got {facts.dtype}"
    if len(facts.shape) != len(node.shape):
        return f"is declared of rank {len(node.shape)}; got shape {list(facts.shape)}"
    if any(size not in (UNKNOWN, real) for size, real in zip(node.shape, facts.shape, strict=True)):
        return (
            f"is declared of shape {list(node.shape)}; got {list(facts.shape)}. Only -1 takes any "
            "size: declare it with define_tensor, since from_pytorch fixes sizes of 1"
        )
    if node.op.form == "cpu tensor" and facts.device.type not in ("cpu", "meta"):
        return f"is declared is_cpu; got a tensor on {facts.device}"
    return ""
