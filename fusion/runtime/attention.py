"""Attention in torch: its flash kernels where they apply, and elsewhere the formula."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from frontend.dtypes import arithmetic_dtype
from frontend.philox import random_bits
from fusion.schedule.layout import VECTOR_BYTES

Results = Sequence[Tensor | None]  # None stands for zeros
WIDEST_FLASH_HEAD = 256


def attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Results:
    *masks, dropout, is_causal, scale = rest
    if masks:
        return _masked_attention(query, key, value, masks, dropout, is_causal, scale)
    if _suits_flash(query, key):
        return _flash(query, key, value, dropout, is_causal, scale)
    seed = torch.empty(2, dtype=torch.int64, device=query.device).random_() if dropout else None
    shares, logsumexp = _shares(query, key, is_causal, scale)
    output = (shares * _survivors(shares, dropout, seed)) @ value.to(shares.dtype)
    state = None if seed is None else seed.view(torch.uint64), None
    return output.to(query.dtype), logsumexp.float(), *state


def attention_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout: float,
    is_causal: bool,
    scale: float,
) -> Results:
    inputs = query, key, value
    if _suits_flash(query, key):
        grads = torch.ops.aten._scaled_dot_product_flash_attention_backward(
            *map(_for_flash, (grad, *inputs, output)),
            logsumexp.flatten(0, -3).contiguous(),
            *(None, None, query.shape[-2], key.shape[-2]),
            *(dropout, is_causal, seed.contiguous(), offset),
            scale=scale,
        )
        return list(map(_from_flash, grads, inputs))
    shares, _ = _shares(query, key, is_causal, scale)
    kept = _survivors(shares, dropout, seed.view(torch.int64))
    q, k, v, grad = (x.to(shares.dtype) for x in (*inputs, grad))
    pulls = shares * kept * (grad @ v.mT)
    scores = (pulls - shares * pulls.sum(-1, keepdim=True)) * scale
    return [x.to(query.dtype) for x in (scores @ k, scores.mT @ q, (shares * kept).mT @ grad)]


def _flash(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, is_causal: bool, scale: float
) -> Results:
    q, k, v = map(_for_flash, (query, key, value))
    output, logsumexp, *_, seed, offset, _ = torch._scaled_dot_product_flash_attention(
        q, k, v, dropout, is_causal, scale=scale
    )
    state = (seed, offset) if dropout else (None, None)  # or they are left unwritten
    logsumexp = logsumexp.view(query.shape[:-1]) if query.ndim > 4 else logsumexp
    return _from_flash(output, query), logsumexp, *state


def _masked_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: Sequence[Tensor],
    dropout: float,
    is_causal: bool,
    scale: float,
) -> Results:
    """A bias comes first among `masks`. Torch takes one, so the others are folded into it."""
    first, *others = *masks, *([_causal(query, key)] if is_causal else [])
    for keeps in others:
        first = torch.where(keeps, first, False if first.dtype == torch.bool else -math.inf)
    first = first.expand(*first.shape[:-1], key.shape[-2])
    q, k, v, mask = map(aligned, (query, key, value, first))
    return F.scaled_dot_product_attention(q, k, v, mask, dropout, scale=scale), None, None, None


def _causal(query: Tensor, key: Tensor) -> Tensor:
    """As in flash attention, the last query sees the last key."""
    rows, columns = query.shape[-2], key.shape[-2]
    return torch.ones(rows, columns, dtype=torch.bool, device=query.device).tril(columns - rows)


def _shares(query: Tensor, key: Tensor, is_causal: bool, scale: float) -> tuple[Tensor, Tensor]:
    """The softmax of the scores, and their logsumexp. A query that sees no key gets 0 and inf."""
    wide = arithmetic_dtype(query.dtype)
    scores = query.to(wide) @ key.to(wide).mT * scale
    if is_causal:
        scores = scores.where(_causal(query, key), -math.inf)
    logsumexp = scores.logsumexp(-1)
    logsumexp = logsumexp.masked_fill(logsumexp == -math.inf, math.inf)
    return (scores - logsumexp[..., None]).exp(), logsumexp


def _survivors(shares: Tensor, dropout: float, seed: Tensor | None) -> Tensor | float:
    """The factor of each share."""
    if seed is None or not dropout:
        return 1.0
    index = torch.arange(shares.numel(), device=shares.device).view(shares.shape)
    bits = random_bits(index, seed[0], seed[1], dtype=torch.int32)
    return (bits >= int((dropout - 0.5) * 2**32)).to(shares.dtype) / (1 - dropout)


def _suits_flash(query: Tensor, key: Tensor) -> bool:
    is_filled = 0 not in query.shape + key.shape
    return (
        query.is_cuda and query.itemsize == 2 and is_filled and key.shape[-1] <= WIDEST_FLASH_HEAD
    )


def _for_flash(x: Tensor) -> Tensor:
    """It takes four dims, and heads of whole 16-byte vectors."""
    missing = -x.shape[-1] % (VECTOR_BYTES // x.itemsize)
    x = aligned(F.pad(x, (0, missing)) if missing else x)
    return x.flatten(0, -4) if x.ndim > 4 else x


def _from_flash(x: Tensor, like: Tensor) -> Tensor:
    return x if x.shape == like.shape else x[..., : like.shape[-1]].view(like.shape)


def aligned(x: Tensor) -> Tensor:
    """With dense rows that each start on a 16-byte boundary, which these kernels take on trust."""
    vector, width = VECTOR_BYTES // x.itemsize, x.shape[-1]
    is_on_boundaries = not (x.data_ptr() % VECTOR_BYTES or math.gcd(*x.stride()[:-1]) % vector)
    if x.stride(-1) == 1 and x.stride(-2) >= width and is_on_boundaries:
        return x
    return x.new_empty(*x.shape[:-1], width + -width % vector)[..., :width].copy_(x)
