"""The function that runs a plan, on a pretence of two GPUs."""

from contextlib import contextmanager

import torch

from fusion.runtime.executor import Executor
from fusion.runtime.runner import _code_of, runner_for
from python_tests.helpers import define
from tests.helpers import meta


def runner(inputs, device, launch):
    executor = Executor(define(lambda fd, x: x - fd.ops.amax(x, 1, True), inputs)._graph)
    plan, call = executor.explain(inputs, "h200"), executor.bind(inputs)
    return runner_for(plan, call, torch.device(device), lambda kernel: launch)


def test_the_device_of_the_inputs_is_current_for_allocations_and_launches(monkeypatch):
    current, seen = [0], []

    @contextmanager
    def switch(index):
        current.append(index)
        yield
        current.pop()

    def empty(shape, strides, dtype):
        seen.append(("allocate", current[-1]))
        return meta(*shape)

    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: current[-1], raising=False)
    monkeypatch.setattr(torch.cuda, "device", switch)
    monkeypatch.setattr(torch._C._dynamo.guards, "_empty_strided_cuda", empty)
    inputs = [meta(4, 8)]
    run = runner(inputs, "cuda:1", lambda *values: seen.append(("launch", current[-1])))
    assert [result.shape for result in run(inputs)] == [(4, 8)]
    assert (seen, current) == ([("allocate", 1), ("launch", 1)], [0])


def test_sizes_share_its_text():
    _code_of.cache_clear()
    for rows in (4, 400, 40000):
        runner([meta(rows, 8)], "cpu", print)
    assert _code_of.cache_info().misses == 1
