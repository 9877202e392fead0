"""Float8: casts bit for bit, and every other op as if on the Float that it equals."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from fusion import DataType
from python_tests.helpers import (
    DEVICE,
    FLOAT8,
    KERNELS,
    assert_matches,
    define,
    each_back_end,
    name_of,
    run,
    tensor,
)
from python_tests.op_table import POINTWISE, REDUCTIONS, kept

each_float8 = pytest.mark.parametrize("dtype", FLOAT8, ids=name_of)


def every_value(dtype):
    return torch.arange(256, device=DEVICE).to(torch.uint8).view(dtype)


@each_float8
@each_back_end
def test_every_value_widens_exactly(dtype, backend):
    expected = np.arange(256, dtype=np.uint8).view(getattr(jnp, name_of(dtype))).astype(np.float32)
    (found,) = run(
        lambda fd, x: fd.ops.cast(x, DataType.Float), every_value(dtype), backend=backend
    )
    assert_matches(found, torch.from_numpy(expected))


@each_float8
@each_back_end
def test_narrowing_rounds_at_every_tie_and_beside_it(dtype, backend):
    values = every_value(dtype).float().cpu().sort().values
    ties = values[1:] / 2 + values[:-1] / 2
    ends = torch.tensor([464, 480, 61440, 1e30, 3.4e38, torch.inf, 1e-45, 0])
    x = torch.cat([values, ties, ends, -ends])
    x = torch.cat([x, x.nextafter(x * 2), x.nextafter(x * 0)])
    (found,) = run(lambda fd, x: fd.ops.cast(x, dtype), x.to(DEVICE), backend=backend)
    if dtype == torch.float8_e8m0fnu:  # JAX has other rules for zero, signs and ties
        mantissa, exponent = x.double().abs().clamp(min=2.0**-127).frexp()
        expected = 2.0 ** (exponent - 1 + (mantissa >= 0.75)).double()
        expected = expected.where(x.isfinite() & (expected < 2.0**128), torch.nan).float()
    else:
        x = x.clamp(-448, 448) if dtype == torch.float8_e4m3fn else x
        expected = torch.from_numpy(x.numpy().astype(getattr(jnp, name_of(dtype))).astype("f"))
    assert found.dtype == dtype
    assert_matches(found.cpu().float(), expected)


@each_float8
@each_back_end
def test_ops_compute_in_float(dtype, backend):
    """All in one definition, in which each meets its own result on Float."""
    x = (
        every_value(dtype)[52:148].view(8, 12)
        if dtype.is_signed
        else every_value(dtype)[120:132][None]
    )
    at = torch.randint(len(x), (5,)).to(DEVICE)
    takes_floats = [op for op in POINTWISE if torch.half in op.dtypes]

    def results(ops, x, at):
        yield from (
            (op.computes_in is kept, getattr(ops, op.name)(*[x] * op.arity)) for op in takes_floats
        )
        for name in [op.name for op in REDUCTIONS] + ["cumsum", "softmax", "sort", "flip"]:
            found = getattr(ops, name)(x, 1)
            yield True, found[0] if isinstance(found, tuple) else found
        rows = ops.index_select(x, at, 0)
        yield from ((True, y) for y in [rows, ops.index_put_accumulate(x, at, rows), ops.triu(x)])
        yield from ((True, y) for y in [ops.cat([x, x]), ops.pad(x, [1, 2], 2.0), ops.clamp(x, 2)])
        yield True, ops.scatter(x, ops.argsort(x, 1), x, 1)
        yield True, ops.where(x > 2, x, 0.3)

    def build(fd, x, at):
        wide = fd.ops.cast(x, DataType.Float)
        pairs = zip(results(fd.ops, x, at), results(fd.ops, wide, at), strict=True)
        for (keeps, found), (_, wanted) in pairs:
            is_narrow = keeps and wanted.dtype() == DataType.Float
            yield from (found, fd.ops.cast(wanted, dtype) if is_narrow else wanted)

    found = run(lambda *values: list(build(*values)), x, at, backend=backend)
    for position, (ours, wanted) in enumerate(zip(found[::2], found[1::2], strict=True)):
        assert ours.dtype == wanted.dtype, position
        assert_matches(ours.cpu().double(), wanted.cpu().double(), str(position))


def test_promotion():
    inputs = [
        tensor([1, 2], dtype) for dtype in (*FLOAT8[:2], torch.int32, torch.half, torch.double)
    ]

    def build(fd, x, *others):
        return [fd.ops.where(x > 1, x, other) for other in (x, *others, 1j)]

    found = define(build, inputs).execute(inputs, backend=KERNELS)
    expected = [FLOAT8[0], torch.float32, FLOAT8[0], torch.float32, torch.double, torch.complex64]
    assert [x.dtype for x in found] == expected


def test_only_a_cast_that_is_stored_as_it_is_takes_the_cards_instruction():
    def is_native(build, target="h200"):
        x = torch.empty(64, 64, device="meta")
        (kernel,) = define(build, [x]).explain([x], target).kernels
        return "e4m3x2" in kernel.compile().ptx

    def stored(fd, x):
        return fd.ops.permute(fd.ops.cast(x, torch.float8_e4m3fn), [1, 0])

    assert is_native(stored)
    assert not is_native(stored, "a100")
    assert not is_native(lambda fd, x: (y := stored(fd, x), y + 1))
