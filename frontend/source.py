"""A definition as the Python function that records it again."""

import inspect
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import torch

from frontend.arguments import listed_dims
from frontend.dtypes import DATA_TYPES, DataType
from frontend.ir import Constant
from frontend.transcript import Statement
from frontend.values import TensorView, Val

FUNCTION = "nvfuser_fusion"


def format_definition(statements: Sequence[Statement]) -> str:
    lines = list(map(_Names().format, statements))
    body = "".join(f"    {line}\n" for line in lines or ["pass"])
    return f"def {FUNCTION}(fd : FusionDefinition) -> None :\n{body}"


def literal(value: Any) -> str:
    """Text that evaluates to `value`, bit for bit, with only `DataType` in scope."""
    match value.item() if isinstance(value, np.generic) else value:
        case bool(flag):
            return str(flag)
        case int(whole):
            return str(int(whole))
        case float(number) if not math.isfinite(number):
            return f'float("{"-" * (math.copysign(1, number) < 0)}{abs(number)}")'
        case float(number):
            return short if float(short := f"{number:#.6g}") == number else repr(float(number))
        case complex() as pair:
            return f"complex({literal(pair.real)}, {literal(pair.imag)})"
        case torch.dtype() as dtype:
            return str(DATA_TYPES[dtype])
        case str(text):
            return repr(str(text))
    assert value is None or isinstance(value, DataType), f"{value!r} has no literal"
    return str(value)


class _Names:
    def __init__(self) -> None:
        self._names: dict[Val, str] = {}
        self._counts: Counter[str] = Counter()

    def format(self, statement: Statement) -> str:
        result, method = statement.result, statement.method
        if isinstance(method, str):
            callee, operands, keywords = method, statement.arguments, statement.keywords
        else:
            callee, (operands, keywords) = f"ops.{method.__name__}", self._arguments(statement)
        texts = [*map(self._text, operands)]
        texts += [f"{name}={self._text(value)}" for name, value in keywords.items()]
        call = f"fd.{callee}({', '.join(texts)})"
        if result is None:
            return call
        results = result if isinstance(result, tuple) else [result]
        return f"{', '.join(map(self._new, results))} = {call}"

    def _arguments(self, statement: Statement) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Operands by position, then by keyword all else that differs from its default."""
        assert callable(statement.method)
        signature = inspect.signature(statement.method)
        _, *parameters = signature.parameters.values()
        given = signature.bind(None, *statement.arguments, **statement.keywords).arguments
        if statement.method.__name__ in ("sum", "prod", "min", "max"):
            given = _of_a_reduction(statement.method.__name__, given, statement.result)
        operands: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter in (each for each in parameters if each.name in given):
            value = given[parameter.name]
            value = (
                bool(value)
                if isinstance(parameter.default, bool) and not isinstance(value, Val)
                else value
            )
            if parameter.default is not parameter.empty:
                if self._text(value) != self._text(parameter.default):
                    keywords[parameter.name] = value
            elif not keywords and {Val, TensorView} & {
                parameter.annotation,
                *get_args(parameter.annotation),
            }:
                operands.append(value)
            else:
                keywords[parameter.name] = value
        return tuple(operands), keywords

    def _text(self, value: Any) -> str:
        if isinstance(value, Val):
            if isinstance(value.node.op, Constant) and value not in self._names:
                return literal(value.node.op.value)
            return self._names[value]
        if isinstance(value, list | tuple | range):
            return f"[{', '.join(map(self._text, value))}]"
        return literal(value)

    def _new(self, value: Val) -> str:
        stem = "tv" if value.is_tensor() else "c"
        self._names[value] = f"{stem}{self._counts[stem]}"
        self._counts[stem] += 1
        return self._names[value]


def _of_a_reduction(op: str, given: dict[str, Any], result: Val) -> dict[str, Any]:
    """Its several forms print as one, with dims from 0 and the dtype of a sum or a product."""
    rank = given["arg"].ndim
    named = (given.get(name) for name in ("dims", "dim"))
    dims = next((x for x in named if not isinstance(x, DataType | torch.dtype | None)), range(rank))
    return {
        "arg": given["arg"],
        "dims": [dim % rank for dim in listed_dims(op, dims)] if rank else None,
        "keepdim": given.get("keepdim", False),
        "dtype": result.node.dtype if op in ("sum", "prod") else DataType.Null,
    }
