"""Declaring, promoting, executing and explaining, and the errors of each."""

import operator
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from fusion import (
    DataType,
    FusionDefinition,
    FusionError,
    TensorView,
    Val,
    compute_tensor_descriptor,
)
from python_tests.helpers import (
    DEVICE,
    KERNELS,
    assert_matches,
    check,
    define,
    each_back_end,
    random_tensor,
    run,
    tensor,
)

D = DataType


def test_inputs_count_in_order_of_definition_and_sizes_may_change():
    with FusionDefinition() as fd:
        x = fd.define_tensor(shape=[-1, -1], contiguity=[True, True])
        doubled = x * 2
        fd.define_tensor([3], dtype=D.Bool)  # unused
        scale = fd.define_scalar(D.Float)
        low, high = fd.define_vector(2)
        bias = fd.define_tensor(sizes=[1, 4], strides=[4, 1], dtype=torch.float32)
        fd.ops.neg(x)  # dead
        fd.add_output(doubled * scale + bias + (high - low))
    unused = tensor([0, 1, 0], torch.bool)
    for rows, columns, scale in [(2, 3, 0.5), (1, 9, 4), (0, 2, True), (5, 1, np.float32(2))]:
        x, bias = random_tensor((rows, columns), torch.float32), tensor([[1] * columns])
        (result,) = fd.execute(iter([x, unused, scale, [3, 10], bias]), backend=KERNELS)
        assert_matches(result, x * 2 * float(scale) + bias + 7)


def test_a_size_declared_free_stretches_if_it_is_one():
    a, b = tensor([[1, 2], [3, 4]]), tensor([[10, 20]])
    fd = define(lambda fd, a, b: a + b, [a, a])
    assert_matches(fd.execute([a, b], backend=KERNELS)[0], a + b)


def test_values_describe_themselves():
    with FusionDefinition() as fd:
        x = fd.from_pytorch(torch.empty(2, 3, dtype=torch.half, device="meta"))
        constant, scalar = fd.define_scalar(2), fd.define_scalar(value=None, dtype=D.Int32)
        assert (x.ndim, x.dtype(), x.size(0).dtype()) == (2, D.Half, D.Index)
        assert [v.dtype() for v in (constant, scalar, fd.define_scalar())] == [
            D.Int,
            D.Int32,
            D.Double,
        ]
        assert [v.is_tensor() for v in (x, constant, scalar)] == [True, False, False]
        assert [v.is_symbolic() for v in (x, constant, scalar)] == [True, False, True]
        assert isinstance(x, TensorView)
        assert isinstance(x, Val)
        assert len({x, x, scalar}) == 2
    assert str(D.Float) == "DataType.Float"


def test_compute_tensor_descriptor():
    described = compute_tensor_descriptor([2, 3, 1, 5, 4], [28, 4, 14, 0, 1])
    assert described == ([False, None, True, None, True], [4, 2, 3, 1, 0])
    assert compute_tensor_descriptor([2, 3, 4, 5], [60, 1, 15, 3]) == ([True] * 4, [3, 0, 2, 1])


# An operand is a vector [dtype], a 0-d tensor (dtype,), a scalar input or a Python number.
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([D.Half], [D.Half], D.Float),
        ([D.Half], [D.BFloat16], D.Float),
        ([D.UInt8], [D.Int8], D.Int16),
        ([D.Int], [D.Half], D.Float),
        ([D.Double], [D.ComplexFloat], D.ComplexDouble),
        ([D.Float], (D.Double,), D.Float),
        ([D.Int8], (D.Int,), D.Int8),
        ([D.Int32], (D.Double,), D.Double),
        ([D.Float], (D.ComplexDouble,), D.ComplexFloat),
        ((D.Float,), D.Double, D.Float),
        ([D.Int32], 2.5, D.Double),
        ([D.Bool], 2, D.Int),
        ([D.Bool], D.Int32, D.Int32),
        ([D.Int32], D.Float, D.Float),
        ([D.Int32], D.Half, D.Float),
        ([D.Int32], 1j, D.ComplexDouble),
        ([D.Float], 2.5, D.Float),
        ([D.Float], 1j, D.ComplexFloat),
        ([D.BFloat16], 1j, D.ComplexFloat),
        (D.Float, 2.5, D.Double),
        (D.Int32, D.Float, D.Float),
    ],
)
def test_promotion(a, b, expected):
    def declare(operand):
        if isinstance(operand, list | tuple):
            return fd.define_tensor([-1] * isinstance(operand, list), dtype=operand[0])
        return fd.define_scalar(operand) if isinstance(operand, D) else operand

    with FusionDefinition() as fd:
        a, b = declare(a), declare(b)
        assert (a * b).dtype() == (b * a).dtype() == expected


def test_where_keeps_half_and_makes_two_floats_double():
    with FusionDefinition() as fd:
        mask, x = fd.define_tensor([-1], dtype=D.Bool), fd.define_tensor([-1], dtype=D.Half)
        assert fd.ops.where(mask, x, 0.5).dtype() == D.Half
        assert fd.ops.where(mask, 1.0, 0.5).dtype() == D.Double


@pytest.mark.parametrize(
    "name",
    [
        *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
        *("and_", "or_", "xor", "lshift", "rshift", "eq", "ne", "lt", "le", "gt", "ge"),
    ],
)
def test_operators_mean_what_they_do_in_torch(name):
    apply = getattr(operator, name)
    x = tensor([-4, -1, 1, 2, 8], torch.float32 if name == "truediv" else torch.int32)
    x = x.abs() if name == "pow" else x
    expected = [apply(x, 2), apply(2, x), apply(2, x), apply(x, x)]
    check(
        lambda fd, x: [apply(x, 2), apply(2, x), apply(np.int8(2), x), apply(x, x)], [x], expected
    )


@each_back_end
def test_result_memory(backend):
    def build(fd, x):
        y = x + 1
        return x, y, y, x + 1, fd.ops.set(x), fd.ops.cast(x, D.Float), fd.ops.amax(x, 0)

    x = tensor([[1, 2]]).requires_grad_()
    same, *results = run(build, x, backend=backend)
    assert same is x
    assert results[0] is results[1]
    assert len({value.data_ptr() for value in (x, *results)}) == 6
    assert not any(result.requires_grad for result in results)


def test_results_follow_the_inputs_memory_order():
    x = random_tensor((2, 3, 4, 5), torch.float32).to(memory_format=torch.channels_last)
    bias = tensor([[[1]], [[2]], [[3]]])
    (result,) = run(lambda fd, x, bias: bias + x, x, bias)
    assert result.stride() == x.stride()
    assert_matches(result, bias + x)


def test_a_0d_cpu_tensor_mixes_with_the_others():
    x, scale = tensor([1, 2]), torch.tensor(0.1, dtype=torch.bfloat16)
    check(lambda fd, x, scale: [x * scale, scale + 1], [x, scale], [x * scale, scale.float() + 1])
    check(lambda fd, scale: scale + 1, [scale], [scale.float() + 1])


@pytest.mark.parametrize("device", [None, DEVICE, torch.device(DEVICE)])
def test_scalars_alone_give_0d_tensors_on_the_current_device(device):
    (result,) = run(lambda fd, a, b: a * b - 1, 3, 2.5, device=device)
    assert_matches(result, tensor(6.5, torch.float64))
    assert result.device.type == DEVICE


def test_threads_share_a_definition():
    fd = define(lambda fd, x, step: x - fd.ops.amax(x, 1, True) + step, [tensor([[0, 0]] * 2), 1])
    inputs = [[random_tensor((9, 40), torch.float32), step] for step in range(24)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda given: fd.execute(given, backend=KERNELS)[0], inputs))
    for (x, step), result in zip(inputs, results, strict=True):
        assert_matches(result, x - x.amax(1, True) + step)


def test_a_long_chain_needs_no_recursion():
    def build(fd, x):
        for step in range(2000):
            x = x ^ step if step % 2 else x + 1
        return x

    x = tensor([1, 2], torch.int32)
    assert_matches(run(build, x, backend="torch")[0], build(None, x))
    assert_matches(run(build, x)[0], build(None, x))
    _, *later = define(build, [x]).explain([x]).kernels
    assert len(later) <= 3
    assert all("steps" in kernel.why_cut for kernel in later)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fd: fd.define_tensor([1.5]), TypeError, "shape must be an int"),
        (lambda fd: fd.define_tensor([2**63]), TypeError, "int64"),
        (lambda fd: fd.define_tensor([-1], size=3), TypeError, "size"),
        (lambda fd: fd.define_tensor([-2]), FusionError, r"-1 .* got \[-2\]"),
        (lambda fd: fd.define_tensor([-1], [True, True]), FusionError, "contiguity"),
        (lambda fd: fd.define_tensor([2, 2], stride_order=[0]), FusionError, "one entry"),
        (lambda fd: fd.define_tensor([2, 2], stride_order=[0, 0]), FusionError, "permutation"),
        (lambda fd: fd.define_tensor([2, 2], [1]), FusionError, "strides"),
        (lambda fd: fd.define_tensor([2], [-1]), FusionError, "negative"),
        (lambda fd: fd.define_tensor([2], is_cpu=True), FusionError, "0-d"),
        (lambda fd: fd.define_tensor([2], dtype=D.Null), FusionError, "Null"),
        (lambda fd: fd.define_scalar("1"), TypeError, "number"),
        (lambda fd: fd.from_pytorch([1.0]), TypeError, "got list"),
        (lambda fd: fd.from_pytorch(torch.eye(2).to_sparse()), FusionError, "dense"),
        (lambda fd: fd.define_tensor([2]) + fd.define_tensor([3]), FusionError, r"\[2\] and \[3\]"),
        (lambda fd: fd.__enter__(), FusionError, "recorded once"),
    ],
)
def test_recording_errors(call, error, message):
    with pytest.raises(error, match=message), FusionDefinition() as fd:
        call(fd)


def test_a_block_that_raised_does_not_run():
    def record():
        with fd:
            fd.add_output(fd.define_scalar() + 1)
            raise KeyError

    fd = FusionDefinition()
    with pytest.raises(KeyError):
        record()
    with pytest.raises(NotImplementedError, match="without an error"):
        fd.execute([1.0])


def test_values_stay_within_their_definition_and_its_block():
    with FusionDefinition() as first:
        x = first.define_tensor([-1])
    with pytest.raises(FusionError, match=r"^neg: .* inside its `with` block"):
        first.ops.neg(x)
    with FusionDefinition() as second:
        for call in (second.ops.neg, second.ops.median, second.add_output):
            with pytest.raises(FusionError, match="another FusionDefinition"):
                call(x)
    for fd in (first, FusionDefinition()):
        with pytest.raises(NotImplementedError):
            fd.execute([])


@each_back_end
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x: [x, x], FusionError, "3 inputs; got 2"),
        (lambda x: [x, 1.0, 1], FusionError, "input 1 is declared a tensor"),
        (lambda x: [x, x, x], FusionError, "input 2 is declared a Int scalar; got a tensor"),
        (lambda x: [x, x, 1.5], FusionError, "input 2 .* got a float"),
        (lambda x: [x, x, 2**63], TypeError, "input 2.* int64"),
        (lambda x: [x, x, None], TypeError, "input 2.* NoneType"),
        (lambda x: [x, x[0], 1], FusionError, r"input 1 .* rank 2; got shape \[3\]"),
        (lambda x: [x, x.double(), 1], FusionError, "input 1 is declared Float.* torch.float64"),
        (lambda x: [x[:, :2], x, 1], FusionError, r"input 0 .* \[-1, 3\]; got \[4, 2\]"),
        (lambda x: [x, x[:2], 1], FusionError, r"^sub: .* \[4, 3\] and \[2, 3\]"),
        (lambda x: [x, x.to("meta"), 1], FusionError, "one device.* input 1 on meta"),
        (lambda x: [x, x.to_sparse(), 1], FusionError, "1 must be a dense tensor"),
        (lambda x: x, TypeError, "got one tensor"),
    ],
)
def test_execute_errors_come_before_any_write(change, error, message, backend):
    with FusionDefinition() as fd:
        a, b, step = fd.define_tensor([-1, 3]), fd.define_tensor([-1, -1]), fd.define_scalar(D.Int)
        fd.add_output(a + step, alias_input=a)
        fd.add_output(a - b)
    x = torch.zeros(4, 3, device=DEVICE)
    with pytest.raises(error, match=message):
        fd.execute(change(x), backend=backend)
    assert not x.any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out": [None]}, TypeError, r"out\[0\] must be a tensor"),
        ({"out": torch.ones(2)}, TypeError, "out must be a list"),
        ({"backend": ["torch"]}, ValueError, "backend"),
        ({"device": [0]}, TypeError, "device must be an int"),
        ({"device": "gpu"}, FusionError, "got 'gpu'"),
        ({"device": -1}, FusionError, "got -1"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=f"^execute: .*{message}"):
        run(lambda fd, x: -x, tensor([1, 2]), **options)


def test_one_back_end_never_stands_in_for_another(monkeypatch):
    x = torch.ones(2)
    with pytest.raises(ValueError, match="got 'eager'"):
        run(lambda fd, x: -x, x, backend="eager")
    monkeypatch.setenv("FUSION_BACKEND", "triton")
    fd = define(lambda fd, x: -x, [x])
    with pytest.raises(FusionError, match='"triton" takes tensors on cuda; got cpu'):
        fd.execute([x])
    assert fd.execute([x], backend="interpreter")[0].tolist() == [-1, -1]


def test_explain_needs_no_data():
    x = torch.empty(8192, 4096, device="meta")
    fd = define(lambda fd, x: x - fd.ops.amax(x), [x])
    plan = fd.explain([x], target="b200")
    assert (len(plan.kernels), plan.library_calls) == (3, [])
    assert plan.bytes_moved == pytest.approx(3 * x.nbytes, rel=1e-3)
    for part in ("b200", "1.50x the least possible (268 MB)", "ops       sub", "cut       merges"):
        assert part in str(plan)
    with pytest.raises(ValueError, match="got 'v100'"):
        fd.explain([x], target="v100")


def python(*arguments):
    root = Path(__file__).parent.parent
    return subprocess.check_output([sys.executable, *arguments], cwd=root, text=True)


def test_the_torch_back_end_and_explain_need_neither_triton_nor_cuda():
    script = """
import sys, torch
sys.modules.update(triton=None, cuda=None)
from fusion import FusionDefinition
with FusionDefinition() as fd:
    fd.add_output(fd.ops.median(fd.define_tensor([-1])))
x = torch.tensor([3.0, 1.0, 2.0])
print(fd.execute([x])[0].item(), len(fd.explain([x]).kernels))
"""
    assert python("-c", script) == "2.0 1\n"


@pytest.mark.parametrize(
    "name", ["robust_normalisation", "temporal_median", "median_filter", "expert_routing"]
)
def test_examples_are_one_kernel_and_check_themselves(name, capsys):
    runpy.run_module(f"examples.{name}", run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.startswith("1 kernel for")
    assert printed.endswith("The result matches torch.\n")


def test_quick_start():
    printed = python("-m", "examples.quick_start")
    assert "def fused_sub_median(" in printed
    assert printed.endswith(f"The {KERNELS} back end matches torch.\n")
