"""`fd.as_function()` within torch's autograd: outputs, writes in place, saved tensors, errors."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from frontend.errors import FusionError
from fusion import DataType, FusionDefinition, autograd
from python_tests.helpers import (
    DEVICE,
    KERNELS,
    LAYOUTS,
    define,
    each_back_end,
    laid_out,
    needs_gpu,
)


def normal(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def function(build, *inputs, backend=KERNELS):
    return define(build, inputs).as_function(backend=backend)


def grad(outputs, *inputs, **options):
    return torch.autograd.grad(sum(y.sum() for y in outputs), inputs, **options)


def saved_by(call):
    tensors = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: tensors.append(x) or x, lambda x: x):
        call()
    return tensors


def product(fd, a, b):
    return fd.ops.sin(a) * b


def dropout(fd, x):
    return fd.ops.where(fd.ops.rand_like(x) < 0.5, x * 2, 0)


def test_without_a_gradient_to_take_it_only_executes(monkeypatch):
    monkeypatch.setattr(autograd, "differentiate", None)
    a, b = normal(3), normal(3)
    f = function(product, a, b)
    with torch.no_grad():
        results = f(a, b)
    for found in (results, f(a.detach(), b.detach())):
        assert type(found) is tuple
        assert not found[0].requires_grad
        assert_close(found[0], a.sin() * b)


@each_back_end
def test_sizes_and_the_inputs_that_need_gradients_may_change(backend):
    f = function(product, normal(2, 3), normal(2, 3), backend=backend)
    for a, b in [(normal(4, 5), normal(4, 5)), (normal(4, 1), normal(1, 5))]:
        assert_close(grad(f(a, b), a, b), grad([a.sin() * b], a, b))
        assert_close(grad(f(a.detach(), b), b), grad([a.sin() * b], b))


def test_a_warm_call_and_an_equal_definition_derive_nothing(monkeypatch):
    a, b = normal(3), normal(3)
    f = function(product, a, b)
    first = grad(f(a, b), a)
    monkeypatch.setattr(autograd, "differentiate", None)
    for each in (f, function(product, a, b)):
        assert_close(grad(each(a, b), a), first)


def test_an_equal_definition_keeps_the_history_of_a_write():
    def build(fd, x):
        fd.add_output(x * 3, alias_input=x)
        return ()

    start = normal(3)
    for _ in range(2):
        function(build, start)(x := start * 1)
        assert grad([x], start)[0].tolist() == [3, 3, 3]


def test_equal_graphs_keep_their_own_options_for_gradients():
    table, at = normal(3, 2), torch.tensor([0, 1, 1, 2], device=DEVICE)
    for padding in (lambda n: None, lambda n: 1, lambda n: n, lambda n: n - 1):
        f = function(
            lambda fd, at, x, n, p=padding: fd.ops.embedding_fwd(at, x, p(n)), at, table, 0
        )
        expected = grad([F.embedding(at, table, padding(1))], table)
        assert_close(grad(f(at, table, 1), table), expected)


def test_an_output_may_get_a_sparse_gradient():
    a, b, at = normal(3, 2), normal(3, 2), torch.tensor([1, 1], device=DEVICE)
    (table,) = function(product, a, b)(a, b)
    found = grad([F.embedding(at, table, sparse=True)], a, b)
    assert_close(found, grad([(a.sin() * b)[at]], a, b))


def test_scalars_scale_and_shape():
    def build(fd, x, scale, k):
        return fd.ops.topk(x * scale, fd.ops.clamp(k, 1, 5)).values

    x = normal(2, 6)
    f = function(build, x, 1.0, 1)
    for scale, k in [(2.0, 2), (-3.0, 2), (2.0, 4)]:
        assert_close(grad(f(x, scale, k), x), grad([(x * scale).topk(k).values], x))


def test_a_cpu_scalar_gets_its_gradient_on_the_cpu():
    x, scale = normal(5), torch.tensor(2.0, requires_grad=True)
    found = grad(function(product, x, scale)(x, scale), x, scale)
    assert_close(found, grad([x.sin() * scale], x, scale))


def test_outputs_of_every_kind():
    def build(fd, x, other):
        y = fd.ops.exp(x)
        return y, y, x, fd.ops.permute(x, [1, 0]), x > 0, fd.ops.argmax(x, 1), other * 2

    x, other = normal(2, 3), normal(3).detach()
    y, again, same, turned, *constant = function(build, x, other)(x, other)
    assert again is y
    assert same is x
    assert not any(each.requires_grad for each in constant)
    turned.mul_(3)  # which must leave x alone
    assert_close(grad([y, again, same, turned], x)[0], 2 * x.exp() + 4)


def test_an_unused_output_costs_nothing_and_spreads_no_nan():
    x, other = torch.zeros(3, device=DEVICE, requires_grad=True), normal(3)
    f = function(lambda fd, x, other: (x * 3, fd.ops.sqrt(x) * other), x, other)
    found = grad(f(x, other)[:1], x, other, allow_unused=True)
    assert found[0].tolist() == [3, 3, 3]
    assert found[1] is None


def test_gradients_of_a_sum_do_not_share_memory():
    a, b = normal(6), normal(2, 3)
    (y,) = function(lambda fd, a, b: fd.ops.reshape(a, [2, 3]) + b, a, b)(a, b)
    y.backward(seed := torch.ones_like(y))
    assert len({x.data_ptr() for x in (a.grad, b.grad, seed)}) == 3


def test_gradients_arrive_in_any_layout():
    x = torch.randn(4, 6, dtype=torch.complex64, device=DEVICE, requires_grad=True)
    (y,) = function(lambda fd, x: x * x, x)(x)
    seed = torch.randn_like(y)
    unusual = [seed[:1].expand(4, 6), seed.conj()]
    for each in [*(laid_out(seed, layout) for layout in LAYOUTS), *unusual]:
        assert_close(torch.autograd.grad(y, x, each, retain_graph=True)[0], 2 * x.conj() * each)


def test_a_gradient_of_zeros_may_have_no_memory():
    a, b = normal(3), normal(3)
    assert grad([function(product, a, b)(a, b)[0].sgn()], a)[0].tolist() == [0, 0, 0]


def test_a_result_of_torch_can_be_written():
    x, w = normal(2, 3, 4), normal(5, 4)
    (y,) = function(lambda fd, x, w: fd.ops.linear(x, w), x, w)(x, w)
    assert_close(grad([y.relu_()], x, w), grad([F.linear(x, w).relu()], x, w))


def in_place(fd, other, x):
    fd.add_output(new := x * x * other, alias_input=x)
    return new, x + 1


@each_back_end
@pytest.mark.parametrize("is_view", [False, True])
def test_the_backward_pass_sees_the_value_before_a_write(backend, is_view):
    start, other = normal(2, 3), normal(3)
    whole, expected = start * 1, start * 1
    x = whole[1] if is_view else whole
    new, after = function(in_place, other, x, backend=backend)(other, x)
    assert new is x
    old = start[1] if is_view else start
    expected[1 if is_view else ...] = old * old * other
    assert_close(whole, expected)
    assert_close(grad([whole, after], start, other), grad([expected, old], start, other))


def test_a_saved_input_is_kept_from_a_write_into_its_memory():
    start = normal(3)
    x = start * 1
    new, _ = function(in_place, x, x)(x.detach(), x)
    assert_close(grad([new], start)[0], 2 * start**2)


def test_a_returned_input_is_kept_from_a_write_into_its_memory():
    def build(fd, other, x):
        fd.add_output(x * 3, alias_input=x)
        return other

    start = normal(3)
    x = start * 1
    (old,) = function(build, x, x)(x, x)
    assert torch.equal(old, start)
    assert grad([old, x], start)[0].tolist() == [4, 4, 4]


def test_a_write_gives_a_tensor_a_history_or_ends_it():
    def build(fd, x, buffer, cleared):
        fd.add_output(x * 2, alias_input=buffer)
        fd.add_output(fd.ops.full([3], 0.0, DataType.Float), alias_input=cleared)
        return ()

    x = normal(3)
    inputs = x, torch.ones(3, dtype=torch.float64, device=DEVICE), x * 5
    assert function(build, *inputs)(*inputs) == ()
    assert grad(inputs[1:], x)[0].tolist() == [2, 2, 2]


def test_a_leaf_is_not_written():
    other, x = normal(3), normal(3)
    before = x.detach().clone()
    with pytest.raises(FusionError, match="input 1 is written in place, so it must not be a leaf"):
        function(in_place, other, x)(other, x)
    assert torch.equal(x, before)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_keeps_its_statistics_out_of_the_graph(training):
    inputs = normal(4, 3, 5), normal(3), normal(3)
    ours, theirs = ([torch.full([3], x, device=DEVICE) for x in (0.0, 2.0)] for _ in range(2))
    f = function(lambda fd, *xs: fd.ops.batch_norm(*xs, 0.1, 1e-5, training).output, *inputs, *ours)
    for _ in range(2):
        pair = f(*inputs, *ours)[0], F.batch_norm(inputs[0], *theirs, *inputs[1:], training)
        assert_close(*(grad([y.sin()], *inputs) for y in pair))
    assert_close(ours, theirs)
    assert not any(x.requires_grad for x in ours)


def test_changing_a_saved_tensor_is_noticed():
    x = normal(3) * 1
    (y,) = function(product, x, x)(x, x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_graph_is_freed_unless_retained():
    a, b = normal(3), normal(3)
    outputs = function(product, a, b)(a, b)
    assert_close(grad(outputs, a, retain_graph=True), grad(outputs, a))
    with pytest.raises(RuntimeError, match="a second time"):
        grad(outputs, a)


@pytest.mark.parametrize("runs_backward", [False, True])
def test_no_tensor_outlives_the_results(runs_backward):
    x = normal(4, 8)
    f = function(lambda fd, x: (fd.ops.softmax(x, 1), fd.ops.layer_norm(x, [8])), x)
    grad(f(x), x)  # planning may leave cycles, and so may the interpreter's first run
    gc.disable()
    try:
        outputs = f(given := x * 1)
        alive = [weakref.ref(each) for each in (given, *outputs, *outputs[0].grad_fn.saved_tensors)]
        if runs_backward:
            grad(outputs, x, retain_graph=True)
        del given, outputs
        assert [each() for each in alive] == [None] * len(alive)
    finally:
        gc.enable()


@each_back_end
def test_a_random_mask_is_drawn_again_and_not_saved(backend):
    x = normal(200)
    f = function(dropout, x, backend=backend)
    torch.manual_seed(1)
    (first,), (second,) = f(x), f(x)
    assert not torch.equal(first, second)
    for y in (first, second):
        assert torch.equal(grad([y], x)[0], 2.0 * (y != 0))
    assert saved_by(lambda: f(x)) == []
    torch.manual_seed(1)
    assert torch.equal(f(x.detach())[0], first)


def test_a_captured_seed_is_saved_as_a_tensor(monkeypatch):
    monkeypatch.setattr(autograd, "is_capturing", lambda device: True)
    x = normal(200)
    f = function(dropout, x)
    (y,), _ = f(x), f(x)
    assert torch.equal(grad([y], x)[0], 2.0 * (y != 0))
    assert [each.dtype for each in saved_by(lambda: f(x))] == [torch.int64]


@needs_gpu
def test_each_replay_of_a_cuda_graph_draws_one_mask_for_both_passes():
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        x = normal(1000)
        f = function(dropout, x)
        grad(f(x), x)
    with torch.cuda.graph(graph, stream=stream):
        (y,) = f(x)
        (found,) = grad([y], x)
    masks = []
    for _ in range(2):
        graph.replay()
        masks.append(y != 0)
        assert torch.equal(found, 2.0 * masks[-1])
    assert not torch.equal(*masks)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(use_reentrant):
    x = normal(4, 8)
    f = function(lambda fd, x: fd.ops.rms_norm(dropout(fd, x), [8], eps=0.1), x)
    torch.manual_seed(1)
    checkpoint(f, x, use_reentrant=use_reentrant)[0].sum().backward()
    torch.manual_seed(1)
    assert torch.equal(x.grad, *grad(f(x), x))


def test_torch_compile_leaves_a_call_alone():
    a, b, graphs = normal(3), normal(3), []
    f = function(product, a, b)
    compiled = torch.compile(lambda: f(a, b)[0].exp(), backend=lambda x, _: graphs.append(x) or x)
    assert_close(grad([compiled()], a, b), grad([(a.sin() * b).exp()], a, b))
    assert len(graphs) == 1


def test_second_and_forward_derivatives_are_refused():
    a, b = normal(3), normal(3)
    f = function(product, a, b)
    with pytest.raises(FusionError, match=r"no second derivative.*create_graph=True"):
        grad(f(a, b), a, create_graph=True)
    with forward_ad.dual_level(), pytest.raises(FusionError, match="input 1 is dual"):
        f(a.detach(), forward_ad.make_dual(b.detach(), a.detach()))


def test_an_op_without_a_rule_is_named_with_its_line():
    def backward(fd, q):
        output, logsumexp, *state = fd.ops.sdpfa_fwd(q, q, q)
        return fd.ops.sdpfa_bwd(q, q, q, q, output, logsumexp, None, None, *state, None)

    def masked_dropout(fd, q):
        return fd.ops.sdpfa_fwd(q, q, q, bias=q, dropout_p=0.1).output

    q = normal(1, 1, 8, 8)
    for build, op in [(backward, "sdpfa_bwd"), (masked_dropout, "sdpfa_fwd")]:
        with pytest.raises(FusionError, match=rf"cannot differentiate {op}, .*\n  File.*ops\.{op}"):
            function(build, q)(q)


def test_calls_are_checked_as_in_execute():
    a, b = normal(3), normal(3)
    f = function(product, a, b)
    with pytest.raises(FusionError, match="has 2 inputs; got 1"):
        f(a)
    with pytest.raises(FusionError, match=r"^mul: sizes must be equal.*\n  File"):
        f(a, normal(4))
    with pytest.raises(ValueError, match="backend"):
        function(product, a, b, backend="eager")
    with pytest.raises(NotImplementedError, match="no definition"):
        FusionDefinition().as_function()


def test_the_transforms_of_torch_func_are_refused():
    x = torch.ones(3, device=DEVICE)
    f = define(lambda fd, x: fd.ops.sum(x * x), [x]).as_function(backend=KERNELS)
    with pytest.raises(FusionError, match=r"transforms of torch\.func"):
        torch.func.grad(lambda x: f(x)[0])(x)


@pytest.mark.parametrize("op", ["sum", "prod", "mean", "std", "median"])
def test_a_reduction_over_nothing_has_an_empty_gradient(op):
    def build(fd, x, w):
        return getattr(fd.ops, op)(x) if op == "median" else getattr(fd.ops, op)(x * w, 0)

    x, w = (torch.ones(shape, device=DEVICE, requires_grad=True) for shape in [(0, 5), (5,)])
    (result,) = define(build, [x, w]).as_function(backend=KERNELS)(x, w)
    result.sum().backward()
    assert x.grad.shape == (0, 5)
    assert op == "median" or torch.equal(w.grad, torch.zeros_like(w))
