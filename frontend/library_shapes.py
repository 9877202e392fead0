"""The shapes of the results of the ops that are left to torch, and their rules for sizes."""

from collections.abc import Sequence

from frontend.dtypes import Number
from frontend.errors import FusionError
from frontend.ir import UNKNOWN, Shape
from frontend.shapes import broadcast

RANDOM_STATE = ((2,), ())  # the shapes of attention's seed and offset


def library_shapes(
    op: str, shapes: Sequence[Shape], options: Sequence[Number | None]
) -> Sequence[Shape]:
    def same(rule: str, *parts: Shape) -> Shape:
        """Of equal ranks. What one leaves unknown, another may tell."""
        if any(len(set(sizes) - {UNKNOWN}) > 1 for sizes in zip(*parts, strict=True)):
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise FusionError(f"{op}: {rule} must have equal sizes; got shapes {listed}")
        return tuple(map(max, zip(*parts, strict=True)))

    if op == "matmul":
        a, b = shapes
        same("the inner dimensions", a[-1:], b[-2:][:1])
        return [broadcast(op, [a[:-2], b[:-2]], shapes) + a[-2:-1] + b[1:][-1:]]
    if op == "linear":
        x, weight, *bias = shapes
        same("the last dimensions of arg1 and arg2", x[-1:], weight[-1:])
        return [x[:-1] + same("bias and the first dimension of arg2", weight[:-1], *bias)]
    if op == "grouped_mm":
        a, b, offsets = shapes
        same("the inner dimensions", a[-1:], b[-2:-1])
        stacked = [shape[:1] for shape in (a, b) if len(shape) == 3]
        same("offsets and the first dimension of a 3-d operand", offsets, *stacked)
        return [(*(() if stacked else offsets), a[-2], b[-1])]

    dropout = options[0]
    if dropout is not None and not 0 <= dropout.real < 1:
        raise FusionError(f"{op}: dropout_p must be at least 0 and below 1; got {dropout}")
    query, key, value, *others = shapes
    same("key and value", key, value)
    heads = same("query and key, but for their length,", *(x[:-2] + x[-1:] for x in (query, key)))
    rows = (*heads[:-1], query[-2])
    if op == "sdpfa_fwd":
        scores = (*rows, key[-2])
        for extra in others:
            stretched = tuple(UNKNOWN if size == 1 else size for size in extra)
            same("the scores and a bias or mask, where its size is not 1,", scores, stretched)
        return [rows + heads[-1:], rows, *RANDOM_STATE]
    grad, output, logsumexp, *state = others
    same("query, output and grad_output", query, output, grad)
    same("logsumexp and the rows of query", rows, logsumexp)
    same(f"philox_seed and {list(RANDOM_STATE[0])}", state[0], RANDOM_STATE[0])
    return [query, key, value]
