"""Makes well-typed nodes, for the ops that users call and for passes."""

from dataclasses import dataclass

import torch

from frontend.dtypes import Kind, Number, arithmetic_dtype, convert, kind_of
from frontend.ir import Combine, Constant, Dims, Map, Node, Primitive, Reduce, Shape, Squeeze
from frontend.shapes import infer_shape


@dataclass(frozen=True)
class Builder:
    origin: str

    def leaf(self, op: Primitive, dtype: torch.dtype, shape: Shape = ()) -> Node:
        return Node(op, (), dtype, shape, self.origin)

    def constant(self, value: Number, dtype: torch.dtype, shape: Shape = ()) -> Node:
        return self.leaf(Constant(value), dtype, shape)

    def apply(self, op: Primitive, *operands: Node, dtype: torch.dtype | None = None) -> Node:
        """The result has the last operand's dtype unless one is given."""
        shape = infer_shape(self.origin, op, [operand.shape for operand in operands])
        return Node(op, operands, dtype or operands[-1].dtype, shape, self.origin)

    def map(self, name: str, *operands: Node, dtype: torch.dtype | None = None) -> Node:
        return self.apply(Map(name), *operands, dtype=dtype)

    def compare(self, name: str, left: Node, right: Node) -> Node:
        return self.map(name, left, right, dtype=torch.bool)

    def squeeze(self, node: Node, dims: Dims) -> Node:
        return self.apply(Squeeze(dims), node) if dims else node

    def parts(self, node: Node) -> tuple[Node, Node]:
        """The real and the imaginary part."""
        if not node.dtype.is_complex:
            return node, self.constant(0, node.dtype)
        real = node.dtype.to_real()
        return self.map("real", node, dtype=real), self.map("imag", node, dtype=real)

    def complex(self, real: Node, imag: Node) -> Node:
        return self.map("complex", real, imag, dtype=real.dtype.to_complex())

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        """The `cast` primitive is left with real numbers, and 16-bit floats meet only Float."""
        if node.dtype == dtype:
            return node
        if isinstance(node.op, Constant):
            return self.constant(convert(node.op.value, node.dtype, dtype), dtype, node.shape)
        if dtype.is_complex:
            return self.complex(*(self.cast(part, dtype.to_real()) for part in self.parts(node)))
        if node.dtype.is_complex and dtype != torch.bool:
            return self.cast(self.parts(node)[0], dtype)
        is_16_bit = any(arithmetic_dtype(end) != end for end in (node.dtype, dtype))
        if is_16_bit and torch.float32 not in (node.dtype, dtype):
            return self.cast(self.cast(node, torch.float32), dtype)
        if dtype == torch.bool:
            return self.compare("ne", node, self.constant(0, node.dtype))
        if node.dtype.is_floating_point and kind_of(dtype) is Kind.INT and dtype.itemsize < 4:
            node = self.cast(node, torch.int32)  # so that values wrap, as in torch
        return self.map("cast", node, dtype=dtype)

    def reduce(self, combine: Combine, node: Node, dims: Dims) -> Node:
        """The `Reduce` primitive is left with real numbers of 32 bits or more."""
        if not dims:
            return node
        if node.dtype.is_complex:
            return self.complex(*(self.reduce(combine, part, dims) for part in self.parts(node)))
        wide = arithmetic_dtype(node.dtype)
        op = Reduce(dims, allow_empty=combine == "add", combine=combine)
        operand = self.cast(node, wide if wide.itemsize >= 4 else torch.int32)
        result = self.apply(op, operand)
        if combine == "add" and wide.is_floating_point:
            result = self.map("add", result, self.constant(0.0, wide))  # a sum is never -0.0
        return self.cast(result, node.dtype)
