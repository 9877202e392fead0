"""The exceptions that a broken rule raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class FusionError(RuntimeError):
    """A definition or a call breaks a rule."""

    statement: int | None = None  # of the definition, if a call broke the rule of that one's op


class DimensionError(FusionError, IndexError):
    """A dimension or an index is out of range, or a dimension is empty where one must not be."""


class InternalError(FusionError):
    """A fault of the compiler, and not of the call. The message has a script that repeats it."""


@contextmanager
def blaming(statement: int | None) -> Iterator[None]:
    """Equal definitions share their graph, so an error names a statement and not yet a line."""
    try:
        yield
    except FusionError as error:
        error.statement = statement
        raise


def extend_message(error: Exception, text: str) -> None:
    error.args = (f"{error}\n{text}",)


def rename_call(error: Exception, name: str) -> None:
    """For the calls that pass through the checks of `execute`."""
    if (message := str(error)).startswith("execute:"):
        error.args = (name + message.removeprefix("execute"),)
