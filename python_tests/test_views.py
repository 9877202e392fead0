"""Views, pad, cat and the factories: their values, and the memory of their results."""

import jax
import jax.numpy as jnp
import pytest
import torch
from jax import lax

from fusion import DataType, FusionDefinition, FusionError
from fusion.schedule import heuristics
from fusion.schedule.tiles import Tiles
from python_tests.helpers import (
    ALL,
    DEVICE,
    FLOATS,
    INTS,
    JAX_TYPE,
    KERNELS,
    LAYOUTS,
    assert_matches,
    check,
    define,
    each_back_end,
    laid_out,
    name_of,
    random_number,
    random_tensor,
    run,
    to_jax,
)

SHAPE = (4, 1, 6)

# Of a tensor of `SHAPE`: with our ops, and with JAX's.
STRIDED = {
    "broadcast": (lambda ops, x: ops.broadcast(x, [1, 0, 0, 1, 0]), lambda x: x[None, :, :, None]),
    "expand": (
        lambda ops, x: ops.expand(x, [2, -1, 3, x.size(2)]),
        lambda x: jnp.broadcast_to(x, (2, 4, 3, 6)),
    ),
    "broadcast_in_dim": (
        lambda ops, x: ops.broadcast_in_dim(x, [4, 2, 3, 6], [-1, 0, 2]),
        lambda x: lax.broadcast_in_dim(x, (4, 2, 3, 6), (0, 2, 3)),
    ),
    "squeeze": (lambda ops, x: ops.squeeze(x, [-2]), lambda x: x[:, 0]),
    "squeeze nothing": (lambda ops, x: ops.squeeze(x, []), lambda x: x),
    "permute": (lambda ops, x: ops.permute(x, [-1, 0, 1]), lambda x: x.transpose(2, 0, 1)),
    "split": (lambda ops, x: ops.reshape(x, [2, -1, 2, 3]), lambda x: x.reshape(2, 2, 2, 3)),
    "slice": (
        lambda ops, x: ops.slice(x, [1, 0, 1], [9, 1, 6], [1, 2**62, 2]),
        lambda x: x[1:, :, 1::2],
    ),
}
MOVES = STRIDED | {
    "regroup": (lambda ops, x: ops.reshape(x, [3, 8]), lambda x: x.reshape(3, 8)),
    "flatten an expanded dim": (
        lambda ops, x: ops.reshape(ops.expand(x, [4, 2, 6]), [-1]),
        lambda x: jnp.broadcast_to(x, (4, 2, 6)).ravel(),
    ),
    "expand to nothing": (lambda ops, x: ops.expand(x, [4, 0, 6]), lambda x: x[:, :0]),
    "empty slice": (lambda ops, x: ops.slice(x, [7, 0, 0], [9, 1, 6]), lambda x: x[4:]),
    "flip": (lambda ops, x: ops.flip(x, [0, 1, -1]), jnp.flip),
    "pad": (
        lambda ops, x: ops.pad(x, [2, 1, 0, 3]),
        lambda x: jnp.pad(x, [(0, 0), (0, 3), (2, 1)]),
    ),
    "crop": (
        lambda ops, x: ops.pad(x, [-2, 1, 0, 0, 1, -3]),
        lambda x: jnp.pad(x[:1, :, 2:], [(1, 0), (0, 0), (0, 1)]),
    ),
    "crop all and pad": (lambda ops, x: ops.pad(x, [-7, 3]), lambda x: jnp.zeros_like(x[..., :2])),
    "cat": (
        lambda ops, x: ops.cat([x, ops.slice(x, [0] * 3, [4, 1, 0]), ops.flip(x, 0)], -1),
        lambda x: jnp.concatenate([x, x[::-1]], -1),
    ),
    "stride_order": (lambda ops, x: ops.stride_order(x, [0, 2, 1]), lambda x: x),
}


@jax.jit  # one compilation in place of dozens
def every_move(x):
    return [reference(x) for _, reference in MOVES.values()]


def shares_memory(a, b):
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


@pytest.mark.parametrize("dtype", ALL, ids=name_of)
def test_moves_of_an_input(dtype):
    """`set` makes a kernel carry each of them out."""
    x = laid_out(random_tensor(SHAPE, dtype), LAYOUTS[ALL.index(dtype) % len(LAYOUTS)])
    expected = every_move(to_jax(x))
    check(lambda fd, x: [fd.ops.set(ours(fd.ops, x)) for ours, _ in MOVES.values()], [x], expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_moves_as_results(layout):
    x = laid_out(random_tensor(SHAPE, torch.float32), layout)
    expected = every_move(to_jax(x))
    check(lambda fd, x: [ours(fd.ops, x) for ours, _ in MOVES.values()], [x], expected)


@pytest.mark.parametrize("name", MOVES)
def test_moves_on_both_sides_of_a_reduction(name, schedule):
    ours, reference = MOVES[name]
    x = random_tensor((*SHAPE, 19), torch.int64)

    def build(fd, x):
        return fd.ops.sum(ours(fd.ops, fd.ops.amax(x, 3) + 1) - 2, -1)

    check(build, [x], [(reference(to_jax(x).max(3) + 1) - 2).sum(-1)])


@each_back_end
@pytest.mark.parametrize("layout", LAYOUTS)
def test_pure_views_share_memory_and_cost_no_kernel(layout, backend):
    x = laid_out(random_tensor(SHAPE, torch.float32), layout).requires_grad_()
    fd = define(lambda fd, x: [ours(fd.ops, x) for ours, _ in STRIDED.values()], [x])
    assert fd.explain([x]).kernels == []
    for result in fd.execute([x], backend=backend):
        assert shares_memory(result, x)
        assert not result.requires_grad


@each_back_end
def test_views_take_their_places_among_computed_results(backend):
    def build(fd, x):
        turned = fd.ops.permute(x, [1, 0])
        copies = fd.ops.set(turned), fd.ops.reshape(turned, [-1]), fd.ops.flip(x, [])
        return turned, x + 1, turned, x, *copies

    memory = random_tensor((12, 4), torch.float32)
    fd = define(build, [memory])
    for x in (memory[:3], memory[4:7]):  # one plan, at two offsets
        results = fd.execute([x], backend=backend)
        expected = [x.T, x + 1, x.T, x, x.T, x.T.flatten(), x]
        for result, wanted in zip(results, expected, strict=True):
            assert_matches(result, wanted)
        assert [shares_memory(result, x) for result in results] == [1, 0, 1, 1, 0, 0, 0]
        assert results[0] is results[2]


def test_views_of_lazy_conjugates_and_of_0d_cpu_tensors():
    def build(fd, z, imag, scale):
        return fd.ops.permute(z, [1, 0]), fd.ops.permute(imag, [1, 0]), fd.ops.expand(scale, [2])

    z, scale = random_tensor((2, 3), torch.complex64).conj(), torch.tensor(0.5)
    check(build, [z, z.imag, scale], [z.T, z.imag.T, scale.expand(2)])
    assert run(build, z, z.imag, scale)[2].device.type == DEVICE


@each_back_end
def test_stride_order_fixes_strides_exactly(backend):
    def build(fd, x):
        fd.add_output(x + 1, [3, 0, 2, 1])
        fd.add_output(x, stride_order=[3, 2, 1, 0])
        return fd.ops.stride_order(x, [0, 1, 2, 3]), fd.ops.stride_order(x + 1, [])

    x = random_tensor((2, 1, 3, 4), torch.float32)
    results = run(build, x, backend=backend)
    strides = [result.stride() for result in results[:3]]
    assert strides == [(12, 1, 4, 1), (12, 12, 4, 1), (1, 2, 2, 6)]
    for result, expected in zip(results, [x + 1, x, x, x + 1], strict=True):
        assert_matches(result, expected)


def test_channels_last_survives_a_normalisation():
    def build(fd, x, bias):
        peak = fd.ops.broadcast_in_dim(fd.ops.max(x, [0, 2, 3]), x.shape(), [1])
        return fd.ops.broadcast_in_dim(bias, x.shape(), [1]) + x - peak

    x = random_tensor((2, 3, 4, 5), torch.float32).to(memory_format=torch.channels_last)
    bias = random_tensor((3,), torch.float32)
    (result,) = run(build, x, bias)
    assert result.stride() == x.stride()
    assert_matches(result, bias[:, None, None] + x - x.amax((0, 2, 3), True))


def test_channels_last_survives_resampling():
    def build(fd, x):
        ops = fd.ops
        shuffled = ops.permute(ops.reshape(x, [2, 2, 2, 2, 4, 4]), [0, 1, 4, 2, 5, 3])
        repeated = ops.broadcast_in_dim(x, [2, 8, 4, 2, 4, 2], [0, 1, 2, 4])
        return ops.reshape(shuffled, [2, 2, 8, 8]), ops.reshape(repeated, [2, 8, 8, 8])

    x = random_tensor((2, 8, 4, 4), torch.float32).to(memory_format=torch.channels_last)
    expected = torch.pixel_shuffle(x, 2), torch.nn.functional.interpolate(x, scale_factor=2)
    for result, wanted in zip(run(build, x), expected, strict=True):
        assert result.is_contiguous(memory_format=torch.channels_last)
        assert_matches(result, wanted)


@each_back_end
def test_sizes_may_come_from_scalar_inputs(backend):
    def build(fd, x, rows, start, width):
        ops = fd.ops
        return [
            ops.reshape(x + 1, [rows, x.size(0) // rows]),
            ops.slice(x + 1, [start], [-rows], [rows]),
            ops.pad(x, [width, start + 3]),
            ops.iota(rows * 2),
            ops.full([rows, width], start, DataType.Int),
        ]

    x = random_tensor((12,), torch.int64)
    fd = define(build, [x, 1, 1, 1.0])
    for rows, start, width in [(2, 1, 0.0), (3, -9, 2.9), (2, 20, 1.0), (2, 1, 0.0)]:
        expected = [
            (x + 1).view(rows, -1),
            (x + 1)[start:-rows:rows],
            torch.nn.functional.pad(x, [int(width), start + 3]),
            torch.arange(rows * 2),
            torch.full([rows, int(width)], start),
        ]
        results = fd.execute([x, rows, start, width], backend=backend)
        for result, wanted in zip(results, expected, strict=True):
            assert_matches(result, wanted)


def test_only_the_scalars_behind_sizes_are_planned_for():
    def build(fd, x, length, scale):
        return fd.ops.iota(length + (x * scale).size(0)) * scale

    x = random_tensor((2,), torch.int64)
    fd = define(build, [x, 1, 1])
    for length, scale in [(1, 2), (1, 3), (2, 3), (1, 4)]:
        (result,) = fd.execute([x, length, scale], backend=KERNELS)
        assert_matches(result, torch.arange(length + 2) * scale)
    assert fd._executor._runner.cache_info().misses == 2
    assert fd.explain([x, 998, 1]).bytes_moved == 8000


@each_back_end
def test_expanded_dims_keep_their_size_and_can_be_squeezed(backend):
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, -1], [True, None])
        wide = fd.ops.broadcast_in_dim(x * 2, [5, *x.shape()], [1, 2])
        fd.add_output(fd.ops.sum(x, 1))
        fd.add_output(fd.ops.squeeze(fd.ops.permute(wide, [2, 0, 1]), [0, 1], True))
    column = random_tensor((3, 1), torch.int8).float()
    total, doubled = fd.execute([column.expand(3, 4)], backend=backend)
    assert_matches(total, 4 * column[:, 0])
    assert_matches(doubled, 2 * column[:, 0])
    with pytest.raises(FusionError, match=r"^squeeze: .* expanded; got dimension 0"):
        fd.execute([column.repeat(1, 4)], backend=backend)


@pytest.mark.parametrize("dtype", ALL, ids=name_of)
def test_pad_values_and_manual_padding(dtype):
    x, y = random_tensor((2, 3), dtype), random_tensor((2, 2), dtype)
    number = random_number(dtype)

    def build(fd, x, y, scalar):
        padded = [fd.ops.pad(x, [0, 2]), fd.ops.pad(y, [3, 0])]
        return *(fd.ops.pad(x, [1, 2], s) for s in (scalar, number)), fd.ops.cat(padded, 1, True)

    padded = jnp.pad(to_jax(x), [(0, 0), (1, 2)], constant_values=to_jax(number, dtype))
    check(build, [x, y, number], [padded, padded, jnp.concatenate([to_jax(x), to_jax(y)], 1)])


def test_full_casts_its_value():
    def build(fd, scalar):
        cases = [([2, 3], scalar), ([], 2.5), ([0], 1)]
        return [fd.ops.full(shape, value, dtype) for dtype in ALL for shape, value in cases]

    expected = [
        jnp.full(shape, to_jax(2.5, dtype)) for dtype in ALL for shape in [(2, 3), (), (0,)]
    ]
    check(build, [2.5], expected)


@pytest.mark.parametrize("dtype", INTS + FLOATS, ids=name_of)
def test_iota(dtype):
    start, step = (100, -3) if dtype in INTS else (2.5, -0.25)

    def build(fd, scalar):
        iota = fd.ops.iota
        return [
            iota(300, dtype=dtype),
            iota(33, start, scalar, dtype),
            iota(1, step=step, dtype=dtype),
            iota(0, start, dtype=dtype),
        ]

    expected = [jnp.arange(300), start + step * jnp.arange(33), jnp.zeros(1), jnp.zeros(0)]
    check(build, [step], [values.astype(JAX_TYPE[dtype]) for values in expected])


def test_threads_that_walk_down_their_own_columns_divide_a_scalar_index(monkeypatch):
    monkeypatch.setattr(heuristics, "choose_tiles", lambda work, card: Tiles(kept=8, pieces=2))
    x = random_tensor((3, 20, 8), torch.int64)[:, :17]
    (result,) = run(lambda fd, x: fd.ops.sum(x, [0, 1]), x)
    assert_matches(result, x.sum((0, 1)))


def test_totals_of_centred_rows_are_right_in_two_steps(schedule):
    def build(fd, x):
        centred = x - fd.ops.amax(x, 1, True)
        return fd.ops.sum(centred), fd.ops.amin(centred, [0, 1])

    x = random_tensor((5, 37, 3), torch.int64)
    centred = x - x.amax(1, True)
    for result, wanted in zip(run(build, x), (centred.sum(), centred.amin((0, 1))), strict=True):
        assert_matches(result, wanted)
