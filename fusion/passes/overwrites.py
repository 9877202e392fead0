"""Lowers `Overwrite`. What is left stores over a copy, or adds to it where order cannot matter."""

from collections.abc import Container
from dataclasses import replace
from functools import partial

import torch

from frontend.builder import Builder
from frontend.dtypes import Kind, arithmetic_dtype, kind_of
from frontend.ir import (
    Graph,
    Iota,
    Map,
    Node,
    Overwrite,
    Pad,
    Parameter,
    Stored,
    Tally,
    Top,
    rewrite,
    walk,
)
from frontend.shapes import with_size
from fusion.passes.order.top import library_order

EXACT_IN_FLOAT = 2**24
MOST_REPEATED_MAPS = (
    8  # A split scan computes its terms twice, in kernels that are slow to compile.
)
LONGEST_OWN_SORT = 64  # A network for 512 or 1,024 positions takes Triton 3.6 3 to 4 s to compile.


def lower_overwrites(graph: Graph) -> Graph:
    written = {
        graph.inputs[out.destination] for out in graph.outputs if out.destination is not None
    }
    return rewrite(graph, partial(_lowered, written))


def _lowered(written: Container[Node], node: Node) -> Node:
    if not isinstance(node.op, Overwrite) or not node.numel:
        return node
    build, op = Builder(node.origin), node.op
    base, values, positions = node.operands
    if node.shape[op.dim] < 2**31:
        positions = build.cast(positions, torch.int32)
    if values.shape == with_size(base.shape, op.dim, 1):
        # In place it can leave the rest alone. Otherwise it is elementwise, and so fuses.
        old = build.gather(base, positions, op.dim) if base in written else base
        if op.accumulates:
            wide = (build.cast(x, arithmetic_dtype(base.dtype)) for x in (old, values))
            values = build.cast(build.map("add", *wide), base.dtype)
        if base in written:
            return replace(node, op=Overwrite(op.dim), operands=(base, values, positions))
        along = with_size((1,) * len(base.shape), op.dim, base.shape[op.dim])
        is_hit = build.compare("eq", build.leaf(Iota(), positions.dtype, along), positions)
        return build.map("where", is_hit, values, base)
    if not op.accumulates:
        return replace(node, operands=(base, values, positions))
    if kind_of(node.dtype) <= Kind.INT:  # atomics take 32 bits or more
        base, values = build.widen(base), build.widen(values)
        return build.cast(build.apply(op, base, values, positions, dtype=base.dtype), node.dtype)
    return _by_sorting(build, base, values, positions)


def _by_sorting(build: Builder, base: Node, values: Node, positions: Node) -> Node:
    """Float atomics would add in another order each time. Sorted, equal positions form runs along
    dim 0, which a scan sums. The last of each run then writes.
    """
    count, size = positions.numel, base.shape[0]
    flat = build.reshape(positions, (count,))
    if count > LONGEST_OWN_SORT:
        order = library_order(build, flat, 0)
    else:
        order = build.apply(Top((0,)), flat, dtype=torch.int64)
    keys = build.stored_along(build.gather(flat, order, 0), 0)
    after = build.node(Pad((-1,)), (keys, build.constant(-1, keys.dtype)), keys.dtype, (count,))
    nowhere = build.leaf(Parameter(size), keys.dtype)
    ends = build.map("where", build.compare("ne", keys, after), keys, nowhere)
    order, keys, ends = (build.unsqueeze(x, range(1, len(base.shape))) for x in (order, keys, ends))

    wide = arithmetic_dtype(base.dtype).to_real() if size <= EXACT_IN_FLOAT else torch.float64
    old = build.gather(base, ends, 0)
    if sum(isinstance(x.op, Map) for x in walk([values])) > MOST_REPEATED_MAPS:
        values = build.apply(Stored(()), values)
    terms = build.gather(values, order, 0)
    parts = []
    for start, term in zip(build.reals(old), build.reals(terms), strict=True):
        pairs = build.complex(build.cast(term, wide), build.cast(keys, wide))
        total, _ = build.parts(build.apply(Tally(0, "keyed_add"), pairs))
        parts.append(build.cast(build.map("add", build.cast(start, wide), total), start.dtype))
    new = build.complex(*parts) if base.dtype.is_complex else parts[0]
    return build.apply(Overwrite(0), base, new, ends, dtype=base.dtype)
