"""16-bit outputs may use fast exponentials and divisions, and still are within one ulp."""

import math

import pytest
import torch

from python_tests.helpers import DEVICE, REDUCED, assert_matches, name_of, run

each_16_bit = pytest.mark.parametrize("dtype", REDUCED, ids=name_of)


def every_value(dtype):
    return torch.arange(-(2**15), 2**15, device=DEVICE).short().view(dtype)


def assert_within_one_ulp(result, exact, x):
    """Counts the values between the two, so that subnormals are held to their own spacing."""

    def rank(values):
        bits = values.view(torch.int16).int()
        return torch.where(bits < 0, -(bits & 0x7FFF), bits)

    wanted = exact.to(result.dtype)
    is_far = (rank(result) - rank(wanted)).abs() > 1
    wrong = torch.where(wanted.isnan(), ~result.isnan(), is_far | result.isnan())
    assert not wrong.any(), f"at {x[wrong]}: got {result[wrong]}, not {wanted[wrong]}"


def sigmoid(x):
    """As in torch, 0 where exp(-x) overflows a float32."""
    overflows = (-x).exp() > torch.finfo(torch.float32).max
    return torch.where(overflows, 0, torch.nn.functional.logsigmoid(x).exp())


def gelu(x):
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


# With our ops in Float, and with torch's in float64.
FUNCTIONS = {
    "exp": (lambda ops, x: ops.exp(x), torch.exp),
    "reciprocal": (lambda ops, x: ops.reciprocal(x), torch.reciprocal),
    "sigmoid": (lambda ops, x: ops.sigmoid(x), sigmoid),
    "silu": (lambda ops, x: ops.silu(x), lambda x: x * sigmoid(x)),
    "1 + tanh": (lambda ops, x: 1 + ops.tanh(x), lambda x: 2 * sigmoid(2 * x)),
    "erfc": (lambda ops, x: ops.erfc(x), torch.erfc),
    "asinh": (lambda ops, x: ops.asinh(x), torch.asinh),
    "exact gelu": (lambda ops, x: ops.gelu(x), lambda x: x / 2 * torch.erfc(-x / math.sqrt(2))),
    "gelu": (lambda ops, x: ops.gelu(x, "tanh"), gelu),
}


@each_16_bit
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_argument(name, dtype):
    ours, reference = FUNCTIONS[name]
    x = every_value(dtype)
    (result,) = run(
        lambda fd, x: fd.ops.cast(ours(fd.ops, fd.ops.cast(x, torch.float32)), dtype), x
    )
    assert_within_one_ulp(result, reference(x.double()), x)


@each_16_bit
def test_quotients_over_the_whole_range(dtype):
    x = every_value(dtype)
    for y in (x[torch.randperm(len(x))], x.roll(3)):
        (result,) = run(lambda fd, x, y: fd.ops.cast(x / y, dtype), x, y)
        assert_within_one_ulp(result, x.double() / y.double(), x)


@each_16_bit
def test_softmax_down_to_the_subnormals(dtype, schedule):
    depth = 4 - math.log(torch.finfo(dtype).tiny * torch.finfo(dtype).eps)
    x = (torch.linspace(0, -depth, 150) + torch.tensor([[0], [90], [-3000]])).to(DEVICE, dtype)
    (result,) = run(lambda fd, x: fd.ops.softmax(x, 1), x)
    assert_within_one_ulp(result, x.double().softmax(1), x)


@each_16_bit
def test_a_quotient_that_is_floored_or_compared_is_exact(dtype):
    def build(fd, a, b):
        steps = fd.ops.floor(a / b), a / b == 3, fd.ops.cast(a / b, torch.int32)
        return [fd.ops.cast(x, dtype) for x in (a / b, *steps)]

    b = torch.arange(1.0, 2000.0, device=DEVICE)
    for result, value in zip(run(build, 3 * b, b), (3, 3, 1, 3), strict=True):
        assert_matches(result, torch.full_like(b, value, dtype=dtype))


@pytest.mark.parametrize("name", ["tanh", "sigmoid"])
def test_branchless_float32_functions_over_the_whole_range(name):
    x = torch.arange(-(2**31), 2**31, 2**14 + 1).to(DEVICE, torch.int32).view(torch.float32)
    x = x[~(x < -87)] if name == "sigmoid" else x  # where results are subnormal or exp overflows
    (found,) = run(lambda fd, x: getattr(fd.ops, name)(x), x)
    assert_matches(found, getattr(torch, name)(x.double()).float(), ulps=2)
