"""Random shapes, and input tensors with any strides."""

import math

import torch

from python_tests.helpers import (
    COMPLEX,
    DEVICE,
    LAYOUTS,
    laid_out,
    special_values,
    to_numpy,
)

SIZES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 17, 37)
MAX_INPUT_SIZE = 500  # at scale 1


def random_shape(rng, scale):
    """`scale` multiplies the number of elements."""
    shape = []
    for _ in range(rng.choice([0, 1, 1, 1] + [2] * 12 + [3] * 10 + [4] * 4)):
        sizes = [size for size in SIZES if size * math.prod(shape) <= MAX_INPUT_SIZE]
        repeats = [size for size in shape if size in sizes]  # so that transposes can meet
        shape.append(rng.choice(sizes + repeats * 3))
    growth, growing = 1, rng.sample(range(len(shape)), len(shape))[: rng.randint(1, 3)]
    while shape and 2 * growth <= scale:
        factor = rng.choice([n for n in (2, 2, 2, 2, 3, 5) if n * growth <= scale])
        shape[rng.choice(growing)] *= factor
        growth *= factor
    if growth > 1 and rng.random() < 0.4:
        shape[rng.choice(growing)] += rng.choice([-1, 1])
    if shape and rng.random() < 0.02:
        shape[rng.randrange(len(shape))] = 0
    return tuple(shape)


def _whole_numbers(rng, shape, dtype, generator):
    """Small, so that sums are exact in any order, and at times with a few special values."""
    values = torch.randint(-9, 10, shape, generator=generator)
    values = (values > 0 if dtype == torch.bool else values).to(dtype)
    if dtype in COMPLEX:
        values += 1j * torch.randint(-9, 10, shape, generator=generator)
    if values.numel() and rng.random() < 0.3:
        for special in rng.choices(special_values(dtype), k=rng.randint(1, 5)):
            values.view(-1)[rng.randrange(values.numel())] = special
    return values


def with_any_strides(rng, values):
    order = list(range(values.ndim))
    if rng.random() < 0.3:
        rng.shuffle(order)
    stored = values.to(DEVICE).permute(order).contiguous()
    stored = laid_out(stored, rng.choice(("dense", "dense", *LAYOUTS)))
    return stored.permute([order.index(dim) for dim in range(values.ndim)])


def add_input(graph, shape, dtype, can_expand=True):
    rng = graph.rng
    generator = torch.Generator().manual_seed(rng.randrange(2**31))
    stored = [1 if can_expand and graph.chance(0.08) else size for size in shape]
    if graph.inexact_dtype:
        values = (torch.randn(stored, generator=generator) + rng.randint(-1, 1)).to(dtype)
    else:
        values = _whole_numbers(rng, stored, dtype, generator)
    return add_given_input(graph, values, shape)


def add_given_input(graph, values, shape):
    tensor = with_any_strides(graph.rng, values).expand(shape)
    reference = values.expand(shape).to(torch.float64 if graph.inexact_dtype else values.dtype)
    # An input is exact, but counts as rounded: an op whose terms cancel errs by their size.
    value = graph.new_value(graph.xp.array(to_numpy(reference)))
    graph.inputs[value] = tensor
    return value
