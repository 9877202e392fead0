"""What users bring beyond the targets, each as a definition and as plain PyTorch."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import bfloat16, float8_e4m3fn, float32, uint8

from benchmarks.workloads import checks
from benchmarks.workloads.dialects import widened
from benchmarks.workloads.norms import EPSILON
from benchmarks.workloads.workload import Workload

BLOCK = 128
FLOAT8_MAX = 448.0

_recipe = partial(Workload, jax=None, group="recipe")


def _columns(ops, x, start, end, step=1):
    *others, _ = x.shape()
    return ops.slice(x, [0] * len(others) + [start], [*others, end], [1] * len(others) + [step])


def _interleaved(ops, even, odd, shape):
    flags = [False] * even.ndim + [True]
    return ops.reshape(ops.cat([ops.broadcast(x, flags) for x in (even, odd)], -1), shape)


def adam(width):
    """The 50 tensors of a transformer's embeddings and four layers, updated in place."""
    layer = [(3 * width, width), (3 * width,), (width, width), (width,), (4 * width, width)]
    layer += [(4 * width,), (width, 4 * width), *[(width,)] * 5]
    shapes = [(16 * width, width), (1024, width), *layer * 4]
    count = len(shapes)

    def step(sqrt, *tensors):
        parameters, means, squares, grads = (tensors[at * count :][:count] for at in range(4))
        means = [0.9 * m + 0.1 * g for m, g in zip(means, grads, strict=True)]
        squares = [0.999 * abs(v) + 0.001 * g * g for v, g in zip(squares, grads, strict=True)]
        moves = (1e-3 * m / (sqrt(v) + 1e-8) for m, v in zip(means, squares, strict=True))
        return *(p - move for p, move in zip(parameters, moves, strict=True)), *means, *squares

    return _recipe(
        "adam, 50 tensors from",
        [(shape, float32) for shape in shapes * 4],
        lambda ops, *tensors: step(ops.sqrt, *tensors),
        partial(step, torch.sqrt),
        is_in_place=True,
    )


def float8_blocks(shape, height):
    """A scale for each block of `height` by 128."""
    tiled = (shape[0] // height, height, shape[1] // BLOCK, BLOCK)

    def ours(ops, x):
        x = ops.reshape(ops.cast(x, float32), tiled)
        scale = ops.clamp(ops.amax(abs(x), [1, 3], True), 1e-4, None) / FLOAT8_MAX
        return ops.reshape(ops.cast(x / scale, float8_e4m3fn), shape), scale

    def theirs(x):
        x = x.float().view(tiled)
        scale = x.abs().amax((1, 3), True).clamp(min=1e-4) / FLOAT8_MAX
        return (x / scale).to(float8_e4m3fn).view(shape), scale

    def compare(function, inputs, results):
        # Torch divides by a number through its reciprocal, which moves ties.
        levels, scale = function(*inputs)
        torch.testing.assert_close(results[1], scale)
        moved = (results[0].view(uint8).int() - levels.view(uint8).int()).abs()
        assert moved.max() <= 1
        assert moved.float().mean() < 1e-2

    name = f"float8 in blocks of {height}x{BLOCK},"
    return _recipe(name, [(shape, bfloat16)], ours, theirs, compare=compare)


def interleaved_rope(shape):
    def ours(ops, x, cos, sin):
        even, odd = (_columns(ops, x, start, shape[-1], 2) for start in (0, 1))
        turned = _interleaved(ops, even * cos - odd * sin, even * sin + odd * cos, shape)
        return ops.cast(turned, x.dtype())

    def theirs(x, cos, sin):
        even, odd = x[..., 0::2], x[..., 1::2]
        turned = torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1)
        return turned.flatten(-2).to(x.dtype)

    angles = ((shape[1], 1, shape[3] // 2), float32)
    return _recipe("interleaved rope", [(shape, bfloat16), angles, angles], ours, theirs, learns=1)


def sigma_clipping(shape, dim):
    """The mean of what stays within three deviations, after three rounds."""

    def ours(ops, x):
        def mean(y, keeps):
            count = ops.sum(keeps, dim, True, float32)
            return ops.sum(ops.where(keeps, y, 0.0), dim, True) / count

        return clipped(ops, mean, x)

    def theirs(x):
        def mean(y, keeps):
            return torch.where(keeps, y, 0.0).sum(dim, True) / keeps.sum(dim, True, dtype=x.dtype)

        return clipped(torch, mean, x)

    def clipped(lib, mean, x):
        keeps = lib.isfinite(x)
        for _ in range(3):
            away = x - mean(x, keeps)
            keeps = keeps & (abs(away) <= 3 * lib.sqrt(mean(away * away, keeps)))
        return mean(x, keeps)

    def compare(function, inputs, results):
        # Rounding may put an element on the other side of its bound.
        is_off = (results[0] - function(*inputs)).abs() > 1e-5
        assert is_off.float().mean() < 1e-2

    return _recipe(f"sigma clipping dim={dim}", [(shape, float32)], ours, theirs, compare=compare)


def kl_divergence(shape):
    def ours(ops, student, teacher):
        log_q, log_p = (ops.log_softmax(x, 1, float32) for x in (student, teacher))
        return ops.sum(ops.exp(log_p) * (log_p - log_q)) / shape[0]

    def theirs(student, teacher):
        log_q, log_p = (widened(x).log_softmax(1) for x in (student, teacher))
        return F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)

    return _recipe("KL divergence", [(shape, bfloat16)] * 2, ours, theirs, learns=1)


def instance_norm(shape):
    def ours(ops, x, weight, bias):
        wide = ops.cast(x, float32)
        var, mean = ops.var_mean(wide, [2, 3], correction=0, keepdim=True)
        weight, bias = (ops.broadcast(each, [False, True, True]) for each in (weight, bias))
        return ops.cast((wide - mean) * ops.rsqrt(var + EPSILON) * weight + bias, x.dtype())

    return _recipe(
        "instance norm NHWC",
        [(shape, bfloat16), *[(shape[1:2], bfloat16)] * 2],
        ours,
        lambda x, weight, bias: F.instance_norm(x, weight=weight, bias=bias, eps=EPSILON),
        memory_format=torch.channels_last,
        learns=3,
    )


def frozen_batch_norm(shape):
    """From running statistics, and with a ReLU."""

    def normalised(lib, x, mean, var, weight, bias):
        return lib.relu((x - mean) * (weight / lib.sqrt(abs(var) + EPSILON)) + bias)

    def ours(ops, x, *channels):
        channels = (ops.cast(each, float32) for each in channels)
        return ops.cast(normalised(ops, x, *channels), x.dtype())

    def theirs(x, *channels):
        return normalised(torch, x, *map(widened, channels)).to(x.dtype)

    inputs = [(shape, bfloat16), *[((shape[1], 1, 1), bfloat16)] * 4]
    name = "frozen batchnorm NHWC"
    return _recipe(name, inputs, ours, theirs, memory_format=torch.channels_last)


def bias_gelu(shape):
    def ours(ops, x, bias):
        return ops.cast(ops.gelu(x + bias, "tanh"), x.dtype())

    def theirs(x, bias):
        return F.gelu(x + bias, approximate="tanh")

    return _recipe("bias gelu", [(shape, bfloat16), (shape[1:], bfloat16)], ours, theirs, learns=2)


def modulated_norm(shape):
    """With a scale and a shift for each sequence, as in a diffusion transformer."""

    def ours(ops, x, scale, shift):
        normal = ops.layer_norm(ops.cast(x, float32), shape[2:], None, None, EPSILON)
        return ops.cast(normal * (1 + scale) + shift, x.dtype())

    def theirs(x, scale, shift):
        return F.layer_norm(x, shape[2:], eps=EPSILON) * (1 + scale) + shift

    inputs = [(shape, bfloat16), *[((shape[0], 1, shape[2]), bfloat16)] * 2]
    return _recipe("modulated layernorm", inputs, ours, theirs, learns=3)


def lstm_cell(rows, width):
    def cell(lib, gates, state):
        enter, forget, fresh, leave = gates
        state = lib.sigmoid(forget) * state + lib.sigmoid(enter) * lib.tanh(fresh)
        return lib.sigmoid(leave) * lib.tanh(state), state

    def ours(ops, gates, bias, state):
        gates = [_columns(ops, gates + bias, at * width, (at + 1) * width) for at in range(4)]
        return cell(ops, gates, state)

    inputs = [((rows, 4 * width), bfloat16), ((4 * width,), bfloat16), ((rows, width), float32)]
    return _recipe(
        "LSTM cell",
        inputs,
        ours,
        lambda gates, bias, state: cell(torch, (widened(gates) + bias).chunk(4, 1), state),
        learns=3,
    )


def focal_loss(shape):
    def loss(lib, logits, targets):
        against = lib.where(targets, -logits, logits)
        entropy = lib.relu(against) + lib.log1p(lib.exp(-abs(against)))
        return lib.sum(lib.sigmoid(against) ** 2 * entropy)

    inputs = [(shape, float32), (shape, torch.bool)]
    return _recipe("focal loss", inputs, loss, partial(loss, torch), learns=1)


def image_batch(shape):
    """From bytes with the channels last to normalised planes."""

    def ours(ops, images, mean, scale):
        planes = ops.permute((ops.cast(images, float32) - mean) * scale, [0, 3, 1, 2])
        return ops.stride_order(ops.cast(planes, bfloat16), [3, 2, 1, 0])

    def theirs(images, mean, scale):
        return ((images - mean) * scale).permute(0, 3, 1, 2).to(bfloat16).contiguous()

    inputs = [(shape, uint8), *[(shape[3:], float32)] * 2]
    return _recipe("image batch", inputs, ours, theirs, compare=checks.exact, indices={0: 256})


def box_overlaps(count, others):
    """The intersection over the union of each pair."""

    def overlap(lib, a, b):
        width, height = (
            lib.relu(lib.minimum(a[at + 2], b[at + 2]) - lib.maximum(a[at], b[at])) for at in (0, 1)
        )
        areas = [abs((box[2] - box[0]) * (box[3] - box[1])) for box in (a, b)]
        return width * height / (areas[0] + areas[1] - width * height)

    def ours(ops, a, b):
        a, b = ([_columns(ops, boxes, at, at + 1) for at in range(4)] for boxes in (a, b))
        return overlap(ops, a, [ops.permute(x, [1, 0]) for x in b])

    def theirs(a, b):
        return overlap(torch, a[:, None].unbind(-1), b.unbind(-1))

    return _recipe("box overlaps", [((count, 4), float32), ((others, 4), float32)], ours, theirs)


def int4_weights(shape):
    """Two weights in a byte, and a scale for each 128."""
    grouped = (shape[0], 2 * shape[1] // BLOCK, BLOCK)

    def ours(ops, packed, scales):
        levels = ops.cast(_interleaved(ops, packed & 15, packed >> 4, grouped), float32)
        return ops.reshape(ops.cast((levels - 8) * scales, bfloat16), [shape[0], -1])

    def theirs(packed, scales):
        levels = torch.stack([packed & 15, packed >> 4], -1).view(grouped).to(bfloat16)
        return ((levels - 8) * scales).flatten(1)

    inputs = [(shape, uint8), ((*grouped[:2], 1), bfloat16)]
    return _recipe("int4 weights", inputs, ours, theirs, compare=checks.exact, indices={0: 256})


RECIPES = [
    *map(adam, (128, 1024)),
    *(float8_blocks(shape, h) for h in (1, BLOCK) for shape in [(128, 1024), (12288, 7168)]),
    *map(interleaved_rope, [(1, 64, 8, 64), (8, 2048, 32, 128)]),
    sigma_clipping((64, 500), 1),
    sigma_clipping((12000, 3000), 1),
    sigma_clipping((20, 1080, 1920), 0),
    *map(kl_divergence, [(64, 1000), (4096, 32000)]),
    *map(instance_norm, [(2, 32, 32, 32), (16, 128, 160, 160)]),
    *map(frozen_batch_norm, [(2, 64, 28, 28), (96, 256, 56, 56)]),
    *map(bias_gelu, [(128, 512), (16384, 3072)]),
    *map(modulated_norm, [(2, 64, 384), (32, 1024, 1152)]),
    lstm_cell(32, 256),
    lstm_cell(16384, 1024),
    *map(focal_loss, [(1000, 80), (500000, 80)]),
    *map(image_batch, [(1, 224, 224, 3), (256, 320, 320, 3)]),
    box_overlaps(100, 300),
    box_overlaps(3000, 12000),
    *map(int4_weights, [(256, 256), (14336, 2048)]),
]
