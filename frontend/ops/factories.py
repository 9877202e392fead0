"""Tensors made from scalars."""

import math

import torch

from frontend.dtypes import DATA_TYPES, DataType, Kind, arithmetic_dtype, as_dtype, kind_of
from frontend.errors import FusionError
from frontend.ir import Constant, Node
from frontend.ops.base import OpFamily
from frontend.sized import Count, ExpandTo
from frontend.values import Operand, ShapeLike, TensorView


class FactoryOps(OpFamily):
    def full(
        self, shape: ShapeLike, fill_value: Operand, dtype: DataType | torch.dtype
    ) -> TensorView:
        """`fill_value`, cast to `dtype`, at every index."""
        build, sizes = self._builder("full"), self._sizes("full", "shape", shape)
        value = self._scalar_node("full", "fill_value", fill_value)
        value = build.cast(value, as_dtype("full", dtype))
        return self._tensor(build.apply(ExpandTo(), value, *sizes))

    def iota(
        self,
        length: Operand,
        start: Operand | None = None,
        step: Operand | None = None,
        dtype: DataType | torch.dtype = DataType.Int,
    ) -> TensorView:
        """`start + i*step` for each `i` below `length`. By default 0, 1, 2 and so on."""
        build, result = self._builder("iota"), as_dtype("iota", dtype)
        kind, wide = kind_of(result), arithmetic_dtype(result)
        if kind not in (Kind.INT, Kind.FLOAT):
            raise FusionError(f"iota: dtype must be int or float; got {DATA_TYPES[result].name}")
        node = build.apply(Count(), self._iota_scalar("length", length, Kind.INT), dtype=wide)
        if step is not None:
            stride = self._iota_scalar("step", step, kind)
            if isinstance(stride.op, Constant) and stride.op.value == 0:
                raise FusionError(f"iota: step must not be zero; got {stride.op.value}")
            node = build.map("mul", node, build.cast(stride, wide))
        if start is not None or step is not None:  # a negative step alone would start at -0.0
            first = build.constant(0, wide)
            if start is not None:
                first = self._iota_scalar("start", start, kind)
            node = build.map("add", build.cast(first, wide), node)
        return self._tensor(build.cast(node, result))

    def _iota_scalar(self, name: str, value: Operand, kind: Kind) -> Node:
        node = self._scalar_node("iota", name, value)
        if kind_of(node.dtype) is not kind:
            raise FusionError(
                f"iota: {name} must be of kind {kind}; got one of kind {kind_of(node.dtype)}"
            )
        if isinstance(node.op, Constant) and not math.isfinite(node.op.value.real):
            raise FusionError(f"iota: {name} must be finite; got {node.op.value}")
        return node
