"""A plan as text for a terminal."""

import textwrap
from collections.abc import Sequence

from fusion.explain.outline import Entry, Operand, abridged, entries, headline, returned_inputs
from fusion.runtime.plan import Plan

WIDTH = 80
MAX_STEPS = 20
MAX_OPERANDS = 8  # that a step reads, and that it writes
_MARGIN = 12


def plan_text(plan: Plan, is_whole: bool) -> str:
    limit = None if is_whole else MAX_OPERANDS
    first, hidden, last = abridged(entries(plan), None if is_whole else MAX_STEPS)
    blocks = [
        ",\n".join(headline(plan)),
        *(_block(entry, limit) for entry in first),
        f"... {hidden:,} more steps, which plan.describe() lists" if hidden else "",
        *(_block(entry, limit) for entry in last),
        "\n".join(_shortened(returned_inputs(plan), limit)),
    ]
    return "\n\n".join(filter(None, blocks))


def _block(entry: Entry, limit: int | None) -> str:
    rows = _aligned([*entry.reads, *entry.writes])
    fields = {
        "cut": [entry.why_cut],
        "ops": [", ".join(entry.body.ops) if entry.body else ""],
        "reads": _shortened(rows[: len(entry.reads)], limit),
        "writes": _shortened(rows[len(entry.reads) :], limit),
        "schedule": [entry.schedule],
        "launch": [entry.launch],
        "moves": [entry.moves],
    }
    lines = [f"{entry.title}: {entry.name}"]
    for label, values in fields.items():
        wrapped = [line for value in values for line in textwrap.wrap(value, WIDTH - _MARGIN)]
        lines += [f"  {label * (not at)}".ljust(_MARGIN) + x for at, x in enumerate(wrapped)]
    return "\n".join(lines)


def _aligned(operands: Sequence[Operand]) -> list[str]:
    names = max((len(x.name) for x in operands), default=0)
    types = max((len(x.type) for x in operands), default=0)
    return [f"{x.name:{names}}  {x.type:{types}}  {x.parameter}" for x in operands]


def _shortened(lines: Sequence[str], limit: int | None) -> list[str]:
    first, hidden, last = abridged(lines, limit)
    return [*first, f"... {hidden:,} more", *last] if hidden else first
