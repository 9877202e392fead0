"""Graphs and plans from meta tensors, for the tests of single stages."""

import torch

from frontend.printer import format_graph
from fusion.passes.bind import bind_sizes
from fusion.runtime.call import bind_call
from fusion.runtime.facts import facts_of, fingerprint
from fusion.runtime.planner import make_plan
from fusion.schedule.cards import DEFAULT_CARD
from python_tests.helpers import define


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def bound(function, *inputs):
    return bind_sizes(define(function, inputs)._graph, [tuple(x.shape) for x in inputs])


def lines(graph):
    return format_graph(graph).splitlines()


def plan(function, *inputs):
    return define(function, inputs).explain(inputs, target="h200")


def plan_of(workload):
    inputs = workload.make_inputs("meta")
    return workload.define(inputs).explain(inputs, target="h200")


def groups_of(function, *inputs):
    """What the partitioner hands to the tuner."""
    graph = define(function, inputs)._graph
    call, groups = bind_call(graph, facts_of(fingerprint(list(inputs))), None, {}), []
    make_plan(call, {}, DEFAULT_CARD, tuner=groups.append)
    return groups


def only_kernel(function, *inputs):
    (kernel,) = plan(function, *inputs).kernels
    return kernel


def centre(fd, x, y):
    d = fd.ops.sub(x, y, alpha=2)
    return d - fd.ops.median(d, 1, keepdim=True).values
