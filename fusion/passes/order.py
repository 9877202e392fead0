"""Lowers order statistics to what kernels do: selection in registers, maps and reductions."""

from collections.abc import Callable
from dataclasses import replace

import torch

from frontend.builder import Builder
from frontend.dtypes import SIGNED_OF_SIZE, arithmetic_dtype, extremes
from frontend.ir import ArgExtreme, Dims, Graph, Iota, Locate, Median, Node, Parameter, rewrite
from fusion.schedule.tiles import fits_in_registers

# A pass over a long row counts against 2**bits - 1 thresholds, each with its own accumulators.
BITS_PER_PASS = 2


def lower_order_statistics(graph: Graph) -> Graph:
    return rewrite(graph, _lowered)


def _lowered(node: Node) -> Node:
    if not isinstance(node.op, Median | Locate | ArgExtreme):
        return node
    build, dims, x = Builder(node.origin), node.op.dims, node.operands[0]
    shape = tuple(size if dim in dims else 1 for dim, size in enumerate(x.shape))
    counts_in = torch.int32 if node.fold_length < 2**31 else torch.int64
    position = build.leaf(Iota(), counts_in, shape)
    if isinstance(node.op, ArgExtreme):
        return build.cast(replace(node, operands=(x, position), dtype=counts_in), node.dtype)
    if isinstance(node.op, Locate):
        found = build.compare("eq", *(_bits(build, operand) for operand in node.operands))
        return build.cast(_first(build, found, position, dims), node.dtype)
    if fits_in_registers(node.fold_length, x.dtype):
        return replace(node, operands=(x, position))
    rank = build.leaf(Parameter((node.fold_length - 1) // 2), counts_in)
    if x.dtype.is_floating_point:
        return _long_float_median(build, x, rank, position, dims)
    wide = build.cast(x, torch.promote_types(x.dtype, torch.int32))
    return build.cast(_search(build, wide, rank, dims, x.dtype, lambda key: key), x.dtype)


def _long_float_median(build: Builder, x: Node, rank: Node, position: Node, dims: Dims) -> Node:
    wide, keys = build.cast(x, arithmetic_dtype(x.dtype)), SIGNED_OF_SIZE[x.dtype.itemsize]

    def value_of(key: Node) -> Node:
        value = build.map("float_of_key", build.cast(key, keys), dtype=x.dtype)
        return build.cast(value, wide.dtype)

    highest = build.reduce("maximum", wide, dims)
    value = _search(build, wide, rank, dims, keys, value_of)
    value = build.map("where", build.compare("ne", highest, highest), highest, value)
    # Zeros and NaNs have several bit patterns, so fetch the element itself.
    is_equal, is_nan = build.compare("eq", wide, value), build.compare("ne", wide, wide)
    first = _first(build, build.map("bitwise_or", is_equal, is_nan), position, dims)
    is_first = build.compare("eq", position, first)
    only = build.map("where", is_first, _bits(build, x), build.constant(0, keys))
    return build.map("bitcast", build.reduce("add", only, dims), dtype=x.dtype)


def _search(
    build: Builder,
    x: Node,
    rank: Node,
    dims: Dims,
    keys: torch.dtype,
    value_of: Callable[[Node], Node],
) -> Node:
    """The least value with more than `rank` elements up to it, from its key's top bits down."""
    bits = BITS_PER_PASS if keys == torch.bool else 8 * keys.itemsize
    dtype = torch.promote_types(keys, torch.int32)
    # Parameters and not constants, so that the passes share their compiled kernels.
    low, one = build.leaf(Parameter(int(extremes(keys)[0])), dtype), build.constant(1, dtype)
    for shift in reversed(range(0, bits, BITS_PER_PASS)):
        step, candidate = build.leaf(Parameter(1 << shift), dtype), low
        for _ in range(2**BITS_PER_PASS - 1):
            candidate = build.map("add", candidate, step)
            is_below = build.compare("le", x, value_of(build.map("sub", candidate, one)))
            below = build.reduce("add", build.cast(is_below, rank.dtype), dims)
            low = build.map("where", build.compare("le", below, rank), candidate, low)
    return value_of(low)


def _bits(build: Builder, node: Node) -> Node:
    if not node.dtype.is_floating_point:
        return node
    return build.map("bitcast", node, dtype=SIGNED_OF_SIZE[node.dtype.itemsize])


def _first(build: Builder, found: Node, position: Node, dims: Dims) -> Node:
    nowhere = build.constant(extremes(position.dtype)[1], position.dtype)
    return build.reduce("minimum", build.map("where", found, position, nowhere), dims)
