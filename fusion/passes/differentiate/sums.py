"""Sums a gradient over the dims that its value was broadcast along, with as few folds as it can.

Factors that are constant along those dims leave the sum, so that it does not wait for the folds
which made them. What remains may be a sum that the forward pass knows.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from frontend.ir import Constant, Dims, Map, Node, Parameter, Reduce, Shape, walk
from frontend.scalars import value_of
from fusion.passes.differentiate.algebra import Factor, Gradient, Term, with_factors
from fusion.passes.differentiate.tape import Tape


def summed_to(gradient: Gradient, shape: Shape) -> Gradient:
    build, terms = gradient.build, []
    if not _dims_to_sum(gradient, shape):
        return replace(gradient, shape=shape)
    for operand, dims, outer in _sums(gradient, shape):
        total = [Factor(build.reduce("add", operand, dims))] if operand else []
        terms.append(with_factors(build, Term(outer.coefficient, ()), [*total, *outer.factors]))
    return replace(gradient, shape=shape).having(terms)


def count_new_sums(gradient: Gradient, shape: Shape) -> int:
    if not _dims_to_sum(gradient, shape):
        return 0
    sums = {(x, dims) for x, dims, _ in _sums(gradient, shape) if x}
    return sum(not _is_taken(gradient.build, *each) for each in sums)


def _dims_to_sum(gradient: Gradient, shape: Shape) -> Dims:
    """Counted from the end, where shapes of any rank agree."""
    sizes = (1,) * len(gradient.shape) + shape
    return tuple(dim for dim in range(-len(gradient.shape), 0) if sizes[dim] != gradient.shape[dim])


def _varies(node: Node, dims: Dims) -> bool:
    return any(-dim <= len(node.shape) and node.shape[dim] != 1 for dim in dims)


def _sums(gradient: Gradient, shape: Shape) -> Iterator[tuple[Node | None, Dims, Term]]:
    """For each term whose sum is not zero: what to add up, along which dims, and the rest."""
    build, summed = gradient.build, _dims_to_sum(gradient, shape)
    for term in gradient.terms:
        inner, outer = _split(build, term, summed)
        operand = gradient.product(Term(1, inner)) if inner else None
        varying = [dim for dim in summed if operand and _varies(operand, (dim,))]
        if (repeats := math.prod(gradient.shape[x] for x in summed if x not in varying)) > 1:
            outer += (Factor(build.count(repeats, gradient.dtype)),)
        dims = tuple(dim + len(operand.shape) for dim in varying) if operand else ()
        if len(inner) == 1 and not inner[0].divides:
            if not _is_centred(build, inner[0].node, dims):
                operand = build.sums.get((inner[0].node, dims), operand)
            elif residue := _residue(build, inner[0].node, dims):
                operand, outer = None, (Factor(residue), *outer)
            else:
                continue
        yield operand, dims, Term(term.coefficient, outer)


def _split(build: Tape, term: Term, dims: Dims) -> tuple[tuple[Factor, ...], tuple[Factor, ...]]:
    """The factors that vary along the dims, and the others.

    A product comes apart too, unless it is a result, which costs nothing to read beside others.
    """
    is_alone = sum(_varies(x.node, dims) for x in term.factors) == 1
    factors: list[Factor] = []
    for factor in term.factors:
        is_whole = factor.divides or (factor.node in build.returned and not is_alone)
        parts = () if is_whole else _parts(build, factor.node)
        has_constant = [x.divides for x in parts if _varies(x.node, dims)] == [False]
        factors += parts if has_constant else [factor]
    inner = tuple(x for x in factors if _varies(x.node, dims))
    return inner, tuple(x for x in factors if not _varies(x.node, dims))


def _parts(build: Tape, node: Node) -> tuple[Factor, ...]:
    if quotient := build.quotient_of(node):
        return Factor(quotient[0]), Factor(quotient[1], divides=True)
    return tuple(Factor(build.unrounded(x)) for x in node.operands) if node.op == Map("mul") else ()


def _is_taken(build: Tape, operand: Node, dims: Dims) -> bool:
    shape = tuple(1 if dim in dims else size for dim, size in enumerate(operand.shape))
    return (Reduce(dims, True, "add"), (operand,), operand.dtype, shape) in build.known


def _is_centred(build: Tape, node: Node, dims: Dims) -> bool:
    """Whether it is x - mean(x) along these dims."""
    if node.op != Map("sub"):
        return False
    x, mean = node.operands
    if build.sums.get((build.unrounded(x), dims)) is not x or x.shape != node.shape:
        return False
    total, parts = build.reduce("add", x, dims), list(_parts(build, build.unrounded(mean)))
    if Factor(total) not in parts:
        return False
    parts.remove(Factor(total))
    (scale, divides), count = parts[0], math.prod(x.shape[dim] for dim in dims)
    if any(
        each.shape or not isinstance(each.op, Map | Constant | Parameter) for each in walk([scale])
    ):
        return False
    number, rounding = value_of(scale, {}) or 0, torch.finfo(x.dtype).eps  # as of `1 / count`
    return math.isclose(number.real, count if divides else 1 / count, rel_tol=rounding)


def _residue(build: Tape, centred: Node, dims: Dims) -> Node | None:
    """Its sum, which is zero unless the mean was rounded to 16 bits. It takes no new fold."""
    x, mean = centred.operands
    total = build.reduce("add", x, dims)
    if not any(map(build.rounds, walk([mean], lambda node: node is total))):
        return None
    count = build.count(math.prod(x.shape[dim] for dim in dims), x.dtype)
    return build.map("sub", total, build.map("mul", mean, count))
