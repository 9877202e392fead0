"""Ops along a sharded dim for which each rank works on its shard, and only results are sent."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from frontend.dtypes import arithmetic_dtype
from frontend.ir import Dims, Gather, LibraryCall, Node, Overwrite, Reduce, Scan
from fusion.interop.dtensor.sharding import Part, Sharding, splits_of
from fusion.interop.dtensor.transfers import RankBuilder
from fusion.schedule.tiles import blocks


def reduce(build: RankBuilder, node: Node, x: Part, sharding: Sharding) -> Node:
    assert isinstance(node.op, Reduce)
    splits = splits_of([x.sharding[dim] for dim in node.op.dims])
    own = build.apply(replace(node.op, allow_empty=True), x.local)
    is_large = build.is_large(node.shape, sharding, node.dtype, splits)
    return build.reduced(node.op.combine, own, splits, is_large)


def scan(build: RankBuilder, node: Node, x: Part) -> Node:
    """Each rank's own scan follows on from the totals of the ranks before it."""
    assert isinstance(node.op, Scan)
    dim, combine = node.op.dim, node.op.combine
    result = build.apply(node.op, x.local)
    total = build.reduce(combine, x.local, (dim,), allow_empty=True)
    for mesh_dim in reversed(x.sharding[dim]):
        totals = build.stacked(total, mesh_dim)
        earlier = build.narrow(totals, 0, 0, build.place.coordinate[mesh_dim])
        carry, total = (
            build.squeeze(build.reduce(combine, some, (0,), allow_empty=True), (0,))
            for some in (earlier, totals)
        )
        result = build.map(combine, carry, result)
    return result


def product(
    build: RankBuilder, node: Node, parts: Sequence[Part], sharding: Sharding, splits: Dims
) -> Node:
    """A matrix product whose inner dim is sharded. A bias is added once, at the end."""
    assert isinstance(node.op, LibraryCall)
    a, b, *bias = (part.local for part in parts)
    own = build.node(node.op, (a, b), node.dtype, build.place.local_shape(node.shape, sharding))
    is_large = build.is_large(node.shape, sharding, node.dtype, splits)
    total = build.reduced("add", own, splits, is_large)
    if not bias:
        return total
    terms = (build.cast(x, arithmetic_dtype(node.dtype)) for x in (total, *bias))
    return build.cast(build.map("add", *terms), node.dtype)


def gather(build: RankBuilder, node: Node, x: Part, positions: Part, sharding: Sharding) -> Node:
    """Each rank looks up all positions, and the answer of the one that holds it is kept."""
    assert isinstance(node.op, Gather)
    dim, at = node.op.dim, positions.local
    size, splits = x.shape[dim], x.sharding[dim]

    def block_in(span: range, block: int, count: int) -> Node:
        """Of so many blocks from the start of `span`, the nearest to each position."""
        number = partial(build.parameter, dtype=at.dtype)
        offset = build.map("maximum", build.map("sub", at, number(span.start, role="start")), 0)
        if block > 1:
            offset = build.map("div", offset, number(block, role="block"))
        return build.map("minimum", offset, number(count - 1, role="last"))

    def from_owner(stack: Node, owner: Node) -> Node:
        return build.gather(stack, owner, 0)

    own = build.padded(x.local, dim, max(x.local.shape[dim], 1))
    inside = block_in(build.place.span(size, splits), 1, own.shape[dim])
    found = build.apply(node.op, own, inside, dtype=node.dtype)
    is_large = build.is_large(node.shape, sharding, node.dtype, splits)
    for depth, mesh_dim in reversed([*enumerate(splits)]):
        shared, peers = build.place.span(size, splits[:depth]), build.place.mesh[mesh_dim]
        owner = block_in(shared, blocks(len(shared), peers), peers)
        found = build.folded(from_owner, mesh_dim, is_large, found, owner)
    return found


def overwrite(build: RankBuilder, node: Node, base: Part, values: Part, positions: Part) -> Node:
    """What is meant for other ranks goes to a spare place after the shard."""
    assert isinstance(node.op, Overwrite)
    dim, at = node.op.dim, positions.local
    span = build.place.span(base.shape[dim], base.sharding[dim])
    own = build.map("sub", at, build.parameter(span.start, at.dtype, "start"))
    spare = build.parameter(len(span), at.dtype, "spare")
    own = build.map("where", build.compare("lt", own, 0), spare, build.map("minimum", own, spare))
    roomy = build.padded(base.local, dim, len(span) + 1)
    written = build.apply(node.op, roomy, values.local, own, dtype=node.dtype)
    return build.narrow(written, dim, 0, len(span))
