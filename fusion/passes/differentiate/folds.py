"""The rules of reductions, scans and order statistics."""

from dataclasses import replace

import torch

from frontend.formula import Formula
from frontend.ir import Dims, Fold, Locate, Median, Node, Quantile, Reduce, Scan
from frontend.shapes import broadcast
from fusion.passes.differentiate.algebra import Gradient
from fusion.passes.differentiate.moves import added_at
from fusion.passes.differentiate.tape import Tape
from fusion.passes.order.rows import positions


def through_fold(g: Gradient, node: Node) -> Gradient:
    assert isinstance(node.op, Fold)
    build, dims, operand = g.build, node.op.dims, node.operands[0]
    g = replace(g, shape=broadcast(node.origin, [node.shape, operand.shape]))
    x, y = (Formula(build, build.widen(each)) for each in (operand, node))
    match node.op:
        case Reduce(combine="add"):
            return g
        case Reduce(combine="mul"):
            return g * _product_of_others(build, x, y, dims)
        case Reduce():
            return _per_tie(g, x.equals(y), dims) * x.equals(y)
        case Median(allow_empty=True):  # of all elements, which returns no index
            return _per_tie(g, x.matches(y), dims).where(x.matches(y))
        case Quantile():
            return _through_quantile(g, node)
    found = build.in_forward(build.apply(Locate(dims), operand, node, dtype=torch.int64))
    return g.where(_is_at(build, operand, dims, found))


def through_scan(g: Gradient, node: Node) -> Gradient:
    assert isinstance(node.op, Scan)
    build, dim = g.build, node.op.dim
    x, y = Formula(build, node.operands[0]), Formula(build, node)
    if node.op.combine == "add":
        return _sums_from_the_end(g, dim)
    if node.op.combine == "mul":
        # The first zero is a factor of all that follows, and the later elements have no effect.
        zeros = Formula(build, build.scan("add", _flags(build, x.equals(0)), dim))
        is_first = x.equals(0) & zeros.equals(1)
        skipping = Formula(build, build.scan("mul", is_first.choose(1, x).node, dim))
        before = (_sums_from_the_end(g * y, dim) / x).where(zeros.equals(0))
        return before + _sums_from_the_end(g * skipping, dim).where(is_first)
    # As in torch, the latest of equal elements is the extreme.
    own = x.matches(y).choose(Formula(build, positions(build, node.shape, (dim,))), 0)
    places = build.expand(build.scan("maximum", own.node, dim), node.shape)
    places = build.cast(places, torch.int64)
    return Gradient.of(build, added_at(build, g.dense(), places, dim, node.shape))


def _flags(build: Tape, condition: Formula) -> Node:
    return build.cast(condition.node, torch.int32)


def _per_tie(g: Gradient, is_tied: Formula, dims: Dims) -> Gradient:
    return g / g.build.reduce("add", g.build.cast(is_tied.node, torch.int64), dims)


def _product_of_others(build: Tape, x: Formula, y: Formula, dims: Dims) -> Formula:
    is_zero = x.equals(0)
    zeros = Formula(build, build.reduce("add", _flags(build, is_zero), dims))
    rest = Formula(build, build.reduce("mul", is_zero.choose(1, x).node, dims))
    return is_zero.choose(zeros.equals(1).choose(rest, 0), y / x)


def _is_at(build: Tape, x: Node, dims: Dims, place: Node) -> Node:
    own = positions(build, x.shape, dims)
    return build.compare("eq", own, build.cast(place, own.dtype))


def _through_quantile(g: Gradient, node: Node) -> Gradient:
    """Each of the two values sends its share to the first element that equals it."""
    op, build, (x, fractions) = node.op, g.build, node.operands
    assert isinstance(op, Quantile)

    def to_first(share: Gradient, value: Node) -> Gradient:
        own = Formula(build, positions(build, x.shape, op.dims))
        is_equal = Formula(build, build.cast(x, node.dtype)).matches(Formula(build, value))
        found = is_equal.choose(own, torch.iinfo(own.node.dtype).max).node
        first = build.in_forward(build.reduce("minimum", found, op.dims))
        return share.where(_is_at(build, x, op.dims, first))

    if op.interpolation not in ("linear", "midpoint"):
        return to_first(g, node)
    low, high = _neighbours(build, node)
    if op.interpolation == "midpoint":
        return to_first(g * 0.5, low) + to_first(g * 0.5, high)
    last = build.count(node.fold_length - 1, fractions.dtype)
    place = Formula(build, build.map("mul", fractions, last))
    weight = place - place.map("floor")
    return to_first(g * (1 - weight), low) + to_first(g * weight, high)


def through_fractions(g: Gradient, node: Node) -> Gradient:
    """To a quantile's `q`. Only a linear one moves with it, and none of a row with a NaN."""
    assert isinstance(node.op, Quantile)
    build, fractions = g.build, node.operands[1]
    if node.op.interpolation != "linear":
        return Gradient(build, fractions.dtype, fractions.shape)
    low, high = (Formula(build, each) for each in _neighbours(build, node))
    slope = (high - low) * Formula(build, build.count(node.fold_length - 1, node.dtype))
    pull = (g * slope).where(low.equals(low))
    return Gradient.of(build, build.cast(pull.dense(), fractions.dtype))


def _neighbours(build: Tape, quantile: Node) -> list[Node]:
    op = quantile.op
    assert isinstance(op, Quantile)
    return [
        build.apply(replace(op, interpolation=how), *quantile.operands, dtype=quantile.dtype)
        for how in ("lower", "higher")
    ]


def _sums_from_the_end(g: Gradient, dim: int) -> Gradient:
    build = g.build
    return Gradient.of(
        build, build.flip(build.scan("add", build.flip(g.dense(), (dim,)), dim), (dim,))
    )
