"""`x[...]`, as calls of other ops, which are what `repr` then shows."""

from typing import Any

from frontend.arguments import as_int
from frontend.errors import DimensionError
from frontend.ir import Constant
from frontend.ops.base import OpFamily
from frontend.values import Operand, TensorView, Val

OP = "[]"
WHOLE = slice(None)


class SubscriptOps(OpFamily):
    def _subscript(self, arg: TensorView, key: object) -> TensorView:
        self._builder(OP)
        entries, ops = _spelled_out(key if isinstance(key, tuple) else (key,), arg.ndim), arg.ops
        by_dim = [entry for entry in entries if entry is not None]
        spans = [entry if isinstance(entry, slice) else WHOLE for entry in by_dim]
        if any(part is not None for x in spans for part in (x.start, x.stop, x.step)):
            bounds = [self._bounds(arg, dim, span) for dim, span in enumerate(spans)]
            arg = ops.slice(arg, *zip(*bounds, strict=True))  # type: ignore[arg-type]
        for dim, entry in reversed([*enumerate(by_dim)]):
            if not isinstance(entry, slice):
                arg = ops.select(arg, self._position(entry), dim)
        is_new = [entry is None for entry in entries if isinstance(entry, slice | None)]
        return ops.broadcast(arg, is_new) if any(is_new) else arg

    def _bounds(self, arg: TensorView, dim: int, span: slice) -> tuple[Operand, Operand, Operand]:
        """`slice` refuses constant bounds that are negative or out of order."""

        def from_the_start(bound: object) -> Operand:
            at = self._position(bound)
            return arg.ops.maximum(arg.size(dim) + at, 0) if isinstance(at, int) and at < 0 else at

        start = 0 if span.start is None else from_the_start(span.start)
        end = arg.size(dim) if span.stop is None else from_the_start(span.stop)
        if isinstance(start, int) and isinstance(end, int):
            end = max(start, end)
        return start, end, 1 if span.step is None else self._position(span.step)

    def _position(self, entry: object) -> int | Val:
        if isinstance(entry, TensorView | list):
            raise TypeError(
                f"{OP}: takes ints, scalars, slices, None and ...; got {entry!r}. "
                "For indices use ops.index_select or ops.gather, and for a mask ops.where"
            )
        if not isinstance(entry, Val):
            return as_int(OP, "each index and bound", entry)
        op = self._int_scalar(OP, "each index and bound", entry).op
        return int(op.value.real) if isinstance(op, Constant) else entry


def _spelled_out(key: tuple[Any, ...], rank: int) -> list[Any]:
    """With an entry for every dim, and no `...`."""
    count = sum(entry is not None and entry is not ... for entry in key)
    gaps = [at for at, entry in enumerate(key) if entry is ...]
    if count > rank or len(gaps) > 1:
        raise DimensionError(
            f"{OP}: a tensor of rank {rank} takes up to {rank} indices and one ...; "
            f"got {count} and {len(gaps)}"
        )
    at = gaps[0] if gaps else len(key)
    return [*key[:at], *[WHOLE] * (rank - count), *key[at + 1 :]]
