"""Each pass, from a graph to a printed graph."""

from collections import Counter

import torch

from frontend.ir import Locate, Median, Rank, Scatter, SkippableRank
from fusion.passes.bind import bind_out
from fusion.passes.decode import decode_inputs
from fusion.passes.order import lower_order_statistics
from fusion.passes.simplify import simplify
from fusion.schedule.layout import Layouts
from tests.helpers import bound, lines, meta


def test_binding_fixes_shapes_and_sizes():
    assert lines(bound(lambda fd, x: x * x.size(1), meta(2, 3, dtype=torch.int64))) == [
        "v0: Int[2, 3] = input(position=0)",
        "v1: Int[] = parameter(value=3)",
        "v2: Int[2, 3] = mul(v0, v1)",
        "output v2",
    ]


def test_out_tensors_become_inputs_that_are_written():
    graph = bind_out(bound(lambda fd, x: -x, meta(3)), [(torch.float64, (3,))])
    assert lines(graph)[1::2] == ["v1: Double[3] = input(position=1)", "output v2 into input 1"]
    assert graph.returns == (1,)


def test_decoding_widens_numbers_and_resolves_lazy_signs():
    graph = bound(lambda fd, x, scale: x * scale, meta(3), meta())
    assert lines(decode_inputs(graph, by_value={1}, conjugated=(), negated={0}))[1:5] == [
        "v1: Double[] = input(position=1, form=scalar)",
        "v2: Float[3] = neg(v0)",
        "v3: Float[] = cast(v1)",
        "v4: Float[3] = mul(v2, v3)",
    ]


def test_simplify_shares_equal_work_and_drops_copies():
    graph = bound(lambda fd, x: fd.ops.set(x) * x + fd.ops.amax(x * x, 0, True), meta(1, 3))
    assert lines(simplify(graph))[1:] == [
        "v1: Float[1, 3] = mul(v0, v0)",
        "v2: Float[1, 3] = add(v1, v1)",
        "output v2",
    ]


def test_simplify_folds_only_lossless_casts():
    def there_and_back(start, between):
        def build(fd, x):
            return fd.ops.cast(fd.ops.cast(x, between), start)

        return len(simplify(bound(build, meta(3, dtype=start))).nodes)

    assert there_and_back(torch.half, torch.float32) == 1
    assert there_and_back(torch.float32, torch.half) == 3


def lowered_selections(length):
    graph = bound(lambda fd, x: fd.ops.median(x, 1), meta(1000, length))
    graph = lower_order_statistics(graph, Layouts({0: (length, 1)}))
    return [type(n.op) for n in graph.nodes if isinstance(n.op, Median | Locate | Rank | Scatter)]


def test_a_median_selects_in_registers_or_else_narrows_first():
    assert lowered_selections(32768) == [Rank]
    assert Counter(lowered_selections(32769)) == {Rank: 2, Scatter: 1, SkippableRank: 1}
