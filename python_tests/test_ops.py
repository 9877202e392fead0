"""Each op of the table, for each dtype, against JAX."""

import itertools
import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import torch

from fusion import FusionDefinition, FusionError
from python_tests.helpers import (
    ALL,
    BOOL,
    COMPLEX,
    DEVICE,
    FLOATS,
    INTS,
    JAX_TYPE,
    LAYOUTS,
    PYTHON_TYPE,
    REAL,
    REDUCED,
    WIDEST,
    assert_matches,
    assert_round_trip,
    check,
    define,
    laid_out,
    name_of,
    random_number,
    random_tensor,
    run,
    special_values,
    tensor,
    to_jax,
    widened,
)
from python_tests.op_table import CALLS, NUMBERS, OTHERS, POINTWISE, REDUCTIONS


def each_dtype(ops, taken=True):
    cases = [(op, dtype) for op in ops for dtype in ALL if (dtype in op.dtypes) == taken]
    ids = [f"{op.name}-{name_of(dtype)}" for op, dtype in cases]
    return pytest.mark.parametrize(("op", "dtype"), cases, ids=ids)


def forms(fd, scalar_input, number):
    """One number as a scalar input, as a constant and as itself."""
    return scalar_input, fd.define_scalar(number), number


def reference(op, dtype, operands):
    return op.reference(*(to_jax(operand, op.computes_in(dtype)) for operand in operands))


def ulps(op, dtype):
    if op.computes_in(dtype) in REDUCED:
        return min(op.ulps, 1)  # only the last rounding shows
    return op.complex_ulps if dtype in COMPLEX else op.ulps


def test_the_table_has_every_op():
    public = {name for name in dir(FusionDefinition().ops) if not name.startswith("_")}
    others = " ".join(OTHERS.values()).split()
    assert public == {op.name for op in POINTWISE + REDUCTIONS + CALLS}.union(others)
    for file, names in OTHERS.items():
        words = set(re.findall(r"\w+", Path(__file__).with_name(f"{file}.py").read_text()))
        assert words.issuperset(names.split()), file


@each_dtype(POINTWISE)
def test_pointwise_on_tensors(op, dtype):
    for sample in op.samples(dtype):
        expected = [reference(op, dtype, sample)]
        check(
            lambda fd, *xs: getattr(fd.ops, op.name)(*xs),
            sample,
            expected,
            ulps=ulps(op, dtype),
            # Among its negative roots, CUDA's error is absolute.
            scale=abs(expected[0]) + (to_jax(sample[0]) < -2) if op.name == "lgamma" else None,
        )


@each_dtype([op for op in POINTWISE if op.arity == 2])
def test_pointwise_with_a_number_on_either_side(op, dtype):
    x, number = list(op.samples(dtype))[-1][-1], random_number(dtype)

    def build(fd, x, scalar):
        apply = getattr(fd.ops, op.name)
        return [apply(*pair) for s in forms(fd, scalar, number) for pair in [(x, s), (s, x)]]

    expected = [reference(op, dtype, pair) for pair in [(x, number), (number, x)]] * 3
    check(build, [x, number], expected, ulps=ulps(op, dtype))


@each_dtype([op for op in POINTWISE if op.name != "imag"])
def test_pointwise_on_scalars_alone(op, dtype):
    numbers = [random_number(dtype) for _ in range(op.arity)]

    def build(fd, *scalars):
        inputs = [fd.ops.cast(scalar, dtype) for scalar in scalars]
        constants = [fd.define_scalar(number, dtype) for number in numbers]
        return [getattr(fd.ops, op.name)(*operands) for operands in (inputs, constants)]

    # A Half or BFloat16 scalar counts as Float.
    counts_as = dtype if op.name in ("real", "set", "segment_set") else widened(dtype)
    expected = [reference(op, counts_as, numbers)] * 2
    check(build, numbers, expected, ulps=ulps(op, counts_as))


@each_dtype(REDUCTIONS)
def test_reduction(op, dtype, schedule):
    samples = list(op.samples(dtype))
    if op.takes_turns and schedule != "default":
        samples = [samples[ALL.index(dtype) % 3]]
    for (x, dims, keepdim), layout in zip(samples, itertools.cycle(LAYOUTS[::3])):
        tolerance = {}
        if op.ulps:
            scale = op.reference(abs(to_jax(x)), dims, keepdim)[0]
            tolerance = {"ulps": 1 if dtype in REDUCED else op.ulps, "scale": scale}
        check(
            lambda fd, x, dims=dims, keepdim=keepdim: getattr(fd.ops, op.name)(x, dims, keepdim),
            [laid_out(x, layout)],
            op.reference(to_jax(x), dims, keepdim),
            **tolerance,
        )


@each_dtype(POINTWISE + REDUCTIONS, taken=False)
def test_other_dtypes_are_refused(op, dtype):
    operands = [random_tensor((3,), dtype)] * getattr(op, "arity", 1)
    with pytest.raises(FusionError, match=f"^{op.name}: "):
        define(lambda fd, *xs: getattr(fd.ops, op.name)(*xs), operands)


def calling(op, sample):
    """A function for `define` that passes the sample, and the inputs among that."""
    inputs = [x for x in sample if isinstance(x, torch.Tensor)]

    def build(fd, *values):
        recorded = iter(values)
        arguments = (next(recorded) if isinstance(x, torch.Tensor) else x for x in sample)
        return getattr(fd.ops, op.name)(*arguments)

    return build, inputs


@each_dtype(CALLS)
def test_call(op, dtype):
    layouts = itertools.islice(itertools.cycle(LAYOUTS), ALL.index(dtype), None)
    for sample, layout in zip(op.samples(dtype), layouts, strict=False):
        expected = op.reference(*(to_jax(x) if torch.is_tensor(x) else x for x in sample))
        build, inputs = calling(op, sample)
        inputs = [laid_out(x, layout) for x in inputs]
        check(build, inputs, [expected])
        assert_round_trip(define(build, inputs))


@each_dtype(CALLS, taken=False)
def test_calls_refuse_other_dtypes(op, dtype):
    sample = next(iter(op.samples(torch.float32)))
    sample = [x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x for x in sample]
    with pytest.raises(FusionError, match=f"^{op.name}: "):
        define(*calling(op, sample))


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=name_of)
@pytest.mark.parametrize("name", ["asin", "acos", "atanh", "erfinv", "erfcinv"])
def test_an_inverse_function_within_its_domain(name, dtype):
    (op,) = (op for op in POINTWISE if op.name == name)
    near_ends = torch.logspace(-6, -1, 20, dtype=dtype)
    x = torch.cat([torch.rand(100, dtype=dtype), near_ends, 1 - near_ends]).to(DEVICE)
    x = torch.cat([x, 2 - x if name == "erfcinv" else -x])
    expected = getattr(scipy.special if "erf" in name else np, name)(x.cpu().double().numpy())
    check(
        lambda fd, x: getattr(fd.ops, name)(x),
        [x],
        [torch.as_tensor(expected).to(dtype)],
        ulps=op.ulps,
    )


@pytest.mark.parametrize("name", ["pow", "atan2", "atan"])
def test_our_own_float_functions_over_the_whole_range(name):
    a, b = torch.randint(-(2**31), 2**31, (2, 30_000), dtype=torch.int32).view(torch.float32)
    a[::3], b[1::3] = (
        1 + torch.randn(10_000) * 10 ** -torch.rand(10_000).mul(6),
        torch.randn(10_000),
    )
    if name == "pow":  # so that results cover the range too, subnormals included
        b = (torch.rand(30_000) * 290 - 155) / a.abs().log2()
        b[::2] = b[::2].round()
    operands = [a, b][: 1 if name == "atan" else 2]
    expected = getattr(torch, name)(*(x.double() for x in operands)).float()
    scale = expected.abs().clamp(min=torch.finfo(torch.float32).tiny)
    (found,) = run(lambda fd, *xs: getattr(fd.ops, name)(*xs), *(x.to(DEVICE) for x in operands))
    assert_matches(found, expected, ulps=3, scale=scale.numpy())


@pytest.mark.parametrize("dtype", REAL, ids=name_of)
def test_clamp(dtype):
    x = torch.cat([random_tensor((20,), dtype), tensor(special_values(dtype), dtype)])
    low, high = sorted([random_number(dtype), random_number(dtype)])

    def build(fd, x, scalar):
        clamp = fd.ops.clamp
        both = [clamp(x, s, high) for s in forms(fd, scalar, low)]
        return *both, clamp(x, low, None), clamp(x, max=high), clamp(x, high, low)

    bounds = [(low, high)] * 3 + [(low, None), (None, high), (high, low)]
    bounds = [[None if end is None else to_jax(end, dtype) for end in pair] for pair in bounds]
    check(build, [x, low], [jnp.clip(to_jax(x), *pair) for pair in bounds])


@pytest.mark.parametrize("dtype", ALL, ids=name_of)
def test_where(dtype):
    mask, a, b = random_tensor((4, 1), torch.bool), *random_tensor((2, 5), dtype)
    number = random_number(dtype)

    def build(fd, mask, a, b, scalar, flag):
        with_numbers = [fd.ops.where(mask, s, b) for s in forms(fd, scalar, number)]
        return fd.ops.where(mask, a, b), *with_numbers, fd.ops.where(flag, a, b)

    choices = [jnp.where(to_jax(mask), to_jax(x, dtype), to_jax(b)) for x in [a] + [number] * 3]
    check(build, [mask, a, b, number, False], [*choices, to_jax(b)])


@pytest.mark.parametrize("source", ALL, ids=name_of)
def test_cast(source):
    # A float outside an integer dtype's range converts to an unspecified value.
    tame = random_tensor((40,), source)
    unsigned = tame.abs().to(source) if source in FLOATS + COMPLEX else tame
    special = tensor(special_values(source), source)

    def sample(target):
        if target in INTS and source in FLOATS + COMPLEX:
            return 0 if target.is_signed else 1
        return 2

    inputs = [tame, unsigned, torch.cat([tame, special])]
    arrays = {target: to_jax(inputs[sample(target)]) for target in ALL}
    expected = [
        (x if target in BOOL + COMPLEX else x.real).astype(JAX_TYPE[target])
        for target, x in arrays.items()
    ]
    check(lambda fd, *xs: [fd.ops.cast(xs[sample(t)], t) for t in ALL], inputs, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_complex(dtype):
    real, imag = random_tensor((4, 1), dtype), random_tensor((5,), dtype)
    expected = to_jax(real) + 1j * to_jax(imag)
    check(lambda fd, real, imag: fd.ops.complex(real, imag), [real, imag], [expected])


def test_sizes_are_scalars():
    x = random_tensor((1, 7), torch.float32).expand(3, 7)
    expected = [to_jax(3), to_jax(20), to_jax(x) * 7]
    check(lambda fd, x: [x.size(0), x.shape()[0] * x.size(-1) - 1, x * x.size(1)], [x], expected)


@pytest.mark.parametrize("name", ["add", "sub"])
@pytest.mark.parametrize("dtype", NUMBERS, ids=name_of)
def test_alpha_with_every_other_dtype(name, dtype):
    """Halves are exact in every float dtype, so that one rounding and two agree."""

    def halves(shape, dtype):
        whole = random_tensor(shape, dtype if dtype in INTS else torch.int8, bound=9).to(dtype)
        if dtype in COMPLEX:
            return whole / 2 + 1j * whole.roll(1)
        return whole if dtype in INTS else whole / 2

    a, others = halves((3, 5), dtype), [halves((5,), other) for other in NUMBERS]
    alpha = {int: -3, float: 2.5, complex: 1.5 - 2j}[PYTHON_TYPE[dtype]]

    def build(fd, scalar, a, *others):
        alphas = itertools.cycle(forms(fd, scalar, alpha))
        return [getattr(fd.ops, name)(a, b, alpha=next(alphas)) for b in others]

    def expected(b):
        result = widened(torch.promote_types(a.dtype, b.dtype))
        scaled = to_jax(alpha, result) * to_jax(b, result)
        return to_jax(a, result) + scaled if name == "add" else to_jax(a, result) - scaled

    check(build, [alpha, a, *others], [expected(b) for b in others])


@pytest.mark.parametrize("number", [3, 2.5, 1 - 2j])
@pytest.mark.parametrize("dtype", NUMBERS, ids=name_of)
def test_alpha_with_a_scalar_operand(dtype, number):
    x = random_tensor((7,), torch.uint8, bound=9).to(dtype)
    wide = WIDEST[type(number)]
    result = widened(torch.result_type(x.to(widened(dtype)), number))
    if dtype in INTS and type(number) is not int:
        result = wide  # where torch would take its default width

    def build(fd, x, scalar):
        pairs = [pair for s in forms(fd, scalar, number) for pair in [(x, s), (s, x), (s, scalar)]]
        return [fd.ops.sub(*pair, alpha=2) for pair in pairs]

    a, b = to_jax(x, result), to_jax(number, result)
    check(build, [x, number], [a - 2 * b, b - 2 * a, to_jax(-number)] * 3)


def test_add_of_bools_takes_a_bool_alpha():
    a, b = random_tensor((2, 9), torch.bool)
    expected = [to_jax(a), to_jax(a) | to_jax(b)]
    check(lambda fd, a, b: [fd.ops.add(a, b, alpha=s) for s in (False, True)], [a, b], expected)


@pytest.mark.parametrize("dtype", BOOL + INTS[1:2] + REDUCED + COMPLEX[1:], ids=name_of)
def test_sum_casts_to_its_dtype_first(dtype):
    x = random_tensor((3, 50), torch.int32, bound=9) + 0.5
    wide = to_jax(x, dtype).astype(JAX_TYPE[WIDEST[PYTHON_TYPE[dtype]]])
    expected = [wide.sum(dim).astype(JAX_TYPE[dtype]) for dim in (None, 1, 0)]

    def build(fd, x):
        total = fd.ops.sum
        return total(x, dtype), total(x, dim=1, dtype=dtype), total(x, dims=[0], dtype=dtype)

    check(build, [x], expected)
