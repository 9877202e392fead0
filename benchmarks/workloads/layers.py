"""Stretches of a transformer that look up or draw random numbers. The peers get torch's own ops."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import float32, int64

from benchmarks.workloads import checks
from benchmarks.workloads.dialects import widened
from benchmarks.workloads.norms import EPSILON
from benchmarks.workloads.workload import Workload
from fusion import DataType

DROPOUT = 0.1
IGNORED = -100  # torch's default, for a target that does not count

_layer = partial(Workload, jax=None, group="layer")


def cross_entropy(shape, dtype):
    def ours(ops, logits, targets):
        counts = targets != IGNORED
        at = ops.broadcast(ops.where(counts, targets, 0), [False, True])
        picked = ops.take_along_axis(ops.log_softmax(logits, 1, DataType.Float), at, 1)
        return -ops.sum(ops.where(counts, ops.squeeze(picked, [1]), 0)) / ops.sum(counts)

    def theirs(logits, targets):
        return F.cross_entropy(widened(logits), targets)

    inputs = [(shape, dtype), (shape[:1], int64)]
    return _layer("cross entropy", inputs, ours, theirs, indices={1: shape[1]})


def cross_entropy_backward(shape, dtype):
    """From the logsumexp of each row, as a forward pass would save it."""

    def ours(ops, logits, targets, logsumexp, grad):
        zeros = ops.full(logits.shape(), 0, DataType.Float)
        one_hot = ops.scatter(zeros, targets, 1, 1)
        return ops.cast((ops.exp(logits - logsumexp) - one_hot) * grad, logits.dtype())

    def theirs(logits, targets, logsumexp, grad):
        is_target = torch.arange(shape[1], device=logits.device) == targets
        shares = (widened(logits) - logsumexp).exp()
        return ((shares - is_target.to(shares.dtype)) * grad).to(logits.dtype)

    column = (shape[0], 1)
    inputs = [(shape, dtype), (column, int64), (column, float32), (column, float32)]
    return _layer("cross entropy backward", inputs, ours, theirs, indices={1: shape[1]})


def dropout_add_norm(shape, dtype):
    """It also gives what the backward pass needs: the sum, the mask, the mean and 1 / deviation."""

    def ours(ops, x, residual, weight, bias):
        keeps = ops.uniform(0, 1, x.shape()) >= DROPOUT
        total = ops.where(keeps, x * (1 / (1 - DROPOUT)), 0) + residual
        var, mean = ops.var_mean(total, [1], correction=0, keepdim=True)
        rstd = ops.rsqrt(var + EPSILON)
        normal = (total - mean) * rstd * weight + bias
        return ops.cast(normal, x.dtype()), ops.cast(total, x.dtype()), mean, rstd, keeps

    def after_dropout(dropped, residual, weight, bias):
        total = dropped + residual
        normal, mean, rstd = torch.native_layer_norm(total, shape[1:], weight, bias, EPSILON)
        return normal, total, mean, rstd

    def theirs(x, *others):
        dropped, keeps = torch.native_dropout(x, DROPOUT, True)
        return *after_dropout(dropped, *others), keeps

    def with_our_mask(function, inputs, results):
        *results, keeps = results
        spread = math.sqrt(DROPOUT * (1 - DROPOUT) / keeps.numel())
        assert abs(keeps.sum().item() / keeps.numel() - (1 - DROPOUT)) < 5 * spread
        checks.close(
            lambda x, *rest: after_dropout(x * keeps / (1 - DROPOUT), *rest), inputs, results
        )

    inputs = [(shape, dtype)] * 2 + [(shape[1:], dtype)] * 2
    return _layer("dropout add layernorm", inputs, ours, theirs, compare=with_our_mask)


def dropout_add_norm_backward(shape, dtype):
    def ours(ops, grad, total, keeps, mean, rstd, weight):
        normal, scaled = (total - mean) * rstd, grad * weight
        slope, offset = ops.mean(scaled * normal, 1, True), ops.mean(scaled, 1, True)
        of_total = (scaled - normal * slope - offset) * rstd
        of_x = ops.where(keeps, of_total * (1 / (1 - DROPOUT)), 0)
        results = of_x, of_total, ops.sum(grad * normal, 0), ops.sum(grad, 0, dtype=DataType.Float)
        return tuple(ops.cast(each, grad.dtype()) for each in results)

    def theirs(grad, total, keeps, mean, rstd, weight):
        statistics = (x.to(widened(grad[:1]).dtype) for x in (mean, rstd))
        of_total, *of_parameters = torch.ops.aten.native_layer_norm_backward(
            grad, total, shape[1:], *statistics, weight, weight, [True] * 3
        )
        of_x = torch.ops.aten.native_dropout_backward(of_total, keeps, 1 / (1 - DROPOUT))
        return of_x, of_total, *of_parameters

    inputs = [(shape, dtype)] * 2 + [(shape, torch.bool)] + [((shape[0], 1), float32)] * 2
    return _layer("dropout add layernorm backward", [*inputs, (shape[1:], dtype)], ours, theirs)


def _table(shape, tokens, dtype):
    """Rows that no token names need no read, and those that several name need one."""
    unused = shape[0] * math.exp(-math.prod(tokens) / shape[0])
    return {"indices": {1: shape[0]}, "unread_bytes": int(unused * shape[1] * dtype.itemsize)}


def embedding_layer_norm(shape, tokens, dtype):
    """With learned positions, as in BERT."""

    def ours(ops, table, at, positions, weight, bias):
        x = ops.embedding_fwd(at, table) + positions
        return ops.cast(ops.layer_norm(x, shape[1:], weight, bias, EPSILON), table.dtype())

    def theirs(table, at, positions, weight, bias):
        return F.layer_norm(F.embedding(at, table) + positions, shape[1:], weight, bias, EPSILON)

    inputs = [(shape, dtype), (tokens, int64), ((tokens[1], shape[1]), dtype)]
    inputs += [(shape[1:], dtype)] * 2
    return _layer("embedding layernorm", inputs, ours, theirs, **_table(shape, tokens, dtype))


def embedding_rms_norm(shape, tokens, dtype):
    return _layer(
        "embedding rmsnorm",
        [(shape, dtype), (tokens, int64), (shape[1:], dtype)],
        lambda ops, table, at, w: ops.rms_norm(ops.embedding_fwd(at, table), shape[1:], w, EPSILON),
        lambda table, at, w: F.rms_norm(F.embedding(at, table), shape[1:], w, EPSILON),
        **_table(shape, tokens, dtype),
    )


def causal_softmax(shape, dtype):
    def ours(ops, scores):
        is_future = ops.triu(ops.full(shape[-2:], True, DataType.Bool), 1)
        shares = ops.softmax(ops.where(is_future, -math.inf, scores * 0.125), -1)
        return ops.cast(shares, scores.dtype())

    def theirs(scores):
        is_future = torch.ones(shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        return (scores * 0.125).masked_fill(is_future, -math.inf).softmax(-1)

    return _layer("causal softmax", [(shape, dtype)], ours, theirs)


def padded_softmax(shape, dtype):
    """With a mask of keys for each sequence."""

    def ours(ops, scores, keeps):
        shares = ops.softmax(ops.where(keeps, scores * 0.125, -math.inf), -1)
        return ops.cast(shares, scores.dtype())

    def theirs(scores, keeps):
        return torch.where(keeps, scores * 0.125, -math.inf).softmax(-1)

    inputs = [(shape, dtype), ((shape[0], 1, 1, shape[-1]), torch.bool)]
    return _layer("padded softmax", inputs, ours, theirs)
