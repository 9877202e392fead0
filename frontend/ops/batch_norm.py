"""Batch normalisation, with running statistics that are updated in place."""

import math
from typing import NamedTuple

from frontend.arguments import as_flag
from frontend.builder import Builder
from frontend.dtypes import FLOATS, arithmetic_dtype, kind_of
from frontend.errors import FusionError
from frontend.ir import Input, Map, Node
from frontend.ops.base import OpFamily, check_kind, check_rank
from frontend.ops.moments import mean_and_squares
from frontend.sized import EndsIn
from frontend.values import Operand, TensorView

OP = "batch_norm"


class BatchNorm(NamedTuple):
    output: TensorView
    mean: TensorView
    invstd: TensorView


class BatchNormOps(OpFamily):
    def batch_norm(
        self,
        arg: TensorView,
        weight: TensorView | None,
        bias: TensorView | None,
        running_mean: TensorView | None,
        running_var: TensorView | None,
        momentum: Operand,
        eps: Operand,
        training: bool,
        channels_last: bool = False,
    ) -> BatchNorm:
        """Standardises each channel (dim 1, or the last). Training updates the running inputs."""
        build, given = self._builder(OP), self._tensor_node(OP, arg)
        check_kind(OP, kind_of(given.dtype), FLOATS, given)
        check_rank(OP, "arg", given, 2, math.inf)
        x = build.cast(given, arithmetic_dtype(given.dtype))
        channels = arg.ndim - 1 if as_flag(OP, "channels_last", channels_last) else 1
        dims = tuple(dim for dim in range(arg.ndim) if dim != channels)
        share = build.cast(self._real_scalar(OP, "momentum", momentum), x.dtype)
        epsilon = build.cast(self._real_scalar(OP, "eps", eps), x.dtype)

        def per_channel(name: str, tensor: TensorView) -> Node:
            node = self._tensor_node(OP, tensor, name)
            check_kind(OP, kind_of(node.dtype), FLOATS, node)
            check_rank(OP, name, node, 1)
            node = build.apply(EndsIn(name), node, build.size(x, (channels,)))
            return build.unsqueeze(build.cast(node, x.dtype), dims)

        running = {"running_mean": running_mean, "running_var": running_var}
        present = {name: tensor for name, tensor in running.items() if tensor is not None}
        old = [per_channel(*each) for each in present.items()]
        if len(old) == 1 or not (as_flag(OP, "training", training) or old):
            raise FusionError(
                f"{OP}: running_mean and running_var come together, and are needed outside "
                f"training; got {running_mean!r} and {running_var!r}"
            )
        scale, shift = (
            None if tensor is None else per_channel(name, tensor)
            for name, tensor in {"weight": weight, "bias": bias}.items()
        )
        if training:
            positions = [_position(name, tensor.node) for name, tensor in present.items()]
            mean, squares = mean_and_squares(build, x, dims)
            count = build.cast(build.size(x, dims), x.dtype)
            var = build.map("div", squares, count)
            new = mean, build.map("div", squares, build.map("sub", count, 1.0))
            for name, position, *pair in zip(present, positions, old, new, strict=False):
                blend = build.squeeze(_blended(build, share, count, *pair), dims)
                self._overwrite(OP, name, position, self._tensor(blend))
        else:
            mean, var = (build.map("set", node) for node in old)
        invstd = build.map("rsqrt", build.map("add", var, epsilon))
        x = build.map("mul", build.map("sub", x, mean), invstd)
        x = build.map("mul", x, scale) if scale else x
        x = build.map("add", x, shift) if shift else x
        statistics = (self._tensor(build.squeeze(node, dims)) for node in (mean, invstd))
        return BatchNorm(self._tensor(build.cast(x, given.dtype)), *statistics)


def _position(name: str, node: Node) -> int:
    while node.op == Map("cast"):
        node = node.operands[0]
    if not isinstance(node.op, Input):
        raise FusionError(f"{OP}: training updates {name}, so it must be an input or a cast of one")
    return node.op.position


def _blended(build: Builder, share: Node, count: Node, old: Node, new: Node) -> Node:
    """A batch too small to have a variance leaves the running statistics as they are."""
    kept = build.map("mul", build.map("sub", 1.0, share), old)
    blend = build.map("add", kept, build.map("mul", share, new))
    return build.map("where", build.compare("gt", count, 1.0), blend, old)
