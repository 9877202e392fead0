"""The nodes of a local graph that pass between ranks, and the views around them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from frontend.builder import Builder
from frontend.ir import (
    Arrange,
    Cat,
    Combine,
    Dims,
    Node,
    Pad,
    Parameter,
    Permute,
    Shape,
    View,
)
from frontend.shapes import with_size
from fusion.interop.dtensor.sharding import Part, Place, Sharding, Step, refusal, splits_of
from fusion.passes.order.rows import positions
from fusion.schedule.tiles import blocks

# Above this, each rank folds a slice of the partial results: it then receives two results' worth
# of bytes whatever the number of ranks, at the price of a second collective. Not tuned.
MOST_GATHERED_BYTES = 2**20

SpanOf = Callable[[Place], range]


@dataclass(frozen=True)
class Transfer(View):
    """Runs between stages, on a dense operand."""

    serial: int  # puts them in one order on all ranks


@dataclass(frozen=True)
class AllGather(Transfer):
    """Each peer's operand, along a new first dim."""

    mesh_dim: int


@dataclass(frozen=True)
class AllToAll(Transfer):
    """So many elements in a row go to each peer, and come from each."""

    mesh_dim: int
    sends: tuple[int, ...]
    receives: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class RankBuilder(Builder):
    """Makes one rank's nodes.

    All ranks must reach the same transfers at the same depth. So only global facts may decide on
    one, and an empty shard stays an operand of what follows it.
    """

    place: Place
    serials: Iterator[int]

    def padded(self, node: Node, dim: int, size: int, before: int = 0) -> Node:
        if node.shape[dim] == size:
            return node
        pad = Pad(with_size((0,) * len(node.shape), dim, before))
        operands = node, self.constant(0, node.dtype)
        return self.node(pad, operands, node.dtype, with_size(node.shape, dim, size))

    def parameter(self, value: int, dtype: torch.dtype, role: str) -> Node:
        return self.leaf(Parameter(value, role), dtype)

    def positions(self, shape: Shape, sharding: Sharding, dims: Dims, dtype: torch.dtype) -> Node:
        """Of this rank's elements, counting through `dims` of the whole in row-major order."""
        local, total = self.place.local_shape(shape, sharding), self.constant(0, dtype)
        for dim in sorted(dims):
            start = self.parameter(self.place.span(shape[dim], sharding[dim]).start, dtype, "start")
            along = self.map("add", self.cast(positions(self, local, (dim,)), dtype), start)
            outer = self.map("mul", total, self.parameter(shape[dim], dtype, "size"))
            total = self.map("add", outer, along)
        return total

    def stacked(self, node: Node, mesh_dim: int) -> Node:
        """That of each peer, along a new first dim."""
        op, shape = (
            AllGather(next(self.serials), mesh_dim),
            (self.place.mesh[mesh_dim], *node.shape),
        )
        return self.node(op, (self._dense(node),), node.dtype, shape)

    def gathered(self, node: Node, dim: int, mesh_dim: int, longest: int, total: int) -> Node:
        """The peers' nodes end to end. All but the last that is filled must be `longest`."""
        return self._joined(self.stacked(self.padded(node, dim, longest), mesh_dim), dim, total)

    def moved(self, part: Part, step: Step) -> Part:
        local, (mesh_dim, source, target) = part.local, step
        sharding, peers = step.after(part.sharding), self.place.mesh[mesh_dim]
        shape = self.place.local_shape(part.shape, sharding)
        if 0 in part.shape:
            local = self.constant(0, local.dtype, shape)
        elif source is None:
            assert target is not None
            start = self.place.span(local.shape[target], (mesh_dim,)).start
            local = self.narrow(local, target, start, shape[target])
        elif target is None:
            total = shape[source]
            local = self.gathered(local, source, mesh_dim, blocks(total, peers), total)
        else:
            sent = self.padded(local, source, blocks(shape[source], peers))
            local = self._joined(self._dealt(sent, target, mesh_dim), source, shape[source])
            local = self.narrow(local, target, 0, shape[target])
        return Part(local, part.shape, sharding)

    def reduced(self, combine: Combine, partial: Node, splits: Dims, is_large: bool) -> Node:
        """Our own kernel folds the partial results, so the rules for NaN and zeros hold."""
        for mesh_dim in reversed(splits):
            partial = self.folded(
                lambda stack: self.reduce(combine, stack, (0,)), mesh_dim, is_large, partial
            )
        return partial

    def folded(
        self, fold: Callable[..., Node], mesh_dim: int, is_large: bool, partial: Node, *alike: Node
    ) -> Node:
        """`fold` takes the peers' partials along a first dim, and values that all have alike."""
        if not is_large:
            return self.squeeze(fold(self.stacked(partial, mesh_dim), *alike), (0,))
        size, at = partial.numel, self.place.coordinate[mesh_dim]
        flat, *others = (
            self.reshape(self.expand(x, partial.shape), (size,)) for x in (partial, *alike)
        )
        others = [self.narrow(self._blocks(x, 0, mesh_dim), 0, at, 1) for x in others]
        own = self.squeeze(fold(self._dealt(flat, 0, mesh_dim), *others), (0,))
        return self.reshape(self.gathered(own, 0, mesh_dim, own.numel, size), partial.shape)

    def is_large(self, shape: Shape, sharding: Sharding, dtype: torch.dtype, splits: Dims) -> bool:
        """Whether a result's partials along `splits` are too many bytes to gather."""
        share = math.prod(shape) * dtype.itemsize // self.place.parts(splits_of(sharding))
        return share * self.place.parts(splits) > MOST_GATHERED_BYTES

    def shifted(self, part: Part, dim: int, node: Node, held: SpanOf, wanted: SpanOf) -> Node:
        """`node` has the span `held` along `dim`, and is split there as `part` is.

        Only what changes hands is sent.
        """
        splits, own = part.sharding[dim], held(self.place)
        peers = self.place.peers(*splits)

        def piece(peer: Place) -> Node:
            span = overlap(own, wanted(peer))
            return self.narrow(node, dim, span.start - own.start if span else 0, len(span))

        if all(overlap(held(peer), wanted(peer)) == wanted(peer) for peer in peers):
            return piece(self.place)
        if len(splits) > 1:
            rule = f"elements can change ranks along one mesh dim only, and dim {dim} has several"
            mended = tuple(x[:1] if at == dim else x for at, x in enumerate(part.sharding))
            raise refusal(self.origin, rule, part, mended, self.place)

        nothing = self.narrow(node, dim, 0, 0)
        sent = [nothing if peer == self.place else piece(peer) for peer in peers]
        spans = [overlap(held(peer), wanted(self.place)) for peer in peers]
        shapes = [
            with_size(node.shape, dim, 0 if peer == self.place else len(span))
            for peer, span in zip(peers, spans, strict=True)
        ]
        counts = tuple(map(math.prod, shapes))
        op = AllToAll(next(self.serials), splits[0], tuple(x.numel for x in sent), counts)
        flat = self.apply(Cat(0), *(self.reshape(x, (x.numel,)) for x in sent))
        received = self.node(op, (self._dense(flat),), node.dtype, (sum(counts),))
        pieces = [
            self.reshape(self.narrow(received, 0, sum(counts[:at]), counts[at]), shape)
            for at, shape in enumerate(shapes)
        ]
        starts = [span.start for span in (*spans, spans[peers.index(self.place)])]
        in_order = sorted(
            zip(starts, [*pieces, piece(self.place)], strict=True), key=lambda x: x[0]
        )
        return self.apply(Cat(dim), *(x for _, x in in_order))

    def _dense(self, node: Node) -> Node:
        return self.apply(Arrange(tuple(range(len(node.shape)))), node)

    def _blocks(self, node: Node, dim: int, mesh_dim: int) -> Node:
        """Cut along `dim` into one for each peer, of equal sizes, along a new first dim."""
        peers, shape = self.place.mesh[mesh_dim], node.shape
        size = blocks(shape[dim], peers)
        split = (*shape[:dim], peers, size, *shape[dim + 1 :])
        order = (dim, *(other for other in range(len(split)) if other != dim))
        return self.apply(Permute(order), self.reshape(self.padded(node, dim, peers * size), split))

    def _dealt(self, node: Node, dim: int, mesh_dim: int) -> Node:
        """This rank's block of each peer's node, along a new first dim."""
        sent = self._dense(self._blocks(node, dim, mesh_dim))
        counts = (math.prod(sent.shape[1:]),) * sent.shape[0]
        op = AllToAll(next(self.serials), mesh_dim, counts, counts)
        return self.node(op, (sent,), sent.dtype, sent.shape)

    def _joined(self, stack: Node, dim: int, size: int) -> Node:
        """Undoes `_blocks`."""
        peers, shape = stack.shape[0], stack.shape[1:]
        order = (*range(1, dim + 1), 0, *range(dim + 1, len(stack.shape)))
        beside = self.apply(Permute(order), stack)
        merged = self.reshape(beside, with_size(shape, dim, peers * shape[dim]))
        return self.narrow(merged, dim, 0, size)


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))
