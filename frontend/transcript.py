"""The calls that made a definition, and where in the user's code each of them stands."""

import inspect
import linecache
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, cast

from frontend.errors import FusionError, extend_message

_OURS = ("frontend.", "fusion.")


class Line(NamedTuple):
    path: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.path, self.number).strip()
        return f'File "{self.path}", line {self.number}' + (f": {text}" if text else "")


@dataclass(eq=False, slots=True)  # a frozen one is slower to make
class Statement:
    method: Callable[..., Any] | str  # of `fd.ops`, or the name of one of `fd`
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]
    result: Any
    line: Line


@dataclass
class Transcript:
    statements: list[Statement] = field(default_factory=list)
    is_inside_an_op: bool = False  # whose own calls of other ops are not the user's

    def add(
        self, method: Callable[..., Any] | str, result: Any, /, *arguments: Any, **keywords: Any
    ) -> None:
        """Lists are copied, since users go on to change them."""
        copies = {name: _copied(value) for name, value in keywords.items()} if keywords else {}
        arguments = tuple(map(_copied, arguments))
        self.statements.append(Statement(method, arguments, copies, _copied(result), _users_line()))


def transcribed[Function: Callable[..., Any]](method: Function) -> Function:
    """An op that writes its calls into the transcript."""

    @wraps(method)
    def call(ops: Any, /, *arguments: Any, **keywords: Any) -> Any:
        transcript = ops._transcript
        if transcript.is_inside_an_op:
            return method(ops, *arguments, **keywords)
        transcript.is_inside_an_op = True
        try:
            result = method(ops, *arguments, **keywords)
        except TypeError as error:
            if str(error).startswith(start := f"{method.__qualname__}() "):
                error.args = (_with_usage(method, str(error).removeprefix(start)),)
            raise
        finally:
            transcript.is_inside_an_op = False
        transcript.add(method, result, *arguments, **keywords)
        return result

    return cast(Function, located(call))


def located[Function: Callable[..., Any]](function: Function) -> Function:
    """Its errors end in the user's line."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (FusionError, TypeError) as error:
            if not str(error).endswith(place := f"  {_users_line()}"):
                extend_message(error, place)
            raise

    return cast(Function, call)


def _with_usage(method: Callable[..., Any], complaint: str) -> str:
    """For arguments that do not fit the signature, where Python names a class of ours."""
    _, *parameters = inspect.signature(method).parameters.values()
    usage = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"{method.__name__}: {complaint}. Write ops.{method.__name__}{usage}"


def _users_line() -> Line:
    frame = sys._getframe(2)  # the caller is ours too
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def _copied(value: Any) -> Any:
    return list(value) if isinstance(value, list) else value
