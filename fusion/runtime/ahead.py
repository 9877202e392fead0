"""Keeps the last few plans that `explain` made, for the calls that follow it."""

from collections import deque
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from frontend.ir import Graph
from fusion.runtime.call import Call
from fusion.runtime.plan import Plan
from fusion.runtime.planner import make_plan
from fusion.schedule.cards import Card
from fusion.schedule.hazards import Overlaps

KEPT = 4  # for each definition

_plans: WeakKeyDictionary[Graph, deque[tuple[Hashable, Plan]]] = WeakKeyDictionary()


def plan_ahead(call: Call, overlaps: Overlaps, card: Card) -> Plan:
    if not (plan := made_ahead(call, overlaps, card)):
        plan = make_plan(call, overlaps, card)
        kept = _plans.setdefault(call.recorded, deque(maxlen=KEPT))
        kept.append((_key(call, overlaps, card), plan))
    return plan


def made_ahead(call: Call, overlaps: Overlaps, card: Card) -> Plan | None:
    kept = _plans.get(call.recorded)
    return dict(kept.copy()).get(_key(call, overlaps, card)) if kept else None


def _key(call: Call, overlaps: Overlaps, card: Card) -> Hashable:
    """Meta tensors plan as those on a GPU do."""
    tensors = (
        (at, x.shape, x.strides, x.dtype, x.misalignment, x.is_conj, x.is_neg)
        for at, x in call.tensors.items()
    )
    return *tensors, call.names, call.numbers, frozenset(overlaps.items()), card
