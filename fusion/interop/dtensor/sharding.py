"""Which part of a tensor each rank holds, and the steps from one sharding to another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch.distributed.tensor import Placement, Replicate, Shard

from frontend.errors import FusionError
from frontend.ir import Dims, Node, Shape
from frontend.shapes import with_size

Sharding = tuple[Dims, ...]  # for each dim of a tensor, the mesh dims that split it, in that order


@dataclass(frozen=True)
class Place:
    """Of one rank in a mesh."""

    mesh: Shape
    coordinate: tuple[int, ...]

    def span(self, size: int, splits: Dims) -> range:
        """What it holds of a dim, by torch's chunking."""
        start = 0
        for mesh_dim in splits:
            parts, at = self.mesh[mesh_dim], self.coordinate[mesh_dim]
            size, offset = Shard.local_shard_size_and_offset(size, parts, at)
            start += offset
        return range(start, start + size)

    def local_shape(self, shape: Shape, sharding: Sharding) -> Shape:
        return tuple(len(span) for span in map(self.span, shape, sharding))

    def parts(self, splits: Dims) -> int:
        return math.prod(self.mesh[mesh_dim] for mesh_dim in splits)

    def peers(self, *mesh_dims: int) -> list["Place"]:
        """Those that differ from it only along these, itself included."""
        places = [self]
        for mesh_dim in mesh_dims:
            places = [
                replace(place, coordinate=with_size(place.coordinate, mesh_dim, at))
                for place in places
                for at in range(self.mesh[mesh_dim])
            ]
        return places


class Part(NamedTuple):
    """One rank's part of a value."""

    local: Node
    shape: Shape  # of the whole
    sharding: Sharding


class Step(NamedTuple):
    """A mesh dim stops splitting `source` and starts to split `target`. None is for no dim."""

    mesh_dim: int
    source: int | None
    target: int | None

    def after(self, sharding: Sharding) -> Sharding:
        kept = (x[:-1] if dim == self.source else x for dim, x in enumerate(sharding))
        return tuple((*x, self.mesh_dim) if dim == self.target else x for dim, x in enumerate(kept))


def route(
    shape: Shape, sharding: Sharding, wanted: Sharding, may_gather: bool = False
) -> list[Step] | None:
    """None if it takes a gather. That of a dim of size 1 is let pass, as one rank has it all."""
    steps = []
    while sharding != wanted:
        leaving, arriving = {}, {}
        for dim, (now, then) in enumerate(zip(sharding, wanted, strict=True)):
            if now != then[: len(now)]:
                leaving[now[-1]] = dim
            elif now != then:
                arriving[then[len(now)]] = dim
        moves = [
            Step(mesh_dim, leaving.get(mesh_dim), dim)
            for mesh_dim, dim in arriving.items()
            if mesh_dim not in splits_of(sharding) or (mesh_dim in leaving and shape[dim] != 1)
        ]
        moves += [
            Step(mesh_dim, dim, None)
            for mesh_dim, dim in leaving.items()
            if may_gather or shape[dim] == 1 or 0 in shape
        ]
        if not moves:
            return None
        steps.append(moves[0])
        sharding = moves[0].after(sharding)
    return steps


def splits_of(sharding: Sequence[Dims]) -> Dims:
    return tuple(mesh_dim for splits in sharding for mesh_dim in splits)


def sharding_of(placements: Sequence[Placement], rank: int) -> Sharding:
    dims = [each.dim % rank if isinstance(each, Shard) else None for each in placements]
    return tuple(tuple(at for at, own in enumerate(dims) if own == dim) for dim in range(rank))


def placements_of(sharding: Sharding, place: Place) -> tuple[Placement, ...]:
    dims = {mesh_dim: dim for dim, splits in enumerate(sharding) for mesh_dim in splits}
    return tuple(Shard(dims[at]) if at in dims else Replicate() for at in range(len(place.mesh)))


def refusal(origin: str, rule: str, part: Part, mended: Sharding, place: Place) -> FusionError:
    got, wanted = (list(placements_of(each, place)) for each in (part.sharding, mended))
    return FusionError(
        f"{origin}: {rule}; got shape {list(part.shape)} with placements {got} on a mesh of "
        f"{list(place.mesh)}. Call redistribute(placements={wanted}) on that operand, or "
        "redistribute the inputs that it comes from to that effect"
    )
