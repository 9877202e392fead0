"""What users bring from torch either works, or fails with what to write."""

import re

import pytest
import torch

from fusion import DimensionError, FusionDefinition, FusionError
from python_tests.helpers import (
    COMPLEX,
    FLOATS,
    assert_round_trip,
    check,
    define,
    each_back_end,
    name_of,
    random_tensor,
)

AS_IN_TORCH = {
    "stack": lambda ops, x: ops.stack([x, -x, x]),
    "stack last": lambda ops, x: ops.stack((x, -x), -1),
    "stack 0-d": lambda ops, x: ops.stack([x[0, 0, 0]]),
    "transpose": lambda ops, x: ops.transpose(x, -1, 0),
    "transpose nothing": lambda ops, x: ops.transpose(x, 1, -2),
    "transpose 0-d": lambda ops, x: ops.transpose(x[0, 0, 0], 0, -1),
    "unsqueeze": lambda ops, x: ops.unsqueeze(x, 1),
    "unsqueeze last": lambda ops, x: ops.unsqueeze(x, -1),
    "@": lambda ops, x: x @ ops.transpose(x, 1, 2),
}


@pytest.mark.parametrize("use", AS_IN_TORCH.values(), ids=AS_IN_TORCH)
def test_a_spelling_of_torch(use):
    x = random_tensor((2, 3, 5), torch.int32, bound=9).double() + 0.5
    check(lambda fd, x: use(fd.ops, x), [x], [use(torch, x)])
    assert_round_trip(define(lambda fd, x: use(fd.ops, x), [x]))


@pytest.mark.parametrize("dtype", FLOATS + COMPLEX, ids=name_of)
def test_std(dtype):
    def spreads(ops, x):
        return [ops.std(x), ops.std(x, -1), ops.std(x, [0, 2], correction=0, keepdim=True)]

    x = random_tensor((4, 3, 9), dtype)
    exact = spreads(torch, x.to(torch.promote_types(dtype, torch.float64)))
    expected = [each.to(dtype.to_real()) for each in exact]
    check(lambda fd, x: spreads(fd.ops, x), [x], expected, ulps=4)
    assert_round_trip(define(lambda fd, x: spreads(fd.ops, x), [x]))


@each_back_end
def test_the_gradient_of_std_is_0_on_a_constant_row(backend):
    x = random_tensor((3, 8), torch.float64)
    x[1] = 2
    x.requires_grad_()
    (ours,) = define(lambda fd, x: fd.ops.std(x, 1), [x]).as_function(backend=backend)(x)
    found, wanted = ((y, *torch.autograd.grad(y.sum(), x)) for y in (ours, x.std(1)))
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize(
    ("use", "error", "advice"),
    [
        (lambda fd, x: x.sum(-1), AttributeError, "write fd.ops.sum(x, ...)"),
        (lambda fd, x: x.float(), AttributeError, "write fd.ops.cast(x, dtype)"),
        (lambda fd, x: x.add_(1), AttributeError, "alias_input=x"),
        (lambda fd, x: x.size(0).sqrt(), AttributeError, "write fd.ops.sqrt(x, ...)"),
        (lambda fd, x: x.shape[0], TypeError, "write x.size(dim)"),
        (lambda fd, x: [*x.shape], TypeError, "x.shape() for all"),
        (lambda fd, x: fd.ops.reshape(x, x.shape), TypeError, "without its ()"),
        (lambda fd, x: fd(x), TypeError, "write fd.execute("),
        (lambda fd, x: fd.ops.chunk, AttributeError, "fd.ops has no op 'chunk'; write a slice"),
        (lambda fd, x: fd.ops.sofmax, AttributeError, "the nearest op is fd.ops.softmax"),
        (lambda fd, x: fd.ops.conv2d, AttributeError, "dir(fd.ops)"),
        (lambda fd, x: fd.ops.var(x, -1), TypeError, "Write [-1]"),
        (lambda fd, x: fd.ops.var(x, dim=[-1]), TypeError, "'dim'. Write ops.var(arg, dims, "),
        (lambda fd, x: fd.ops.pad(x, [1, 1], 0), FusionError, "Write a number like 0.0"),
        (lambda fd, x: x @ 2, TypeError, "matmul: arg2 must be a tensor"),
        (lambda fd, x: fd.ops.std(x > 0), FusionError, "std: takes float or complex"),
        (lambda fd, x: fd.ops.stack([x, x[0]]), FusionError, "stack: tensors must have one"),
        (lambda fd, x: fd.ops.unsqueeze(x, 3), DimensionError, "unsqueeze: dim 3"),
        (lambda fd, x: fd.ops.transpose(x, 0, 2), DimensionError, "transpose: dim 2"),
    ],
)
def test_a_refusal_says_what_to_write(use, error, advice):
    with pytest.raises(error, match=re.escape(advice)):
        define(use, [random_tensor((2, 3), torch.float32)])


def test_errors_of_as_function_name_it():
    x = random_tensor((3,), torch.float32)
    fd = define(lambda fd, x: -x, [x])
    for call, error in [
        (lambda: fd.as_function()(x.double()), FusionError),
        (lambda: fd.as_function()(x.double().requires_grad_()), FusionError),
        (lambda: fd.as_function()("x"), TypeError),
        (lambda: fd.as_function(backend="none"), ValueError),
        (FusionDefinition().as_function, NotImplementedError),
    ]:
        with pytest.raises(error, match=r"^as_function: "):
            call()
