"""The gradients of random graphs in Double, against central differences of the unfused ops."""

from random import Random

import pytest
import torch

from python_tests.helpers import KERNELS, define
from python_tests.programs import exact, inexact
from python_tests.programs.program import random_program
from python_tests.programs.stand_in import NUMPY

STEP = 1e-6


def check_gradients(family, seed, backend):
    """The program's own values are whole and full of ties, so its floats are drawn anew."""
    rng = Random(seed)
    program = random_program(rng, family, rng.randint(2, 12), xp=NUMPY)
    inputs = [
        torch.randn_like(x, requires_grad=True) if x.is_floating_point() else x
        for x in program.graph.inputs.values()
    ]
    fd = define(program.build, inputs)
    outputs = fd.as_function(backend=backend)(*inputs)
    seeds = {at: torch.randn_like(y) for at, y in enumerate(outputs) if y.dtype == torch.float64}

    def loss(results):
        return sum((results[at] * seed).sum() for at, seed in seeds.items())

    if any(outputs[at].requires_grad for at in seeds):
        loss(outputs).backward()
    for x in (x for x in inputs if x.requires_grad and seeds):
        direction = torch.randn_like(x)
        ahead, behind = (
            fd.execute([y + step * direction if y is x else y for y in inputs], backend="torch")
            for step in (STEP, -STEP)
        )
        slope = loss([a.double() - b.double() for a, b in zip(ahead, behind, strict=True)]) / (
            2 * STEP
        )
        found = torch.zeros_like(slope) if x.grad is None else (x.grad * direction).sum()
        torch.testing.assert_close(
            found, slope, rtol=1e-5, atol=1e-5, msg=lambda text: f"{text}\n{program}"
        )


@pytest.mark.parametrize(
    ("backend", "seed"), [(KERNELS if seed < 6 else "torch", seed) for seed in range(40)]
)
@pytest.mark.parametrize("family", ["exact", "inexact"])
def test_random_graph(monkeypatch, family, backend, seed):
    """Unfused ops test the rules in a fraction of the time."""
    for module in (exact, inexact):
        monkeypatch.setattr(module, "DTYPES", (torch.float64,))
    check_gradients(family, seed, backend)
