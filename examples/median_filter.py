"""Remove salt-and-pepper noise. Up to 7x7, the stack of shifted images is never stored."""

import torch

from fusion import DataType, FusionDefinition


def median_filter(side: int) -> FusionDefinition:
    """For a batch of images, padded with zeros. `side` is odd."""
    with FusionDefinition() as fd:
        images = fd.define_tensor([-1, -1, -1], dtype=DataType.Float)
        count, height, width = images.shape()
        padded = fd.ops.pad(images, [side // 2] * 4)
        shifted = [
            fd.ops.slice(padded, [0, top, left], [count, top + height, left + width])
            for top in range(side)
            for left in range(side)
        ]
        stack = fd.ops.cat([fd.ops.broadcast(x, [True, False, False, False]) for x in shifted], 0)
        fd.add_output(fd.ops.median(stack, 0).values)
    return fd


if __name__ == "__main__":
    device, backend = ("cuda", "triton") if torch.cuda.is_available() else ("cpu", "interpreter")
    clean = torch.linspace(0.2, 0.8, 64, device=device).expand(2, 48, 64)
    chance = torch.rand(clean.shape, device=device)
    noisy = clean.masked_fill(chance < 0.03, 0).masked_fill(chance > 0.97, 1)

    denoise = median_filter(3)
    (filtered,) = denoise.execute([noisy], backend=backend)
    print(denoise.explain([noisy]))

    patches = torch.nn.functional.unfold(noisy[:, None], 3, padding=1)
    assert torch.equal(filtered, patches.median(1).values.view_as(noisy))
    before, after = ((x - clean).abs().mean() for x in (noisy, filtered))
    print(f"The mean error falls from {before:.4f} to {after:.4f}. The result matches torch.")
