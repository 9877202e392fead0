"""Tiny GPT-2, Llama, BERT and ResNet under `torch.compile`: outputs and gradients against eager."""

import copy

import pytest
import torch

from python_tests.compiling import compiled
from python_tests.helpers import DEVICE

NAMES = ["GPT-2", "Llama", "BERT", "ResNet-50"]


def example(name, dtype=torch.float32):
    from benchmarks.models import zoo  # `transformers` takes seconds to import

    model, inputs = zoo.example(name, True, DEVICE, dtype)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    return model, inputs


def outcome(model, run, inputs):
    """All that a training step changes or gives."""
    model.zero_grad()
    output = run(**inputs)
    output.loss.backward()
    gradients = torch.cat([x.grad.flatten() for x in model.parameters()])
    return [output.loss, output.logits, gradients, *(x.clone() for x in model.buffers())]


def error(found, expected):
    return float((found.detach().double() - expected.detach()).norm() / expected.detach().norm())


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("name", NAMES)
def test_a_training_step(name):
    model, inputs = example(name)
    eager = copy.deepcopy(model)
    ours, report = compiled(model, fullgraph=True)
    found, expected = outcome(model, ours, inputs), outcome(eager, eager, inputs)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5, check_stride=True)
    assert report.fused_share >= 0.95, report


@pytest.mark.parametrize("name", NAMES)
def test_inference_on_changing_sizes(name):
    model, inputs = example(name)
    ours, report = compiled(model.eval(), fullgraph=True, dynamic=True)
    key, given = next(iter(inputs.items()))
    for x in (given, torch.cat([given, given[:1]])[..., :-1].contiguous()):
        with torch.no_grad():
            torch.testing.assert_close(
                ours(**{key: x}).logits, model(**{key: x}).logits, rtol=1e-4, atol=1e-5
            )
    assert report.fused_share >= 0.95, report


@pytest.mark.parametrize(
    ("name", "is_autocast"),
    [("GPT-2", True), ("Llama", False), ("BERT", False), ("ResNet-50", True)],
)
def test_bfloat16_is_as_near_to_float64_as_eager_torch_is(name, is_autocast):
    model, inputs = example(name, torch.float32 if is_autocast else torch.bfloat16)
    exact = copy.deepcopy(model).double()
    truth = outcome(
        exact, exact, {key: x.double() if x.is_floating_point() else x for key, x in inputs.items()}
    )
    errors = []
    for each, wrap in (
        (copy.deepcopy(model), lambda x: x),
        (model, lambda x: compiled(x, fullgraph=True)[0]),
    ):
        run = torch.autocast(DEVICE, torch.bfloat16, enabled=is_autocast)(wrap(each))
        errors.append([*map(error, outcome(each, run, inputs)[1:3], truth[1:3])])
    assert all(ours <= 1.5 * eager for eager, ours in zip(*errors, strict=True)), errors
