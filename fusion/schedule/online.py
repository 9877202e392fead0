"""Lets a sum that waits for another fold of the same values run in that fold's sweep.

A row in registers takes two passes at no cost. For a looped or split row each pass is a read.
"""

from dataclasses import replace

from frontend.ir import Map, walk
from fusion.schedule.body import (
    Accumulate,
    Accumulator,
    Body,
    Step,
    components,
    make_step,
    rewrite_stores,
)


def fold_online(body: Body) -> Body:
    """Online softmax, and Welford's variance."""
    found = {fold: match for fold in body.folds if (match := _match(fold, body))}
    exponentiated = {x: fold for fold, (kind, x, _) in found.items() if kind == "sum_exp"}
    states: dict[tuple[Accumulator, Step], tuple[Step, ...]] = {}

    def state(kind: Accumulator, x: Step, origin: str) -> tuple[Step, ...]:
        fold = make_step(Accumulate(kind, frozenset(body.reduced)), x.dtype, x, origin=origin)
        return states.setdefault((kind, x), components(fold))

    def online(step: Step, new: dict[Step, Step]) -> Step | None:
        if step in body.folds and step.kind == "maximum" and step.operands[0] in exponentiated:
            is_one_op = step.origin == exponentiated[step.operands[0]].origin
            origin = step.origin if is_one_op else "online_softmax"
            return state("sum_exp", new[step.operands[0]], origin)[0]
        if step not in found:
            return None
        kind, x, c = found[step]
        if kind == "sum_exp":
            top, total = state(kind, new[x], step.origin)
            return _map("mul", total, _map("exp", _map("sub", top, new[c])))
        count, mean, squares = state(kind, new[x], step.origin)
        gap = _map("sub", mean, new[c])
        return _map("add", squares, _map("mul", count, _map("mul", gap, gap)))

    return replace(body, stores=rewrite_stores(body.stores, online)) if found else body


def _match(fold: Step, body: Body) -> tuple[Accumulator, Step, Step] | None:
    """x and c of sum(exp(x - c)) with c from max(x), or of sum((x - c)**2) with c from sum(x)."""
    term = fold.operands[0]
    kind: Accumulator
    if term.op in (Map("exp"), Map("exp_fast")):
        kind, first = "sum_exp", "maximum"
    elif term.op == Map("mul") and term.operands[0] is term.operands[1]:
        kind, first = "moments", "add"
    else:
        return None
    if fold.kind != "add" or term.operands[0].op != Map("sub") or not fold.dtype.is_floating_point:
        return None
    x, c = term.operands[0].operands
    sources = [(s.kind, s.operands[0]) for s in walk([c], lambda s: s.is_fold) if s.is_fold]
    return (kind, x, c) if sources == [(first, x)] and not body.is_swept(c) else None


def _map(name: str, *operands: Step) -> Step:
    return make_step(Map(name), operands[0].dtype, *operands)
