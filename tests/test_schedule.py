"""Index maps, loop nests and tiles."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fusion.schedule.candidates import candidates
from fusion.schedule.cards import CARDS
from fusion.schedule.indexing import ZERO, Axis, Linear, divide, offset_of
from fusion.schedule.layout import memory_order
from fusion.schedule.nest import Role
from fusion.schedule.tiles import WARP, blocks, fewest_side_by_side, longest_selection
from python_tests.helpers import name_of
from python_tests.large_workloads import LARGE_WORKLOADS
from tests.helpers import groups_of, meta, only_kernel, plan, plan_of


def test_an_offset_drops_axes_that_do_not_move():
    i, j = Axis(0, 4), Axis(1, 5)
    assert offset_of([Linear.of(j), ZERO, Linear.of(i)], [7, 3, 0]) == Linear(((j, 7),))


def test_a_reshape_of_dense_memory_needs_no_division():
    flat = Linear.of(Axis(0, 35))
    assert offset_of(divide(flat, 7), [7, 1]) == flat
    assert offset_of(divide(flat, 7), [8, 1]).divisions


def test_memory_order_follows_the_largest_operand():
    assert memory_order((2, 3, 4), [(0, 0, 1), (12, 1, 3)]) == (0, 2, 1)
    assert memory_order((2, 3, 4), [(1, 0, 2)]) == (2, 1, 0)


@pytest.mark.parametrize(
    ("x", "roles"),
    [
        (meta(9000, 1000), [Role.GRID, Role.RESIDENT]),
        (meta(9000, 100000), [Role.GRID, Role.LOOPED]),
        (meta(1000, 900000).T, [Role.LOOPED, Role.GRID]),
        (meta(5, 900000).T, [Role.RESIDENT, Role.GRID]),
    ],
)
def test_a_reduction_tiles_in_memory_order(x, roles):
    nest = only_kernel(lambda fd, x: fd.ops.amax(x, 1), x).nest
    assert [loop.role for loop in nest.loops] == roles


def test_only_reductions_with_few_results_are_split():
    def nests(shape, dim):
        return [k.nest for k in plan(lambda fd, x: fd.ops.amax(x, dim), meta(*shape)).kernels]

    assert len(nests((16384, 4096), 1)) == len(nests((3, 500), None)) == 1
    for shape, dim in [((16384, 4096), 0), ((2, 2**24), 1)]:
        sweep, merge = nests(shape, dim)
        assert sweep.programs >= CARDS["h200"].multiprocessors
        assert merge.reduction.extent == sweep.named("part").extent


def test_operands_of_two_orders_get_tiles_that_are_long_both_ways():
    x = meta(512, 512)
    across, along = only_kernel(lambda fd, a, b: a + b, x, x.T).nest.loops
    assert min(across.tile, along.tile) >= WARP


def test_an_empty_result_needs_no_kernel():
    assert plan(lambda fd, x: x + 1, meta(3, 0, dtype=torch.int8)).kernels == []


@pytest.mark.parametrize("rows", [4, 4096], ids=["split", "looped"])
@pytest.mark.parametrize(
    ("function", "passes"),
    [
        (lambda fd, x: fd.ops.logsumexp(x, 1), 1),
        (lambda fd, x: fd.ops.var_mean(x, [1]), 1),
        (lambda fd, x: fd.ops.softmax(x, 1), 3),
        (lambda fd, x: fd.ops.layer_norm(x, [x.size(1)]), 3),
    ],
)
def test_the_statistics_of_a_long_row_take_one_read(function, passes, rows):
    """A normalisation then reads the row again, and writes it."""
    x = meta(rows, 2**20)
    assert plan(function, x).bytes_moved == pytest.approx(passes * x.nbytes, rel=0.01)


SIZES = st.builds(
    lambda power, less: max(2**power - less, 2), st.integers(1, 20), st.integers(0, 3)
)
FOLDS = {
    "amax": lambda fd, x: fd.ops.amax(x, 1),
    "softmax": lambda fd, x: fd.ops.softmax(x, 1, torch.float32),
    "cumsum": lambda fd, x: fd.ops.cumsum(x, 1),
    "median": lambda fd, x: fd.ops.median(x, 1).values,
}


@pytest.mark.parametrize("dtype", [torch.int8, torch.half, torch.float64], ids=name_of)
@pytest.mark.parametrize("name", FOLDS)
@settings(max_examples=30)
@given(kept=SIZES, reduced=SIZES, is_column=st.booleans())
def test_any_work_gets_tiles_that_triton_takes(name, dtype, kept, reduced, is_column):
    together = fewest_side_by_side(kept if is_column else 1, kept * reduced, dtype.itemsize)
    assume(name != "median" or reduced * together <= longest_selection(dtype.itemsize))
    x = meta(reduced, kept, dtype=dtype).T if is_column else meta(kept, reduced, dtype=dtype)
    group = groups_of(FOLDS[name], x)[0]
    options = candidates(group.work, group.card)
    for tiles in options:
        assert [size.bit_count() for size in (tiles.kept, tiles.reduced, tiles.warps)] == [1, 1, 1]
        assert tiles.warps <= 32
        assert tiles.kept * tiles.reduced <= 2**20  # Triton's limit
        assert tiles.parts <= blocks(reduced, tiles.reduced)
        assert tiles.is_resident(group.work) or name != "median"
    default = options[0]
    assert default.kept * default.reduced <= WARP * default.warps * 64


def schedules_of(kernel):
    nest, row = kernel.nest, kernel.nest.reduction
    if not row:
        return set()
    if kernel.body.crossed:
        return {"crossed"}
    found = {"split" if nest.named("part") else row.role.value}
    found |= {"peeled " + role for role in found if nest.peeled}
    found |= {"column"} if nest.loops[-1] is not row else set()
    return {f"{name} scan" for name in found} if kernel.body.scans else found


def test_the_gpu_tests_reach_every_schedule():
    """Merges do not count. If a change of heuristics fails this, add a size to those tests."""
    plans = map(plan_of, LARGE_WORKLOADS)
    sweeps = [k for planned in plans for k in planned.kernels if "merges" not in k.why_cut]
    assert set().union(*map(schedules_of, sweeps)) >= {
        *("resident", "looped", "split", "column", "crossed"),
        *("peeled resident", "peeled looped", "peeled split"),
        *("looped scan", "split scan", "column scan"),
    }


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda fd, x: fd.ops.sum(x, 0), meta(131072, 4)),
        (
            lambda fd, x: fd.ops.cumsum(x, 0) / fd.ops.sum(x, 0, True),
            meta(5120, 1025, dtype=torch.complex128),
        ),
    ],
)
def test_tall_inputs_spread_over_the_card(function, x):
    assert plan(function, x).kernels[0].nest.programs >= 32
