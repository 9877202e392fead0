"""A bound graph in a form whose equal values are one node, and the builder that keeps it so."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

import torch

from frontend.builder import Builder
from frontend.ir import (
    Arrange,
    Constant,
    Dims,
    Expand,
    Graph,
    Map,
    Node,
    Pad,
    Parameter,
    Permute,
    Primitive,
    Reduce,
    Reshape,
    Shape,
    Squeeze,
    walk,
)
from frontend.shapes import broadcast, flipping
from fusion.passes.differentiate.conventions import REDIRECT
from fusion.passes.simplify import simplify

_CAST = Map("cast")


@dataclass(frozen=True, eq=False)
class Tape(Builder):
    """Asked for a node that exists, it gives that one. Its copies share all but their origin."""

    # The 16-bit dtype of all the wanted gradients, if they have one. They cannot show its rounding.
    rounding: torch.dtype | None = None
    known: dict[Hashable, Node] = field(default_factory=dict)
    forward: dict[Node, None] = field(default_factory=dict)  # in order, operands first
    redirected: dict[Node, Node] = field(default_factory=dict)
    sums: dict[tuple[Node, Dims], Node] = field(default_factory=dict)  # each to its operand
    returned: dict[Node, Node] = field(default_factory=dict)  # each to the output that holds it
    quotients: dict[tuple[Node, Node], Node] = field(default_factory=dict)  # of those, by parts

    def node(
        self, op: Primitive, operands: tuple[Node, ...], dtype: torch.dtype, shape: Shape
    ) -> Node:
        made = super().node(op, operands, dtype, shape)
        return self.known.setdefault((op, operands, dtype, shape), made)

    def at(self, node: Node, suffix: str = "") -> "Tape":
        return replace(self, origin=node.origin + suffix, statement=node.statement)

    def in_forward(self, node: Node) -> Node:
        """A new value that the forward pass gives more cheaply than the backward pass."""
        self.forward.update(dict.fromkeys(walk([node], self.forward.__contains__)))
        return node

    def rounds(self, node: Node) -> bool:
        """Whether it is a cast from Float that the gradients cannot show."""
        is_narrowed = node.op == _CAST and node.dtype == self.rounding
        return is_narrowed and node.operands[0].dtype == torch.float32

    def unrounded(self, node: Node) -> Node:
        """Without such a cast and the one back."""
        is_widened = node.op == _CAST and node.dtype == torch.float32
        return (
            node.operands[0].operands[0] if is_widened and self.rounds(node.operands[0]) else node
        )

    def operands_of_quotient(self, node: Node) -> tuple[Node, ...] | None:
        """Of a division, or of a product with a reciprocal."""
        if node.op == Map("mul"):
            for a, b in (node.operands, node.operands[::-1]):
                if (b := self.unrounded(b)).op == Map("div") and _is_one(b.operands[0]):
                    return a, b.operands[1]
        return node.operands if node.op == Map("div") else None

    def quotient_of(self, node: Node) -> tuple[Node, Node] | None:
        parts = self.operands_of_quotient(node)
        return (self.unrounded(parts[0]), self.unrounded(parts[1])) if parts else None

    def count(self, number: int, dtype: torch.dtype) -> Node:
        """As `mean` spells it, so that the two cancel."""
        return self.cast(self.leaf(Parameter(number), torch.int64), dtype)

    def zeros(self, dtype: torch.dtype, shape: Shape) -> Node:
        return self.expand(self.constant(0, dtype), shape)

    def reshape(self, node: Node, shape: Shape) -> Node:
        return super().reshape(node.operands[0] if _is_reshape(node) else node, shape)

    def permute(self, node: Node, dims: Dims) -> Node:
        return node if list(dims) == sorted(dims) else self.apply(Permute(dims), node)

    def unpermute(self, node: Node, dims: Dims) -> Node:
        return self.permute(node, tuple(map(dims.index, range(len(dims)))))

    def flip(self, node: Node, dims: Dims) -> Node:
        window = flipping(node.shape, dims)
        return self.node(window, (node,), node.dtype, node.shape) if -1 in window.steps else node

    def pad(self, node: Node, before: tuple[int, ...], shape: Shape) -> Node:
        """With zeros. It also crops."""
        if shape == node.shape and not any(before):
            return node
        return self.node(Pad(before), (node, self.constant(0, node.dtype)), node.dtype, shape)


def record(graph: Graph, wanted: Iterable[int]) -> tuple[Tape, Graph]:
    """Views sink below maps, so that a row's statistic has one shape, however users spell it."""
    dtypes = {graph.inputs[at].dtype for at in wanted}
    is_narrow = dtypes in ({torch.float16}, {torch.bfloat16})
    graph = simplify(graph, keeps_empty_folds=True)
    tape = Tape("", rounding=dtypes.pop() if is_narrow else None)
    new = {node: tape.in_forward(node) for node in graph.inputs}
    for old in graph.nodes:
        if old not in new:
            node = _in_normal_form(tape.at(old), old, tuple(new[x] for x in old.operands))
            new[old] = tape.in_forward(node)
            if isinstance(node.op, Reduce) and node.op.combine == "add":
                tape.sums[tape.unrounded(node.operands[0]), node.op.dims] = node.operands[0]
    outputs = tuple(replace(output, value=new[output.value]) for output in graph.outputs)
    readers = Counter(x for node in tape.forward for x in node.operands)
    for value in (output.value for output in outputs if output.destination is None):
        exact = value.operands[0] if tape.rounds(value) else value
        if value.dtype == torch.float16 and readers[exact] > 1 and not _adds_halves(exact):
            exact = value  # another reader may depend on what is too small for a Half
        if exact is value or exact not in tape.returned:
            tape.returned[exact] = value
        if parts := tape.quotient_of(exact):
            tape.quotients[parts] = exact
    return tape, replace(graph, outputs=outputs)


def without_leading_ones(shape: Shape) -> Shape:
    return next((shape[dim:] for dim, size in enumerate(shape) if size != 1), ())


def _adds_halves(node: Node) -> bool:
    is_widened = (x.op == _CAST and x.operands[0].dtype == torch.float16 for x in node.operands)
    return node.op == Map("add") and all(is_widened)


def _is_one(node: Node) -> bool:
    return isinstance(node.op, Constant) and node.op.value == 1 and not node.shape


def _is_reshape(node: Node) -> bool:
    return isinstance(node.op, Reshape) and not isinstance(node.op, Arrange)


def _in_normal_form(build: Tape, old: Node, operands: tuple[Node, ...]) -> Node:
    if old.op == REDIRECT:
        copy = replace(old, op=Map("set"), operands=operands[:1])  # which no other node equals
        build.redirected[copy] = operands[1]
        return copy
    if _is_reshape(old) and _is_reshape(operands[0]):
        return build.reshape(operands[0], old.shape)
    if not isinstance(old.op, Map):
        return build.node(old.op, operands, old.dtype, old.shape)
    operands = tuple(_unbroadcast(x, len(old.shape)) for x in operands)
    shape = broadcast(old.origin, [x.shape for x in operands])
    tensors = [x for x in operands if x.shape or isinstance(x.op, Squeeze)]
    squeezes = {x.op if isinstance(x.op, Squeeze) and x.shape == shape else None for x in tensors}
    if len(squeezes) == 1 and (squeeze := squeezes.pop()):
        sources = tuple(x.operands[0] if x in tensors else x for x in operands)
        node = build.apply(squeeze, build.apply(old.op, *sources, dtype=old.dtype))
    else:
        node = build.node(old.op, operands, old.dtype, shape)
    return build.expand(node, old.shape)


def _unbroadcast(node: Node, rank: int) -> Node:
    """Without the views that a map of this rank would apply of itself."""
    while isinstance(node.op, Expand):
        node = node.operands[0]
    if _is_reshape(node) and len(node.shape) < len((source := node.operands[0]).shape) <= rank:
        is_alike = without_leading_ones(source.shape) == without_leading_ones(node.shape)
        return source if is_alike else node
    return node
