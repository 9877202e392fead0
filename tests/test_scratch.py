"""Values that pass between kernels share memory once they are dead, and never before."""

from itertools import combinations
from types import SimpleNamespace

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fusion.runtime.scratch import CACHE_LINE, lay_out_scratch
from fusion.schedule.layout import Buffer
from tests.helpers import meta, plan


def kernels_using(buffers_of_each):
    return [SimpleNamespace(sources=(*buffers, 7)) for buffers in buffers_of_each]


def buffer_of(nbytes):
    return Buffer(torch.uint8, (nbytes,), (1,))


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(1, 1000), st.sets(st.integers(0, 7), min_size=1))))
def test_live_values_never_overlap(sizes_and_users):
    users = {buffer_of(size): at for size, at in sizes_and_users}
    kernels = kernels_using([buffer for buffer in users if at in users[buffer]] for at in range(8))
    offsets, total = lay_out_scratch(kernels, users)
    assert all(offsets[x] % CACHE_LINE == 0 and offsets[x] + x.nbytes <= total for x in users)
    for a, b in combinations(sorted(users, key=offsets.get), 2):
        if min(users[a]) <= max(users[b]) and min(users[b]) <= max(users[a]):
            assert offsets[a] + a.nbytes <= offsets[b]


def test_a_gap_between_live_values_is_filled():
    first, dead, third, new, output = (buffer_of(CACHE_LINE) for _ in range(5))
    kernels = kernels_using([[first, dead, third], [first, third, new, output]])
    offsets, total = lay_out_scratch(kernels, [first, dead, third, new])
    assert (offsets[new], total) == (offsets[dead], 3 * CACHE_LINE)
    assert output not in offsets


def test_a_chain_holds_two_intermediates_at_a_time():
    def build(fd, x):
        for at in range(12):
            x = fd.ops.cumsum(x, at % 2)
        return x

    x = meta(512, 512)
    planned = plan(build, x)
    stored = {store.access.buffer for kernel in planned.kernels for store in kernel.body.stores}
    offsets, total = lay_out_scratch(planned.kernels, stored - set(planned.results))
    assert len(offsets) >= 11
    assert total < 2.5 * x.nbytes
