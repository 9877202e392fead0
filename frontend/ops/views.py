"""Ops that move elements and compute nothing."""

from collections.abc import Sequence
from functools import partial, reduce

import torch

from frontend.arguments import as_distinct_dims, as_flag, as_int, as_ints, check_length, wrap_dim
from frontend.descriptor import memory_order
from frontend.dtypes import DATA_TYPES, arithmetic_dtype, kind_of
from frontend.errors import FusionError
from frontend.ir import Arrange, Cat, Constant, Node, Permute, Squeeze, Unsqueeze
from frontend.ops.base import OpFamily
from frontend.sized import ExpandTo, Flip, PadBy, ReshapeTo, Slice, Unexpand
from frontend.values import Operand, ShapeLike, TensorView


class ViewOps(OpFamily):
    def broadcast(self, arg: TensorView, is_broadcast_dim: Sequence[bool]) -> TensorView:
        """With a new dim of size 1 at each True."""
        op, name = "broadcast", "is_broadcast_dim"
        build, node = self._builder(op), self._tensor_node(op, arg)
        if not isinstance(is_broadcast_dim, list | tuple):
            raise TypeError(f"{op}: {name} must be a list or tuple; got {is_broadcast_dim!r}")
        flags = [as_flag(op, f"each entry of {name}", flag) for flag in is_broadcast_dim]
        if flags.count(False) != arg.ndim:
            raise FusionError(
                f"{op}: {name} must have one False for each dimension of {list(node.shape)}; "
                f"got {flags}"
            )
        new = tuple(dim for dim, is_new in enumerate(flags) if is_new)
        return self._tensor(build.apply(Unsqueeze(new), node))

    def expand(self, arg: TensorView, shape: ShapeLike) -> TensorView:
        """Stretches dims of size 1 and adds leading ones. -1 keeps a size."""
        build, node = self._builder("expand"), self._tensor_node("expand", arg)
        return self._tensor(build.apply(ExpandTo(), node, *self._sizes("expand", "shape", shape)))

    def broadcast_in_dim(
        self, arg: TensorView, shape: ShapeLike, broadcast_dims: Sequence[int]
    ) -> TensorView:
        """Puts the dims of `arg`, in their order, at `broadcast_dims`, and expands to `shape`."""
        op, name = "broadcast_in_dim", "broadcast_dims"
        build, node = self._builder(op), self._tensor_node(op, arg)
        sizes = self._sizes(op, "shape", shape)
        check_length(op, name, as_ints(op, name, broadcast_dims), node.shape)
        kept = as_distinct_dims(op, broadcast_dims, len(sizes))
        new = tuple(dim for dim in range(len(sizes)) if dim not in kept)
        return self._tensor(build.apply(ExpandTo(), build.apply(Unsqueeze(new), node), *sizes))

    def squeeze(
        self, arg: TensorView, dims: Sequence[int], squeeze_expanded: bool = False
    ) -> TensorView:
        """Without `dims`, which must have size 1 or, with `squeeze_expanded`, be expanded."""
        build, node = self._builder("squeeze"), self._tensor_node("squeeze", arg)
        dropped = tuple(sorted(as_distinct_dims("squeeze", dims, arg.ndim)))
        if as_flag("squeeze", "squeeze_expanded", squeeze_expanded):
            node = build.apply(Unexpand(dropped), node)
        return self._tensor(build.apply(Squeeze(dropped), node))

    def unsqueeze(self, arg: TensorView, dim: int) -> TensorView:
        """With a new dim of size 1, which is `dim` of the result."""
        build, node = self._builder("unsqueeze"), self._tensor_node("unsqueeze", arg)
        dim = wrap_dim("unsqueeze", as_int("unsqueeze", "dim", dim), arg.ndim + 1)
        return self._tensor(build.unsqueeze(node, [dim]))

    def transpose(self, arg: TensorView, dim0: int, dim1: int) -> TensorView:
        """With these two dims swapped."""
        op = "transpose"
        build, node = self._builder(op), self._tensor_node(op, arg)
        a, b = (wrap_dim(op, as_int(op, "each dim", dim), arg.ndim or 1) for dim in (dim0, dim1))
        dims = tuple({a: b, b: a}.get(dim, dim) for dim in range(arg.ndim))
        return self._tensor(build.apply(Permute(dims), node))

    def permute(self, arg: TensorView, dims: Sequence[int]) -> TensorView:
        """Dim `i` of the result is `dims[i]` of `arg`."""
        build, node = self._builder("permute"), self._tensor_node("permute", arg)
        check_length("permute", "dims", as_ints("permute", "dims", dims), node.shape)
        return self._tensor(build.apply(Permute(as_distinct_dims("permute", dims, arg.ndim)), node))

    def reshape(self, arg: TensorView, new_shape: ShapeLike) -> TensorView:
        """The same elements in row-major order. One size may be -1, for what is left."""
        build, node = self._builder("reshape"), self._tensor_node("reshape", arg)
        sizes = self._sizes("reshape", "new_shape", new_shape)
        return self._tensor(build.apply(ReshapeTo(), node, *sizes))

    def slice(
        self,
        arg: TensorView,
        start_indices: ShapeLike,
        end_indices: ShapeLike,
        strides: ShapeLike | None = None,
        manual_normalization: bool | int = False,
    ) -> TensorView:
        """`arg[start:end:stride]` in every dim. Bounds are always clamped, whatever the flag."""
        build, node = self._builder("slice"), self._tensor_node("slice", arg)
        as_flag("slice", "manual_normalization", manual_normalization)
        lists = {"start_indices": start_indices, "end_indices": end_indices}
        lists["strides"] = [1] * arg.ndim if strides is None else strides
        columns = [self._sizes("slice", name, entries) for name, entries in lists.items()]
        for name, entries in lists.items():
            check_length("slice", name, entries, node.shape)
        for dim, (start, end) in enumerate(zip(*columns[:2], strict=True)):
            if isinstance(start.op, Constant):
                first = start.op.value.real
                last = end.op.value.real if isinstance(end.op, Constant) else None
                if first < 0 or (last is not None and last < first):
                    raise FusionError(
                        f"slice: constant bounds must have 0 <= start <= end; got start {first}"
                        f"{'' if last is None else f' and end {last}'} in dimension {dim}"
                    )
        bounds = (bound for row in zip(*columns, strict=True) for bound in row)
        return self._tensor(build.apply(Slice(), node, *bounds))

    def flip(self, arg: TensorView, dims: int | Sequence[int]) -> TensorView:
        """In reverse order along `dims`."""
        build, node = self._builder("flip"), self._tensor_node("flip", arg)
        flipped = as_distinct_dims("flip", dims, max(arg.ndim, 1))
        # As in torch, the result is a copy even where nothing moves.
        return self._tensor(build.map("set", build.apply(Flip(flipped), node)))

    def pad(
        self, arg: TensorView, pad_widths: ShapeLike, value: Operand | None = None
    ) -> TensorView:
        """Widths come in (before, after) pairs, last dim first. A negative width crops."""
        build, node = self._builder("pad"), self._tensor_node("pad", arg)
        widths = self._sizes("pad", "pad_widths", pad_widths)
        if len(widths) % 2 or len(widths) > 2 * arg.ndim:
            raise FusionError(
                f"pad: pad_widths must hold up to {arg.ndim} pairs, one for each dimension; "
                f"got {len(widths)} widths"
            )
        ground = build.constant(0, node.dtype)
        if value is not None:
            ground = self._scalar_node("pad", "value", value)
        if kind_of(ground.dtype) is not kind_of(node.dtype):
            raise FusionError(
                f"pad: value must be of the tensor's kind, {kind_of(node.dtype)}; "
                f"got one of kind {kind_of(ground.dtype)}. "
                f"Write a number like {(False, 0, 0.0, 0j)[kind_of(node.dtype)]}, or use ops.cast"
            )
        widths += [build.constant(0, torch.int64)] * (2 * arg.ndim - len(widths))
        by_dim = (width for at in range(0, len(widths), 2)[::-1] for width in widths[at : at + 2])
        return self._tensor(build.apply(PadBy(), node, build.cast(ground, node.dtype), *by_dim))

    def cat(
        self, tensors: Sequence[TensorView], dim: int = 0, manual_padding: bool | int = False
    ) -> TensorView:
        """Joined along `dim`. With `manual_padding`, each is already padded with zeros to fit."""
        build, nodes = self._builder("cat"), self._alike("cat", tensors)
        dim, dtype = wrap_dim("cat", as_int("cat", "dim", dim), len(nodes[0].shape)), nodes[0].dtype
        if not as_flag("cat", "manual_padding", manual_padding):
            return self._tensor(build.apply(Cat(dim), *nodes))
        wide = (build.cast(node, arithmetic_dtype(dtype)) for node in nodes)
        return self._tensor(build.cast(reduce(partial(build.map, "add"), wide), dtype))

    def stack(self, tensors: Sequence[TensorView], dim: int = 0) -> TensorView:
        """Tensors of one shape and dtype, joined along a new `dim`."""
        build, nodes = self._builder("stack"), self._alike("stack", tensors)
        dim = wrap_dim("stack", as_int("stack", "dim", dim), len(nodes[0].shape) + 1)
        return self._tensor(build.apply(Cat(dim), *(build.unsqueeze(x, [dim]) for x in nodes)))

    def stride_order(self, arg: TensorView, stride_order: Sequence[int]) -> TensorView:
        """`arg`, which as an output is dense in this order: 0 marks the innermost dim."""
        build, node = self._builder("stride_order"), self._tensor_node("stride_order", arg)
        order = memory_order("stride_order", node.shape, stride_order)
        return self._tensor(build.apply(Arrange(order), node) if order else node)

    def _alike(self, op: str, tensors: object) -> list[Node]:
        if not isinstance(tensors, list | tuple):
            raise TypeError(f"{op}: tensors must be a list or tuple; got {tensors!r}")
        nodes = [self._tensor_node(op, tensor, "each entry of tensors") for tensor in tensors]
        if not nodes:
            raise FusionError(f"{op}: needs at least one tensor; got none")
        if len({(node.dtype, len(node.shape)) for node in nodes}) > 1:
            got = ", ".join(f"{DATA_TYPES[n.dtype].name} of rank {len(n.shape)}" for n in nodes)
            raise FusionError(f"{op}: tensors must have one dtype and one rank; got {got}")
        return nodes
