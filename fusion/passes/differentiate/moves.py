"""The rules of the primitives that only move elements. Each moves the gradient back."""

import math

import torch

from frontend.ir import Cat, Gather, Node, Overwrite, Shape, Top, Window
from frontend.shapes import with_size
from fusion.passes.differentiate.tape import Tape
from fusion.passes.order.rows import positions


def through_window(build: Tape, g: Node, op: Window, shape: Shape) -> Node:
    """Zeros go between the elements, and then around them."""
    g = build.flip(g, tuple(dim for dim, step in enumerate(op.steps) if step < 0))
    before = []
    for dim, (start, step, size) in enumerate(zip(op.starts, op.steps, g.shape, strict=True)):
        first, period = min(start, start + step * (size - 1)), abs(step)
        before.append(first - first % period)
        if period > 1:
            alone = build.unsqueeze(g, [dim + 1])
            turn = with_size((0,) * len(alone.shape), dim + 1, first % period)
            spread = build.pad(alone, turn, with_size(alone.shape, dim + 1, period))
            g = build.reshape(spread, with_size(g.shape, dim, size * period))
    return build.pad(g, tuple(before), shape)


def through_cat(build: Tape, g: Node, node: Node, at: int) -> Node:
    assert isinstance(node.op, Cat)
    sizes = [operand.shape[node.op.dim] for operand in node.operands]
    return build.narrow(g, node.op.dim, sum(sizes[:at]), sizes[at])


def through_overwrite(build: Tape, g: Node, node: Node, at: int) -> Node:
    """As in torch, every value gets the gradient of its place, even one that another replaced."""
    assert isinstance(node.op, Overwrite)
    (_, values, places), dim = node.operands, node.op.dim
    if at == 1:
        corner = with_size(values.shape, dim, g.shape[dim])
        for other, size in enumerate(corner):
            g = build.narrow(g, other, 0, size)
        return build.expand(build.gather(g, places, dim), values.shape)
    if node.op.accumulates or not values.numel:
        return g
    return build.apply(node.op, g, build.zeros(g.dtype, values.shape), places, dtype=g.dtype)


def through_gather(build: Tape, g: Node, node: Node) -> Node:
    assert isinstance(node.op, Gather)
    (x, places), dim = node.operands, node.op.dim
    g = build.cast(g, x.dtype) if x.dtype.itemsize == 2 else g  # which halves the zeros' bytes
    places = build.reshape(places, (1,) * (len(g.shape) - len(places.shape)) + places.shape)
    is_distinct = places.shape[dim] == 1 or _is_order(places, dim)
    if is_distinct and with_size(g.shape, dim, x.shape[dim]) == x.shape:
        return build.apply(Overwrite(dim), build.zeros(g.dtype, x.shape), g, places, dtype=g.dtype)
    return added_at(build, g, places, dim, x.shape)


def added_at(build: Tape, g: Node, places: Node, dim: int, shape: Shape) -> Node:
    """Zeros, with `g` added at `places` along `dim`. In other dims `shape` may have size 1.

    An `Overwrite` adds whole rows along dim 0, so the dims in which the places vary become one.
    """
    rank = len(g.shape)
    indexed = (*(at for at in range(rank) if at != dim and places.shape[at] > 1), dim)
    order = (*indexed, *(at for at in range(rank) if at not in indexed))
    result = tuple(shape[at] if at in indexed else g.shape[at] for at in order)
    rows = build.cast(positions(build, shape, indexed[:-1]), torch.int64)
    if rows.numel > 1:
        first = build.map("mul", rows, build.count(shape[dim], torch.int64))
        places = build.map("add", first, build.cast(places, torch.int64))
    count, width = places.numel, g.numel // places.numel
    places = build.reshape(build.permute(places, order), (count, 1))
    terms = build.reshape(build.permute(g, order), (count, width))
    zeros = build.zeros(g.dtype, (math.prod(result) // width, width))
    total = build.apply(Overwrite(0, accumulates=True), zeros, terms, places, dtype=g.dtype)
    return build.unpermute(build.reshape(total, result), order)


def _is_order(places: Node, dim: int) -> bool:
    return isinstance(places.op, Top) and places.op.dims == (dim,)
