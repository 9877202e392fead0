"""`validate` passes right kernels, however much cancels, and fails wrong ones."""

import pytest
import torch

from fusion import DataType, FusionError
from fusion.codegen.spellings import SPELLINGS, Spelling
from fusion.codegen.steps import StepWriter
from python_tests.helpers import (
    DEVICE,
    FLOATS,
    KERNELS,
    define,
    each_back_end,
    name_of,
    random_tensor,
)


def narrow(fd, y, x):
    return fd.ops.cast(y, x.dtype())


RIGHT = {
    "a sum that cancels": lambda fd, x: fd.ops.sum(x - fd.ops.mean(x, 1, True), 1),
    "a difference of functions": lambda fd, x: fd.ops.exp(fd.ops.log(abs(x))) - abs(x),
    "a comparison with a mean": lambda fd, x: x * 0 + 0.1 > fd.ops.mean(x * 0 + 0.1, 1, True),
    "rounding on the way": lambda fd, x: narrow(fd, fd.ops.sigmoid(x * 1), x) - 0.5,
    "norms": lambda fd, x: fd.ops.softmax(fd.ops.layer_norm(x, [3000]), 1),
    "scans and statistics": lambda fd, x: [fd.ops.cumsum(x, 1), *fd.ops.median(x / 3, 1)],
    "a sum of rows": lambda fd, x: fd.ops.index_put_accumulate(
        x, fd.ops.iota(4) % 2, fd.ops.flip(x, 1)
    ),
    "infinities": lambda fd, x: [fd.ops.exp(x * 1000), fd.ops.log(x * 1)],
}


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(name, dtype):
    x = random_tensor((4, 3000), dtype)
    fd = define(RIGHT[name], [x])
    found, again = fd.validate([x], backend=KERNELS), fd.execute([x], backend=KERNELS)
    torch.testing.assert_close(found, again, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.bfloat16, 0.05), (torch.float32, 1e-4), (torch.float64, 1e-12)]
)
def test_a_wrong_kernel_fails_though_its_results_are_tiny(dtype, error, monkeypatch):
    for name in ("div", "div_fast"):
        monkeypatch.setitem(SPELLINGS, name, Spelling(f"{{0}} / {{1}} * {1 + error}"))
    monkeypatch.setattr(StepWriter, "_shares_divisor", lambda *_: False)
    x = random_tensor((4, 3000), dtype) / 3
    with pytest.raises(FusionError, match=r"^validate: output 0 is wrong in \d+ of 12000"):
        define(lambda fd, x: fd.ops.softmax(x, 1), [x]).validate([x], backend=KERNELS)


def test_ints_are_exact_and_what_is_written_in_place_counts(monkeypatch):
    def build(fd, x):
        fd.add_output(x * x, alias_input=x)
        return []

    x = random_tensor((9,), torch.int64) + 2**31
    expected = x * x
    assert define(build, [x]).validate([x], backend=KERNELS) == []
    assert torch.equal(x, expected)
    monkeypatch.setitem(SPELLINGS, "mul", Spelling("{0} * {1} + 1"))
    with pytest.raises(FusionError, match="input 0 is wrong"):
        define(build, [x[1:]]).validate([x[1:]], backend=KERNELS)


def test_references():
    x = random_tensor((4, 50), torch.bfloat16)
    fd = define(lambda fd, x: [fd.ops.sum(x * x, 1), fd.ops.cast(x, DataType.Int)], [x])
    squares, whole = (x * x).sum(1), x.long()  # in BFloat16, where ours is Float
    assert len(fd.validate([x], [squares, whole.cpu()], backend=KERNELS)) == 2
    for references, message in [
        ([squares], "2 outputs, and 1 references"),
        ([squares[:, None], whole], r"shape \[4\], and not \[4, 1\]"),
        ([squares * 1.1, whole], "output 0 is wrong"),
        ([squares * torch.nan, whole], "output 0 is wrong"),
        ([squares, whole + 1], "output 1 is wrong"),
    ]:
        with pytest.raises(AssertionError, match=message):
            fd.validate([x], references, backend=KERNELS)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_huge_elements_excuse_no_others(share):
    x = random_tensor((40, 40), torch.float32)
    masked = torch.rand_like(x) < share
    fd = define(lambda fd, x, masked: fd.ops.where(masked, -1e9, fd.ops.tanh(x)), [x, masked])
    fd.validate([x, masked], [x.tanh().masked_fill(masked, -1e9)], backend=KERNELS)
    with pytest.raises(AssertionError, match="wrong"):
        fd.validate([x, masked], [(x.tanh() + 1e-3).masked_fill(masked, -1e9)], backend=KERNELS)


def test_an_int_that_rounding_decides_must_still_be_near(monkeypatch):
    x = random_tensor((8, 8), torch.float32).round()
    fd = define(lambda fd, x: fd.ops.cast(fd.ops.sum(x, 1), DataType.Int), [x])
    with pytest.raises(AssertionError, match="wrong in 8"):
        fd.validate([x], [x.sum(1).long() + 1], backend=KERNELS)
    monkeypatch.setitem(SPELLINGS, "cast", Spelling("{0}.to({type}) + 2"))
    with pytest.raises(FusionError, match="wrong in 8"):
        fd.validate([x[:, 1:]], backend=KERNELS)


def test_a_reference_may_round_elsewhere():
    a, b = (random_tensor((64, 300), torch.float32) * scale for scale in (100, 0.3))
    fd = define(lambda fd, a, b: a * b - a, [a, b])
    assert fd.validate([a, b], [a.double() * b - a], backend=KERNELS)


def test_a_tenth_too_much_in_a_narrow_product_fails():
    x = random_tensor((64, 64), torch.bfloat16)
    fd = define(lambda fd, x: fd.ops.matmul(x, x), [x])
    fd.validate([x], [x.double() @ x.double()], backend=KERNELS)
    with pytest.raises(AssertionError, match="wrong"):
        fd.validate([x], [x @ x * 1.1], backend=KERNELS)


@each_back_end
def test_many_equal_terms_in_one_row(backend):
    terms = torch.full((1000,), 0.1, device=DEVICE)
    inputs = [terms[:2], terms.long(), terms]
    fd = define(lambda fd, *operands: fd.ops.index_put_accumulate(*operands), inputs)
    assert fd.validate(inputs, backend=backend)[0].tolist() == pytest.approx([100.1, 0.1])
