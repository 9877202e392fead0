"""Short chains of ops on drawn shapes, strides, dtypes and special values, against jax.numpy.

Every op here is exact, so results must match bit for bit.
"""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from python_tests.helpers import (
    ALL,
    COMPLEX,
    DEVICE,
    FLOATS,
    JAX_TYPE,
    KERNELS,
    LAYOUTS,
    assert_matches,
    check,
    define,
    laid_out,
    special_values,
    to_jax,
    widened,
)
from python_tests.op_table import POINTWISE, REDUCTIONS

TORCH_TYPE = {np.dtype(jax_type): dtype for dtype, jax_type in JAX_TYPE.items()}
MAPS = [op for op in POINTWISE if not (op.ulps or op.divides)]
SIZES = st.sampled_from([1, 2, 3, 5, 8, 17, 37] * 3 + [0])


def dtype_of(array):
    return TORCH_TYPE[array.dtype]


@st.composite
def tensors(draw, shape, dtype, can_expand=True):
    """Small whole numbers, so that sums are exact in any order, and at times special values."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    is_expanded = [can_expand and draw(st.integers(0, 7)) == 7 for _ in shape]
    stored = [1 if expanded else size for expanded, size in zip(is_expanded, shape, strict=True)]
    values = torch.randint(-9, 10, stored, generator=generator)
    values = (values > 0 if dtype == torch.bool else values).to(dtype)
    if dtype in COMPLEX:
        values += 1j * torch.randint(-9, 10, stored, generator=generator)
    if draw(st.booleans()):
        special = torch.tensor(special_values(dtype), dtype=dtype)
        picked = special[torch.randint(len(special), stored, generator=generator)]
        values = torch.where(torch.rand(stored, generator=generator) < 0.1, picked, values)
    return laid_out(values.to(DEVICE), draw(st.sampled_from(LAYOUTS))).expand(shape)


def common_dtype(arrays):
    stand_ins = [torch.empty((1,) * min(a.ndim, 1), dtype=dtype_of(a)) for a in arrays]
    dtype = torch.result_type(stand_ins[0], stand_ins[-1])
    return torch.complex64 if dtype.is_complex and dtype.itemsize == 4 else dtype


def sums_exactly(x):
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return True
    sizes = np.abs(np.asarray(x).astype(np.complex128))
    return sizes[np.isfinite(sizes)].sum() < 2**20


def draw_map(draw, arrays, first):
    op = draw(st.sampled_from(MAPS))
    picks = [first, draw(st.integers(0, len(arrays) - 1))][: op.arity]
    operands = [arrays[pick] for pick in picks]
    dtype = common_dtype(operands)
    pairs = zip(operands[0].shape[::-1], operands[-1].shape[::-1], strict=False)
    if (
        any(a != b and 1 not in (a, b) for a, b in pairs)
        or any(dtype_of(operand) not in op.dtypes for operand in operands)
        or (dtype in COMPLEX and op.complex_ulps)
    ):
        return None
    results = [op.reference(*(x.astype(JAX_TYPE[op.computes_in(dtype)]) for x in operands))]
    return results, lambda ops, values: [getattr(ops, op.name)(*(values[at] for at in picks))]


def draw_reduction(draw, arrays, first):
    op, x = draw(st.sampled_from(REDUCTIONS)), arrays[first]
    if not x.ndim or dtype_of(x) not in op.dtypes:
        return None
    dims = draw(st.lists(st.integers(0, x.ndim - 1), min_size=1, unique=True))
    keepdim = draw(st.sampled_from([True, True, False]))
    if not (sums_exactly(x) if op.name == "sum" else all(x.shape[dim] for dim in dims)):
        return None

    def record(ops, values):
        results = getattr(ops, op.name)(values[first], dims, keepdim)
        return results if isinstance(results, tuple) else [results]

    return op.reference(x, dims, keepdim), record


def draw_cast(draw, arrays, first):
    x = arrays[first]
    is_inexact = dtype_of(x) in FLOATS + COMPLEX  # out of range, a cast to an int is unspecified
    dtype = draw(st.sampled_from((torch.bool, *FLOATS, *COMPLEX) if is_inexact else ALL))
    if dtype not in (torch.bool, *COMPLEX):
        x = x.real
    if dtype != widened(dtype):
        x = x.astype(jnp.float32)
    return [x.astype(JAX_TYPE[dtype])], lambda ops, values: [ops.cast(values[first], dtype)]


@st.composite
def programs(draw):
    """Input tensors, a function that records a chain on them, and every value's reference."""
    shape = draw(st.lists(SIZES, max_size=3).filter(lambda sizes: np.prod(sizes) < 2000))
    main_dtype = draw(st.sampled_from(ALL))
    inputs = [draw(tensors(shape, main_dtype, can_expand=draw(st.booleans())))]
    for _ in range(draw(st.integers(0, 2))):
        sizes = [draw(st.sampled_from([size, size, 1])) for size in shape]
        dtype = draw(st.sampled_from([main_dtype, draw(st.sampled_from(ALL))]))
        inputs.append(draw(tensors(sizes[draw(st.sampled_from([0, 0, 1])) :], dtype)))
    arrays, steps = [to_jax(x) for x in inputs], []
    for _ in range(draw(st.integers(2, 9))):
        kind = draw(st.sampled_from([draw_map] * 4 + [draw_reduction] * 3 + [draw_cast]))
        first = draw(st.sampled_from([len(arrays) - 1, draw(st.integers(0, len(arrays) - 1))]))
        if step := kind(draw, arrays, first):
            arrays += step[0]
            steps.append(step[1])

    def record(ops, values):
        values = list(values)
        for step in steps:
            values += step(ops, values)
        return values

    return inputs, record, arrays


@pytest.mark.parametrize("shard", range(2))
@given(program=programs(), data=st.data())
def test_chain(schedule, shard, program, data):
    inputs, record, arrays = program
    others = st.lists(st.integers(0, len(arrays) - 1), min_size=shard, max_size=3 * shard)
    chosen = [len(arrays) - 1, *data.draw(others)]

    def build(fd, *values):
        values = record(fd.ops, values)
        return [values[at] for at in chosen]

    check(build, inputs, [arrays[at] for at in chosen])


@given(program=programs(), data=st.data())
def test_chain_written_over_its_own_inputs(schedule, program, data):
    """Each result goes, through `out=`, to an input that fits it, if one is left."""
    inputs, record, arrays = program
    free = [x for x in inputs if 0 not in x.stride()]
    chosen = data.draw(st.lists(st.integers(0, len(arrays) - 1), min_size=1, max_size=4))
    out = []
    for at in chosen:
        shape, dtype = arrays[at].shape, dtype_of(arrays[at])
        fits = [n for n, x in enumerate(free) if (x.shape, x.dtype) == (shape, dtype)]
        out.append(free.pop(fits[-1]) if fits else data.draw(tensors(shape, dtype, False)))

    def build(fd, *values):
        values = record(fd.ops, values)
        return [values[at] for at in chosen]

    define(build, inputs).execute(inputs, out=out, backend=KERNELS)
    for result, at in zip(out, chosen, strict=True):
        assert_matches(result, arrays[at])
