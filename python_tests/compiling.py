"""Runs a function under `torch.compile` with generated kernels, and beside it in eager torch."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from fusion import CompileReport
from python_tests.helpers import DEVICE, KERNELS


def compiled(function, backend=KERNELS, **keywords):
    """The function, and the report that its calls will fill."""
    report = CompileReport()
    options = {"backend": backend, "report": report}
    torch.compiler.reset()
    return torch.compile(function, backend="fusion", options=options, **keywords), report


def needs_traced_quantile():
    if DEVICE == "cpu" and torch.__version__ < "2.12":
        pytest.skip("this torch reads q while it traces a quantile on the CPU")


def copied(arguments):
    """With the same strides, and for tensors that require grad as new leaves."""

    def copy(x):
        if x.layout != torch.strided:
            return x
        memory = x.untyped_storage().clone()
        new = x.new_empty(0).set_(memory, x.storage_offset(), x.shape, x.stride()).detach()
        new = torch._neg_view(new) if x.is_neg() else new.conj() if x.is_conj() else new
        return new.requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, copy, arguments)


def tensors_in(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def with_gradients(function, arguments):
    """Its results, and the gradients of a seeded weighting of them."""
    results = function(*arguments)
    outputs = [x for x in tensors_in(results) if x.requires_grad]
    leaves = [x for x in tensors_in(arguments) if x.requires_grad]
    seeded = torch.Generator().manual_seed(0)
    weights = [torch.randn(x.shape, generator=seeded).to(x) for x in outputs]
    gradients = (
        torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)
        if outputs and leaves
        else ()
    )
    return results, gradients


def significant_strides(x):
    return [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()]


def assert_as_eager(function, *arguments, fully=True, dynamic=False, **tolerance):
    """Results, their strides, gradients, and what becomes of the arguments. Gives the report."""
    ours, report = compiled(function, fullgraph=True, dynamic=dynamic)
    given, reference = copied(arguments), copied(arguments)
    found, expected = with_gradients(ours, given), with_gradients(function, reference)
    torch.testing.assert_close((found, given), (expected, reference), equal_nan=True, **tolerance)
    strides = [[*map(significant_strides, tensors_in(each[0]))] for each in (found, expected)]
    assert strides[0] == strides[1]
    assert any(graph.regions for graph in report.graphs), report
    assert not (fully and report.left), report
    return report
