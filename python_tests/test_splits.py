"""What only large calls get: a last sweep on tiles of its own, and a transposed copy."""

import pytest
import torch

from fusion.passes.order import transposing
from fusion.schedule import classes, heuristics
from fusion.schedule.tiles import Tiles
from python_tests.helpers import LAYOUTS, check, define, laid_out, random_tensor


@pytest.mark.parametrize("outgrows_cache", [False, True])
@pytest.mark.parametrize(
    ("shape", "dims"),
    [
        ((1, 9000), [1]),
        ((2, 4099), [1]),
        ((150, 24), [0]),
        ((2, 90, 4, 2), [1, 3]),
        ((9, 2, 520), [0, 2]),
    ],
    ids=str,
)
def test_the_last_sweep_writes_each_element_once(shape, dims, outgrows_cache, monkeypatch):
    monkeypatch.setattr(classes, "LARGE", 0)
    monkeypatch.setattr(heuristics, "CACHED_BYTES", 0 if outgrows_cache else 2**30)
    default = heuristics.choose_tiles

    def choose(work, card):
        split = Tiles(8 if work.columns > 1 else 1, 16, 4, 2, 3, peels=True, defers=work.inner == 2)
        return split if work.sweeps > 1 else default(work, card)

    monkeypatch.setattr(heuristics, "choose_tiles", choose)
    x = random_tensor(shape, torch.int32)
    expected = x - x.amax(dims, True)

    def build(fd, x):
        return x - fd.ops.amax(x, dims, True)

    first, _, last = define(build, [x]).explain([x]).kernels
    assert (first.nest.reduction.step != last.nest.reduction.step) == outgrows_cache
    check(build, [x], [expected])

    def in_place(fd, x):
        fd.add_output(build(fd, x), alias_input=x)
        return []

    define(in_place, [x]).execute([x])
    assert torch.equal(x, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("shape", "dim"), [((129, 5), 0), ((2, 133, 3), 1)], ids=str)
def test_several_quantiles_down_columns_read_a_transposed_copy(shape, dim, layout, monkeypatch):
    monkeypatch.setattr(transposing, "FEW_SELECTED", 0)

    def build(fd, x):
        found = fd.ops.quantile(x, [0.25, 0.75], dim, True, "lower")
        return found, x - found[0] * found[1]

    clean = random_tensor(shape, torch.float32)
    assert any(k.code.name == "fused_copy" for k in define(build, [clean]).explain([clean]).kernels)
    x = laid_out(clean, layout)
    found = x.quantile(x.new_tensor([0.25, 0.75]), dim, True, interpolation="lower")
    check(build, [x], [found, x - found[0] * found[1]])


@pytest.mark.parametrize(
    ("x", "operand"),
    [
        (torch.empty(10**5, 64, device="meta").unfold(0, 500, 1).transpose(1, 2), lambda x: x),
        (torch.empty(2, 2000, 1, device="meta").expand(2, 2000, 10**5), lambda x: x),
        (torch.empty(4000, 64, device="meta"), lambda x: x[:, None] - x[None]),
    ],
    ids=["rolling windows", "expanded", "all pairs"],
)
def test_quantiles_copy_nothing_that_is_far_larger_than_their_input(x, operand):
    fd = define(lambda fd, x: fd.ops.quantile(operand(x), [0.25, 0.75], 1), [x])
    assert len(fd.explain([x]).kernels) == 1
