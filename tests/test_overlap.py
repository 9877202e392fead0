"""Overlap is decided exactly, from layouts alone."""

import itertools

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fusion.runtime.facts import facts_of, fingerprint
from fusion.runtime.overlap import find_meetings, overlaps_itself, share_memory
from fusion.schedule.layout import span

MEMORY = torch.arange(200, dtype=torch.int32)
DIMS = st.lists(st.tuples(st.integers(1, 4), st.integers(0, 9)), max_size=3)
VIEWS = st.builds(
    lambda dims, start: MEMORY.as_strided([d[0] for d in dims], [d[1] for d in dims], start),
    DIMS,
    st.integers(0, 20),
)


@settings(max_examples=200)
@given(VIEWS)
def test_a_view_overlaps_itself_if_it_repeats_an_element(view):
    (facts,) = facts_of(fingerprint([view]))
    assert overlaps_itself(facts) == (view.unique().numel() < view.numel())


@settings(max_examples=200)
@given(st.lists(VIEWS, min_size=3, max_size=3))
def test_views_share_memory_if_they_share_an_element(views):
    facts = facts_of(fingerprint(views))
    spans = {at: 4 * span(each.shape, each.strides) for at, each in enumerate(facts)}
    meetings = find_meetings(views, spans, destinations={0, 1, 2})
    found = {frozenset((a, b)) for a, b, gap in meetings if share_memory(facts[a], facts[b], gap)}
    held = [set(view.flatten().tolist()) for view in views]
    pairs = itertools.combinations(range(3), 2)
    assert found == {frozenset((a, b)) for a, b in pairs if held[a] & held[b]}
