"""Lowers order statistics to what kernels do: selection in registers, maps and reductions."""

from dataclasses import replace
from itertools import accumulate

import torch

from frontend.builder import Builder
from frontend.dtypes import SIGNED_OF_SIZE, extremes
from frontend.ir import Dims, Graph, Iota, Locate, Median, Node, Parameter, rewrite
from fusion.schedule.tiles import fits_in_registers

# A pass over a long row counts against 2**bits - 1 thresholds, each with its own accumulators.
BITS_PER_PASS = 2


def lower_order_statistics(graph: Graph) -> Graph:
    return rewrite(graph, _lowered)


def _lowered(node: Node) -> Node:
    if not isinstance(node.op, Median | Locate):
        return node
    build, dims, x = Builder(node.origin), node.op.dims, node.operands[0]
    shape = tuple(size if dim in dims else 1 for dim, size in enumerate(x.shape))
    position = build.leaf(
        Iota(dims), torch.int32 if node.fold_length < 2**31 else torch.int64, shape
    )
    if isinstance(node.op, Locate):
        found = build.compare("eq", *(_bits(build, operand) for operand in node.operands))
        return build.cast(_first(build, found, position, dims), node.dtype)
    if fits_in_registers(node.fold_length, x.dtype):
        return replace(node, operands=(x, position))
    rank = build.leaf(Parameter((node.fold_length - 1) // 2), position.dtype)
    if not x.dtype.is_floating_point:
        return build.cast(_key_of_rank(build, x, rank, dims), x.dtype)
    key = build.map("order_key", x, dtype=SIGNED_OF_SIZE[x.dtype.itemsize])
    highest = build.reduce("maximum", key, dims)
    has_nan = build.compare("eq", highest, build.constant(extremes(key.dtype)[1], key.dtype))
    of_rank = build.cast(_key_of_rank(build, key, rank, dims), key.dtype)
    chosen = build.map("where", has_nan, highest, of_rank)
    # Keys forget a zero's sign and a NaN's payload, so fetch the element itself.
    first = _first(build, build.compare("eq", key, chosen), position, dims)
    bits = _bits(build, x)
    only = build.map(
        "where", build.compare("eq", position, first), bits, build.constant(0, bits.dtype)
    )
    return build.map("bitcast", build.reduce("add", only, dims), dtype=x.dtype)


def _bits(build: Builder, node: Node) -> Node:
    if not node.dtype.is_floating_point:
        return node
    return build.map("bitcast", node, dtype=SIGNED_OF_SIZE[node.dtype.itemsize])


def _first(build: Builder, found: Node, position: Node, dims: Dims) -> Node:
    nowhere = build.constant(extremes(position.dtype)[1], position.dtype)
    return build.reduce("minimum", build.map("where", found, position, nowhere), dims)


def _key_of_rank(build: Builder, key: Node, rank: Node, dims: Dims) -> Node:
    """The greatest number with at most `rank` keys below it, found from its top bits down."""
    is_bool = key.dtype == torch.bool
    lowest = 0 if is_bool else torch.iinfo(key.dtype).min
    bits = BITS_PER_PASS if is_bool else 8 * key.dtype.itemsize
    key = build.cast(key, torch.promote_types(key.dtype, torch.int32))
    # Parameters and not constants, so that the passes share one compiled kernel.
    low = build.leaf(Parameter(lowest), key.dtype)
    for shift in reversed(range(0, bits, BITS_PER_PASS)):
        steps = [build.leaf(Parameter(1 << shift), key.dtype)] * (2**BITS_PER_PASS - 1)
        _, *thresholds = accumulate(steps, lambda a, b: build.map("add", a, b), initial=low)
        for threshold in thresholds:
            is_below = build.cast(build.compare("lt", key, threshold), rank.dtype)
            holds = build.compare("le", build.reduce("add", is_below, dims), rank)
            low = build.map("where", holds, threshold, low)
    return low
