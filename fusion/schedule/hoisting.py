"""Gives elementwise work a loop, where a flat grid would keep repeating part of it."""

from dataclasses import replace

from fusion.schedule import heuristics
from fusion.schedule.body import Access, Body, Step
from fusion.schedule.indexing import Axis, count_points
from fusion.schedule.instructions import instructions
from fusion.schedule.work import inner_run, streams_of

STRIDED_LOAD = 8  # instructions that it is worth: each lane of a warp takes a sector of its own


def in_loops(body: Body) -> Body:
    scatters = any(store.access.offset.lookups for store in body.stores)
    if scatters or len(body.kept) < 2 or streams_of(body).across:
        return body
    return _down_columns(body) or _along_rows(body) or body


def _along_rows(body: Body) -> Body | None:
    """A flat grid fetches what holds for a whole row for each vector, or if it is odd, element."""
    streams = streams_of(body)
    per_row = [s for s in body.steps if s.axes and streams.order[-1] not in s.axes]
    if not per_row:
        return None
    row = inner_run(streams.order, set(streams.order) - _axes(per_row))
    rows = replace(body, kept=streams.order[: -len(row)], reduced=row)
    length, is_odd = count_points(row), streams_of(rows).can_peel
    suits = heuristics.suits_rows(length, is_odd, len(per_row), len(streams.accesses))
    return rows if suits else None


def _down_columns(body: Body) -> Body | None:
    """A flat grid computes what holds for a whole column for each element."""
    order = streams_of(body).order
    per_column = [s for s in body.steps if order[-1] in s.axes and order[0] not in s.axes]
    repeated = sum(_price(step, order[-1]) for step in per_column)
    if repeated < heuristics.WORTH_HOISTING:
        return None
    first = min(map(order.index, _axes(per_column)))
    columns = replace(body, kept=order[first:], reduced=order[:first])
    return columns if heuristics.suits_columns(streams_of(columns).work(columns)) else None


def _price(step: Step, innermost: Axis) -> int:
    is_strided = isinstance(step.op, Access) and step.op.offset.stride(innermost) > 1
    return STRIDED_LOAD if is_strided else instructions(step)


def _axes(steps: list[Step]) -> frozenset[Axis]:
    return frozenset[Axis]().union(*(step.axes for step in steps))
