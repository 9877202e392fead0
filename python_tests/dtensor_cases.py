"""Definitions on sharded inputs, with what each must send. Ranks import this, so it has no JAX."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.distributed.tensor import Replicate, Shard

from fusion import DataType

R, S0, S1 = Replicate(), Shard(0), Shard(1)
NAN, INF = math.nan, math.inf


class Case(NamedTuple):
    """Placements are for a 2-D mesh. A 1-D one takes the first of each."""

    build: Callable
    inputs: list  # numbers, and tensors each with its placements
    placed: tuple  # the first result
    collectives: int | None  # on a 1-D mesh of several ranks
    most_bytes: int | None = None  # that a rank sends there
    match: str = "exactly"  # or "bit for bit", which includes NaNs, or "closely"


def whole_numbers(*shape, dtype=torch.float32, bound=9):
    """With many ties, and with sums that are exact in any order."""
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randint(-bound, bound, shape, generator=generator).to(dtype)


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=dtype)


def hard_rows(dtype):
    tiny = torch.finfo(dtype).tiny / 4
    rows = [
        [1, -0.0, 0.0, 2, 0.0, -1, -0.0],
        [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.0],
        [3, 1, 2, 5, 4, NAN, NAN],
        [NAN] * 7,
        [INF, -INF, INF, 1, INF, INF, -INF],
        [tiny, 0.0, -tiny, tiny, 2 * tiny, tiny, -1],
        [-5, -5, -7, -INF, -INF, -INF, -INF],
    ]
    x = torch.tensor(rows, dtype=dtype)
    bits = x.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[x.itemsize])
    bits[2, 5] = bits[3, 0] = -2  # NaNs with a sign and a payload
    return x


X, LONG, HARD = whole_numbers(7, 10), whole_numbers(5, 400), hard_rows(torch.float32)
INDEX = torch.tensor([6, 0, -1, 3])
LABELS = torch.tensor([[9], [0], [4], [5], [-1], [3], [7]])


def extremes(fd, x):
    return *fd.ops.aminmax(x, 1), fd.ops.any(x > 3, 1)


def statistics(fd, x):
    ops = fd.ops
    return *ops.median(x, 1), *ops.nanmedian(x, 1), *ops.kthvalue(x, 6, 1)


def in_place(fd, x, y):
    fd.add_output(y - fd.ops.amax(x, 1, keepdim=True), alias_input=x)
    return x + 1, y


def neighbours(fd, x):
    padded = fd.ops.pad(x, [0, 0, 1, 1], -1.0)
    return fd.ops.slice(padded, [0, 0], [5, 400]) + fd.ops.slice(padded, [2, 0], [7, 400])


def dropout(fd, x):
    return fd.ops.where(fd.ops.rand_like(x) < 0.5, x, 0.0)


def attention(fd, q, k):
    return fd.ops.sdpfa_fwd(q, k, k, is_causal=True)[:2]


CASES = {
    # Nothing is sent.
    "pointwise": Case(
        lambda fd, x, y, row, alpha: fd.ops.sub(x, y, alpha=alpha) * row,
        [(X, S0, S1), (X.flip(0), R, R), (X[0], R, S0), 2.0],
        (S0, S1),
        0,
    ),
    "whole rows": Case(
        lambda fd, x: (*fd.ops.median(x, 1), fd.ops.cumsum(x, 1)), [(X, S0, S0)], (S0, S0), 0
    ),
    "column-major": Case(
        lambda fd, x: (-x, fd.ops.permute(x, [1, 0]), x), [(X.T, S1, R)], (S1, R), 0
    ),
    "global sizes and positions": Case(
        lambda fd, x: fd.ops.triu(x, 1) * x.size(0) + fd.ops.iota(x.size(1), dtype=DataType.Int32),
        [(X, S1, S0)],
        (S1, S0),
        0,
    ),
    "dropout": Case(dropout, [(X, S1, S0)], (S1, S0), 0),
    "batches of products": Case(
        lambda fd, x, w: fd.ops.linear(x, w), [(X, S0, R), (X[:3], R, S0)], (S0, S1), 0
    ),
    "heads": Case(
        attention,
        [(noise(2, 2, 5, 8), S1, S0), (noise(2, 2, 6, 8), S1, R)],
        (S1, S0),
        0,
        match="closely",
    ),
    # Partial results.
    "sum": Case(lambda fd, x: fd.ops.sum(x, 1), [(LONG, S1, S1)], (R, R), 1, 20),
    "extremes": Case(extremes, [(HARD, S1, S0)], (R, S0), 1, 96),
    "complex sum": Case(lambda fd, x: fd.ops.sum(x), [(X * (1 - 2j), S0, S1)], (R, R), 1, 32),
    "narrow floats are summed wide": Case(
        lambda fd, x: fd.ops.sum(x, 0), [((LONG.T + 100).bfloat16(), S0, R)], (R, R), 1, 20
    ),
    "empty shards": Case(
        lambda fd, x: (fd.ops.mean(x, 0), fd.ops.amax(x, 0), fd.ops.argmin(x, 0), x * 2),
        [(X[:1], S0, S0)],
        (R, R),
        2,
    ),
    "no elements": Case(
        lambda fd, x: (fd.ops.sum(x, 1), fd.ops.median(x), -x), [(X[:, :0], S1, S0)], (R, S0), 0
    ),
    "softmax": Case(
        lambda fd, x: fd.ops.softmax(x, 1), [(noise(5, 400), S1, S0)], (S1, S0), 2, 40, "closely"
    ),
    "argmax": Case(lambda fd, x: fd.ops.argmax(x, 1), [(HARD, S1, S1)], (R, R), 2, 56),
    "scan": Case(lambda fd, x: fd.ops.cumsum(x, 1), [(LONG, S1, S1)], (S1, S1), 1, 20),
    "inner dim": Case(
        lambda fd, x, w, b: fd.ops.linear(x, w, b),
        [(LONG, S1, S0), (LONG[:3], S1, R), (X[0, :3], R, R)],
        (R, S0),
        1,
        60,
    ),
    "a seed for replicas": Case(lambda fd, x: fd.ops.rand_like(x), [(X, S0, R)], (R, R), 1, 32),
    # Order statistics.
    "medians of dealt rows": Case(statistics, [(HARD, S1, S0)], (R, S0), 2, match="bit for bit"),
    "median by counting": Case(
        lambda fd, x: fd.ops.median(x, [0, 1]),
        [(noise(3, 500).bfloat16(), S1, S0)],
        (R, R),
        6,
        320,
        "bit for bit",
    ),
    "quantile by counting": Case(
        lambda fd, x, q: fd.ops.quantile(x, q),
        [(whole_numbers(6, dtype=torch.int8, bound=100), S0, S0), 0.25],
        (R, R),
        3,
    ),
    "a tensor of fractions": Case(
        lambda fd, x, q: fd.ops.quantile(x, q, 1),
        [(X, S1, S0), (torch.tensor([0, 0.25, 1]), R, R)],
        (R, S1),
        2,
    ),
    "topk": Case(lambda fd, x: fd.ops.topk(x, 3, 1), [(LONG, S1, S1)], (R, R), 2, 256),
    "sort": Case(
        lambda fd, x: fd.ops.sort(x, 1, True), [(HARD, S1, R)], (S1, R), 3, match="bit for bit"
    ),
    # Elements change ranks.
    "other shardings": Case(lambda fd, x, y: x * y, [(X, S0, R), (X + 1, S1, R)], (S0, R), 1),
    "neighbours": Case(neighbours, [(LONG, S0, S1)], (S0, S1), None, 5 * 1600),
    "flip, cat and reshape": Case(
        lambda fd, x: fd.ops.reshape(fd.ops.cat([fd.ops.flip(x, [0]), x]), [-1]),
        [(X, S0, R)],
        (S0, R),
        None,
    ),
    "lookups": Case(
        lambda fd, x, at, row: (fd.ops.take_along_axis(x, at, 1), fd.ops.select(x, row, 1)),
        [(X, S1, S0), (LABELS, R, S0), -2],
        (R, S0),
        1,
        64,
    ),
    "accumulation": Case(
        lambda fd, x, at, y: fd.ops.index_put_accumulate(x, at, y),
        [(X, S0, S1), (INDEX, R, R), (X[:4], R, R)],
        (S0, S1),
        0,
    ),
    "in place": Case(in_place, [(X, S1, S0), (X * 2, R, R)], (S1, S0), 1, 28),
}
