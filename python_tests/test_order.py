"""Order statistics and sorts against a stable sort, by each method, on hard data."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from conftest import shorten_long_rows
from fusion import FusionError
from fusion.passes.order import narrowing
from fusion.runtime import torch_order
from fusion.schedule import heuristics, selections
from fusion.schedule.tiles import Tiles
from python_tests import order_references as references
from python_tests.helpers import (
    DEVICE,
    KERNELS,
    LAYOUTS,
    REAL,
    assert_matches,
    check,
    define,
    each_back_end,
    laid_out,
    name_of,
    random_tensor,
    run,
    tensor,
)
from python_tests.order_references import DISTRIBUTIONS, bits_of, hard_rows

INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")
# The length that reaches each method, and the tiles of a selection there.
METHODS = {
    "network": (11, None),
    "network in runs": (40, None),
    "several rows a tile": (70, Tiles(8, 8, 1, pieces=9)),
    "one row a tile": (300, Tiles(1, 64, pieces=8)),
    "looped": (150, Tiles(32, 16, pieces=2)),
    "narrowed twice": (700, None),
    "missed bracket": (200, None),
    "overflowed": (200, None),
}


@pytest.fixture(params=METHODS)
def length(request, monkeypatch):
    """Forces a method, and gives a length for it."""
    size, wish = METHODS[request.param]
    default = heuristics.choose_tiles

    def choose(work, card):
        if wish and work.selects and not work.sorts:
            return wish
        if work.tickets or work.is_backup:
            return Tiles(32, 32, pieces=2, parts=2)
        return default(work, card)

    monkeypatch.setattr(heuristics, "choose_tiles", choose)
    monkeypatch.setattr(selections, "FEW_ROWS", 0)
    if size >= 200 and not wish:
        shorten_long_rows(monkeypatch, 64)
    if request.param == "missed bracket":
        monkeypatch.setattr(narrowing, "SURE", 0.01)
    if request.param == "overflowed":
        monkeypatch.setattr(narrowing, "_room", lambda length, sample: 4)
    return size


def check_bits(build, inputs, expected, backends=(KERNELS, "torch")):
    fd = define(build, inputs)
    for backend in backends:
        for result, wanted in zip(fd.execute(inputs, backend=backend), expected, strict=True):
            assert result.dtype == wanted.dtype
            torch.testing.assert_close(bits_of(result), bits_of(wanted), rtol=0, atol=0)


def check_quantiles(x, dim, fractions, how):
    fd = define(lambda fd, x: fd.ops.quantile(x, fractions, dim, interpolation=how), [x])
    for backend in (KERNELS, "torch"):
        for q, result in zip(fractions, *fd.execute([x], backend=backend), strict=True):
            wanted, size = references.quantile(x.movedim(dim, -1), q, how)
            assert_matches(
                result, wanted, f"{backend} {q}", 2 * (how in ("linear", "midpoint")), size
            )


@pytest.mark.parametrize("dtype", REAL, ids=name_of)
def test_median(dtype, length):
    x = hard_rows(length, dtype).to(DEVICE)
    check_bits(lambda fd, x: fd.ops.median(x, 1), [x], references.median(x))


@pytest.mark.parametrize("dtype", [torch.half, torch.float32, torch.float64], ids=name_of)
def test_nanmedian_down_columns(dtype, length):
    x = hard_rows(length, dtype).to(DEVICE)
    columns = x.T.contiguous()
    check_bits(lambda fd, x: fd.ops.nanmedian(x, 0), [columns], references.nanmedian(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.int64], ids=name_of)
def test_kthvalue_takes_k_as_an_input(dtype, length):
    x = hard_rows(length, dtype).to(DEVICE)
    for k in (1, length // 3, length):
        check_bits(lambda fd, x, k: fd.ops.kthvalue(x, k), [x, k], references.of_rank(x, k - 1))


@pytest.mark.parametrize(
    ("dtype", "how"),
    [(torch.float32, "linear"), (torch.int16, "midpoint"), (torch.float64, "nearest")],
    ids=str,
)
def test_quantiles(dtype, how, length):
    check_quantiles(hard_rows(length, dtype).to(DEVICE), 1, [0.37, 1.0], how)


@pytest.mark.parametrize("how", INTERPOLATIONS)
@pytest.mark.parametrize(("dim", "keepdim"), [(None, False), (None, True), (1, True), (-3, False)])
def test_quantile_means_what_it_does_in_torch(how, dim, keepdim):
    x = random_tensor((5, 6, 2), torch.float64)
    for q in (0.3, [0, 0.125, 0.5, 1]):
        expected = x.quantile(tensor(q, x.dtype), dim, keepdim, interpolation=how)
        check(
            lambda fd, x, q=q: fd.ops.quantile(x, q, dim, keepdim, how),
            [x],
            [expected],
            ulps=2,
            scale=10,
        )


def test_quantile_takes_q_as_an_input_and_any_number_of_them():
    x, many = random_tensor((3, 41), torch.float32), [at / 40 for at in range(41)]
    ordered = x.sort().values
    check(lambda fd, x, q: fd.ops.quantile(x, q, 1), [x, 0.25], [ordered[:, 10]])
    check(lambda fd, x: fd.ops.quantile(x, many, 1, interpolation="nearest"), [x], [ordered.T])


# A length, k, and the longest row that one kernel sorts.
SORTS = {
    "whole": (50, 50, None),
    "a few": (100, 5, None),
    "one": (100, 1, None),
    "groups": (150, 3, 64),
    "groups of groups": (1500, 2, 32),
    "up to a rank": (150, 40, 64),
    "survivors go to torch": (150, 100, 64),
    "a long row goes to torch": (150, 150, 64),
}


@pytest.mark.parametrize("method", SORTS)
@pytest.mark.parametrize("dtype", REAL, ids=name_of)
def test_topk(dtype, method, monkeypatch):
    size, k, longest = SORTS[method]
    if longest:
        shorten_long_rows(monkeypatch, longest)
    largest, dim = (value % 2 for value in divmod(REAL.index(dtype) + size + k, 2))
    x = hard_rows(size, dtype).to(DEVICE)
    expected = references.taken(x, references.argsort(x, largest)[:, :k])
    x, expected = x.movedim(1, dim).contiguous(), [part.movedim(1, dim) for part in expected]

    def build(fd, x, k):
        return fd.ops.topk(x, k, dim, largest)

    check_bits(build, [x, k], expected)
    assert define(build, [x, k]).explain([x, k]).library_calls == ["sort"] * ("torch" in method)


@pytest.mark.parametrize("descending", [False, True])
def test_sort_and_argsort_are_stable(descending):
    x = hard_rows(37, torch.float32).to(DEVICE)
    values, order = references.taken(x, references.argsort(x, descending))

    def build(fd, x):
        return *fd.ops.sort(x, descending=descending), fd.ops.argsort(x, 1, descending)

    check_bits(build, [x], [values, order, order])


@pytest.mark.parametrize("dim", [0, 1])
def test_a_row_too_long_for_torch_is_sorted_in_halves(dim, monkeypatch):
    shorten_long_rows(monkeypatch, 16)
    monkeypatch.setattr(torch_order, "LONGEST_SORT", 20)
    x = random_tensor((67, 67), torch.int8, bound=5)
    check(lambda fd, x: fd.ops.sort(x, dim), [x], x.sort(stable=True, dim=dim))


@settings(max_examples=settings().max_examples * 2)
@given(
    op=st.sampled_from(["median", "nanmedian", "kthvalue", "quantile", "topk"]),
    dtype=st.sampled_from(REAL),
    names=st.lists(st.sampled_from(list(DISTRIBUTIONS)), min_size=1, max_size=4),
    sizes=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    share=st.floats(0, 1),
    layout=st.sampled_from(LAYOUTS),
    is_long=st.booleans(),
    seed=st.integers(0, 2**16),
)
def test_any_rows_along_any_dims(op, dtype, names, sizes, share, layout, is_long, seed):
    torch.manual_seed(seed)
    size = math.prod(sizes)
    rows, rank = hard_rows(size, dtype, names).to(DEVICE), int(share * (size - 1))
    around = laid_out(rows.unflatten(1, sizes).transpose(0, 1), layout)  # rows lie in dims 0 and 2
    with pytest.MonkeyPatch.context() as patch:
        if is_long:
            shorten_long_rows(patch, 32)
        if op == "quantile":
            check_quantiles(laid_out(rows, layout), 1, [share], INTERPOLATIONS[seed % 5])
        elif op == "topk":
            expected = references.taken(rows, references.argsort(rows, True)[:, : rank + 1])
            check_bits(lambda fd, x: fd.ops.topk(x, rank + 1), [laid_out(rows, layout)], expected)
        elif op == "kthvalue":
            expected = references.of_rank(rows, rank)
            check_bits(lambda fd, x: fd.ops.kthvalue(x, rank + 1, [0, 2]), [around], expected)
        else:
            expected = getattr(references, op)(rows)
            check_bits(lambda fd, x: getattr(fd.ops, op)(x, [2, 0]), [around], expected)


def test_of_one_element_and_of_none():
    def of_one(fd, x):
        ops = fd.ops
        pairs = ops.kthvalue(x, 1), ops.nanmedian(x, 0), ops.topk(x, 1), ops.sort(x)
        return [part for pair in pairs for part in pair] + [ops.quantile(x, 0.3), ops.argsort(x, 0)]

    x, zero = tensor(2.5), tensor(0, torch.int64)
    check(of_one, [x], [x, zero] * 5)
    x = random_tensor((3, 4), torch.float32)
    check(lambda fd, x: fd.ops.topk(x, 0), [x], x.topk(0))
    for empty in (x[:0], x[:, :0]):
        check(lambda fd, x: fd.ops.sort(x), [empty], empty.sort())
    check(lambda fd, x: fd.ops.kthvalue(x, 2), [x[:0]], x[:0].kthvalue(2))
    check(lambda fd, x: fd.ops.nanmedian(x), [x[:0]], [tensor(math.nan)])


def test_expanded_rows(length):
    same, shared = (random_tensor(shape, torch.float32) for shape in [(3, 1), (1, length)])
    for x in (same.expand(3, length), shared.expand(3, length)):
        top = references.taken(x, references.argsort(x, True)[:, :3])
        expected = [*references.median(x), *top]
        check_bits(lambda fd, x: [*fd.ops.median(x, 1), *fd.ops.topk(x, 3)], [x], expected)


@each_back_end
@pytest.mark.parametrize(
    ("build", "number", "message"),
    [
        (lambda ops, x, k: ops.kthvalue(x, k), 0, r"kthvalue: k must be from 1 to 5, .*got 0"),
        (lambda ops, x, k: ops.kthvalue(x, k, [0, 1]), 11, r"from 1 to 10, .*\[2, 5\]; got 11"),
        (lambda ops, x, k: ops.topk(x, k), 6, r"topk: k must be from 0 to 5, .*got 6"),
        (lambda ops, x, k: ops.topk(x, k), -1, r"topk: k must be from 0 .*got -1"),
        (lambda ops, x, k: ops.topk(x, k), 2.0, "topk: k must be an int; got Double"),
        (lambda ops, x, q: ops.quantile(x, q), 1.5, "quantile: q must be from 0 to 1; got 1.5"),
        (lambda ops, x, q: ops.quantile(x, [0.5, q]), math.nan, "from 0 to 1; got nan"),
        (lambda ops, x, q: ops.quantile(x, torch.ones(2)), 0, r"q.tolist\(\); got a Tensor"),
        (lambda ops, x, q: ops.quantile(x, []), 0, "q must hold a number"),
        (lambda ops, x, q: ops.quantile(x, q, interpolation="cubic"), 0, "one of .*'cubic'"),
        (lambda ops, x, k: ops.sort(ops.complex(x, x)), 0, "sort: takes .*ComplexFloat"),
        (lambda ops, x, k: ops.argsort(x, 2), 0, "argsort: dim 2 is out of range"),
        (lambda ops, x, k: ops.quantile(ops.slice(x, [0, 0], [2, k]), 0), 0, "at least one"),
    ],
)
def test_refusals(build, number, message, backend):
    x = random_tensor((2, 5), torch.float32)
    with pytest.raises(FusionError, match=message):
        run(lambda fd, *inputs: build(fd.ops, *inputs), x, number, backend=backend)


@pytest.mark.parametrize("q", [0.33, [1.0, 0.0, 0.62]])
def test_quantile_takes_its_fractions_from_a_tensor(q):
    x, q = torch.randn(3, 11, dtype=torch.float64, device=DEVICE), tensor(q, torch.float64)
    check(lambda fd, x, q: fd.ops.quantile(x, q, 1), [x, q], [x.quantile(q, 1)], ulps=8, scale=1)
    function = define(lambda fd, x, q: fd.ops.quantile(x, q * 0.9 + 0.03, 1), [x, q])
    inputs = x.requires_grad_(), q.requires_grad_()
    assert torch.autograd.gradcheck(function.as_function(backend=KERNELS), inputs, fast_mode=True)


@pytest.mark.skipif(DEVICE == "cuda", reason="a GPU's assertion ends its use")
@pytest.mark.parametrize("q", [-0.1, 1.5, math.nan])
def test_a_fraction_in_a_tensor_is_checked(q):
    with pytest.raises(IndexError, match="quantile"):
        run(lambda fd, x, q: fd.ops.quantile(x, q), torch.ones(4), tensor([0.5, q]))
