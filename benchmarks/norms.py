"""Sweeps softmax and the normalisations over sizes, beside default torch.compile."""

from torch import bfloat16, float32

from benchmarks.beside import sweep_beside
from benchmarks.workloads import norms

DTYPES = (bfloat16, float32)
ROW_NORMS = (
    norms.softmax,
    norms.softmax_backward,
    norms.layer_norm,
    norms.layer_norm_backward,
    norms.rms_norm,
    norms.rms_norm_backward,
)
MATRICES = [
    (16, 64),
    (65536, 64),
    (32768, 127),
    (4096, 197),
    (65536, 320),
    (256, 768),
    (65536, 768),
    (16384, 1025),
    (2048, 2048),
    (16, 4096),
    (65536, 4096),
    (8192, 4099),
    (512, 5120),
    (8192, 8192),
    (4096, 12288),
    (128, 16384),
    (2048, 20001),
    (4096, 32768),
    (1024, 50257),
    (64, 128256),
    (16, 262144),
    (1024, 262144),
]
# Layers of ResNets, and of diffusion models.
BATCH_NORM_IMAGES = [(256, 2048, 7), (128, 1024, 14), (64, 512, 28), (128, 64, 56), (16, 64, 128)]
GROUP_NORM_IMAGES = [(64, 2048, 7), (16, 1280, 16), (16, 640, 32), (8, 320, 64), (2, 512, 128)]

CASES = [norm(shape, dtype) for norm in ROW_NORMS for shape in MATRICES for dtype in DTYPES] + [
    norm((count, channels, side, side), dtype, layout)
    for norm, images in [
        (norms.batch_norm, BATCH_NORM_IMAGES),
        (norms.group_norm, GROUP_NORM_IMAGES),
    ]
    for layout in norms.LAYOUTS
    for count, channels, side in images
    for dtype in DTYPES
]


if __name__ == "__main__":
    sweep_beside("compile", "norms", __doc__, CASES)
