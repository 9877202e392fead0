"""Standardise each row by its median and its median absolute deviation, which outliers leave be."""

import torch

from fusion import DataType, FusionDefinition

MAD_TO_SIGMA = 1.4826  # for normal data

with FusionDefinition() as robust_z_score:
    ops = robust_z_score.ops
    x = robust_z_score.define_tensor([-1, -1], dtype=DataType.Float)
    centred = x - ops.median(x, 1, keepdim=True).values
    spread = MAD_TO_SIGMA * ops.median(abs(centred), 1, keepdim=True).values
    robust_z_score.add_output(centred / ops.maximum(spread, 1e-12))  # a flat row has no spread

if __name__ == "__main__":
    device, backend = ("cuda", "triton") if torch.cuda.is_available() else ("cpu", "interpreter")
    readings = 20 + 3 * torch.randn(16, 2000, device=device)
    readings[:, ::50] = 1e6  # a faulty sensor

    (scores,) = robust_z_score.execute([readings], backend=backend)
    print(robust_z_score.explain([readings]))

    deviations = readings - readings.median(1, keepdim=True).values
    expected = deviations / (MAD_TO_SIGMA * deviations.abs().median(1, keepdim=True).values)
    torch.testing.assert_close(scores, expected)
    print(f"{(scores.abs() > 6).sum(1).tolist()} outliers in each row. The result matches torch.")
