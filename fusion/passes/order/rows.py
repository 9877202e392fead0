"""The rows that a statistic is taken of: along dims of one tensor, or across a stack of several."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import ClassVar

import torch

from frontend.builder import Builder
from frontend.ir import (
    Cat,
    Combine,
    Dims,
    Fold,
    Iota,
    Map,
    Node,
    Parameter,
    Rank,
    Shape,
    SkippableReduce,
    walk,
)
from fusion.schedule.layout import Layouts
from fusion.schedule.tiles import LONGEST_NETWORK, SMALL

OfElement = Callable[[Node, Node], Node]  # takes elements, at 32 bits or more, and their positions


@dataclass(frozen=True)
class Rows:
    build: Builder
    x: Node
    dims: Dims
    shape: Shape  # of a result, which may repeat the rows along further dims
    columns: int  # how many rows lie side by side in memory
    is_whole: ClassVar[bool] = True  # or other devices hold parts, which only folds reach

    @property
    def length(self) -> int:
        return math.prod(self.x.shape[dim] for dim in self.dims)

    @property
    def counts_in(self) -> torch.dtype:
        return counting_dtype(self.length)

    @cached_property
    def values(self) -> Node:
        return self.repeated(self.build.widen(self.x))

    def repeated(self, node: Node) -> Node:
        sizes = zip(self.x.shape, self.shape, strict=True)
        return self.build.expand(node, tuple(map(max, sizes)))

    def number(self, value: int) -> Node:
        """Given a literal, a sorting network loses the comparisons that its rank does not need.

        Few rows gain nothing by that, and share their kernel with other lengths.
        """
        if self.length <= LONGEST_NETWORK and self.x.numel > SMALL:
            return self.build.constant(value, self.counts_in)
        return self.build.leaf(Parameter(value), self.counts_in)

    def fold(self, combine: Combine, term: OfElement, is_needed: Node | None = None) -> Node:
        build = self.build
        terms = term(self.values, positions(build, self.x.shape, self.dims))
        if is_needed is None:
            return build.reduce(combine, terms, self.dims)
        op = SkippableReduce(self.dims, combine=combine)
        return build.apply(op, terms, is_needed, dtype=terms.dtype)

    def count(self, holds: Callable[[Node], Node]) -> Node:
        return self.fold("add", lambda x, _: self.build.cast(holds(x), self.counts_in))

    def of_rank(self, rank: Node, count: Node) -> Node:
        return self.build.apply(Rank(self.dims), self.values, rank, count, dtype=self.values.dtype)

    def element_at(self, position: Node, is_needed: Node) -> Node:
        """Of floats, bit for bit."""
        build, bits = self.build, self.build.bits(self.x)

        def only_there(_: Node, at: Node) -> Node:
            return build.map("where", build.compare("eq", at, position), build.widen(bits), 0)

        found = build.cast(self.fold("add", only_there, is_needed), bits.dtype)
        return build.map("bitcast", found, dtype=self.x.dtype)


@dataclass(frozen=True)
class Stack(Rows):
    """Each place in a row is a tensor of its own, so that all its folds are maps."""

    layers: Sequence[Node]

    def number(self, value: int) -> Node:
        return self.build.constant(value, self.counts_in)

    def fold(self, combine: Combine, term: OfElement, is_needed: Node | None = None) -> Node:
        build = self.build
        terms = (term(build.widen(x), self.number(at)) for at, x in enumerate(self.layers))
        return build.expand(reduce(partial(build.map, combine), terms), self.shape)

    def of_rank(self, rank: Node, count: Node) -> Node:
        value, *others = map(self.build.widen, self.layers)
        value = self.build.map("of_rank", rank, value, *others) if others else value
        return self.build.expand(value, self.shape)

    def first_match(self, matches: Callable[[Node], Node]) -> tuple[Node, Node]:
        """The element and its position. One must match."""
        *others, found = ((x, self.number(at)) for at, x in enumerate(self.layers))
        for x, at in reversed(others):
            choose = partial(self.build.map, "where", matches(self.build.widen(x)))
            found = choose(x, found[0]), choose(at, found[1])
        return found[0], self.build.expand(found[1], self.shape)


class RowMaker:
    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._stacked_dims: dict[Node, frozenset[int]] = {}  # counted from the end
        self._layers: dict[tuple[Node, int], list[Node]] = {}

    def __call__(self, fold: Node) -> Rows:
        """Of its first operand."""
        assert isinstance(fold.op, Fold)
        x = fold.operands[0]
        dims = tuple(dim for dim in fold.op.dims if x.shape[dim] > 1)
        shape = tuple(1 if dim in dims else size for dim, size in enumerate(fold.shape))
        strides = self._layouts.new_buffer(x).strides
        facts = Builder(fold.origin), x, dims, shape, min((strides[d] for d in dims), default=1)
        if not dims:
            return Stack(*facts, [x])
        back = dims[0] - len(x.shape)
        if fold.fold_length == x.shape[back] <= LONGEST_NETWORK and back in self._stacked(x):
            return Stack(*facts, self._unstack(x, back))
        return Rows(*facts)

    def _stacked(self, root: Node) -> frozenset[int]:
        """The dims along which it is a cat, or a map of one."""
        known = self._stacked_dims
        for node in walk([root], lambda node: node in known or not isinstance(node.op, Map)):
            if isinstance(node.op, Cat):
                known[node] = frozenset({node.op.dim - len(node.shape)})
            elif node not in known:
                operands = node.operands if isinstance(node.op, Map) else ()
                known[node] = frozenset[int]().union(*(known[x] for x in operands))
        return known[root]

    def _unstack(self, root: Node, dim: int) -> list[Node]:
        def is_leaf(node: Node) -> bool:
            return (node, dim) in self._layers or dim not in self._stacked(node)

        for node in walk([root], is_leaf):
            if (node, dim) in self._layers:
                continue
            if is_leaf(node):
                size = node.shape[dim] if -dim <= len(node.shape) else 1
                narrow = partial(Builder(node.origin).narrow, node, len(node.shape) + dim)
                layers = [narrow(at, 1) for at in range(size)] if size > 1 else [node]
            elif isinstance(node.op, Cat):
                layers = [layer for x in node.operands for layer in self._layers[x, dim]]
            else:
                build, sources = Builder(node.origin), [self._layers[x, dim] for x in node.operands]
                layers = [
                    build.apply(node.op, *(s[at % len(s)] for s in sources), dtype=node.dtype)
                    for at in range(node.shape[dim])
                ]
            self._layers[node, dim] = layers
        return self._layers[root, dim]


def counting_dtype(length: int) -> torch.dtype:
    """With room for the padding of a row, and for a mark beyond that."""
    return torch.int32 if length < 2**31 - 2**16 else torch.int64


def positions(build: Builder, shape: Shape, dims: Dims) -> Node:
    """Counts through `dims` in row-major order."""
    sizes = tuple(size if dim in dims else 1 for dim, size in enumerate(shape))
    return build.leaf(Iota(), counting_dtype(math.prod(sizes)), sizes)
