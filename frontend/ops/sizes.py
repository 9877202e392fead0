"""A tensor's sizes, as scalars."""

from frontend.arguments import as_int, wrap_dim
from frontend.ops.base import OpFamily
from frontend.values import TensorView, Val


class SizeOps(OpFamily):
    def size(self, arg: TensorView, dim: int) -> Val:
        """The size of one dimension."""
        build, node = self._builder("size"), self._tensor_node("size", arg)
        dim = wrap_dim("size", as_int("size", "dim", dim), len(node.shape))
        return self._scalar(build.size(node, (dim,)))

    def shape(self, arg: TensorView) -> list[Val]:
        """The size of each dimension."""
        return [self.size(arg, dim) for dim in range(len(self._tensor_node("shape", arg).shape))]
