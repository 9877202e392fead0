"""Gradients as sums of products, which become nodes only when they must.

In this form factors cancel, like terms merge, and `sums.py` takes factors out of a sum.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from frontend.formula import Formula
from frontend.ir import Constant, Map, Node, Shape
from fusion.passes.differentiate.tape import Tape, without_leading_ones


class Factor(NamedTuple):
    node: Node
    divides: bool = False


class Term(NamedTuple):
    coefficient: float
    factors: tuple[Factor, ...]  # in the order of the chain rule, which keeps products in range


@dataclass(frozen=True)
class Gradient:
    """Its factors broadcast to `shape`. Without terms it is zero."""

    build: Tape
    dtype: torch.dtype  # never a narrow float
    shape: Shape
    terms: tuple[Term, ...] = ()

    @staticmethod
    def of(build: Tape, node: Node, shape: Shape | None = None) -> "Gradient":
        node = build.widen(node)
        return Gradient(
            build, node.dtype, node.shape if shape is None else shape, (Term(1, (Factor(node),)),)
        )

    def having(self, terms: Iterable[Term]) -> "Gradient":
        """Like terms merge."""
        merged: dict[frozenset[tuple[Factor, int]], Term] = {}
        for term in terms:
            key = frozenset(Counter(term.factors).items())
            if like := merged.get(key):
                term = Term(like.coefficient + term.coefficient, like.factors)
            merged[key] = term
        return replace(self, terms=tuple(term for term in merged.values() if term.coefficient))

    def __add__(self, other: "Gradient") -> "Gradient":
        return self.having(self.terms + other.terms)

    def __neg__(self) -> "Gradient":
        return self * -1

    def __mul__(self, other: Formula | Node | float) -> "Gradient":
        """By the conjugate, as torch defines the gradient of a complex function."""
        if isinstance(other, Formula | Node):
            return self._scaled(other, divides=False)
        return self.having(Term(each * other, factors) for each, factors in self.terms)

    def __truediv__(self, other: Formula | Node) -> "Gradient":
        return self._scaled(other, divides=True)

    def where(self, condition: Formula | Node) -> "Gradient":
        """Zero elsewhere, even if it was infinite or NaN there."""
        mask = condition.node if isinstance(condition, Formula) else condition
        return self.of(self.build, self.build.map("where", mask, self.value(), 0), self.shape)

    def collapsed(self) -> "Gradient":
        """As one term."""
        return self.having([self._factored(self.terms)]) if len(self.terms) > 1 else self

    def evaluated(self) -> "Gradient":
        """As one factor."""
        return self.of(self.build, self.value(), self.shape)

    def value(self) -> Node:
        """In the least shape that broadcasts to its own."""
        if not self.terms:
            return self.build.constant(0, self.dtype)
        return self.product(self._factored(self.terms))

    def dense(self) -> Node:
        node = self.value()
        if surplus := max(len(node.shape) - len(self.shape), 0):  # which a sum left, of size 1
            node = self.build.reshape(node, node.shape[surplus:])
        return self.build.expand(node, self.shape)

    def product(self, term: Term) -> Node:
        """Factors of one small shape meet first, so that each element takes one multiplication."""
        factors = list(map(self._as_read, term.factors))
        if term.coefficient != 1 or not factors:
            factors.append(Factor(self.build.constant(float(term.coefficient), self.dtype)))
        whole = without_leading_ones(self.shape)
        shapes = [without_leading_ones(x.node.shape) for x in factors]
        beside_scalars = min(set(shapes) - {whole, ()}, key=lambda x: (math.prod(x), x), default=())
        groups: dict[Shape | int, list[Factor]] = {}
        for at, (factor, shape) in enumerate(zip(factors, shapes, strict=True)):
            groups.setdefault(at if shape == whole else shape or beside_scalars, []).append(factor)
        parts = [
            group[0] if isinstance(key, int) else Factor(_chain(self.build, group))
            for key, group in groups.items()
        ]
        return _chain(self.build, parts)

    def _scaled(self, other: Formula | Node, divides: bool) -> "Gradient":
        node = other.node if isinstance(other, Formula) else other
        node = self.build.unrounded(self.build.cast(node, self.dtype))
        if node.dtype.is_complex:
            node = self.build.map("conj", node)
        factors = [Factor(node, divides)]
        parts = None if divides or node in self.build.returned else self.build.quotient_of(node)
        if parts and parts[1].numel < node.numel:  # one division for each row
            factors = [Factor(parts[0]), Factor(parts[1], divides=True)]
        return self.having(with_factors(self.build, term, factors) for term in self.terms)

    def _as_read(self, factor: Factor) -> Factor:
        """A result serves even if it was rounded, as in torch: a product keeps the error small."""
        build, node = self.build, factor.node

        def read(x: Node) -> Node:
            return build.cast(build.returned.get(x, x), self.dtype)

        if factor.divides:
            return factor
        if node.op == Map("mul") and node not in build.returned:
            return Factor(build.map("mul", *map(read, node.operands)))
        return Factor(read(node))

    def _factored(self, terms: Sequence[Term]) -> Term:
        """By Horner's scheme."""
        if len(terms) == 1:
            return terms[0]
        uses = Counter(factor for term in terms for factor in dict.fromkeys(term.factors))
        # A small factor costs nothing beside other small ones, unless it can leave them all.
        most = max((x.node.numel for x in uses), default=0)
        shared = [x for x, n in uses.items() if n == len(terms) or (n > 1 and x.node.numel == most)]
        if common := max(shared, key=lambda x: (uses[x], x.node.numel), default=None):
            rest = [term for term in terms if common not in term.factors]
            inner = self._factored([_without(x, common) for x in terms if common in x.factors])
            return self._factored([*rest, Term(inner.coefficient, (*inner.factors, common))])
        # The least first, whose sum is then taken once for each row.
        signed = [(self.product(Term(abs(each), x)), each > 0) for each, x in terms]
        (total, is_positive), *others = sorted(signed, key=lambda pair: pair[0].numel)
        for node, adds in others:
            if adds and not is_positive:
                total, is_positive = self.build.map("sub", node, total), True
            else:
                total = self.build.map("add" if adds == is_positive else "sub", total, node)
        return Term(1 if is_positive else -1, (Factor(total),))


def with_factors(build: Tape, term: Term, factors: Iterable[Factor]) -> Term:
    """A factor cancels its inverse, and the two parts of a result become that result."""
    for factor in factors:
        inverse = Factor(factor.node, not factor.divides)
        if inverse in term.factors:
            term = _without(term, inverse)
            continue
        for other in term.factors:
            pair = (other.node, factor.node) if factor.divides else (factor.node, other.node)
            if other.divides != factor.divides and (whole := build.quotients.get(pair)):
                term = with_factors(build, _without(term, other), [Factor(whole)])
                break
        else:
            term = Term(term.coefficient, (*term.factors, factor))
    return term


def _without(term: Term, factor: Factor) -> Term:
    at = term.factors.index(factor)
    return Term(term.coefficient, term.factors[:at] + term.factors[at + 1 :])


def _chain(build: Tape, factors: Sequence[Factor]) -> Node:
    first = next((at for at, x in enumerate(factors) if not x.divides), None)
    node = build.constant(1.0, factors[0].node.dtype) if first is None else factors[first].node
    for factor in (x for at, x in enumerate(factors) if at != first):
        if factor.node.op == Constant(-1.0) and not factor.node.shape:
            node = build.map("neg", node)
        else:
            node = build.map("div" if factor.divides else "mul", node, factor.node)
    return node
