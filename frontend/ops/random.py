"""Random numbers. Each is a function of a seed, an offset and its row-major position alone."""

import math
from collections.abc import Sequence

import torch

from frontend.builder import Builder
from frontend.dtypes import DATA_TYPES, SIGNED_OF_SIZE, DataType, arithmetic_dtype, as_dtype
from frontend.errors import FusionError
from frontend.ir import Constant, Generator, Node, Parameter
from frontend.ops.base import OpFamily
from frontend.sized import Count
from frontend.values import Operand, ShapeLike, TensorView

DIGITS = {torch.float32: 24, torch.float64: 53}


class RandomOps(OpFamily):
    def uniform(
        self,
        minval: Operand,
        maxval: Operand,
        shape: ShapeLike,
        *,
        rng_seed: Operand | None = None,
        rng_offset: Operand | None = None,
        dtype: DataType | torch.dtype = DataType.Float,
    ) -> TensorView:
        """Uniform from `minval` to below `maxval`. Without a seed, it follows torch's generator."""
        op = "uniform"
        build, result = self._builder(op), as_dtype(op, dtype)
        low = build.cast(self._real_scalar(op, "minval", minval), result)
        high = build.cast(self._real_scalar(op, "maxval", maxval), result)
        if _known(low) > _known(high):
            raise FusionError(
                f"{op}: minval must not be above maxval; got {_known(low)} > {_known(high)}"
            )
        bits = self._bits(op, self._sizes(op, "shape", shape), result, rng_seed, rng_offset)
        return self._tensor(_uniform(build, bits, low, high))

    def normal(
        self,
        mean: Operand,
        std: Operand,
        shape: ShapeLike,
        *,
        rng_seed: Operand | None = None,
        rng_offset: Operand | None = None,
        dtype: DataType | torch.dtype = DataType.Float,
    ) -> TensorView:
        """Normally distributed. Without a seed, it follows torch's generator."""
        op = "normal"
        build, result = self._builder(op), as_dtype(op, dtype)
        centre = build.cast(self._real_scalar(op, "mean", mean), arithmetic_dtype(result))
        spread = build.cast(self._real_scalar(op, "std", std), centre.dtype)
        if _known(spread) < 0:
            raise FusionError(f"{op}: std must not be below 0; got {_known(spread)}")
        bits = self._bits(op, self._sizes(op, "shape", shape), result, rng_seed, rng_offset)
        value = build.map("add", centre, build.map("mul", spread, _standard_normal(build, bits)))
        return self._tensor(build.cast(value, result))

    def rand_like(
        self, arg: TensorView, *, rng_seed: Operand | None = None, rng_offset: Operand | None = None
    ) -> TensorView:
        """`uniform` from 0 to 1, with the shape and dtype of `arg`."""
        build, like = self._builder("rand_like"), self._tensor_node("rand_like", arg)
        bits = self._bits("rand_like", build.sizes(like), like.dtype, rng_seed, rng_offset)
        bounds = (build.constant(end, like.dtype) for end in (0.0, 1.0))
        return self._tensor(_uniform(build, bits, *bounds))

    def randn_like(
        self, arg: TensorView, *, rng_seed: Operand | None = None, rng_offset: Operand | None = None
    ) -> TensorView:
        """`normal` with mean 0 and deviation 1, with the shape and dtype of `arg`."""
        build, like = self._builder("randn_like"), self._tensor_node("randn_like", arg)
        bits = self._bits("randn_like", build.sizes(like), like.dtype, rng_seed, rng_offset)
        return self._tensor(build.cast(_standard_normal(build, bits), like.dtype))

    def _bits(
        self,
        op: str,
        sizes: Sequence[Node],
        dtype: torch.dtype,
        seed: Operand | None,
        offset: Operand | None,
    ) -> Node:
        """Ints as wide as the floats in which `dtype` is computed."""
        build = self._builder(op)
        if not dtype.is_floating_point or not dtype.is_signed:
            raise FusionError(f"{op}: gives floats with a sign; got {DATA_TYPES[dtype].name}")
        if (seed is None) != (offset is None):
            raise FusionError(
                f"{op}: rng_seed and rng_offset come together; got {seed!r} and {offset!r}"
            )
        index = build.constant(0, torch.int64)
        if sizes:
            index = build.apply(Count(), *sizes, dtype=torch.int64)
        if seed is None:
            first = build.leaf(Generator("offset"), torch.int64)
            earlier = build.leaf(Parameter(self._draws, "draw"), torch.int64)
            state = [
                build.leaf(Generator("seed"), torch.int64),
                build.map("add", first, earlier),
            ]
            self._draws += 1
        else:
            given = {"rng_seed": seed, "rng_offset": offset}.items()
            state = [build.cast(self._int_scalar(op, *each), torch.int64) for each in given]
        width = SIGNED_OF_SIZE[arithmetic_dtype(dtype).itemsize]
        return build.map("random_bits", index, *state, dtype=width)


def _known(node: Node) -> float:
    """NaN, which breaks no rule of order, unless it is a constant."""
    return node.op.value.real if isinstance(node.op, Constant) else math.nan


def _floats_for(bits: Node) -> tuple[torch.dtype, int]:
    return torch.float32 if bits.dtype == torch.int32 else torch.float64, 8 * bits.dtype.itemsize


def _uniform(build: Builder, bits: Node, low: Node, high: Node) -> Node:
    """In the dtype of the bounds. What rounds up to `high` goes to `low`, as in torch."""
    dtype, _ = _floats_for(bits)
    steps = build.map("bitwise_and", bits, 2 ** DIGITS[dtype] - 1)
    value = build.map("mul", build.cast(steps, dtype), 2.0 ** -DIGITS[dtype])
    if (low.op, high.op) != (Constant(0.0), Constant(1.0)):
        # In halves, since the whole range may overflow.
        start, end = (build.map("mul", build.widen(bound), 0.5) for bound in (low, high))
        half = build.map("add", start, build.map("mul", build.map("sub", end, start), value))
        value = build.map("add", half, half)
    elif low.dtype == dtype:
        return value
    value = build.cast(value, low.dtype)
    is_end = build.compare("eq", build.widen(value), build.widen(high))
    return build.map("where", is_end, low, value)


def _standard_normal(build: Builder, bits: Node) -> Node:
    """Inverts the distribution's tail, which small floats resolve finely: to 6.2 in Float."""
    dtype, width = _floats_for(bits)
    signed = build.cast(build.map("bitwise_or", bits, 1), dtype)
    tail = build.map("mul", build.map("abs", signed), 2.0 ** (1 - width))
    root_two = build.cast(build.constant(math.sqrt(2), torch.float64), dtype)
    return build.map("copysign", build.map("mul", build.map("erfcinv", tail), root_two), signed)
