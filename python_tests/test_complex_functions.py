"""Complex functions over the whole plane, against NumPy in long double."""

import math
from functools import cache

import numpy as np
import pytest
import torch

from python_tests.helpers import COMPLEX, DEVICE, KERNELS, define, laid_out, name_of

pytestmark = [
    pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="needs a long double"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", COMPLEX, ids=name_of),
    pytest.mark.parametrize("backend", [KERNELS, "torch", "torch-strided"]),
]
LOG_2, LOG_10 = np.log(np.longdouble([2, 10]))


def joined(real, imag):
    """`real + 1j * imag` would lose infinities and the signs of zeros."""
    z = np.empty(np.broadcast(real, imag).shape, np.clongdouble)
    z.real, z.imag = real, imag
    return z


def times(z, factor):
    return joined(z.real * factor, z.imag * factor)


def exp2(z):
    """The whole part of the exponent is kept out of the rounded product."""
    whole = np.nan_to_num(z.real).clip(-3000, 3000).round()
    power = np.exp(times(joined(z.real - whole, z.imag), LOG_2))
    return times(power, np.exp2(whole))


def expm1(z):
    power = np.exp(z)
    near_zero = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2
    return joined(np.where(abs(z.real) < 1, near_zero, power.real - 1), power.imag)


def log1p(z):
    x, y = z.real, z.imag
    log = np.log(joined(1 + x, y))
    return joined(np.where(abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, log.real), log.imag)


def rsqrt(z):
    inverse = times(np.sqrt(z).conj(), 1 / abs(z))
    at_infinity = joined(0, np.copysign(0, -z.imag))
    return np.where(z == 0, joined(np.inf, np.nan), np.where(np.isinf(z), at_infinity, inverse))


def sigmoid(z):
    half = times(joined(z.real.clip(-3000, 3000), z.imag), 0.5)
    return joined((np.exp(half) / (2 * np.cosh(half))).real, np.tanh(half).imag / 2)


TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
REFERENCES = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", *TRIGONOMETRIC)},
    **{f"a{name}": getattr(np, f"arc{name}") for name in TRIGONOMETRIC},
    **{function.__name__: function for function in (exp2, expm1, log1p, rsqrt, sigmoid)},
    "log2": lambda z: times(np.log(z), 1 / LOG_2),
    "log10": lambda z: times(np.log(z), 1 / LOG_10),
}


# Libdevice is within 4 ulp in tan, 3 in atan2, 2 in exp, sin and cos, and 1 in the rest. That adds
# up to 8 at most, but to 16 where a sine or a tangent is squared, or approximate roots are chained.
LONG_CHAINS = {"expm1", "sigmoid", "tan", "tanh", "asin", "acos", "asinh", "acosh"}
# A part of these may cancel or underflow on the way, so it is only as good as the modulus.
BY_MODULUS = {"exp2", "expm1", "log1p", "rsqrt", "sigmoid"}
# Which part is an angle. Where that is not finite, C99 may still know a part, but kernels give NaN.
ANGLES = {
    **dict.fromkeys(["sin", "cos", "tan"], np.real),
    **dict.fromkeys(["exp", "exp2", "expm1", "sigmoid", "sinh", "cosh", "tanh"], np.imag),
}


def grid(sizes):
    values = np.concatenate([sizes, np.negative(sizes)])
    return joined(values[:, None], values).ravel()


def rounded(z, dtype):
    return z.astype(name_of(dtype)).astype(np.clongdouble)


@cache
def finite_points(dtype):
    info, random = np.finfo(name_of(dtype)), np.random.default_rng(0)
    least, tiny, eps, most = map(float, (info.smallest_subnormal, info.tiny, info.eps, info.max))
    top, bottom = math.log(most), -math.log(least)
    small = [0, least, 5 * least, tiny / 3, tiny, tiny**0.5 / 9, 2**-31, eps**2, eps / 3, eps**0.5]
    middle = [0.3, 1 - eps / 2, 1, 1 + eps, math.pi / 2, 2, math.pi, 2 * math.pi, 20]
    # Where a power overflows, and where even its product with the least sine does.
    growing = [top / 2 + 1, top - 1, top + 0.3, top + 0.9, bottom - 3, 2 * top, top + bottom - 1]
    large = [info.maxexp + 0.25, 3 * top, 2**30, 2**31, 9 * most**0.5, most / 3, most]
    turns = np.exp(2j * np.pi * random.random(300))
    shrinking = turns * eps ** random.random(300)
    anywhere = np.exp(random.uniform(-bottom, top, (2, 600))) * random.choice([-1, 1], (2, 600))
    points = [
        grid(small + middle + growing + large),
        joined(*anywhere),
        joined(*random.normal(0, 2, (2, 600))),
        joined(*random.uniform(-2 * top, 2 * top, (2, 300))),
        turns,
        turns - 1,
        *(centre + shrinking for centre in (0, 1, -1, 1j, -1j)),
    ]
    return rounded(np.concatenate(points), dtype)


def computed(name, backend, dtype, *operands):
    """The torch back end stays on the CPU: on a GPU it has the errors of another library."""
    backend, _, is_strided = backend.partition("-")
    device = "cpu" if backend == "torch" else DEVICE
    inputs = [torch.tensor(z.astype(name_of(dtype)), device=device) for z in operands]
    if is_strided:  # for torch's plain loops, which differ from its vectorised ones
        inputs = [laid_out(x, "gaps") for x in inputs]
    fd = define(lambda fd, *values: getattr(fd.ops, name)(*values), inputs)
    return fd.execute(inputs, backend=backend)[0].cpu().numpy()


def assert_close(got, want, ulps, *operands, scale=None):
    """Each part within `ulps` of `scale`, which by default is that part itself."""
    info = np.finfo(got.dtype)
    for part in (np.real, np.imag):
        size = abs(part(want)) if scale is None else part(scale)
        bound = ulps * info.eps * np.fmax(size, info.tiny)
        is_close = np.isfinite(bound) & (abs(part(got) - part(want)) <= bound)
        is_same = part(got) == part(want).astype(info.dtype)
        wrong = ~(is_close | is_same | (np.isnan(part(got)) & np.isnan(part(want))))
        assert not wrong.any(), [x[wrong][:3] for x in (*operands, got, want)]


def modulus(z, dtype):
    """For both parts. One that overflows must not excuse the other."""
    size = np.minimum(abs(z), torch.finfo(dtype).max)
    return joined(size, size)


def assert_function(name, backend, dtype, z):
    got, want = computed(name, backend, dtype, z), REFERENCES[name](z)
    scale = modulus(want, dtype) if name in BY_MODULUS else None
    if name in ("log", "log2", "log10"):  # |z|**2 is held to twice the precision
        floor = np.minimum(abs(want), torch.finfo(dtype).eps)
        scale = joined(abs(want.real) + floor, abs(want.imag))
    assert_close(got, want, 16 if name in LONG_CHAINS else 8, z, scale=scale)
    return got, want


@pytest.mark.parametrize("name", REFERENCES)
def test_finite_arguments(name, backend, dtype):
    z = finite_points(dtype)
    if name == "exp2":  # y * log(2) must neither be subnormal, nor outgrow the reference
        z = z[(z.imag == 0) | ((abs(z.imag) >= torch.finfo(dtype).tiny) & (abs(z.imag) < 1000))]
    got, want = assert_function(name, backend, dtype, z)
    # C99 has no expm1 or log1p, and so no sign for a real part of zero.
    for part in [np.imag] if name in ("expm1", "log1p") else [np.real, np.imag]:
        wrong = (part(want) == 0) & (np.signbit(part(got)) != np.signbit(part(want)))
        assert not wrong.any(), (z[wrong], got[wrong])


@pytest.mark.parametrize("name", REFERENCES)
def test_infinities_and_nan(name, backend, dtype):
    z = grid([0, 0.5, 1, 2, np.inf, np.nan])
    if name in ANGLES:
        z = z[np.isfinite(ANGLES[name](z)) | ~(np.isinf(z) | (z.real == 0) | (z.imag == 0))]
    assert_function(name, backend, dtype, z[~np.isnan(z)])
    z = z[np.isnan(z)]  # a NaN has no sign to pass on
    got, want = computed(name, backend, dtype, z), REFERENCES[name](z)
    for part in (np.real, np.imag):
        assert_close(abs(part(got)), abs(part(want)), 8, z)


@pytest.mark.parametrize("name", REFERENCES)
def test_zero_dimensional(name, backend, dtype):
    assert_function(name, backend, dtype, joined(-0.75, 1.5))


def extreme_points(dtype):
    info = np.finfo(name_of(dtype))
    least, tiny, most = map(float, (info.smallest_subnormal, info.tiny, info.max))
    return rounded(
        grid([0, 3 * least, 7 * least, tiny / 3, 3 * tiny, 0.7, most / 1.9, most]), dtype
    )


def test_abs(backend, dtype):
    z = finite_points(dtype)
    assert_close(computed("abs", backend, dtype, z), abs(z), 4, z)


def test_division(backend, dtype):
    z = extreme_points(dtype)
    a, b = (x.ravel() for x in np.meshgrid(z[z.real >= 0], z[z != 0]))
    a, b = (x[abs(a / b) < torch.finfo(dtype).max / 1.01] for x in (a, b))
    got = computed("div", backend, dtype, a, b)
    assert_close(got, a / b, 4, a, b, scale=modulus(a / b, dtype))


def test_reciprocal(backend, dtype):
    z = finite_points(dtype)
    z = z[abs(z) > torch.finfo(dtype).tiny / 3]
    got = computed("reciprocal", backend, dtype, z)
    assert_close(got, 1 / z, 4, z, scale=modulus(1 / z, dtype))


def test_division_keeps_a_small_part(backend, dtype):
    info = torch.finfo(dtype)
    a, b = joined([info.max], [5 * info.tiny]), joined([1], [0])
    assert_close(computed("div", backend, dtype, a, b), a, 0)


def test_power(backend, dtype):
    z, info = extreme_points(dtype), torch.finfo(dtype)
    exponents = rounded(np.array([0.5, -0.25, 0.9 + 2j, -0.01 - 1j]), dtype)
    a, b = (x.ravel() for x in np.meshgrid(z[z != 0], exponents))
    # A base near 1, and a result whose modulus overflows while its parts do not.
    a = rounded(np.append(a, [0.6 + 0.8j, 1 + 1e-4j, 0.9 * info.max * (1 + 1j)]), dtype)
    b = np.append(b, [1000j, 1000j, 1])
    exponent = b * np.log(a)
    want = np.exp(exponent)
    got = computed("pow", backend, dtype, a, b)
    assert_close(got, want, 8 + 4 * abs(exponent), a, b, scale=modulus(want, dtype))
