"""Right values for the kinds of fault that GPU compilers are prone to."""

from math import inf, nan

import pytest
import torch
from torch import bfloat16, complex64, float16, float32, float64, int8, int32, int64, uint8

from fusion import DimensionError, FusionError
from python_tests.helpers import (
    DEVICE,
    FLOATS,
    INTS,
    REAL,
    check,
    each_back_end,
    name_of,
    random_tensor,
    run,
    tensor,
)

T = tensor


def I(values):  # noqa: E743
    return tensor(values, int64)


def empty(*shape, dtype=float32):
    return torch.empty(shape, dtype=dtype, device=DEVICE)


CASES = {
    "NaN wins extremes": (
        lambda ops, x: ops.aminmax(x, 1),
        [T([[2, nan, -4], [nan, nan, nan], [7, -inf, 1]])],
        [T([nan, nan, -inf]), T([nan, nan, 7])],
    ),
    "zeros are ordered in extremes": (
        lambda ops, x: ops.aminmax(x, 1),
        [T([[0.0, -0.0], [-0.0, 0.0]], float64)],
        [T([-0.0, -0.0], float64), T([0.0, 0.0], float64)],
    ),
    "a constant -0.0 lends its sign, and has none of its own": (
        lambda ops, x: [
            ops.copysign(x, -0.0),
            ops.sign(x * -0.0),
            ops.sign(x * nan),
            ops.signbit(x * -0.0),
        ],
        [T([3])],
        [T([-3]), T([0]), T([0]), T([True], torch.bool)],
    ),
    "functions keep subnormals": (
        lambda ops, x, y: [
            ops.pow(2.0, x),
            ops.atan(y),
            ops.asinh(y),
            ops.nextafter(y, 0),
            ops.sign(y),
        ],
        [T([-130]), T([2**-140])],
        [T([2**-130]), T([2**-140]), T([2**-140]), T([2**-140 - 2**-149]), T([1])],
    ),
    "gcd of large and of most negative ints": (
        lambda ops, a, b: [ops.gcd(a, b)],
        [I([2**62 - 2**40, -(2**63), 0, -12]), I([3 * 2**45, 6, -7, -18])],
        [I([3 * 2**40, 2, 7, 6])],
    ),
    "NaN wins minimum and maximum": (
        lambda ops, a, b: [ops.minimum(a, b), ops.maximum(a, b), ops.clamp(a, nan, 1)],
        [T([nan, 3, nan]), T([3, nan, nan])],
        [T([nan] * 3)] * 3,
    ),
    "the first NaN or the first tie is the arg-extreme": (
        lambda ops, x: [ops.argmax(x, 1), ops.argmin(x, 1), ops.argmax(x), ops.max(x, 1)],
        [T([[4, nan, inf, nan], [9, 9, -2, -2], [-0.0, 0, 0, -0.0], [-inf] * 4])],
        [I([1, 0, 0, 0]), I([1, 2, 0, 0]), I(1), T([nan, 9, 0, -inf])],
    ),
    "NaN and the order of zeros hold in scans": (
        lambda ops, x: [ops.cummin(x, 1), ops.cummax(x, 1), ops.cumsum(x, 1)],
        [T([[0.0, -0.0, 0.0], [-0.0, 0.0, -0.0], [1, nan, 2]])],
        [
            T([[0.0, -0.0, -0.0], [-0.0, -0.0, -0.0], [1, nan, nan]]),
            T([[0.0, 0.0, 0.0], [-0.0, 0.0, 0.0], [1, nan, nan]]),
            T([[0.0, 0.0, 0.0], [0.0, 0.0, 0.0], [1, nan, nan]]),
        ],
    ),
    "scans wrap ints and accumulate Half in Float": (
        lambda ops, n, h: [ops.cumsum(n, 0), ops.cumsum(h, 0)],
        [T([100] * 3, int8), T([2048, 1, 1], float16)],
        [T([100, -56, 44], int8), T([2048, 2048, 2050], float16)],
    ),
    "a bound outside the dtype does not wrap": (
        lambda ops, n, s: [ops.clamp(n, -300, s), ops.clamp(n, -inf, 2.9), ops.clamp(n, s)],
        [T([-128, 5, 127], int8), 300],
        [T(values, int8) for values in ([-128, 5, 127], [-128, 2, 2], [127] * 3)],
    ),
    "a complex value is as finite as its parts": (
        lambda ops, z: [ops.isnan(z), ops.isinf(z), ops.isfinite(z)],
        [T([complex(1, nan), complex(nan, -inf), complex(3e38, 3e38)], complex64)],
        [T(values, torch.bool) for values in ([1, 1, 0], [0, 1, 0], [0, 0, 1])],
    ),
    "softmax subtracts the maximum that it found": (
        lambda ops, x, s: ops.softmax(x * s, 0),
        [T([0.3, 0.7, 0.1]), T([3e12])],
        [T([0, 1, 0])],
    ),
    "infinities in softmax and logsumexp": (
        lambda ops, x: [ops.softmax(x, 1), ops.log_softmax(x, 1), ops.logsumexp(x, 1)],
        [T([[-inf, 5], [-inf, -inf], [inf, 1], [nan, inf]])],
        [T([[0, 1], *[[nan] * 2] * 3]), T([[-inf, 0], *[[nan] * 2] * 3]), T([5, -inf, inf, nan])],
    ),
    "a correction of N or more divides by zero": (
        lambda ops, x: [ops.var(x, [0], correction) for correction in range(4)],
        [T([1, 3])],
        [T(1), T(2), T(inf), T(inf)],
    ),
    "no dims are all dims, or none for any and all": (
        lambda ops, x: [ops.amax(x, []), ops.mean(x, []), ops.argmax(x, []), ops.any(x, [])],
        [T([0, 3])],
        [T(3), T(1.5), I(1), T([False, True], torch.bool)],
    ),
    "keepdim without a dim keeps the rank": (
        lambda ops, x: [*ops.aminmax(x, keepdim=True), ops.sum(x, keepdim=True)],
        [T([[1, 2], [3, 5]])],
        [T([[1]]), T([[5]]), T([[11]])],
    ),
    "narrow ints are summed in Int": (
        lambda ops, u: [ops.sum(u), ops.prod(u), ops.any(u), ops.all(u)],
        [T([200, 200, 2], uint8)],
        [I(402), I(80000), T(1, uint8), T(1, uint8)],
    ),
    "var corrects by one unless told": (lambda ops, x: ops.var(x, [0]), [T([1, 3])], [T(2)]),
    "exp2 reaches the subnormals": (
        lambda ops, x: [ops.exp2(x), 2**x],
        [T([-130])],
        [T([2.0**-130])] * 2,
    ),
    "median gives the first NaN": (
        lambda ops, x: ops.median(x, 1),
        [T([[6, nan, 2, nan, 4], [nan] * 5], float64)],
        [T([nan, nan], float64), I([1, 0])],
    ),
    "median gives the first tie": (
        lambda ops, x: ops.median(x, 1),
        [T([[7, 7, 7, 7, 7], [3, 8, 3, 1, 3], [0.0, -0.0, -0.0, -0.0, 1], [-0.0, 0, 0, 0, 0]])],
        [T([7, 3, 0.0, -0.0]), I([0, 0, 0, 0])],
    ),
    "median is the lower one": (
        lambda ops, x, y: [*ops.median(x, 0), ops.median(y)],
        [T([10, 40, 20, 30]), T([inf, -inf])],
        [T(20), I(2), T(-inf)],
    ),
    "median of views": (
        lambda ops, column, turned: [*ops.median(column, 0), *ops.median(turned, 1)],
        [(_m := T([[9, 1, 50], [8, 30, 60], [7, 20, 40]]))[:, 1], _m.T],
        [T(20), I(2), T([8, 20, 50]), I([1, 2, 0])],
    ),
    "median neither rounds nor overflows": (
        lambda ops, n, h: [ops.median(n), ops.median(h)],
        [T([0, 16777217, 2**30], int32), T([60000] * 3, float16)],
        [T(16777217, int32), T(60000, float16)],
    ),
    "zeros keep their signs": (
        lambda ops, x: [-x, ops.reciprocal(-x), (x + 3) * -0.0, ops.reciprocal(x + 0.0), x // 3],
        [T([0.0, -0.0])],
        [T([-0.0, 0.0]), T([-inf, inf]), T([-0.0, -0.0]), T([inf, inf]), T([0.0, -0.0])],
    ),
    "constants 0.0 and -0.0 differ": (
        lambda ops, x: [x * 0.0, x * -0.0],
        [T([1.0])],
        [T([0.0]), T([-0.0])],
    ),
    "integer division": (
        lambda ops, a, b: [a // b, a % b, ops.div(a, b), ops.fmod(a, b)],
        [T([-7, 7, -7, -6], int32), T([2, -2, -2, 3], int32)],
        [T(v, int32) for v in ([-4, -4, 3, -2], [1, -1, -1, 0], [-3, -3, 3, -2], [-1, 1, -1, 0])],
    ),
    "a zero divisor harms nothing else": (
        lambda ops, a: [ops.where(a > 9, a // 0 + a % 0, a), ops.div(a, -1)],
        [T([5, -(2**31)], int32)],
        [T([5, -(2**31)], int32), T([-5, -(2**31)], int32)],
    ),
    "division is exact": (
        lambda ops, a: [ops.floor(a / 41), ops.floor(a / (a * 0 + 41))],
        [T([41, 82, 164])],
        [T([1, 2, 4])] * 2,
    ),
    "fmod survives a huge quotient": (
        lambda ops, a: ops.fmod(a, 3 * 2.0**-100),
        [T([2.0**100] * 32)],
        [T([2.0**-100] * 32)],
    ),
    "shifts past the width": (
        lambda ops, a, b, u, c: [a << b, a >> b, u << c, u >> c, a << 32, a >> 40],
        [
            T([5, 5, -5, 5, -5, -5], int32),
            T([31, 32, 40, -1, -1, 1], int32),
            T([129] * 3, uint8),
            T([1, 8, 9], uint8),
        ],
        [
            T([-(2**31), 0, 0, 0, 0, -10], int32),
            T([0, 0, -1, 0, -1, -3], int32),
            T([2, 0, 0], uint8),
            T([64, 0, 0], uint8),
            T([0] * 6, int32),
            T([0, 0, -1, 0, -1, -1], int32),
        ],
    ),
    "Bool is not the low bit": (
        lambda ops, n, b: [
            ops.cast(ops.cast(n, torch.bool), uint8),
            ops.sum(b),
            ops.cast(ops.sum(b), torch.bool),
            ops.cast(b + b, int32),
        ],
        [T([768, 0, -256, 2], int32), T([True] * 512, torch.bool)],
        [T([1, 0, 1, 1], uint8), I(512), T(True, torch.bool), T([1] * 512, int32)],
    ),
    "Python ints wrap": (
        lambda ops, u, s: [u + 300, u + s],
        [T([1], uint8), 300],
        [T([45], uint8)] * 2,
    ),
    "doubles never pass through float32": (
        lambda ops, x, tenth, alpha: [
            x * 0.1,
            x * tenth,
            ops.sub(x, x, alpha=1 + 2**-40),
            ops.sub(x, x, alpha=alpha),
            ops.where(x > 0, 1e300, 0.2),
            ops.full([1], 1e300, float64),
            ops.full([1], tenth, float64),
        ],
        [T([1], float64), 0.1, 1 + 2**-40],
        [T([value], float64) for value in (0.1, 0.1, -(2**-40), -(2**-40), 1e300, 1e300, 0.1)],
    ),
    "every cast rounds": (
        lambda ops, x: [ops.cast(ops.cast(x, half), float32) for half in (bfloat16, float16)],
        [T([257, 259, 70000, 2049])],
        [T([256, 260, 70144, 2048]), T([257, 259, inf, 2048])],
    ),
    "only alpha contracts": (
        lambda ops, a, b: [a * a - b, ops.sub(b, a, alpha=4097)],
        [T([4097]), T([16785408])],
        [T([0]), T([-1])],
    ),
    "alpha contracts in Double": (
        lambda ops, a, b: ops.sub(b, a, alpha=2**27 + 1),
        [T([2**27 + 1], float64), T([2**54 + 2**28], float64)],
        [T([-1], float64)],
    ),
    "alpha works in Float on Half": (
        lambda ops, a, b: ops.sub(a, b, alpha=2),
        [T([60000], float16), T([40000], float16)],
        [T([-20000])],
    ),
    "several alphas": (
        lambda ops, a, b: [ops.sub(a, b, alpha=3), ops.sub(a, b, alpha=-2), ops.sub(a, b)],
        [T([20, 1], int32), T([4, -2], int32)],
        [T(values, int32) for values in ([8, 7], [28, -3], [16, 3])],
    ),
    "an infinite part leaves the other alone": (
        lambda ops, a, b: [a - b, ops.sub(a, b, alpha=2)],
        [T([1 + 1j], complex64), T([complex(inf, 0)], complex64)],
        [T([complex(-inf, 1)], complex64)] * 2,
    ),
    "constant exponents take the short way": (
        lambda ops, x, z: [x**0.5, x**-0.5, x**-1, x**-2, x**3, z**1, z**-1, z**2],
        [T([-0.0, -inf, 4]), T([1j], complex64)],
        [
            *map(T, [[-0.0, nan, 2], [-inf, nan, 0.5], [-inf, -0.0, 0.25], [inf, 0, 1 / 16]]),
            T([-0.0, -inf, 64]),
            *(T([value], complex64) for value in (1j, -1j, -1)),
        ],
    ),
    "complex values near overflow": (
        lambda ops, z: [abs(z), z / z],
        [T([complex(3 * 2.0**100, 4 * 2.0**100)], complex64)],
        [T([5 * 2.0**100]), T([1], complex64)],
    ),
    "padding stays out of reductions": (
        lambda ops, x, y: [ops.sum(x + 1), *ops.aminmax(y), *ops.aminmax(-y), ops.prod(y)],
        [T([10, 11, 12]), T([4, 9, 6], int8)],
        [T(36), *(T(value, int8) for value in (4, 9, -9, -4)), I(216)],
    ),
    "subnormals are kept": (
        lambda ops, x: [x * 2, x / 2, x > 0, ops.ceil(x), ops.amax(x), *ops.median(x, 0)],
        [(_s := T([3e-40, 1e-40, 2e-40]))],
        [_s * 2, _s / 2, _s > 0, T([1, 1, 1]), _s[0], _s[2], I(2)],
    ),
    "empty tensors": (
        lambda ops, x: [x + 1, ops.sum(x, 1) + 1, *ops.aminmax(x, 0), *ops.median(x, 0)],
        [empty(2, 0)],
        [empty(2, 0), T([1, 1]), empty(0), empty(0), empty(0), empty(0, dtype=int64)],
    ),
    "statistics of nothing": (
        lambda ops, x: [ops.prod(x, 1), *ops.var_mean(x, [1]), ops.mean(x), ops.logsumexp(x, 1)],
        [empty(2, 0)],
        [T([1, 1]), T([nan, nan]), T([nan, nan]), T(nan), T([-inf, -inf])],
    ),
    "empty rows": (
        lambda ops, x: [ops.softmax(x, 1), ops.layer_norm(x, [0]), ops.cumsum(x, 1), ops.all(x, 1)],
        [empty(2, 0)],
        [*[empty(2, 0)] * 3, T([True, True], torch.bool)],
    ),
    "statistics of a 0-d tensor": (
        lambda ops, x: [ops.argmax(x, 0), ops.softmax(x, 0), *ops.var_mean(x, [], 0), ops.any(x)],
        [T(2.5)],
        [I(0), T(1), T(0), T(2.5), T(True, torch.bool)],
    ),
    "0-d tensors": (
        lambda ops, x: [*ops.aminmax(x, 0, True), *ops.median(x, -1, True), ops.sum(x, [3])],
        [T(-0.0)],
        [T(-0.0), T(-0.0), T(-0.0), I(0), T(-0.0)],
    ),
    "an expanded dim has its full size": (
        lambda ops, x: [ops.sum(x, 1), ops.sum(x), *ops.median(x, 1), *ops.median(x, 0)],
        [T([[3], [1], [2]]).expand(3, 4)],
        [T([12, 4, 8]), T(24), T([3, 1, 2]), I([0] * 3), T([2] * 4), I([2] * 4)],
    ),
    "equal sizes are not the same axis": (
        lambda ops, x: [x - ops.sum(x, 1), ops.amax(x, 0) + ops.amax(x, 1)],
        [T([[1, 2], [3, 5]])],
        [T([[-2, -6], [0, -3]]), T([5, 10])],
    ),
    "lazy conjugates and negatives": (
        lambda ops, z, imag: [z + 0, imag + 0, ops.median(imag)],
        [(_z := T([1 + 2j, 3 - 4j], complex64).conj()), _z.imag],
        [T([1 - 2j, 3 + 4j], complex64), T([-2, 4]), T(-2)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    build, inputs, expected = CASES[name]
    check(lambda fd, *values: build(fd.ops, *values), inputs, expected)


@pytest.mark.parametrize("length", [1, 3, 300, 100_000])
@pytest.mark.parametrize("dim", [0, 1])
def test_an_empty_batch(dim, length):
    def build(fd, x):
        median = fd.ops.median(x, dim)
        return fd.ops.sum(x, dim), *fd.ops.aminmax(x, dim), *median, fd.ops.sum(median.values)

    x = empty(0, length) if dim else empty(length, 0)
    check(build, [x], [*[empty(0)] * 4, empty(0, dtype=int64), T(0)])


@pytest.mark.parametrize("dtype", REAL, ids=name_of)
def test_min_and_max_of_nothing_are_the_dtypes_own_ends(dtype):
    ends = (inf, -inf) if dtype in FLOATS else (True, False)
    if dtype in INTS:
        ends = torch.iinfo(dtype).max, torch.iinfo(dtype).min
    expected = [T([end] * 2, dtype) for end in ends]
    check(lambda fd, x: [fd.ops.min(x, 1), fd.ops.max(x, 1)], [empty(2, 0, dtype=dtype)], expected)


@pytest.mark.parametrize(("middle", "step"), [(11, 1), (100002, 2)])
def test_variance_neither_cancels_nor_counts_padding(middle, step):
    def build(fd, x):
        return fd.ops.var(x, [0], 0), fd.ops.layer_norm(x, [3], eps=0)

    expected = [T(2 / 3 * step**2), T([-(1.5**0.5), 0, 1.5**0.5])]
    check(build, [T([middle - step, middle, middle + step])], expected, ulps=2)


def test_gelu_is_exact_unless_told():
    expected = [T([0.8413447]), T([0.8411920])]
    check(lambda fd, x: [fd.ops.gelu(x), fd.ops.gelu(x, "tanh")], [T([1])], expected, ulps=2)


@pytest.mark.parametrize("op", ["amax", "aminmax", "argmin", "median", "softmax"])
def test_a_0d_tensor_has_no_dim_1(op):
    with pytest.raises(DimensionError, match=f"^{op}: "):
        run(lambda fd, x: getattr(fd.ops, op)(x, 1), T(2.5))


@pytest.mark.parametrize("dtype", REAL, ids=name_of)
def test_median_of_nothing(dtype):
    value = nan if dtype in FLOATS else {torch.bool: 1, int32: -(2**31), int64: -(2**63)}.get(dtype)
    check(lambda fd, x: fd.ops.median(x), [empty(3, 0, dtype=dtype)], [T(value or 0, dtype)])


@each_back_end
@pytest.mark.parametrize(
    ("op", "dim"), [("amax", None), ("amin", 1), ("aminmax", None), ("median", 1), ("argmax", 1)]
)
def test_nothing_to_reduce_is_refused(op, dim, backend):
    with pytest.raises(DimensionError, match=rf"^{op}: .*dimension 1 of shape \[2, 0\]") as caught:
        run(lambda fd, x: getattr(fd.ops, op)(x, dim), empty(2, 0), backend=backend)
    assert isinstance(caught.value, FusionError)
    assert isinstance(caught.value, IndexError)


@each_back_end
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_median_keeps_a_nans_bits(dtype, backend, schedule):
    x = random_tensor((2, 40), dtype)
    bits = x.view({2: torch.int16, 4: int32, 8: int64}[dtype.itemsize])
    bits[0, 7], bits[0, 9], bits[1, 3] = -3, -1, torch.iinfo(bits.dtype).max - 2
    values, indices = run(lambda fd, x: fd.ops.median(x, 1), x, backend=backend)
    assert indices.tolist() == [7, 3]
    assert values.view(bits.dtype).tolist() == [bits[0, 7], bits[1, 3]]


DISTRIBUTIONS = {
    "sorted": lambda z: z.sort().values,
    "constant": torch.ones_like,
    "two values": torch.sign,
    "relu": lambda z: (z - 0.1).relu(),
    "few levels": lambda z: (3 * z).round() + 100,
    "log-normal": lambda z: (4 * z).exp(),
    "every exponent": lambda z: z.sign() * (40 * z.roll(1)).exp(),
    "mostly infinite": lambda z: torch.where(z.abs() > 0.1, z * inf, z),
    "neighbours": lambda z: 1 + (z > 0) * 2.0**-23,
    "subnormal": lambda z: z * 1e-43,
}


@pytest.mark.parametrize("length", [3, 50, 1024, 3000])
@pytest.mark.parametrize("dtype", [bfloat16, float32, float64, int32, int64], ids=name_of)
def test_median_of_awkward_distributions(dtype, length):
    rows = torch.stack([shape(torch.randn(length)) for shape in DISTRIBUTIONS.values()])
    if not dtype.is_floating_point:
        rows = torch.cat([rows.view(int32).to(dtype), rows.double().view(int64).to(dtype)])
        rows[0] = torch.where(
            torch.rand(length) < 0.5, torch.iinfo(dtype).min, ~torch.iinfo(dtype).min
        )
    rows = rows.to(dtype)
    indices = (rows == rows.median(1, keepdim=True).values).byte().argmax(1)
    expected = [rows.gather(1, indices[:, None])[:, 0], indices]
    check(lambda fd, x: fd.ops.median(x, 1), [rows.to(DEVICE)], expected)


def test_offsets_beyond_32_bits():
    memory = torch.empty(2**31 + 8, dtype=uint8, device=DEVICE)  # only three pages are touched
    x = memory[7 :: 2**30].copy_(T([0, 4, 9], uint8))
    expected = [T([1, 5, 10], uint8), T(9, uint8), T(4, uint8), I(1)]
    check(lambda fd, x: [x + 1, fd.ops.amax(x), *fd.ops.median(x, 0)], [x], expected)


def test_many_short_rows():
    x = torch.arange(140000, dtype=int32, device=DEVICE).view(70000, 2)
    check(lambda fd, x: [fd.ops.amax(x, 1), fd.ops.argmax(x, 1)], [x], [x[:, 1], I([1] * 70000)])


def test_one_long_row():
    length = 2**20 + 1 if DEVICE == "cuda" else 2**15 + 1
    x = torch.arange(length, dtype=int32, device=DEVICE)
    expected = [I(length * (length - 1) // 2), x[0], x[-1], x[length // 2]]
    check(lambda fd, x: [fd.ops.sum(x), *fd.ops.aminmax(x), fd.ops.median(x)], [x], expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_extremes_of_negated_ints(name, dtype):
    """ptxas 12 loses the negation when it merges these into instructions of three operands."""

    def build(ops, a, b, c, d, e, f):
        pick = getattr(ops, name)
        rows = (ops.amin if name == "minimum" else ops.amax)(-a, 1)
        return [pick(pick(pick(b, -e), f), pick(a, pick(c, d))), rows]

    inputs = [*random_tensor((6, 64, 1024), dtype)]
    inputs[0] = inputs[0] // 2 + 40
    check(lambda fd, *xs: build(fd.ops, *xs), inputs, build(torch, *inputs))
