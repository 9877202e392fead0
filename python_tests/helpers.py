"""Dtype groups, random data, and running a definition against a JAX reference."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from fusion import DataType, FusionDefinition

DEVICE, KERNELS = ("cuda", "triton") if torch.cuda.is_available() else ("cpu", "interpreter")
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
each_back_end = pytest.mark.parametrize("backend", [KERNELS, "torch"])

BOOL = (torch.bool,)
INTS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
REDUCED = (torch.float16, torch.bfloat16)
FLOATS = (*REDUCED, torch.float32, torch.float64)
COMPLEX = (torch.complex64, torch.complex128)
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu)
REAL = BOOL + INTS + FLOATS
ALL = REAL + COMPLEX


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


JAX_TYPE = {dtype: getattr(jnp, name_of(dtype)) for dtype in ALL}
PYTHON_TYPE = {
    dtype: number_type
    for group, number_type in [(BOOL, bool), (INTS, int), (FLOATS, float), (COMPLEX, complex)]
    for dtype in group
}
WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
FUSION_TYPE = {
    bool: DataType.Bool,
    int: DataType.Int,
    float: DataType.Double,
    complex: DataType.ComplexDouble,
}


def widened(dtype):
    return torch.float32 if dtype in REDUCED else dtype


def special_values(dtype):
    """No subnormals, which JAX flushes: test_hard_cases.py has those."""
    if dtype in BOOL:
        return [False, True]
    if dtype in INTS:
        info = torch.iinfo(dtype)
        small = [0, 1, 2, 7, info.bits - 1, info.bits, info.max]
        return [*small, -1, -7, info.min] if dtype.is_signed else small
    if dtype in COMPLEX:
        return [0j, 1 + 0j, -1 + 0j, 1j, -2.5j, 2 + 0j, 1 - 1j]
    largest = torch.finfo(dtype).max
    return [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -7.0, largest, -largest, math.inf, -math.inf, math.nan]


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def random_tensor(shape, dtype, bound=100):
    if dtype in BOOL:
        values = torch.rand(shape) < 0.5
    elif dtype in INTS:
        values = torch.randint(-bound if dtype.is_signed else 0, bound, shape)
    else:
        values = 3 * torch.randn(shape, dtype=WIDEST[PYTHON_TYPE[dtype]])
    return values.to(DEVICE, dtype)


def random_number(dtype):
    """Never zero, so that it can divide."""
    return random_tensor((), dtype, bound=6).item() or PYTHON_TYPE[dtype](3)


LAYOUTS = ("dense", "reversed", "gaps", "misaligned")


def laid_out(values, layout):
    """The same values in other memory."""
    if layout == "reversed":
        dims = list(range(values.ndim))[::-1]
        return values.permute(dims).contiguous().permute(dims)
    if layout == "gaps":
        parent = values.new_ones([2 * size + 1 for size in values.shape])
        return parent[(slice(1, None, 2),) * values.ndim].copy_(values)
    if layout == "misaligned":
        return values.new_ones(values.numel() + 1)[1:].view(values.shape).copy_(values)
    return values.clone()


def to_numpy(value):
    value = value.detach().cpu().resolve_conj().resolve_neg()
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(jnp.bfloat16)
    return value.numpy()


def to_jax(value, dtype=None):
    """Converted by torch, whose casts are the specified ones."""
    if not isinstance(value, torch.Tensor):
        value = torch.tensor(value, dtype=WIDEST[type(value)])
    return jnp.array(to_numpy(value.to(dtype or value.dtype)))


def define(build, inputs):
    """`build(fd, *values)` returns the outputs. Numbers among `inputs` become scalar inputs."""
    with FusionDefinition() as fd:
        values = [
            fd.from_pytorch(item)
            if isinstance(item, torch.Tensor)
            else fd.define_scalar(FUSION_TYPE[type(item)])
            for item in inputs
        ]
        outputs = build(fd, *values)
        for output in outputs if isinstance(outputs, tuple | list) else [outputs]:
            fd.add_output(output)
    return fd


def replayed(fd):
    """The definition that the text of this one records."""
    scope = {"FusionDefinition": FusionDefinition, "DataType": DataType}
    exec(repr(fd), scope)
    with FusionDefinition() as again:
        scope["nvfuser_fusion"](again)
    return again


def assert_round_trip(fd):
    """Equal graphs, and only those, share an executor."""
    again = replayed(fd)
    assert repr(again) == repr(fd)
    assert again._executor is fd._executor


def run(build, *inputs, backend=KERNELS, **options):
    return define(build, inputs).execute(inputs, backend=backend, **options)


def check(build, inputs, expected, **tolerance):
    """The generated kernels and the torch back end must both give `expected`."""
    fd = define(build, inputs)
    for backend in (KERNELS, "torch"):
        outputs = fd.execute(inputs, backend=backend)
        for position, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
            assert_matches(output, wanted, f"{backend}, output {position}", **tolerance)


def assert_matches(output, expected, label="", ulps=0, scale=None):
    """Exact, signs of zeros included, unless `ulps` allows an error relative to `scale`."""
    got = to_numpy(output)
    want = to_numpy(expected) if isinstance(expected, torch.Tensor) else np.asarray(expected)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if output.dtype in BOOL + INTS:
        np.testing.assert_array_equal(got, want, label)
        return
    wide = np.complex128 if output.is_complex() else np.float64
    with np.errstate(all="ignore"):
        got, want = got.astype(wide), want.astype(wide)
        info = torch.finfo(output.dtype)
        if not isinstance(expected, torch.Tensor):
            got = np.where((want == 0) & (abs(got) < info.tiny) & (got != 0), want, got)
        if ulps:
            bound = ulps * info.eps * (abs(want) if scale is None else np.asarray(scale, float))
            got = np.where(np.isfinite(want) & (abs(got - want) <= bound), want, got)
    np.testing.assert_array_equal(got, want, label)
    if not output.is_complex():
        np.testing.assert_array_equal(*(np.signbit(x) & (x == 0) for x in (got, want)), label)
