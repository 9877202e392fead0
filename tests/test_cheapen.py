"""Which exponentials and divisions are traded for fast ones."""

import pytest
import torch
from torch import bfloat16, float16, float32, float64, int32

from frontend.ir import Map
from fusion.passes.cheapen import cheapen
from fusion.passes.simplify import simplify
from tests.helpers import bound, meta, only_kernel

SOURCES = {
    "exp": lambda ops, x: ops.exp(x),
    "div": lambda ops, x: abs(x) / abs(x - 1),
    "sigmoid": lambda ops, x: ops.sigmoid(x),
    "1 + tanh": lambda ops, x: 1 + ops.tanh(x),
}
each_source = pytest.mark.parametrize("source", SOURCES)


def narrow(ops, x):
    return ops.cast(x, bfloat16)


def fast_ops(source, use, dtype=float32):
    graph = bound(lambda fd, x: use(fd.ops, SOURCES[source](fd.ops, x), x), meta(4, 8, dtype=dtype))
    names = [node.op.name for node in cheapen(simplify(graph)).nodes if isinstance(node.op, Map)]
    return [name for name in names if name.endswith("_fast")]


# Of the value that may be cheapened, y, and of the input, x.
TOLERANT = {
    "BFloat16": lambda ops, y, x: narrow(ops, y),
    "Half": lambda ops, y, x: ops.cast(y, float16),
    "product": lambda ops, y, x: narrow(ops, -y * x),
    "views": lambda ops, y, x: narrow(ops, ops.pad(ops.permute(y, [1, 0]), [1, 1])),
    "choice": lambda ops, y, x: narrow(ops, ops.where(x > 0, y, x)),
}
SENSITIVE = {
    "Float output": lambda ops, y, x: y,
    "both outputs": lambda ops, y, x: [narrow(ops, y), 2 * y],
    "widened again": lambda ops, y, x: ops.cast(narrow(ops, y), float32),
    "floor": lambda ops, y, x: narrow(ops, ops.floor(2 * y)),
    "floor of 16 bits": lambda ops, y, x: ops.floor(narrow(ops, y)),
    "remainder": lambda ops, y, x: narrow(ops, y % 3),
    "comparison": lambda ops, y, x: narrow(ops, y > 1),
    "condition": lambda ops, y, x: narrow(ops, ops.where(y > 1, y, x)),
    "int cast": lambda ops, y, x: narrow(ops, ops.cast(y, int32)),
    "16-bit int output": lambda ops, y, x: ops.cast(y, torch.int16),
    "argmax": lambda ops, y, x: narrow(ops, ops.argmax(y, 1)),
    "argmax of 16 bits": lambda ops, y, x: ops.argmax(narrow(ops, y), 1),
    "median": lambda ops, y, x: narrow(ops, ops.median(y, 1).indices),
    "difference": lambda ops, y, x: narrow(ops, y - 1),
    "sum with a negative constant": lambda ops, y, x: narrow(ops, y + -1),
    "sum of mixed signs": lambda ops, y, x: narrow(ops, ops.sum(y * x, 1)),
    "sum with negative padding": lambda ops, y, x: narrow(ops, ops.sum(ops.pad(y, [1, 0], -1.0))),
    "logarithm": lambda ops, y, x: narrow(ops, ops.log(y)),
}


@each_source
@pytest.mark.parametrize("use", TOLERANT)
def test_what_only_a_16_bit_output_sees_is_fast(use, source):
    assert len(fast_ops(source, TOLERANT[use])) == 1


@each_source
@pytest.mark.parametrize("use", SENSITIVE)
def test_what_could_show_the_error_is_exact(use, source):
    assert fast_ops(source, SENSITIVE[use]) == []


@each_source
def test_doubles_are_exact(source):
    assert fast_ops(source, TOLERANT["BFloat16"], float64) == []


def test_a_sum_of_one_sign_passes_the_tolerance_on():
    assert fast_ops("exp", lambda ops, y, x: narrow(ops, ops.sum(y + 1, 1))) == ["exp_fast"]


@pytest.mark.parametrize(("dtype", "is_exact"), [(bfloat16, False), (float32, True)])
def test_only_a_16_bit_softmax_does_without_exact_division(dtype, is_exact):
    kernel = only_kernel(lambda fd, x: fd.ops.softmax(x, 1), meta(4096, 256, dtype=dtype))
    assert ("div.rn.f32" in kernel.compile().ptx) == is_exact
