"""What recording leaves behind."""

import torch

from fusion.passes.bind import bind_sizes
from python_tests.helpers import define
from tests.helpers import bound, centre, lines, meta


def test_a_definition_records_primitives():
    assert lines(define(centre, [meta(4, 8), meta(1, 8, dtype=torch.half)])._graph) == [
        "v0: Float[-1, -1] = input(position=0)",
        "v1: Half[1, -1] = input(position=1)",
        "v2: Float[] = constant(value=2.0)",
        "v3: Float[] = neg(v2)",
        "v4: Float[1, -1] = cast(v1)",
        "v5: Float[-1, -1] = fma(v3, v4, v0)",
        "v6: Float[-1, 1] = median(v5, dims=(1,))",
        "v7: Float[-1, -1] = sub(v5, v6)",
        "output v7",
    ]


def test_reductions_see_only_wide_real_numbers():
    graph = define(lambda fd, x: fd.ops.amin(x, 0), [meta(4, dtype=torch.int8)])._graph
    assert lines(graph)[1:5] == [
        "v1: Int32[-1] = cast(v0)",
        "v2: Int32[1] = reduce(v1, dims=(0,), combine=minimum)",
        "v3: Int8[1] = cast(v2)",
        "v4: Int8[] = squeeze(v3, dims=(0,))",
    ]


def test_sizes_that_are_known_stay_known():
    def build(fd):
        x = fd.define_tensor([1, 6, -1])
        return [
            fd.ops.reshape(x, [x.size(0), x.size(1) // 2, -1]),
            fd.ops.expand(x, [x.size(2), -1, -1, 5]),
            fd.ops.slice(x, [0, 1, 0], [9, 9, 9], [1, 2, 1]),
            fd.ops.pad(x, [1, 1, 2, -1]),
            fd.ops.cat([x, x], 1),
        ]

    shapes = [output.value.shape for output in define(build, [])._graph.outputs]
    assert shapes == [(1, 3, -1), (-1, 1, 6, 5), (1, 3, -1), (1, 7, -1), (1, 12, -1)]


def test_binding_leaves_no_size_among_the_operands():
    def build(fd, x, n):
        y = fd.ops.pad(fd.ops.reshape(x, [n, -1]), [n, -1])
        return fd.ops.slice(y, [-n, 1], [n, 9], [5, 2]), fd.ops.iota(n + 1)

    graph = bind_sizes(define(build, [meta(8), 2])._graph, [(8,), ()], {1: 2})
    assert lines(graph)[2:-2] == [
        "v2: Float[2, 4] = reshape(v0)",
        "v3: Float[] = constant(value=0)",
        "v4: Float[2, 5] = pad(v2, v3, before=(0, 2))",
        "v5: Float[1, 2] = window(v4, starts=(0, 1), steps=(1, 2))",
        "v6: Int32[3] = iota()",
        "v7: Int[3] = cast(v6)",
    ]


def test_statistics_of_floats_hold_no_double():
    def build(fd, x):
        return fd.ops.var(x, [0, 1]), fd.ops.layer_norm(x, [3]), fd.ops.gelu(x, "tanh")

    graph = bound(build, meta(2, 3, dtype=torch.bfloat16))
    assert torch.float64 not in {node.dtype for node in graph.nodes}
