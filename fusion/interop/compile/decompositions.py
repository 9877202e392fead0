"""What AOTAutograd spells in other ops while it traces: torch's own list, and a few of ours."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from fusion.interop.compile.aten import TABLE
from fusion.interop.compile.nodes import aten, order_in_memory
from fusion.interop.compile.pooling import max_pool, max_pool_backward

# Beside torch's core list.
ALSO = """
    _softmax _log_softmax native_layer_norm native_group_norm native_batch_norm
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional
    batch_norm_backward arange elu hardtanh leaky_relu linalg_vector_norm dist permute_copy
    view_copy narrow_copy upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""
# In pieces that we lack, or that are slower than torch's one kernel.
NOT = """
    _scaled_dot_product_flash_attention_for_cpu baddbmm _euclidean_dist col2im im2col isin
    unfold_backward max_unpool2d max_unpool3d multi_margin_loss multilabel_margin_loss_forward
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
    empty_like new_empty block_diag trace
"""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    found: dict[Any, Callable[..., Any]] = _core_aten_decompositions_post_autograd()
    found |= get_decompositions([getattr(aten, name) for name in ALSO.split()])
    unwanted = NOT.split()
    kept = {
        op: found[op] for op in found.keys() - TABLE if op.overloadpacket.__name__ not in unwanted
    }
    return kept | {
        aten.split_with_sizes.default: _split_with_sizes,
        aten.unbind.int: _unbind,
        aten.repeat.default: _repeat,
        aten.full_like.default: partial(_like, torch.full),
        aten.rand_like.default: partial(_like, torch.rand),
        aten.randn_like.default: partial(_like, torch.randn),
        aten.native_dropout.default: _dropout,
        aten.max_pool2d_with_indices.default: max_pool,
        aten.max_pool2d_with_indices_backward.default: max_pool_backward,
    }


def _split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    """Torch's gives strides and offsets, which no kernel can look through."""
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [aten.slice(x, dim, start, end) for start, end in bounds]


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, at) for at in range(x.shape[dim])]


def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    pairs = [*zip(counts, [1] * (len(counts) - x.ndim) + [*x.shape], strict=True)]
    spaced = x.reshape([each for _, size in pairs for each in (1, size)])
    tiled = spaced.expand([*itertools.chain(*pairs)]).clone(memory_format=torch.contiguous_format)
    return aten._unsafe_view(tiled, [count * size for count, size in pairs])


def _like(factory: Callable[..., Tensor], x: Tensor, *fill: Any, **options: Any) -> Tensor:
    """Without the tensor as an operand, which would have it computed or saved."""
    like = torch.empty_like(x, **options)
    if like.layout != torch.strided or options.get("pin_memory"):
        return NotImplemented
    order = order_in_memory(like)
    made = factory([x.shape[dim] for dim in order], *fill, dtype=like.dtype, device=like.device)
    if [*order] == sorted(order):
        return made
    return made.permute([*map(order.index, range(x.ndim))]).clone()


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """Torch's draws in the dtype of `x`, where a bfloat16 has too few values to honour `p`."""
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.rand_like(x, dtype=torch.float32) >= p
    # Not `x * kept`, for which Triton runs Philox in a layout of its own, four times as often.
    return torch.where(kept, x * (0.0 if p == 1 else 1 / (1 - p)), x * 0), kept
