"""`torch.compile(backend="fusion")` on what users write, against eager torch."""

import logging
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import inductor_prims
from torch.utils.checkpoint import checkpoint

from benchmarks import functions
from fusion import CompileReport
from fusion.interop.compile import backend, donation, products, regions
from python_tests.compiling import (
    assert_as_eager,
    compiled,
    copied,
    needs_traced_quantile,
    with_gradients,
)
from python_tests.helpers import DEVICE, KERNELS, LAYOUTS, define, laid_out, needs_gpu

LOOSE = {"rtol": 1e-4, "atol": 1e-4}  # for sums in another order


def randn(*shape, dtype=torch.float32, grad=False):
    return torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=grad)


def kernels_of(report):
    return [len(region.plan.kernels) for graph in report.graphs for region in graph.regions]


@pytest.mark.parametrize("case", functions.CASES, ids=lambda case: case[0].__name__)
def test_medians_quantiles_and_complex_ops_fuse_whole(case):
    function, given = case
    if "quantile" in function.__code__.co_names:
        needs_traced_quantile()
    small = {1: 1, 2048: 5, 128: 8, 64: 4}
    inputs = [randn(*(small.get(n, n % 11 + 3) for n in shape), dtype=d) for shape, d in given]
    report = assert_as_eager(function, *inputs)
    assert not any("sort" in op for g in report.graphs for r in g.regions for op in r.ops)


@pytest.mark.parametrize("how", ["linear", "lower", "higher", "midpoint", "nearest"])
@pytest.mark.parametrize("dim", [None, 0, -1])
def test_quantile_and_its_gradient(how, dim):
    needs_traced_quantile()
    x = randn(6, 9)
    if dim is not None:
        x[0, 2] = torch.nan

    def function(x, q):
        listed = torch.quantile(x, q, dim, True, interpolation=how)
        return x.quantile(0.33, dim, interpolation=how), listed

    assert_as_eager(function, x.requires_grad_(), torch.tensor([0, 0.45, 1], device=DEVICE))


def test_the_gradient_of_a_quantile_takes_ties_in_their_order():
    needs_traced_quantile()
    x = torch.tensor([2.0, 0, 2, 2, 5], device=DEVICE, requires_grad=True)
    compiled(lambda x: x.quantile(0.5625), fullgraph=True)[0](x).backward()
    assert x.grad.tolist() == [0, 0, 0.75, 0.25, 0]


def test_quantile_takes_numpy_names_and_transforms():
    needs_traced_quantile()
    assert_as_eager(lambda x: x.quantile(0.3, axis=1, keepdims=True), randn(3, 5))
    assert_as_eager(torch.func.grad(lambda x: x.quantile(0.3)), randn(5), fully=False)


def test_a_definition_inside_a_compiled_function_is_not_traced():
    fd = define(lambda fd, x: fd.ops.median(x, 1).values, [x := randn(3, 5)])
    ours, report = compiled(lambda x: fd.execute([x.exp()], backend=KERNELS)[0] + 1)
    torch.testing.assert_close(ours(x), x.exp().median(1).values + 1)
    assert [graph.fused for graph in report.graphs] == [1, 1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_have_the_strides_of_eager_torch(layout):
    def function(x, y):
        z = x.sin() + y
        return z, z.transpose(0, 1), z.contiguous(), (z * 2)[1:], torch.zeros_like(x), x[0]

    assert_as_eager(function, laid_out(randn(3, 4, 5), layout), randn(5).expand(4, 5))


def test_the_ops_that_have_no_opinfo():
    def function(i, z):
        table = torch.tensor([1, 2, 3], device=DEVICE)
        return (
            i << 2,
            i >> table,
            z.conj().imag * 2,
            torch._conj_physical(z),
            inductor_prims.fma(z.real, z.imag, z.real),
            torch.arange(3, device=DEVICE) / 2,
        )

    assert_as_eager(
        function, torch.tensor([5, -9, 70], device=DEVICE), randn(3, dtype=torch.cfloat)
    )


def test_equal_results_share_no_memory_and_views_do():
    function, _ = compiled(lambda x: (x + 1, x + 1, x.clone(), x.sum(0)[None], x[1:], x[:1].sum(0)))
    results = function(x := randn(2, 3))
    memories = [each.untyped_storage().data_ptr() for each in (x, *results)]
    assert len({*memories}) == 6
    assert memories[0] == memories[5]


def test_equal_results_of_torch_share_no_memory():
    function = torch.compile(lambda x: (x.sort().values, x.sort().values), backend="fusion")
    first, second = function(torch.randn(4))
    assert first.data_ptr() != second.data_ptr()


def test_one_graph_serves_many_sizes():
    def function(x, weight, scale):
        y = F.layer_norm(x[:, 1:].flatten(0, 1), weight.shape, weight) * scale
        return y.view(len(x), -1).softmax(-1) / x.shape[1], y[-3:].median(0).values

    ours, report = compiled(function, dynamic=True, fullgraph=True)
    for shape, scale in [((2, 5, 8), 0.5), ((7, 3, 8), 0.25), ((3, 11, 12), 3.5)]:
        arguments = randn(*shape, grad=True), randn(shape[-1], grad=True), scale
        found, expected = (with_gradients(f, copied(arguments)) for f in (ours, function))
        torch.testing.assert_close(found, expected, **LOOSE)
    assert [graph.kind for graph in report.graphs] == ["forward", "backward"]
    assert report.fused_share > 0.95


def test_sizes_that_depend_on_data():
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        report = assert_as_eager(
            lambda x: (x[x > 0].exp() * x.sum().item()).cumsum(0), randn(30), fully=False, **LOOSE
        )
        assert_as_eager(lambda x: x[x > 9].softmax(0) + x.exp().sum(), randn(5), fully=False)
    assert "mask" in report.left[0].reason


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (1, 1)])
def test_empty_and_single_elements(shape):
    assert_as_eager(
        lambda x: ((x * 2).sum(0), x.softmax(1), x.flatten() + 1), randn(*shape, grad=True)
    )


def test_autocast():
    model = torch.nn.Sequential(
        torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.LayerNorm(32)
    ).to(DEVICE)

    def function(x):
        with torch.autocast(DEVICE, torch.bfloat16):
            return model(x), model[:2](x).log_softmax(-1)

    assert_as_eager(function, randn(6, 16, grad=True), rtol=0.03, atol=0.03)


def test_16_bit_values_round_where_it_decides_something():
    def function(x, y):
        total = x * y + y
        top = total.amax(-1, keepdim=True)
        return (
            total > x,
            total.floor(),
            top,
            total == top,
            x == 0.1,
            (x.float() * 0.3).bfloat16().float(),
        )

    x, y = (randn(50, 20, dtype=torch.bfloat16) for _ in range(2))
    x[0] = 0.1
    assert_as_eager(function, x, y, rtol=0, atol=0)


@pytest.mark.parametrize("select", [lambda x: x.amax(-1), lambda x: x.median()])
def test_the_backward_pass_finds_a_selected_16_bit_value_again(select):
    def function(x, weight):
        z = (x * 1.125).sin() * 1.25 + x
        return select(z * (z @ weight))

    x, weight = randn(32, 16, dtype=torch.bfloat16, grad=True), randn(16, 16, dtype=torch.bfloat16)
    assert_as_eager(function, x, weight, rtol=0.05, atol=0.3)


def test_what_is_written_into_16_bits_is_rounded():
    def function(x, narrow, weight):
        narrow.copy_(x)
        before = weight.clone()
        weight += narrow / 1024
        return x - narrow, x - torch.empty_like(narrow).copy_(x), weight - before

    narrow, weight = torch.ones(2, 9, dtype=torch.bfloat16, device=DEVICE)
    assert_as_eager(function, randn(9), narrow.clone(), weight.clone(), rtol=0, atol=0)


def test_updates_in_place():
    def function(weight, momentum, gradient, count):
        before = weight.norm()
        momentum.mul_(0.9).add_(gradient)
        weight[1:].sub_(momentum[1:], alpha=0.1)
        count += 1
        return before, weight @ momentum.T, momentum

    assert_as_eager(
        function, randn(4, 5), randn(4, 5), randn(4, 5), torch.tensor(3, device=DEVICE), **LOOSE
    )


def test_a_write_waits_for_torch_to_read_the_old_values():
    def function(x, y):
        old, product = x * 2, torch.linalg.vecdot(x @ y, x)
        x.copy_(y.exp())
        return (product @ y) + old.sum(0), x @ y

    assert_as_eager(function, randn(4, 4), randn(4, 4), **LOOSE)


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_of_an_updated_input_keep_its_offset(dynamic):
    def function(x, y):
        x.copy_(y.sin())
        return x.view(x.shape), x.diagonal() * 2

    assert_as_eager(function, randn(2, 4, 4)[1], randn(4, 4), fully=False, dynamic=dynamic)


def test_inputs_that_share_memory():
    def function(a, b):
        a.add_(1)
        return a * b

    ours, _ = compiled(function)
    found, expected = (
        [f(x[1:], x[:-1]), x] for f in (ours, function) for x in [torch.arange(6.0, device=DEVICE)]
    )
    torch.testing.assert_close(found, expected)


def test_autograd_notices_a_write():
    ours, _ = compiled(lambda x: x.add_(1))
    loss = (randn(3, grad=True) * (saved := randn(3))).sum()
    ours(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


UPDATES = {
    "index_copy": lambda cache, new, at: cache.index_copy_(1, at, new),
    "index": lambda cache, new, at: cache.__setitem__((slice(None), at), new),
    "slice": lambda cache, new, at: cache.__setitem__((slice(None), slice(5, 7)), new),
    "two dims": lambda cache, new, at: cache.__setitem__((slice(1), slice(5, 7)), new[:1]),
    "one layer": lambda cache, new, at: cache[1].index_copy_(0, at, new[0]),
    "add twice": lambda cache, new, at: [cache[:, n : n + 2].add_(new) for n in (3, 4)],
    "each row": lambda cache, new, at: cache.index_put_((at % 2, at), new[0]),
    "select": lambda cache, new, at: cache.select(1, -3).copy_(new[:, 0]),
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_cache_is_updated_where_it_lies(name):
    def function(cache, new, at):
        UPDATES[name](cache, new.sin(), at)
        return cache @ new.mT

    cache = randn(2, 500, 4)
    report = assert_as_eager(
        function, cache, randn(2, 2, 4), torch.tensor([9, 4], device=DEVICE), fully=False, **LOOSE
    )
    assert sum(region.plan.bytes_moved for region in report.graphs[0].regions) < cache.nbytes / 10
    assert [each.op for each in report.left] == ["aten.index_put_.default"] * (name == "each row")


def test_an_update_of_an_input_with_gaps_is_viewed_afterwards():
    def function(keys, new, at):
        keys.index_copy_(2, at, new)
        return new @ keys.mT

    at = torch.tensor([5], device=DEVICE)
    assert_as_eager(function, randn(2, 4, 6, 4)[:, :3], randn(2, 3, 1, 4), at, fully=False, **LOOSE)


def test_dropout_keeps_its_share_and_its_mask():
    ours, report = compiled(lambda x: F.dropout(x, 0.003))
    x = torch.ones(100_000, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
    runs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append(ours(x))
    assert runs[0].equal(runs[1])
    assert not runs[0].equal(runs[2])
    assert 230 < (runs[0] == 0).sum() < 370
    assert torch.autograd.grad(runs[0].sum(), x)[0].equal(runs[0])
    assert not report.left


@pytest.mark.parametrize(
    "draw", [torch.randn_like, torch.rand_like, lambda x: x.clone().exponential_()]
)
def test_equal_random_calls_differ(draw):
    ours, _ = compiled(lambda x: x * (draw(x.detach()) - draw(x.detach())))
    assert ours(randn(20, grad=True)).count_nonzero() == 20


def test_a_checkpoint_replays_its_dropout():
    ours, _ = compiled(
        lambda x: checkpoint(lambda x: F.dropout(x.exp(), 0.5), x, use_reentrant=False)
    )
    y = ours(x := randn(200, grad=True))
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("options", [(3, 2, 1), (2,), ((2, 3), (1, 2), (1, 1)), (2, 3), (3, 1, 1)])
def test_max_pooling_with_ties_nan_and_infinities(options):
    x = randn(2, 3, 9, 10).round()
    x[0, 0], x[0, 1, 2:4, 3] = -torch.inf, torch.nan
    assert_as_eager(lambda x: F.max_pool2d(x, *options, return_indices=True), x.requires_grad_())


def test_convolutions_run_channels_last_and_the_caller_sees_no_change():
    def function(x, first, second):
        y = F.conv2d(x, first, padding=1).relu()
        z = F.conv2d(F.group_norm(y, 2), second) + y[..., 1:-1, 1:-1]
        return y, z.view(2, -1).sin(), F.avg_pool2d(z, 2), z[0].cos() @ z[1], z.transpose(1, 2)

    arguments = (
        randn(2, 3, 6, 6, grad=True),
        randn(4, 3, 3, 3, grad=True),
        randn(4, 4, 3, 3, grad=True),
    )
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        report = assert_as_eager(function, *arguments, fully=False, rtol=1e-3, atol=1e-3)
    images = [
        x for region in report.graphs[0].regions for x in region.examples if x.shape == (2, 4, 6, 6)
    ]
    assert images[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(("width", "outputs"), [(16, 29), (16, 26), (5, 13)])
def test_products_of_odd_sizes_are_aligned(monkeypatch, has_bias, width, outputs):
    def function(x, weight, *bias):
        return F.linear(x, weight, *bias), F.linear(x.sin(), weight, *bias).tanh(), x[0].T @ x[1]

    monkeypatch.setattr(products, "SMALLEST_SIDE", 1)
    monkeypatch.setattr(products, "FEWEST_MULTIPLICATIONS", 1)
    shapes = [(2, 7, width), (outputs, width), *[(outputs,)] * has_bias]
    arguments = [(randn(*shape, dtype=torch.float16) / 3).requires_grad_() for shape in shapes]
    report = assert_as_eager(function, *arguments, rtol=0.01, atol=0.01)
    assert all("constant_pad_nd" in str(graph) for graph in report.graphs)
    assert ("fusion.odd_mm.default" in report.graphs[0].library) == (width == 16)
    for result in compiled(function)[0](*arguments):
        result.add_(1)


def test_results_take_the_memory_of_dead_operands(monkeypatch):
    def function(x, weight):
        kept = x @ weight
        hidden = (kept.sin() @ weight).view(2, 4, -1).cos()
        return kept, ((hidden @ weight).flip(0) * kept[0]).flatten(0, 1).softmax(-1)

    monkeypatch.setattr(donation, "SMALLEST_BYTES", 1)
    monkeypatch.setattr(donation, "NEAR_PEAK", 0)
    for grad in (False, True):
        arguments = randn(8, 16, grad=grad), randn(16, 16) / 4
        report = assert_as_eager(function, *arguments, **LOOSE)
        texts = [repr(region.definition) for region in report.graphs[-1].regions]
        assert 0 < sum("alias_input" in text for text in texts) < len(texts)
    loss = compiled(function)[0](*arguments)[1].square().sum()
    first, again = (torch.autograd.grad(loss, arguments[0], retain_graph=True) for _ in range(2))
    assert first[0].equal(again[0])


def test_a_view_of_a_convolution_shares_its_memory():
    function, _ = compiled(lambda x, weight: ((y := F.conv2d(x, weight)), y[:, :2]))
    whole, part = function(randn(2, 3, 5, 5), randn(4, 3, 2, 2))
    whole.zero_()
    assert not part.any()


def test_a_long_stretch_is_cut_into_regions(monkeypatch):
    def function(x):
        first = x.sin()
        for _ in range(6):
            x = x.cos() - x.max(0).values * first
        return x + torch.stack([first * n for n in range(12)]).sum(0)

    monkeypatch.setattr(regions, "MAX_NODES", 5)
    report = assert_as_eager(function, randn(3, 4, grad=True), **LOOSE)
    assert len(report.graphs[0].regions) > 3


def test_a_block_takes_one_kernel_between_products_and_layers_share_theirs():
    def function(x, weights):
        for gate, up, down in weights:
            y = F.rms_norm(x, [16])
            x = x + (F.silu(y @ gate) * (y @ up)) @ down
        return x

    weights = [[randn(16, 16) / 4 for _ in range(3)] for _ in range(4)]
    report = assert_as_eager(function, randn(8, 16), weights, **LOOSE)
    assert kernels_of(report) == [1] * 9
    assert len({region.definition._executor for region in report.graphs[0].regions}) == 4


@pytest.mark.parametrize(
    "take",
    [
        lambda x, at: F.embedding(at, x),
        lambda x, at: x.gather(0, at[None]),
        lambda x, at: x[at, at + 7],
    ],
)
@pytest.mark.skipif(DEVICE == "cuda", reason="a GPU's assertion ends its use")
def test_an_index_that_torch_refuses_is_refused(take):
    ours, _ = compiled(take)
    with pytest.raises(IndexError):
        ours(randn(4, 3), torch.tensor([0, -1]))


def test_kernels_that_compile_in_the_background_compile_once(empty_caches, caplog):
    ours, report = compiled(lambda x: (x.sin() @ x).softmax(0), backend="torch")
    ours(randn(4, 4))
    (graph,) = report.graphs
    with caplog.at_level(logging.INFO, "fusion"):
        backend._compile_together(graph.regions)
        assert all(kernel.compile().ptx for x in graph.regions for kernel in x.plan.kernels)
    assert sum(message.startswith("compiled") for message in caplog.messages) == 2


def test_the_report_names_what_is_left_and_why():
    def function(x):
        y = torch.digamma(x.abs() + 1)
        return (y @ y.T).var(correction=0.5)

    report = assert_as_eager(function, randn(3, 4), fully=False)
    assert [(op, reason) for op, reason, _ in report.left] == [
        ("aten.digamma.default", "we have no such op"),
        ("aten.var.correction", "its correction is no constant whole number"),
    ]
    assert report.graphs[0].library == ["aten.mm.default"]
    assert report.fused_share == 0.5
    assert "y = torch.digamma(x.abs() + 1)" in str(report)
    assert "fused: abs, add" in str(report)
    assert str(report).splitlines()[0].endswith(", beside 1 library call (mm)")


def test_a_report_counts_in_plain_words():
    ours, report = compiled(lambda x: x + 1)
    ours(randn(2))
    assert str(report) == "inference graph: 1 of 1 op fused into 1 region\n  fused: add"


def test_a_model_with_a_report_can_be_pickled():
    ours, report = compiled(lambda x: x + 1)
    ours(randn(2))
    assert len(report.graphs) == 1
    assert pickle.loads(pickle.dumps(report)).graphs == []


def test_by_default_cpu_tensors_are_left_whole_to_torch():
    report = CompileReport()
    ours = torch.compile(lambda x: F.silu(x), backend="fusion", options={"report": report})
    torch.testing.assert_close(ours(x := torch.randn(4)), F.silu(x))
    assert [(op, reason) for op, reason, _ in report.left] == [
        ("aten.silu.default", "it is on cpu")
    ]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"mode": "max-autotune"}, "has no modes; got mode='max-autotune'"),
        ({"options": {"tile": 1}}, r"options are backend and report; got \['tile'\]"),
        ({"options": {"backend": "cuda"}}, "must be one of triton, interpreter, torch; got 'cuda'"),
        ({"options": {"report": True}}, "must be a fusion.CompileReport; got True"),
    ],
)
def test_bad_options_are_refused(keywords, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(lambda x: x + 1, backend="fusion", **keywords)(randn(2))


@needs_gpu
def test_cpu_scalars_and_copies_between_devices():
    def function(x, scale, table):
        return (x * scale.exp()).cpu() + table.sin(), x + table.cuda()

    report = assert_as_eager(function, randn(5), torch.tensor(0.5), torch.randn(5), fully=False)
    assert "aten.exp.default" not in [each.op for each in report.left]


@needs_gpu
def test_a_compiled_call_is_captured_in_a_cuda_graph():
    ours, _ = compiled(lambda x: F.dropout((x @ x).softmax(-1), 0.5))
    ours(x := randn(64, 64))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = ours(x)
    x.normal_(std=0.1)
    graph.replay()
    first = y.clone()
    graph.replay()
    assert not first.equal(y)
    torch.testing.assert_close(y, torch.where(y == 0, 0, 2 * (x @ x).softmax(-1)))
