"""What the derivation saves and plans, without running it."""

import pytest
import torch
from torch import bfloat16, float32

from benchmarks.workloads import norms
from frontend.builder import Builder
from frontend.dtypes import Kind
from frontend.errors import FusionError
from frontend.ir import Graph, Input, Map, Output
from frontend.pointwise.table import POINTWISE
from fusion.codegen.spellings import SPELLINGS
from fusion.passes.differentiate import differentiate
from fusion.passes.differentiate.maps import MAP_RULES
from python_tests.helpers import define, name_of

# These have no row. One gives ints, and only passes that come after the derivation make the rest.
EXEMPT = """random_bits bitcast sort_key of_rank keyed_add div_zeros div_sparse to_float8_natively
lane word"""


def gives_floats(row):
    return Kind.FLOAT in row.accepts and row.result(float32).is_floating_point


def test_every_map_that_gives_floats_has_a_rule():
    exempt = {name for name, row in POINTWISE.items() if not gives_floats(row)}
    exempt |= {*EXEMPT.split(), *(name for name in SPELLINGS if name.endswith("_fast"))}
    assert MAP_RULES.keys() == SPELLINGS.keys() - exempt | {"set"}
    assert all(len(row.derivative) in (0, row.arity) for row in POINTWISE.values())


def test_a_map_without_a_rule_is_refused():
    build = Builder("new_op")
    x = build.leaf(Input(0), float32, (3,))
    with pytest.raises(FusionError, match="cannot differentiate new_op, since its primitive new"):
        differentiate(Graph((x,), (Output(build.map("new", x)),), (1,)), {0})


def blank(shape, dtype=float32):
    return torch.empty(shape, dtype=dtype, device="meta", requires_grad=dtype.is_floating_point)


def derived(formula, *inputs):
    fd = define(lambda fd, *xs: formula(fd.ops, *xs), inputs)
    wanted = {at for at, x in enumerate(inputs) if x.requires_grad}
    return differentiate(fd._executor.bind([*inputs]).graph, wanted)


X, W = blank((64, 256)), blank((256,))
ROWS = (float32, (64, 1))
# The formula, its inputs, and what it writes only for the backward pass.
SAVED = {
    "a chain": (lambda ops, x, w: ops.gelu(x + w) * ops.sin(x), [X, W], []),
    "softmax": (lambda ops, x: ops.softmax(x, 1), [X], []),
    "log_softmax": (lambda ops, x: ops.log_softmax(x, 1), [X], [ROWS] * 2),
    "layer_norm": (lambda ops, x, w: ops.layer_norm(x, [256], w), [X, W], [ROWS] * 2),
    "rms_norm": (lambda ops, x, w: ops.rms_norm(x, [256], w), [X, W], [ROWS]),
    "median": (lambda ops, x: ops.median(x, 1).values, [X], [(torch.int32, (64, 1))]),
    "topk": (lambda ops, x: ops.topk(x, 4), [X], []),
    "relu": (lambda ops, x, y: ops.relu(x + y), [X, X], [(torch.bool, (64, 256))]),
}


@pytest.mark.parametrize("name", SAVED)
def test_what_is_saved(name):
    formula, inputs, expected = SAVED[name]
    derivative = derived(formula, *inputs)
    outputs = len(define(lambda fd, *xs: formula(fd.ops, *xs), inputs)._graph.outputs)
    extra = [output.value for output in derivative.forward.outputs[outputs:]]
    assert [(node.dtype, node.shape) for node in extra] == expected


def in_one_dtype(formula):
    """Arithmetic on BFloat16 gives Float, though a sum of it does not."""
    return lambda ops, x, *others: ops.cast(formula(ops, x, *others), x.dtype())


def stretched(ops, statistic, x):
    return ops.broadcast_in_dim(statistic, x.shape(), [0])


def softmax_by_division(ops, x):
    powers = ops.exp(x - ops.amax(x, 1, True))
    return powers / ops.sum(powers, [1], True)


def softmax_by_reciprocal(ops, x):
    powers = ops.exp(x - stretched(ops, ops.max(x, [1]), x))
    return powers * ops.reciprocal(stretched(ops, ops.sum(powers, [1]), x))


def layer_norm_by_var_mean(ops, x, w, b):
    var, mean = ops.var_mean(ops.cast(x, float32), [1], 0)
    return (x - stretched(ops, mean, x)) * stretched(ops, ops.rsqrt(var + 1e-5), x) * w + b


def layer_norm_by_sqrt(ops, x, w, b):
    centred = x - ops.sum(x, [1], True) * (1 / 768)
    return w * (centred / ops.sqrt(ops.mean(centred**2, 1, True) + 1e-5)) + b


def rms_norm_by_mean(ops, x, w):
    return w * (x * ops.rsqrt(ops.mean(x**2, 1, True) + 1e-5))


# The workload, its hand-written backward pass, and other spellings.
NORMS = [
    (
        norms.softmax,
        norms.softmax_backward,
        [lambda ops, x: ops.softmax(x, 1), softmax_by_division, softmax_by_reciprocal],
    ),
    (
        norms.layer_norm,
        norms.layer_norm_backward,
        [
            lambda ops, x, w, b: ops.layer_norm(x, w.shape(), w, b),
            layer_norm_by_var_mean,
            layer_norm_by_sqrt,
        ],
    ),
    (
        norms.rms_norm,
        norms.rms_norm_backward,
        [lambda ops, x, w: ops.rms_norm(x, w.shape(), w), rms_norm_by_mean],
    ),
]


def work_for_each_element(graph, shape):
    """Casts aside, which are the same for the same tensors."""
    whole = [
        x for x in graph.nodes if shape in (each.shape for each in x.operands) or x.shape == shape
    ]
    return sum(x.op != Map("cast") and bool(x.operands) for x in whole)


@pytest.mark.parametrize("dtype", [bfloat16, float32], ids=name_of)
@pytest.mark.parametrize(("norm", "by_hand", "spellings"), NORMS, ids=["softmax", "layer", "rms"])
def test_a_norm_costs_what_its_hand_written_backward_pass_does(norm, by_hand, spellings, dtype):
    for shape, formulas in [((65536, 768), spellings), ((2048, 50257), spellings[:1])]:
        workload, hand = norm(shape, dtype), by_hand(shape, dtype)
        fd = hand.define(given := hand.make_inputs("meta"))
        expected, work = fd.explain(given, "h200"), fd._executor.bind(given).graph
        inputs = [blank(*spec) for spec in workload.inputs]
        for formula in [workload.ours, *map(in_one_dtype, formulas)]:
            f = define(lambda fd, *xs, f=formula: f(fd.ops, *xs), inputs).as_function()
            _, plan = f.explain(*inputs, target="h200")
            assert [str(x.nest) for x in plan.kernels] == [str(x.nest) for x in expected.kernels]
            assert plan.bytes_moved <= expected.bytes_moved
            graph, _ = derived(formula, *inputs).backward([True])
            assert work_for_each_element(graph, shape) <= work_for_each_element(work, shape)


@pytest.mark.parametrize("dtype", [bfloat16, torch.float16], ids=name_of)
def test_a_returned_residual_is_read_in_place_of_its_terms(dtype):
    workload = norms.add_rms_norm((16384, 4096), dtype)
    inputs = [blank(*spec) for spec in workload.inputs]
    _, plan = workload.define(inputs).as_function().explain(*inputs, target="h200")
    assert plan.bytes_moved < 1.02 * 4 * inputs[0].nbytes  # with two gradients in, and one out


def test_cross_entropy_reads_its_logits_once_in_each_pass():
    def formula(fd, x, target):
        picked = fd.ops.gather(fd.ops.log_softmax(x, 1, float32), target, 1)
        return -fd.ops.mean(picked)

    inputs = blank((4096, 32000), bfloat16), blank((4096, 1), torch.int64)
    _, plan = define(formula, inputs).as_function().explain(*inputs, target="h200")
    assert plan.bytes_moved < 1.01 * 2 * inputs[0].nbytes


def test_the_backward_graph_grows_linearly():
    def diamonds(count):
        def formula(ops, x, w):
            for _ in range(count):
                x = ops.sin(x) * w + ops.softmax(x, 1) * x
            return x

        return len(derived(formula, X, W).backward([True])[0].nodes)

    assert diamonds(100) <= 11 * diamonds(10)
