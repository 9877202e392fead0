"""Matrix products and attention, which torch runs between kernels."""

import math
import re
from functools import partial

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F

from fusion import DataType, FusionError
from python_tests.helpers import (
    DEVICE,
    FLOATS,
    KERNELS,
    LAYOUTS,
    assert_round_trip,
    check,
    define,
    each_back_end,
    laid_out,
    name_of,
    needs_gpu,
    random_tensor,
    run,
    to_jax,
    to_numpy,
)


def whole(*shape):
    return torch.randint(1, 5, shape).to(DEVICE, torch.float32)


def normal(dtype, *shapes):
    return [torch.randn(shape).to(DEVICE, dtype) for shape in shapes]


def test_explain_names_them_and_their_neighbours_fuse():
    def build(fd, x, w, bias):
        hidden = fd.ops.relu(fd.ops.linear(x * 2, w, bias) - 50)
        return fd.ops.matmul(hidden, w) + x

    x, w, bias = inputs = [whole(2, 5, 8), whole(6, 8), whole(6)]
    plan = define(build, inputs).explain(inputs)
    assert (len(plan.kernels), plan.library_calls) == (3, ["linear", "matmul"])
    assert re.search(r"torch: linear\n.*\[2, 5, 8]\n.*\[6, 8]\n.*\[6]\n", str(plan))
    check(build, inputs, [(F.linear(x * 2, w, bias) - 50).relu() @ w + x])


def test_views_of_inputs_and_of_products_cost_no_kernel():
    def build(fd, x, w):
        heads = fd.ops.permute(fd.ops.reshape(fd.ops.linear(x, w), [5, 2, 3]), [1, 0, 2])
        return fd.ops.matmul(fd.ops.expand(fd.ops.slice(w, [1, 2], [5, 7]), [2, 4, 5]), heads)

    x, w = inputs = [whole(5, 8), whole(6, 8)]
    assert define(build, inputs).explain(inputs).kernels == []
    check(build, inputs, [w[1:5, 2:7] @ (x @ w.T).view(5, 2, 3).transpose(0, 1)])


@pytest.mark.parametrize("also", ["nothing", "the product", "another view"])
def test_a_rearranged_product_is_returned_without_a_copy_unless_two_would_share_it(also):
    def build(fd, x):
        product = fd.ops.matmul(x, x)
        heads = fd.ops.permute(fd.ops.reshape(product, [6, 2, 3]), [1, 0, 2])
        others = {"the product": [product], "another view": [fd.ops.reshape(product, [36])]}
        return heads, *others.get(also, [])

    x = whole(6, 6)
    assert bool(define(build, [x]).explain([x]).kernels) == (also != "nothing")
    first, *others = run(build, x)
    for other in others:
        other.zero_()
    assert torch.equal(first, (x @ x).view(6, 2, 3).transpose(0, 1))


def test_operands_that_are_constant_conjugated_flipped_empty_or_returned():
    def build(fd, x, z, none):
        ones, doubled = fd.ops.full([4, 2], 1, DataType.Float), x * 2
        products = [(doubled, ones), (fd.ops.flip(x, 0), x), (z, z)]
        products += [(none, fd.ops.permute(none * 2, [1, 0])), (fd.ops.permute(none, [1, 0]), x)]
        return doubled, *(fd.ops.matmul(*pair) for pair in products)

    x, z, none = whole(4, 4), torch.complex(whole(3, 3), whole(3, 3)).conj(), whole(4, 0)
    expected = [x * 2, x * 2 @ x.new_ones(4, 2), x.flip(0) @ x, z @ z, x * 0, none.T @ x]
    check(build, [x, z, none], expected)


@each_back_end
def test_a_product_reads_the_old_value_of_what_the_call_overwrites(backend):
    x = whole(4, 4)
    old = x.clone()

    def build(fd, x):
        fd.add_output(x + 1, alias_input=x)
        return fd.ops.matmul(fd.ops.matmul(x, x), x)

    assert torch.equal(run(build, x, backend=backend)[0], old @ old @ old)
    assert torch.equal(x, old + 1)


@each_back_end
def test_autocast_and_autograd_stay_out(backend):
    x = (whole(4, 4) + 1000).requires_grad_()
    with torch.autocast(DEVICE, torch.bfloat16):
        (found,) = run(lambda fd, x: -fd.ops.matmul(x, x), x, backend=backend)
    assert torch.equal(found, -(x @ x))
    assert not found.requires_grad


def reference_attention(q, k, v, bias=0.0, keeps=True, is_causal=False, scale=None):
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5) + bias
    if is_causal:
        keeps &= jnp.tri(*scores.shape[-2:], k.shape[-2] - q.shape[-2], dtype=bool)
    scores = jnp.where(keeps, scores, -jnp.inf)
    return jax.nn.softmax(scores) @ v, jax.nn.logsumexp(scores, -1)


def assert_near(found, expected, dtype):
    """Flash attention rounds the shares, and in its backward pass the scores' gradients."""
    bound = 8 * max(torch.finfo(dtype).eps, torch.finfo(found.dtype).eps) * abs(expected).max()
    assert abs(to_numpy(found.double()) - expected).max() <= bound


def both_passes(dropout=None, is_causal=None, scale=None):
    def build(fd, q, k, v, grad):
        options = {"dropout_p": dropout, "is_causal": is_causal, "scale": scale}
        out, logsumexp, *state = fd.ops.sdpfa_fwd(q, k, v, **options)
        saved = q, k, v, out, logsumexp
        return out, logsumexp, *fd.ops.sdpfa_bwd(grad, *saved, dropout, is_causal, *state, scale)

    return build


@each_back_end
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize(
    ("batch", "width", "keys", "is_causal", "scale", "layout"),
    [
        ((2, 3), 16, 9, None, None, "dense"),
        ((2, 3), 16, 9, True, 0.5, "reversed"),
        ((2, 1, 2), 5, 20, True, None, "misaligned"),
    ],
)
def test_attention(batch, width, keys, is_causal, scale, layout, dtype, backend):
    inputs = normal(dtype, *((*batch, length, width) for length in (9, keys, keys, 9)))
    inputs = [laid_out(x, layout) for x in inputs]
    found = run(both_passes(None, is_causal, scale), *inputs, backend=backend)
    *arrays, grad = (to_jax(x, torch.float64) for x in inputs)
    output, pull, logsumexp = jax.vjp(
        lambda *qkv: reference_attention(*qkv, is_causal=is_causal, scale=scale),
        *arrays,
        has_aux=True,
    )
    assert [x.dtype for x in found] == [dtype, torch.float32, dtype, dtype, dtype]
    for ours, expected in zip(found, [output, logsumexp, *pull(grad)], strict=True):
        assert_near(ours, expected, dtype)


@each_back_end
def test_attention_keeps_the_order_of_query_and_returns_its_state(backend):
    q = normal(torch.bfloat16, (2, 9, 3, 16))[0].transpose(1, 2)
    fd = define(lambda fd, q: fd.ops.sdpfa_fwd(q, q, q), [q])
    assert_round_trip(fd)
    assert (fd.explain([q]).kernels, fd.explain([q]).library_calls) == ([], ["sdpfa_fwd"])
    output, _, seed, offset = fd.execute([q], backend=backend)
    assert output.stride() == q.stride()
    assert [(x.dtype, x.shape) for x in (seed, offset)] == [
        (torch.uint64, (2,)),
        (torch.uint64, ()),
    ]
    with pytest.raises(FusionError, match=r"^add: UInt64 only carries"):
        define(lambda fd, seed: seed + 1, [seed])


@each_back_end
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
def test_the_backward_pass_drops_what_the_forward_pass_did(dtype, backend):
    """With values that are the identity, the output shows the shares that were kept."""
    q, k, grad = normal(dtype, *[(2, 4, 16, 16)] * 3)
    v = torch.eye(16).to(q).expand_as(q)
    forward = run(lambda fd, *qkv: fd.ops.sdpfa_fwd(*qkv, dropout_p=0.25), q, k, v, backend=backend)

    def backward(fd, grad, q, k, v, out, logsumexp, seed, offset):
        return fd.ops.sdpfa_bwd(grad, q, k, v, out, logsumexp, 0.25, False, seed, offset, None)

    found = run(backward, grad, q, k, v, *forward, backend=backend)
    kept = to_jax(forward[0] != 0)
    assert abs(kept.mean() - 0.75) < 0.04

    def dropped(q, k, v):
        return (jax.nn.softmax(q @ k.mT / 4) * kept / 0.75) @ v

    output, pull = jax.vjp(dropped, *(to_jax(x, torch.float64) for x in (q, k, v)))
    for ours, expected in zip(
        [forward[0], *found], [output, *pull(to_jax(grad, torch.float64))], strict=True
    ):
        assert_near(ours, expected, dtype)


@needs_gpu
def test_dropout_is_torchs_own_stream():
    q = normal(torch.bfloat16, (2, 4, 64, 32))[0]
    torch.manual_seed(3)
    found = run(lambda fd, q: [fd.ops.sdpfa_fwd(q, q, q, dropout_p=0.3)[0] for _ in "ab"], q)
    torch.manual_seed(3)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        assert all(
            torch.equal(x, F.scaled_dot_product_attention(q, q, q, None, 0.3)) for x in found
        )


@each_back_end
@pytest.mark.parametrize("layout", LAYOUTS[::3])
@pytest.mark.parametrize("given", ["bias", "mask", "bias mask", "mask causal"])
def test_attention_with_a_bias_or_a_mask(given, layout, backend):
    q, bias = normal(torch.float16, (2, 3, 9, 16), (1, 3, 9, 9))
    mask = random_tensor((2, 1, 1, 9), torch.bool).index_fill(3, torch.tensor(0).to(DEVICE), True)

    def build(fd, q, bias, mask):
        named = {name: x for name, x in {"bias": bias, "mask": mask}.items() if name in given}
        return fd.ops.sdpfa_fwd(q, q, q, is_causal="causal" in given, **named).output

    (found,) = run(build, *(laid_out(x, layout) for x in (q, bias, mask)), backend=backend)
    extras = to_jax(bias) if "bias" in given else 0.0, to_jax(mask) if "mask" in given else True
    expected, _ = reference_attention(*[to_jax(q, torch.float64)] * 3, *extras, "causal" in given)
    assert_near(found, expected, torch.float16)


def transformer_block(fd, x, w_qkv, w_out, w_up, w_down, gain):
    ops, (batch, length, width) = fd.ops, x.shape()

    def narrow(x):
        return ops.cast(x, w_qkv.dtype())

    def dropout(x):
        return ops.where(ops.rand_like(x) < 0.9, x / 0.9, 0)

    qkv = ops.reshape(
        ops.linear(ops.layer_norm(x, [width], gain), w_qkv), [batch, length, 3, 2, -1]
    )
    q, k, v = (ops.permute(ops.select(qkv, at, 2), [0, 2, 1, 3]) for at in range(3))
    scores = ops.matmul(q, ops.permute(k, [0, 1, 3, 2])) * 0.25
    is_future = ops.triu(ops.full([length, length], True, DataType.Bool), 1)
    shares = narrow(dropout(ops.softmax(ops.where(is_future, -math.inf, scores), -1)))
    mixed = ops.matmul(shares, v) + ops.sdpfa_fwd(q, k, v, is_causal=True).output
    merged = ops.reshape(ops.permute(narrow(mixed), [0, 2, 1, 3]), x.shape())
    x = narrow(x + dropout(ops.linear(merged, w_out)))
    hidden = ops.gelu(ops.linear(ops.rms_norm(x, [width], gain), w_up), "tanh")
    return narrow(x + dropout(ops.linear(hidden, w_down)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
def test_transformer_blocks(dtype):
    def build(fd, x, *weights, layers=3):
        for _ in range(layers):
            x = transformer_block(fd, x, *weights)
        return x

    x, *weights, gain = normal(dtype, (2, 8, 16), (48, 16), (16, 16), (32, 16), (16, 32), (16,))
    inputs = [x, *(w / 8 for w in weights), gain]
    fd = define(build, inputs)
    assert_round_trip(fd)
    plan = fd.explain(inputs)
    assert len(plan.library_calls) == 3 * 7
    assert len(plan.kernels) <= 3 * 5 + 1
    deep = define(partial(build, layers=12), inputs).explain(inputs)
    assert len({kernel.code for kernel in deep.kernels}) <= 10  # layers share their code
    fd.validate(inputs, backend=KERNELS)


def test_options_reach_torch_with_their_python_types():
    """Flash attention, which only a GPU runs, takes no int for a flag."""
    q = normal(torch.float16, (1, 1, 4, 8))[0]
    (step,) = define(lambda fd, q: fd.ops.sdpfa_fwd(q, q, q), [q]).explain([q]).steps
    assert list(map(type, step.call.options)) == [float, bool, float]


def test_products_over_nothing_are_zeros():
    def build(fd, a, b, ends):
        return fd.ops.matmul(a, b), fd.ops.grouped_mm(a, b, ends)

    inputs = [whole(2, 0), whole(0, 4), torch.zeros(3, dtype=torch.int32, device=DEVICE)]
    check(build, inputs, [torch.zeros(2, 4), torch.zeros(3, 2, 4)])


def test_grouped_mm_takes_expanded_rows_and_zeroes_those_of_no_group():
    a, b = whole(1, 8).bfloat16().expand(24, 8), whole(2, 8, 16).bfloat16()
    ends = torch.tensor([8, 16], dtype=torch.int32, device=DEVICE)
    expected = torch.cat([a[:8] @ b[0], a[:8] @ b[1], a.new_zeros(8, 16)])

    def build(fd, a, b, ends):
        flipped = fd.ops.permute(b, [0, 2, 1]), fd.ops.permute(a, [1, 0])
        return fd.ops.grouped_mm(a, b, ends), fd.ops.grouped_mm(*flipped, ends)

    check(build, [a, b, ends], [expected, expected.T])
    for bad in ([8, 99], [16, 8]):
        with pytest.raises(FusionError, match=r"^grouped_mm: offsets must rise .*\n  File"):
            run(build, a.cpu(), b.cpu(), torch.tensor(bad).int(), backend="interpreter")


@each_back_end
def test_attention_draws_in_the_order_of_recording(backend):
    q = normal(torch.bfloat16, (1, 2, 16, 16))[0]

    def seeded(order):
        def build(fd, q):
            outputs = [fd.ops.sdpfa_fwd(q, q, q, dropout_p=0.5).output for _ in range(3)]
            return [outputs[at] for at in order]

        torch.manual_seed(1)
        return run(build, q, backend=backend)

    first, _, third = seeded([0, 1, 2])
    assert not torch.equal(first, third)
    torch.testing.assert_close(seeded([2, 0]), [third, first], rtol=0, atol=0)
