"""Makes well-typed nodes, for the ops that users call and for passes."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from frontend.dtypes import (
    SIGNED_OF_SIZE,
    Kind,
    Number,
    arithmetic_dtype,
    convert,
    extremes,
    kind_of,
)
from frontend.ir import (
    ArgExtreme,
    Combine,
    Constant,
    Dims,
    Expand,
    Gather,
    Map,
    Node,
    Primitive,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    Shape,
    Size,
    Squeeze,
    Stored,
    Unsqueeze,
    Window,
)
from frontend.shapes import broadcast, infer_shape, innermost, with_size


@dataclass(frozen=True)
class Builder:
    origin: str
    statement: int | None = None

    def node(
        self, op: Primitive, operands: tuple[Node, ...], dtype: torch.dtype, shape: Shape
    ) -> Node:
        return Node(op, operands, dtype, shape, self.origin, self.statement)

    def leaf(self, op: Primitive, dtype: torch.dtype, shape: Shape = ()) -> Node:
        return self.node(op, (), dtype, shape)

    def constant(self, value: Number, dtype: torch.dtype, shape: Shape = ()) -> Node:
        return self.leaf(Constant(value), dtype, shape)

    def apply(self, op: Primitive, *operands: Node, dtype: torch.dtype | None = None) -> Node:
        """Unless a dtype is given, the result has the last operand's."""
        shape = infer_shape(self.origin, op, [operand.shape for operand in operands])
        return self.node(op, operands, dtype or operands[-1].dtype, shape)

    def map(self, name: str, *operands: Node | float, dtype: torch.dtype | None = None) -> Node:
        """A number takes the dtype of the last node."""
        like = [x for x in operands if isinstance(x, Node)][-1].dtype
        nodes = tuple([x if isinstance(x, Node) else self.constant(x, like) for x in operands])
        shape = broadcast(self.origin, [node.shape for node in nodes])
        return self.node(Map(name), nodes, dtype or like, shape)

    def compare(self, name: str, left: Node, right: Node | float) -> Node:
        return self.map(name, left, right, dtype=torch.bool)

    def bits(self, node: Node) -> Node:
        """As an int of the same size."""
        if not node.dtype.is_floating_point:
            return node
        return self.map("bitcast", node, dtype=SIGNED_OF_SIZE[node.dtype.itemsize])

    def is_nan(self, node: Node) -> Node:
        return self.compare("ne", node, node)

    def is_same(self, a: Node, b: Node) -> Node:
        """Equal, or both NaN."""
        if not a.dtype.is_floating_point:
            return self.compare("eq", a, b)
        both_nan = self.map("bitwise_and", self.is_nan(a), self.is_nan(b))
        return self.map("bitwise_or", self.compare("eq", a, b), both_nan)

    def squeeze(self, node: Node, dims: Dims) -> Node:
        return self.apply(Squeeze(dims), node) if dims else node

    def unsqueeze(self, node: Node, dims: Iterable[int]) -> Node:
        return self.apply(Unsqueeze(new), node) if (new := tuple(dims)) else node

    def reshape(self, node: Node, shape: Shape) -> Node:
        return node if node.shape == shape else self.node(Reshape(), (node,), node.dtype, shape)

    def expand(self, node: Node, shape: Shape) -> Node:
        return node if node.shape == shape else self.node(Expand(), (node,), node.dtype, shape)

    def narrow(self, node: Node, dim: int, start: int, size: int) -> Node:
        rank, shape = len(node.shape), with_size(node.shape, dim, size)
        window = Window(with_size((0,) * rank, dim, start), (1,) * rank)
        return node if node.shape == shape else self.node(window, (node,), node.dtype, shape)

    def gather(self, node: Node, places: Node, dim: int) -> Node:
        return self.apply(Gather(dim), node, places, dtype=node.dtype)

    def scatter(self, node: Node, places: Node, where: Node, dim: int, size: int) -> Node:
        shape = with_size(node.shape, dim, size)
        return self.node(Scatter(dim), (node, places, where), node.dtype, shape)

    def stored_along(self, node: Node, dim: int) -> Node:
        return self.apply(Stored(innermost(dim, len(node.shape))), node)

    def size(self, node: Node, dims: Dims) -> Node:
        return self.apply(Size(dims), node, dtype=torch.int64)

    def sizes(self, node: Node) -> list[Node]:
        return [self.size(node, (dim,)) for dim in range(len(node.shape))]

    def reals(self, node: Node) -> tuple[Node, ...]:
        """The parts of a complex value, or a real one alone."""
        return self.parts(node) if node.dtype.is_complex else (node,)

    def parts(self, node: Node) -> tuple[Node, Node]:
        """The real and the imaginary part."""
        if not node.dtype.is_complex:
            return node, self.constant(0, node.dtype)
        real = node.dtype.to_real()
        return self.map("real", node, dtype=real), self.map("imag", node, dtype=real)

    def complex(self, real: Node, imag: Node) -> Node:
        return self.map("complex", real, imag, dtype=real.dtype.to_complex())

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        """The `cast` primitive is left with real numbers, and narrow floats meet only Float."""
        if node.dtype == dtype:
            return node
        if isinstance(node.op, Constant):
            return self.constant(convert(node.op.value, node.dtype, dtype), dtype, node.shape)
        if dtype.is_complex:
            return self.complex(*(self.cast(part, dtype.to_real()) for part in self.parts(node)))
        if node.dtype.is_complex and dtype != torch.bool:
            return self.cast(self.parts(node)[0], dtype)
        is_narrow = any(arithmetic_dtype(end) != end for end in (node.dtype, dtype))
        if is_narrow and torch.float32 not in (node.dtype, dtype):
            return self.cast(self.cast(node, torch.float32), dtype)
        if dtype == torch.bool:
            return self.compare("ne", node, self.constant(0, node.dtype))
        if node.dtype.is_floating_point and kind_of(dtype) is Kind.INT and dtype.itemsize < 4:
            node = self.cast(node, torch.int32)  # so that values wrap, as in torch
        return self.map("cast", node, dtype=dtype)

    def widen(self, node: Node) -> Node:
        """To the 32 bits or more in which a GPU compares and adds."""
        wide = arithmetic_dtype(node.dtype)
        return self.cast(node, wide if wide.itemsize >= 4 else torch.int32)

    def reduce(self, combine: Combine, node: Node, dims: Dims, allow_empty: bool = False) -> Node:
        """Sums and products always allow empty dims; extremes do on request."""
        if not dims:
            return node
        return self._combine(Reduce(dims, allow_empty or combine in ("add", "mul"), combine), node)

    def scan(self, combine: Combine, node: Node, dim: int) -> Node:
        return self._combine(Scan(dim, combine), node)

    def arg_extreme(self, combine: Combine, node: Node, dims: Dims) -> Node:
        if not dims:
            return self.constant(0, torch.int64)
        return self.apply(ArgExtreme(dims, combine=combine), self.widen(node), dtype=torch.int64)

    def _combine(self, op: Reduce | Scan, node: Node) -> Node:
        """The primitive is left with numbers of 32 bits or more, real except in a product."""
        if node.dtype.is_complex and op.combine != "mul":
            return self.complex(*(self._combine(op, part) for part in self.parts(node)))
        result = self.apply(op, self.widen(node))
        wide = result.dtype
        if op.combine == "add" and wide.is_floating_point:
            result = self.map("add", result, self.constant(0.0, wide))  # a sum is never -0.0
        may_be_empty = isinstance(op, Reduce) and op.allow_empty
        is_widened_int = wide == torch.int32 != node.dtype
        if may_be_empty and is_widened_int and op.combine in ("minimum", "maximum"):
            # The wide dtype's identity would wrap in the cast back.
            own = self.constant(int(identity_of(op.combine, node.dtype)), wide)
            result = self.map(op.combine, result, own)
        return self.cast(result, node.dtype)


def identity_of(combine: Combine, dtype: torch.dtype) -> float:
    """What a reduction of no elements gives."""
    if combine not in ("minimum", "maximum"):
        return int(combine == "mul")
    lowest, highest = extremes(dtype)
    return lowest if combine == "maximum" else highest
