"""What each op refuses, with which exception and in what words."""

import math
import re

import pytest
import torch

from fusion import DataType, DimensionError, FusionError
from python_tests.helpers import KERNELS, define, random_tensor, run
from python_tests.op_table import REDUCTIONS

# (op, call on `fd.ops`, a Float matrix and an Int32 matrix, exception, part of the message)
ERRORS = [
    ("add", lambda ops, x, n: ops.add(x, "1"), TypeError, "got str"),
    ("add", lambda ops, x, n: ops.add(x, torch.ones(1)), TypeError, "got Tensor"),
    ("add", lambda ops, x, n: ops.add(n, 2**63), TypeError, "int64"),
    ("add", lambda ops, x, n: ops.add(x, x, alpha=x), TypeError, "alpha must be a scalar"),
    ("add", lambda ops, x, n: ops.add(n > 0, n > 1, alpha=2), FusionError, "int alpha for Bool"),
    ("sub", lambda ops, x, n: ops.sub(n, n, alpha=2.0), FusionError, "float alpha for Int32"),
    ("sub", lambda ops, x, n: ops.sub(x, x, alpha=1j), FusionError, "complex alpha for Float"),
    ("sub", lambda ops, x, n: ops.sub(x, n > 0), FusionError, "Float and Bool"),
    ("eq", lambda ops, x, n: x == torch.tensor(2.0), TypeError, "from_pytorch"),
    ("ne", lambda ops, x, n: torch.tensor(2.0) != x, TypeError, "from_pytorch"),
    ("neg", lambda ops, x, n: ops.neg(ops.median(x, 1)), TypeError, r"\.values or \.indices"),
    ("div", lambda ops, x, n: ops.div(x, 2, rounding_mode="floor"), TypeError, "rounding_mode"),
    ("mul", lambda ops, x, n: ops.mul(x), TypeError, "takes 2 operands; got 1"),
    ("/", lambda ops, x, n: n / 2, FusionError, "truediv.*//.*div"),
    ("bool", lambda ops, x, n: bool(x > 0), FusionError, "where"),
    ("bitwise_and", lambda ops, x, n: n & x, FusionError, "Int32 and Float"),
    ("bitwise_left_shift", lambda ops, x, n: n << 1.0, FusionError, "Int32 and Double"),
    ("where", lambda ops, x, n: ops.where(n, x, x), FusionError, "Bool; got Int32"),
    ("cast", lambda ops, x, n: ops.cast(x, float), TypeError, "DataType"),
    ("cast", lambda ops, x, n: ops.cast(x, torch.uint32), FusionError, "uint32"),
    ("complex", lambda ops, x, n: ops.complex(x, n), FusionError, "Float and Int32"),
    ("complex", lambda ops, x, n: ops.complex(x, 1.0), TypeError, "two tensors or two scalars"),
    ("size", lambda ops, x, n: x.size(2), DimensionError, "dim 2 .* rank 2"),
    ("sum", lambda ops, x, n: ops.sum(x, []), FusionError, "name a dimension"),
    ("sum", lambda ops, x, n: ops.sum(x, [0], dim=1), TypeError, "not both"),
    ("median", lambda ops, x, n: ops.median(x, []), FusionError, "name a dimension"),
]
for _name in (op.name for op in REDUCTIONS):
    ERRORS += [
        (_name, lambda ops, x, n, f=_name, a=arguments: getattr(ops, f)(x, *a), error, message)
        for arguments, error, message in [
            ((2,), DimensionError, "dim 2 .* rank 2"),
            (([0, -3],), DimensionError, "dim -3 .* rank 2"),
            (([1, -1],), FusionError, "named once"),
            ((1.0,), TypeError, "must be an int"),
            (([1.0],), TypeError, "must be an int"),
            ((1, 2), TypeError, "keepdim"),
        ]
    ]
    ERRORS.append((_name, lambda ops, x, n, f=_name: getattr(ops, f)(2.0), TypeError, "tensor"))


def method(name, *arguments, **options):
    """A call of one op on the Float matrix."""
    return name, lambda ops, x, n: getattr(ops, name)(x, *arguments, **options)


ERRORS += [
    (*method("max", 0, dtype=torch.float64), FusionError, "must be Null"),
    (*method("min", []), FusionError, "name a dimension"),
    (*method("prod", []), FusionError, "name a dimension"),
    (*method("var", 0), TypeError, "list or tuple"),
    (*method("var", []), FusionError, "name a dimension"),
    (*method("var", [0], -1), FusionError, "correction .* got -1"),
    (*method("var", [0], 0.5), TypeError, "correction"),
    (*method("var_mean", 0), TypeError, "list or tuple"),
    ("var_mean", lambda ops, x, n: ops.var_mean(ops.cast(x, torch.half), [0]), FusionError, "Half"),
    (*method("welford", [2]), DimensionError, "dim 2"),
    (*method("cumsum", 2), DimensionError, "dim 2"),
    (*method("cumsum", [0]), TypeError, "must be an int"),
    (*method("cumprod", 0, 1j), FusionError, "complex init for Float"),
    ("cumsum", lambda ops, x, n: ops.cumsum(ops.sum(x), 0), DimensionError, "rank 0"),
    ("cummax", lambda ops, x, n: ops.cummax(x * 1j, 0), FusionError, "ComplexFloat"),
    ("cummin", lambda ops, x, n: ops.cummin(x, 0, x), TypeError, "init must be a scalar"),
    ("clamp", lambda ops, x, n: ops.clamp(x, x), TypeError, "min must be a scalar"),
    ("clamp", lambda ops, x, n: ops.clamp(x * 1j, 0), FusionError, "ComplexFloat"),
    (*method("clamp", None, 1j), FusionError, "ComplexDouble"),
    (*method("broadcast", [True, False]), FusionError, "one False for each"),
    (*method("broadcast", [0, 0, 2]), TypeError, "True or False"),
    (*method("broadcast", True), TypeError, "list or tuple"),
    (*method("expand", [3]), FusionError, "a size for each dimension"),
    (*method("expand", [-1, 2, 3]), FusionError, "new size must not be negative"),
    (*method("expand", [-2, 3]), FusionError, "-1 or more"),
    (*method("expand", [2**62, 2, 3]), FusionError, r"under 2\*\*63"),
    (*method("broadcast_in_dim", [2, 3, 4], [0]), FusionError, "one entry"),
    (*method("broadcast_in_dim", [2, 3, 4], [1, 1]), FusionError, "named once"),
    (*method("broadcast_in_dim", [2, 3], [0, 2]), DimensionError, "dim 2"),
    (*method("squeeze", [2]), DimensionError, "dim 2"),
    (*method("permute", [0]), FusionError, "one entry"),
    (*method("permute", [1, -1]), FusionError, "named once"),
    (*method("permute", [0, 2]), DimensionError, "dim 2"),
    (*method("permute", [0, 1.0]), TypeError, "must be an int"),
    (*method("reshape", [-1, -1]), FusionError, "one -1"),
    (*method("reshape", [-2, 3]), FusionError, "negative"),
    (*method("reshape", [0, -1]), FusionError, "ambiguous"),
    (*method("reshape", 6), TypeError, "list or tuple"),
    (*method("reshape", [6j]), FusionError, "ComplexDouble"),
    (*method("reshape", [math.inf]), FusionError, "finite"),
    ("reshape", lambda ops, x, n: ops.reshape(x, [n]), TypeError, "must be a scalar"),
    (*method("slice", [0], [1, 1]), FusionError, "start_indices must have one entry"),
    (*method("slice", [0, 0], [1, 1], [1]), FusionError, "strides must have one entry"),
    (*method("slice", [-1, 0], [1, 1]), FusionError, "start -1"),
    (*method("slice", [0, 2], [1, 1]), FusionError, "start 2 and end 1 in dimension 1"),
    (*method("slice", [0, 0], [1, 1], [1, 0]), FusionError, r"positive; got \[1, 0\]"),
    (*method("flip", [0, 0]), FusionError, "named once"),
    (*method("pad", [1]), FusionError, "pairs"),
    (*method("pad", [1] * 6), FusionError, "up to 2 pairs"),
    (*method("pad", [1, 1], 0), FusionError, "kind, float; got one of kind int"),
    ("cat", lambda ops, x, n: ops.cat([]), FusionError, "at least one"),
    ("cat", lambda ops, x, n: ops.cat([x, n]), FusionError, "Float of rank 2, Int32 of rank 2"),
    ("cat", lambda ops, x, n: ops.cat([x, ops.sum(x, 0)]), FusionError, "one rank"),
    ("cat", lambda ops, x, n: ops.cat([x, x], 2), DimensionError, "dim 2"),
    ("cat", lambda ops, x, n: ops.cat([x, 1.0]), TypeError, "must be a tensor"),
    (*method("cat"), TypeError, "list or tuple"),
    (*method("stride_order", [0]), FusionError, "one entry"),
    (*method("stride_order", [1, 1]), FusionError, "permutation"),
    ("full", lambda ops, x, n: ops.full([-1], 0, torch.half), FusionError, "negative"),
    ("full", lambda ops, x, n: ops.full([2], x, torch.half), TypeError, "fill_value"),
    ("iota", lambda ops, x, n: ops.iota(-1), FusionError, "negative"),
    ("iota", lambda ops, x, n: ops.iota(2.0), FusionError, "length must be of kind int"),
    ("iota", lambda ops, x, n: ops.iota(2, 0.5), FusionError, "start must be of kind int"),
    ("iota", lambda ops, x, n: ops.iota(2, 0, 0), FusionError, "step must not be zero"),
    ("iota", lambda ops, x, n: ops.iota(2, math.nan, 1.0, torch.half), FusionError, "finite"),
    ("iota", lambda ops, x, n: ops.iota(2, dtype=torch.bool), FusionError, "Bool"),
    ("softmax", lambda ops, x, n: ops.softmax(n, 0), FusionError, "Int32"),
    (*method("log_softmax", 2), DimensionError, "dim 2"),
    (*method("logsumexp", []), FusionError, "name a dimension"),
    (*method("layer_norm", []), FusionError, "at least one size"),
    (*method("layer_norm", [1, 2, 3]), FusionError, r"end in \[1, 2, 3\]"),
    ("layer_norm", lambda ops, x, n: ops.layer_norm(x, [3], x), FusionError, "weight .* rank 1"),
    ("layer_norm", lambda ops, x, n: ops.layer_norm(x, [2, 3], x, n), FusionError, "Int32"),
    ("rms_norm", lambda ops, x, n: ops.rms_norm(n, [3]), FusionError, "Int32"),
    (*method("gelu", "fast"), FusionError, "'fast'"),
    (*method("gelu", True), TypeError, "must be a str"),
]


def on_both(name, *arguments, **options):
    """A call of one op on the Float and the Int32 matrix."""
    return name, lambda ops, x, n: getattr(ops, name)(x, n, *arguments, **options)


def heads(ops, x):
    return ops.broadcast(x, [True, True, False, False])


def attend(*arguments, **options):
    return "sdpfa_fwd", lambda ops, x, n: ops.sdpfa_fwd(*[heads(ops, x)] * 3, *arguments, **options)


def row(ops, x):
    return ops.select(x, 0, 0)


ERRORS += [
    ("clamp", lambda ops, x, n: ops.clamp(x, None, x), TypeError, "use minimum"),
    ("nextafter", lambda ops, x, n: ops.nextafter(n, n), FusionError, "Double; got Int32"),
    ("addcmul", lambda ops, x, n: ops.addcmul(x, x, x, x), TypeError, "value must be a scalar"),
    (*method("threshold", 1j, 0), FusionError, "ComplexDouble"),
    (*method("cast", DataType.UInt64), FusionError, "got DataType.UInt64"),
    (*method("cast", DataType.Float4_e2m1fn), FusionError, "got DataType.Float4"),
    ("gather", lambda ops, x, n: ops.gather(x, x, 0), FusionError, "Int or Int32; got Float"),
    ("gather", lambda ops, x, n: ops.gather(x, row(ops, n), 0), FusionError, "rank 2"),
    (*on_both("gather", 2), DimensionError, "dim 2"),
    (*on_both("take_along_axis", 0.0), TypeError, "must be an int"),
    (*method("index_select", 1, 0), TypeError, "index must be a tensor"),
    (*method("select", 0.5, 0), FusionError, "index must be an int"),
    (*on_both("select", 0), TypeError, "must be a scalar"),
    ("scatter", lambda ops, x, n: ops.scatter(x, n, n, 0), FusionError, "Float and Int32"),
    ("scatter", lambda ops, x, n: ops.scatter(x, n, row(ops, x), 0), FusionError, "src .* rank 2"),
    (
        "index_put_accumulate",
        lambda ops, x, n: ops.index_put_accumulate(x, n, x),
        FusionError,
        "index must have rank 1",
    ),
    ("embedding_fwd", lambda ops, x, n: ops.embedding_fwd(n, row(ops, x)), FusionError, "rank 2"),
    ("embedding_fwd", lambda ops, x, n: ops.embedding_fwd(n, n, None, 1.0), FusionError, "Int32"),
    ("triu", lambda ops, x, n: ops.triu(row(ops, x)), FusionError, "rank 2 or more"),
    ("rand_like", lambda ops, x, n: ops.rand_like(n), FusionError, "floats.*Int32"),
    (*method("randn_like", rng_seed=1), FusionError, "come together"),
    (*method("rand_like", rng_seed=1.0, rng_offset=0), FusionError, "rng_seed must be an int"),
    ("uniform", lambda ops, x, n: ops.uniform(0, 1, [-1]), FusionError, "negative"),
    ("normal", lambda ops, x, n: ops.normal(0, 1, [2], dtype=torch.int32), FusionError, "Int32"),
    ("uniform", lambda ops, x, n: ops.uniform(2, 1, [2]), FusionError, "above maxval; got 2.0 > 1"),
    ("normal", lambda ops, x, n: ops.normal(0, -1, [2]), FusionError, "std must not be below 0"),
    ("normal", lambda ops, x, n: ops.normal(x, 1, [2]), TypeError, "mean must be a scalar"),
    (*on_both("matmul"), FusionError, "one dtype; got Float and Int32"),
    ("matmul", lambda ops, x, n: ops.matmul(x, ops.sum(x)), FusionError, "rank 1 or more"),
    ("linear", lambda ops, x, n: ops.linear(x, x, x), FusionError, "bias must have rank 1"),
    ("grouped_mm", lambda ops, x, n: ops.grouped_mm(x, x, row(ops, x)), FusionError, "Int32"),
    ("sdpfa_fwd", lambda ops, x, n: ops.sdpfa_fwd(x, x, x), FusionError, "rank 4 or more"),
    (*attend(dropout_p=1.0), FusionError, "dropout_p .* got 1.0"),
    (*attend(mask=3), TypeError, "mask must be a tensor"),
    (*method("batch_norm", *[None] * 4, 0.1, 1e-5, False), FusionError, "outside training"),
    (
        "batch_norm",
        lambda ops, x, n: ops.batch_norm(x, None, None, *[row(ops, x)] * 2, 0.1, 1e-5, True),
        FusionError,
        "running_mean, so it must be an input",
    ),
    ("at", lambda ops, x, n: ops.at(x.shape(), 2), FusionError, "index 2 .* vector of 2"),
]

# These depend on the sizes: the matrices are [2, 3].
SIZE_ERRORS = [
    (*method("reshape", [4, -1]), r"6 elements of \[2, 3\]; got \[4, -1\]"),
    (*method("reshape", [0]), "6 elements"),
    (*method("expand", [2, 4]), r"only a size of 1 .* \[2, 4\] for \[2, 3\]"),
    (*method("broadcast_in_dim", [3, 5, 2], [2, 0]), "only a size of 1"),
    (*method("squeeze", [1]), r"size 1; got dimension 1 of shape \[2, 3\]"),
    (*method("pad", [-2, -2]), "widths -2 and -2"),
    (*method("layer_norm", [2]), r"arg must end in \[2\]; got \[2, 3\]"),
    ("rms_norm", lambda ops, x, n: ops.rms_norm(x, [3], ops.sum(x, 1)), "weight must end in"),
    ("cat", lambda ops, x, n: ops.cat([x, ops.sum(x, 1, True)]), r"\[2, 3\] and \[2, 1\]"),
    ("iota", lambda ops, x, n: ops.iota(x.size(0) - x.size(1)), "got -1"),
    ("matmul", lambda ops, x, n: ops.matmul(x, x), r"inner .* \[2, 3\] and \[2, 3\]"),
    ("linear", lambda ops, x, n: ops.linear(x, x, row(ops, x)), r"bias .* and \[3\]"),
    ("gather", lambda ops, x, n: ops.gather(x, ops.permute(n, [1, 0]), 1), "no larger than arg"),
    ("scatter", lambda ops, x, n: ops.scatter(x, ops.cat([n, n]), x, 0), "no larger than src"),
    ("scatter", lambda ops, x, n: ops.scatter(x, ops.cat([n, n]), 1.0, 1), "no larger than arg"),
    (
        "take_along_axis",
        lambda ops, x, n: ops.take_along_axis(x, ops.permute(n, [1, 0]), 1),
        r"\[2, 3\] and \[3, 2\]",
    ),
    (*on_both("index_select", 1), "size 1"),
    (
        "sdpfa_fwd",
        lambda ops, x, n: ops.sdpfa_fwd(*[heads(ops, x)] * 4),
        "the scores and a bias",
    ),
]


def matrices():
    return [random_tensor((2, 3), torch.float32), random_tensor((2, 3), torch.int32)]


@pytest.mark.parametrize(("op", "call", "error", "message"), ERRORS)
def test_error(op, call, error, message):
    with pytest.raises(error, match=f"^{re.escape(op)}: .*{message}"):
        define(lambda fd, x, n: call(fd.ops, x, n), matrices())


@pytest.mark.parametrize(("op", "call", "message"), SIZE_ERRORS)
def test_a_size_error_comes_as_soon_as_the_sizes_are_known(op, call, message):
    inputs = matrices()

    def with_static_sizes(fd):
        return call(fd.ops, *(fd.from_pytorch(x, static_sizes=True) for x in inputs))

    with pytest.raises(FusionError, match=f"^{op}: .*{message}"):
        define(with_static_sizes, [])
    fd = define(lambda fd, x, n: call(fd.ops, x, n), inputs)
    with pytest.raises(FusionError, match=f"^{op}: .*{message}"):
        fd.execute(inputs, backend=KERNELS)


@pytest.mark.parametrize(
    ("size", "message"),
    [(4.0, "^reshape: .* 6 elements"), (math.nan, "^reshape: .* finite"), (-1.0, "one -1")],
)
def test_a_bad_scalar_in_a_shape_is_refused(size, message):
    with pytest.raises(FusionError, match=message):
        run(lambda fd, x, size: fd.ops.reshape(x, [size, -1]), matrices()[0], size)


def test_a_size_input_that_is_missing_or_is_a_tensor_is_refused():
    fd = define(lambda fd, length: fd.ops.iota(length), [3])
    for inputs, message in [([], "1 inputs; got 0"), (matrices()[:1], "scalar; got a tensor")]:
        with pytest.raises(FusionError, match=message):
            fd.execute(inputs, backend=KERNELS)
