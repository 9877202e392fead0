"""What the primitive `random_bits` means, in torch: Philox 4x32 with ten rounds."""

import torch
from torch import Tensor

WORD = 2**32 - 1
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def random_bits(index: Tensor, seed: Tensor, offset: Tensor, dtype: torch.dtype) -> Tensor:
    """Four int32 or two int64 neighbours share a counter.

    As in torch's own kernels the offset is the counter's low half, so no stream of theirs is ours.
    """
    share = 16 // dtype.itemsize
    words = philox([*_halves(offset), *_halves(index // share)], _halves(seed))
    if dtype == torch.int64:
        words = [words[0] | words[1] << 32, words[2] | words[3] << 32]
    return torch.stack(words, -1).gather(-1, (index % share)[..., None])[..., 0].to(dtype)


def philox(counter: list[Tensor], key: list[Tensor]) -> list[Tensor]:
    """Words are held in int64. A product wraps there, and still has all its 64 bits."""
    for _ in range(10):
        low0, high0 = _halves(counter[0] * MULTIPLIERS[0])
        low1, high1 = _halves(counter[2] * MULTIPLIERS[1])
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [word + step & WORD for word, step in zip(key, KEY_STEPS, strict=True)]
    return counter


def _halves(number: Tensor) -> list[Tensor]:
    return [number & WORD, number >> 32 & WORD]
