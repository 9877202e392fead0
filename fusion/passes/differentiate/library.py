"""The rules of matrix products and attention. Their backward products are left to torch too."""

import math
from dataclasses import replace

import torch

from frontend.formula import Formula
from frontend.ir import Combine, LibraryCall, Node, Shape
from frontend.library_shapes import RANDOM_STATE, library_shapes
from fusion.passes.differentiate.errors import no_rule
from fusion.passes.differentiate.tape import Tape
from fusion.passes.order.rows import positions


def through_library(build: Tape, g: Node, node: Node, at: int) -> Node:
    """It may have dims that the operand broadcast along."""
    assert isinstance(node.op, LibraryCall)
    name = node.op.name
    if name == "linear" and at == 2:
        return g
    if name == "sdpfa_fwd":
        return _through_attention(build, g, node, at)
    g = build.cast(g, node.dtype)
    if name == "grouped_mm":
        return _through_groups(build, g, node, at)
    if name == "matmul":
        return _through_matmul(build, g, *node.operands, at=at)
    if name != "linear":
        raise no_rule(node, "it has no derivative here")
    x, weight = node.operands[:2]
    if at == 0 or len(weight.shape) == 1:
        return _through_matmul(build, g, x, _transposed(build, weight), at=at)
    return _product(build, _transposed(build, _rows(build, g)), _conj(build, _rows(build, x)))


def _through_matmul(build: Tape, g: Node, a: Node, b: Node, *, at: int) -> Node:
    given = (a, b)[at].shape
    if len(b.shape) == 1:
        b, g = build.unsqueeze(b, [1]), build.unsqueeze(g, [len(g.shape)])
    if len(a.shape) == 1:
        a, g = build.unsqueeze(a, [0]), build.unsqueeze(g, [len(g.shape) - 1])
    if at == 0:
        return _product(build, g, _adjoint(build, b))
    if len(b.shape) == 2:  # the product also sums over the batch
        a, g = _rows(build, a), _rows(build, g)
    result = _product(build, _adjoint(build, a), g)
    return build.reshape(result, given) if len(given) == 1 else result


def _through_groups(build: Tape, g: Node, node: Node, at: int) -> Node:
    a, b, ends = node.operands
    pair = (g, _transposed(build, b)) if at == 0 else (_transposed(build, a), g)
    result = _call(build, LibraryCall("grouped_mm"), (*pair, ends), g.dtype)
    if len(result.shape) == 3:
        return result
    # Torch leaves what lies past the last group unwritten.
    places = positions(build, result.shape, (len(pair[0].shape) - 2,))
    end = build.cast(build.reduce("maximum", ends, (0,), allow_empty=True), places.dtype)
    return build.map("where", build.compare("lt", places, end), result, 0)


def _through_attention(build: Tape, g: Node, node: Node, at: int) -> Node:
    op = node.op
    assert isinstance(op, LibraryCall)
    query, key, value, *masks = node.operands[: len(node.operands) - op.waits]
    dropout, _, scale = op.options
    if op.result == 1 and (masks or at == 2):  # with masks the logsumexp is always 0
        return build.zeros(g.dtype, node.operands[at].shape)
    if op.result == 0 and not masks:
        results = [
            build.node(replace(op, result=result, like=None), node.operands, dtype, shape)
            for result, (dtype, shape) in enumerate(_state_of(query), start=1)
        ]
        given = (
            query,
            key,
            value,
            build.cast(g, node.dtype),
            node,
            *map(build.in_forward, results),
        )
        call = LibraryCall("sdpfa_bwd", op.options, result=at, like=at)
        return _call(build, call, given, node.dtype)
    if masks and dropout:
        why = f"torch keeps no random state beside a bias or a mask; got dropout_p={dropout}"
        raise no_rule(node, why)
    query, key, value = (build.widen(x) for x in (query, key, value))
    shares, g = _shares(build, query, key, masks, op), build.cast(g, query.dtype)
    if at == 2:
        return _product(build, _transposed(build, shares.node), g)
    if op.result == 1:
        scores = shares * Formula(build, build.unsqueeze(g, [len(g.shape)]))
    else:
        pulls = shares * Formula(build, _product(build, g, _transposed(build, value)))
        scores = pulls - shares * _over_keys(build, "add", pulls)
    if at == 3:
        return scores.node
    scaled = (scores * scale.real).node
    return _product(build, *((scaled, key) if at == 0 else (_transposed(build, scaled), query)))


def _state_of(query: Node) -> list[tuple[torch.dtype, Shape]]:
    return [(torch.float32, query.shape[:-1]), *((torch.uint64, x) for x in RANDOM_STATE)]


def _shares(build: Tape, query: Node, key: Node, masks: list[Node], op: LibraryCall) -> Formula:
    """The softmax of the scores. A query that sees no key has zeros."""
    _, is_causal, scale = op.options
    scores = Formula(build, _product(build, query, _transposed(build, key))) * scale.real
    for mask in masks:
        given = Formula(build, mask if mask.dtype == torch.bool else build.widen(mask))
        scores = given.choose(scores, -math.inf) if mask.dtype == torch.bool else scores + given
    if is_causal:  # the last query sees the last key
        rows, columns = shape = scores.node.shape[-2:]
        row, column = (Formula(build, positions(build, shape, (dim,))) for dim in (0, 1))
        shift = Formula(build, build.count(columns - rows, row.node.dtype))
        scores = (column <= row + shift).choose(scores, -math.inf)
    peak = _over_keys(build, "maximum", scores)
    powers = (scores - peak).map("exp")
    return peak.equals(-math.inf).choose(0, powers / _over_keys(build, "add", powers))


def _over_keys(build: Tape, combine: Combine, x: Formula) -> Formula:
    return Formula(build, build.reduce(combine, x.node, (len(x.node.shape) - 1,)))


def _call(build: Tape, call: LibraryCall, operands: tuple[Node, ...], dtype: torch.dtype) -> Node:
    shapes = library_shapes(call.name, [x.shape for x in operands], call.options)
    return build.node(call, operands, dtype, shapes[call.result])


def _product(build: Tape, a: Node, b: Node) -> Node:
    return _call(build, LibraryCall("matmul"), (a, b), a.dtype)


def _rows(build: Tape, x: Node) -> Node:
    return build.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _transposed(build: Tape, x: Node) -> Node:
    *batch, rows, columns = range(max(len(x.shape), 2))
    return build.permute(x, (*batch, columns, rows)) if len(x.shape) > 1 else x


def _conj(build: Tape, x: Node) -> Node:
    return build.map("conj", x) if x.dtype.is_complex else x


def _adjoint(build: Tape, x: Node) -> Node:
    return _transposed(build, _conj(build, x))
