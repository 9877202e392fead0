"""Stores the elements of an `Overwrite`, in a copy of its base or in the base's own memory."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from frontend.builder import Builder
from frontend.ir import Input, Node, Overwrite, Scatter, walk
from fusion.schedule.body import Body
from fusion.schedule.cards import Card
from fusion.schedule.layout import Buffer, Layouts
from fusion.schedule.scheduler import Schedulable, Stage, prepare
from fusion.schedule.trace import Write, trace


def scattered(write: Write) -> Write:
    """The same write, into memory that already holds the base."""
    node = write.value
    assert isinstance(node.op, Overwrite)
    op = Scatter(node.op.dim, "atomic" if node.op.accumulates else "dense")
    always = Builder(node.origin).constant(True, torch.bool)
    return replace(write, value=replace(node, op=op, operands=(*node.operands[1:], always)))


def is_over_its_base(write: Write, inputs: Mapping[Node, Buffer]) -> bool:
    node = write.value
    return isinstance(node.op, Overwrite) and inputs.get(node.operands[0]) is write.buffer


def in_place(
    write: Write, unchanged: Mapping[Node, Buffer], layouts: Layouts, card: Card
) -> tuple[list[Write], list[Stage]]:
    """What to compute with all else, and the launches that come last and touch nothing more.

    `unchanged` has the inputs that no write reaches.
    """
    _, values, positions = write.value.operands
    # A dim of size 1 may have stride 0, which would drop the position and its guard.
    buffer = replace(write.buffer, strides=tuple(stride or 1 for stride in write.buffer.strides))
    write, early = scattered(replace(write, buffer=buffer)), []
    content = _alone(write, unchanged, card)
    if content is None:
        homes = {node: layouts.new_buffer(node) for node in (values, positions)}
        early, content = [Write(*home) for home in homes.items()], _alone(write, homes, card)
    assert content
    why = "writes into an input, once nothing needs its old values"
    return early, [replace(stage, why_cut=why) for stage in content.stages()]


def _alone(write: Write, in_memory: Mapping[Node, Buffer], card: Card) -> Schedulable | None:
    """As one elementwise kernel that reads only these."""
    nodes = walk([write.value], in_memory.__contains__)
    if any(isinstance(x.op, Input) and x.op.form != "scalar" and x not in in_memory for x in nodes):
        return None
    body = trace([write], in_memory.get)
    content = prepare(body, card) if isinstance(body, Body) and not body.reduced else None
    return content if isinstance(content, Schedulable) else None
