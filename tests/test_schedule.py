"""Index maps, cuts and loop nests."""

from dataclasses import astuple

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from frontend.dtypes import SIGNED_OF_SIZE
from fusion.schedule.cards import CARDS
from fusion.schedule.indexing import ZERO, Axis, Linear, offset_of
from fusion.schedule.layout import memory_order
from fusion.schedule.nest import Role
from fusion.schedule.tiles import Work, fits_in_registers, reduction_tiles
from tests.helpers import centre, meta, only_kernel, plan


def test_an_offset_drops_axes_that_do_not_move():
    i, j = Axis(0, 4), Axis(1, 5)
    assert offset_of([Linear.of(j), ZERO, Linear.of(i)], [7, 3, 0]) == Linear(((j, 7),))


def test_memory_order_follows_the_largest_operand():
    assert memory_order((2, 3, 4), [(0, 0, 1), (12, 1, 3)]) == (0, 2, 1)
    assert memory_order((2, 3, 4), [(1, 0, 2)]) == (2, 1, 0)


def robust_z_score(fd, x):
    centred = x - fd.ops.median(x, 1, keepdim=True).values
    return centred / fd.ops.median(abs(centred), 1, keepdim=True).values


@pytest.mark.parametrize(
    "function",
    [
        centre,
        lambda fd, x, y: robust_z_score(fd, x + y),
        lambda fd, x, y: [*fd.ops.aminmax(x, 1), fd.ops.sum(y, 1), x + y],
        lambda fd, x, y: y - fd.ops.sum(x, 1, keepdim=True),
    ],
)
def test_folds_of_the_same_rows_share_one_read(function):
    x = meta(4096, 4096)
    planned = plan(function, x, x)
    assert (len(planned.kernels), planned.bytes_moved) == (1, planned.least_bytes)


def test_cuts_give_reasons_and_pass_only_small_values():
    def build(fd, x):
        y = x * 2
        return y - fd.ops.amax(y, 0) - fd.ops.amax(y, 1, keepdim=True)

    x = meta(300, 400)
    first, second = plan(build, x).kernels
    assert "run over different axes" in second.why_cut
    assert [store.access.buffer.shape for store in first.body.stores] == [(400,)]


def test_a_write_is_staged_only_if_it_could_overtake_a_read():
    def kernels(function):
        def build(fd, x):
            fd.add_output(function(fd.ops, x), alias_input=x)
            return []

        return [kernel.code.name for kernel in plan(build, meta(64, 64)).kernels]

    assert kernels(lambda ops, x: x - ops.amax(x, 1, True)) == ["fused_amax_sub"]
    assert kernels(lambda ops, x: x - ops.amax(x, 1)) == ["fused_amax_sub", "fused_copy"]
    assert kernels(lambda ops, x: x - ops.amax(x, 0, True) - ops.amax(x, 1, True)) == [
        "fused_amax",
        "fused_amax_sub",
    ]


@pytest.mark.parametrize("step", [1, -1])
def test_writes_in_place_are_ordered_to_need_no_temporary(step):
    def build(fd, x, y):
        for value, target in [(x - y, x), (y - x - fd.ops.sum(x), y)][::step]:
            fd.add_output(value, alias_input=target)
        return []

    x = meta(4096, 4096)
    assert "fused_copy" not in [kernel.code.name for kernel in plan(build, x, x).kernels]


def test_outputs_of_one_size_share_a_kernel():
    inputs = [meta(10 + at % 12) for at in range(120)]
    assert len(plan(lambda fd, *xs: [x + 1 for x in xs], *inputs).kernels) == 12


@pytest.mark.parametrize(
    ("x", "roles"),
    [
        (meta(9000, 1000), [Role.GRID, Role.RESIDENT]),
        (meta(9000, 100000), [Role.GRID, Role.LOOPED]),
        (meta(100, 900000).T, [Role.LOOPED, Role.GRID]),
        (meta(5, 900000).T, [Role.UNROLLED, Role.GRID]),
    ],
)
def test_a_reduction_tiles_in_memory_order(x, roles):
    nest = only_kernel(lambda fd, x: fd.ops.amax(x, 1), x).nest
    assert [loop.role for loop in nest.loops] == roles


SIZES = st.builds(
    lambda power, less: max(2**power - less, 1), st.integers(0, 24), st.integers(0, 3)
)


@settings(max_examples=500)
@given(
    st.builds(
        Work,
        kept=SIZES,
        reduced=SIZES.filter(lambda size: size > 1),
        columns=SIZES,
        itemsize=st.sampled_from([1, 2, 4, 8]),
        is_aligned=st.booleans(),
        sweeps=st.integers(1, 3),
        selects=st.booleans(),
    )
)
def test_any_work_gets_tiles_that_triton_takes(work):
    assume(not work.selects or fits_in_registers(work.reduced, SIGNED_OF_SIZE[work.itemsize]))
    tiles = reduction_tiles(work, CARDS["h200"])
    assert [size.bit_count() for size in astuple(tiles)] == [1, 1, 1]
    assert tiles.kept * tiles.reduced <= 32 * tiles.warps * 64
    assert tiles.reduced == 1 or tiles.reduced >= work.reduced or not work.selects


def test_operands_of_two_orders_get_square_tiles():
    x = meta(512, 512)
    assert [loop.tile for loop in only_kernel(lambda fd, a, b: a + b, x, x.T).nest.loops] == [
        64,
        64,
    ]


def test_an_empty_result_needs_no_kernel():
    assert plan(lambda fd, x: x + 1, meta(3, 0, dtype=torch.int8)).kernels == []
