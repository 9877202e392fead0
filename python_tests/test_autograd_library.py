"""The gradients of indexing, matrix products and attention, against torch."""

import pytest
import torch
import torch.nn.functional as F
from torch import complex128, float64

from python_tests.helpers import (
    DEVICE,
    name_of,
    tensor,
)
from python_tests.test_autograd_rules import (
    CUBE,
    INF,
    ROW,
    X,
    check_with_torch,
    function,
    gradients,
    indices,
    normal,
)

REPEATS = [[0, 2, 2], [3, 2, -4], [1, 1, 1]]
# The formula, the same in torch, the index and the shapes of the other inputs.
INDEXING = {
    "gather": (lambda ops, i, x: ops.gather(x, i, 1), lambda i, x: x.gather(1, i % 6), REPEATS, X),
    "gather of one": (
        lambda ops, i, x: ops.gather(x, i, 0),
        lambda i, x: x.gather(0, i),
        [[3, 0]],
        X,
    ),
    "take_along_axis": (
        lambda ops, i, x: ops.take_along_axis(x, i, 1),
        lambda i, x: x.expand(3, 4, 5).gather(1, i.expand(3, 2, 5)),
        [[[0], [3]], [[3], [3]], [[1], [0]]],
        (1, 4, 5),
    ),
    "index_select": (
        lambda ops, i, x: ops.index_select(x, i, 1),
        lambda i, x: x[:, i],
        *([3, 0, 3, -1], CUBE),
    ),
    "scatter": (
        lambda ops, i, x, y: ops.scatter(x * x, i, y, 0),
        lambda i, x, y: (x * x).scatter(0, i, y[:2, :3]),
        *([[0, 1, 2], [3, 2, 0]], X, (3, 4)),
    ),
    "index_put_accumulate": (
        lambda ops, i, x, y: ops.index_put_accumulate(x, i, y),
        lambda i, x, y: x.index_put([i], y, accumulate=True),
        *([1, 3, 1], X, ROW),
    ),
    "embedding": (
        lambda ops, i, x: ops.embedding_fwd(i, x),
        lambda i, x: F.embedding(i % 4, x),
        *(REPEATS, X),
    ),
    "embedding with padding and frequencies": (
        lambda ops, i, x: ops.embedding_fwd(i, x, -3, scale_grad_by_freq=True),
        lambda i, x: F.embedding(i % 4, x, -3, scale_grad_by_freq=True),
        *(REPEATS, X),
    ),
}


@pytest.mark.parametrize("name", INDEXING)
def test_indexing_matches_torch(name):
    formula, reference, index, *shapes = INDEXING[name]
    check_with_torch(formula, reference, indices(index), *(normal(*shape) for shape in shapes))


def test_select_takes_a_scalar_index():
    def formula(ops, x, at):
        return ops.select(x, at, 1), ops.select(x, -1, 0)

    check_with_torch(formula, lambda x, at: (x[:, at], x[-1]), normal(*X), 4)


def test_max_norm_scales_the_table_and_leaves_the_gradient_alone():
    at, ours = indices([[0, 2], [2, 1]]), normal(*X)
    theirs = ours.detach().clone().requires_grad_()
    (rows,) = function(lambda ops, i, x: ops.embedding_fwd(i, x, max_norm=0.5), [at, ours])(
        at, ours
    )
    for result in (rows, F.embedding(at, theirs, max_norm=0.5)):
        result.square().sum().backward()
    torch.testing.assert_close((ours, ours.grad), (theirs, theirs.grad))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((4,), (4,)),
        ((2, 3, 4), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4, 5)),
        ((2, 1, 3, 4), (5, 4, 2)),
    ],
    ids=str,
)
def test_matmul(a, b):
    inputs = (normal(*shape, dtype=complex128) for shape in (a, b))
    check_with_torch(lambda ops, a, b: ops.matmul(a, b), torch.matmul, *inputs)


@pytest.mark.parametrize(
    "shapes", [[(2, 3, 4), (5, 4), (5,)], [(4,), (5, 4)], [(2, 3, 4), (4,)]], ids=str
)
def test_linear(shapes):
    inputs = (normal(*shape, dtype=complex128) for shape in shapes)
    check_with_torch(lambda ops, *xs: ops.linear(*xs), F.linear, *inputs)


@pytest.mark.parametrize("ranks", [(2, 3), (3, 2), (2, 2)], ids=str)
def test_grouped_mm(ranks):
    """The last 8 belong to no group. Small whole numbers keep BFloat16 exact."""
    ends, places = tensor([8, 16], torch.int32), torch.arange(24, device=DEVICE)
    member = (places // 8 == torch.arange(2, device=DEVICE)[:, None]).float()
    spec = {(2, 3): "mk,gkn,gm->mn", (3, 2): "gmk,kn,gn->mn", (2, 2): "mk,kn,gk->gmn"}[ranks]

    def whole(shape):
        return torch.randint(-2, 3, shape, device=DEVICE).bfloat16()

    a, b = (whole((2, 24, 24)[-rank:]).requires_grad_() for rank in ranks)
    (ours,) = function(lambda ops, *xs: ops.grouped_mm(*xs), [a, b, ends])(a, b, ends)
    theirs, seed = torch.einsum(spec, a.float(), b.float(), member).bfloat16(), whole(ours.shape)
    assert all(map(torch.equal, *(gradients(y, [a, b], seed) for y in (ours, theirs))))


def attention(q, k, v, bias=0, keeps=True):
    scores = q @ k.mT / q.shape[-1] ** 0.5 + bias
    scores = scores.where(torch.as_tensor(keeps, device=DEVICE), -INF)
    return scores.softmax(-1) @ v, scores.logsumexp(-1).float()


def test_attention_and_its_logsumexp():
    causal = torch.ones(3, 5, dtype=torch.bool).tril(2)
    check_with_torch(
        lambda ops, *xs: ops.sdpfa_fwd(*xs, is_causal=True)[:2],
        lambda *xs: attention(*xs, keeps=causal),
        *(normal(2, 2, length, 8) for length in (3, 5, 5)),
    )


def test_attention_with_a_bias_and_a_mask():
    keeps = tensor([[[[True, False, True, True, False]]]], torch.bool)
    check_with_torch(
        lambda ops, *xs: ops.sdpfa_fwd(*xs).output,
        lambda *xs: attention(*xs)[0],
        *(normal(2, 2, length, 8) for length in (3, 5, 5)),
        *(normal(1, 2, 3, 5), keeps),
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, float64], ids=name_of)
def test_attention_drops_the_same_shares_in_both_passes(dtype):
    """With the identity as its values, the output is the shares that were kept."""
    q, v = normal(1, 2, 16, 16, dtype=dtype), torch.eye(16, dtype=dtype, device=DEVICE)
    v = v.repeat(1, 2, 1, 1).requires_grad_()
    f = function(lambda ops, q, v: ops.sdpfa_fwd(q, q, v, dropout_p=0.5).output, [q, v])
    (kept,) = f(q, v)
    assert (kept == 0).any()
    torch.testing.assert_close(*gradients(kept, [v], v.detach()), kept.detach().mT)
