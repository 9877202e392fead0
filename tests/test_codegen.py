"""The text of kernels."""

import ast
import builtins
import re

import pytest
import torch

from benchmarks.workloads import TARGETS, norms
from frontend.pointwise.table import POINTWISE
from fusion.codegen.library import complete_source, global_names
from fusion.codegen.spellings import SPELLINGS
from tests.helpers import centre, meta, only_kernel, plan, plan_of


def test_every_row_of_the_table_has_a_spelling():
    plain = {row.primitive or name for name, row in POINTWISE.items() if not row.composed}
    assert {"mul", "exp"} < plain <= SPELLINGS.keys()


def test_a_broadcast_kernel_reads_well():
    kernel = only_kernel(lambda fd, a, b: a - b, meta(64, 512), meta(512))
    source = re.sub(rf"\b{kernel.nest.named('x').tile}\b", "TILE", kernel.source)
    assert source[source.index("def ") :].split("\n\n")[0].splitlines() == [
        "def fused_sub(in0_ptr, in1_ptr, out0_ptr, x_size, inverse0, shift0, size0):",
        "    x_start = tl.program_id(0) * TILE",
        "    x = x_start + tl.arange(0, TILE)",
        "    x_mask = x < x_size",
        "    in0 = tl.load(in0_ptr + x, mask=x_mask, other=0)",
        "    whole = quotient(x, 4, inverse0, shift0)",
        "    rest = x - whole * size0",
        "    in1 = tl.load(in1_ptr + rest, mask=x_mask, other=0)",
        "    sub = in0 - in1",
        "    tl.store(out0_ptr + x, sub, mask=x_mask)",
    ]


def names_in(planned):
    return [kernel.code.name for kernel in planned.kernels]


def test_a_kernel_is_named_for_its_folds_and_heavy_maths():
    def build(fd, x):
        cheap = abs(-(fd.ops.cast(x, torch.float32) + 1) * 3) - 2
        return fd.ops.sum(fd.ops.erf(cheap), 1)

    assert names_in(plan(build, meta(4096, 256, dtype=torch.half))) == ["fused_add_neg_erf_sum"]


def test_the_stages_of_a_split_have_names_of_their_own():
    long = meta(2**24)
    assert names_in(plan(lambda fd, x: fd.ops.sum(x), long)) == ["fused_sum_partial", "fused_sum"]
    scan = names_in(plan(lambda fd, x: fd.ops.cumsum(x, 0), long))
    assert scan == ["fused_cumsum_partial", "fused_cumsum", "fused_cumsum_finish"]


def test_equal_work_on_other_inputs_and_on_temporaries_is_one_kernel():
    def build(fd, x, y):
        for _ in range(3):
            x = fd.ops.tanh(fd.ops.matmul(fd.ops.tanh(x), y))
            x = fd.ops.matmul(x, y)
        return x

    kernels = plan(build, meta(512, 512), meta(512, 512)).kernels
    assert len(kernels) == 6
    assert len({kernel.code for kernel in kernels}) == 1


@pytest.mark.parametrize(
    ("dtype", "number", "text"),
    [
        (torch.float32, 1e-5, "in0 * 1e-05"),
        (torch.int32, -3, "in0 * -3"),
        (torch.float32, -0.0, "in0 * (tl.full([], 0.0, tl.float32) * -1.0)"),
        (torch.float32, 2.0**-140, f"in0 * tl.full([], {2.0**-140}, tl.float32)"),
        (torch.float64, 0.1, "in0 * tl.full([], 0.1, tl.float64)"),
    ],
)
def test_a_constant_goes_bare_only_where_triton_keeps_its_value(dtype, number, text):
    assert f"mul = {text}\n" in only_kernel(lambda fd, x: x * number, meta(64, dtype=dtype)).source


def test_no_value_hides_a_function_or_a_parameter():
    def clashing(fd, x):
        return fd.ops.sigmoid(fd.ops.round(abs(x)) ** x) // x

    assert {"sigmoid", "floor_divide", "tl"} < global_names()
    for planned in [plan(clashing, meta(64)), *map(plan_of, TARGETS[::4])]:
        for kernel in planned.kernels:
            function = ast.parse(kernel.source).body[3]
            assert function.name == kernel.code.name
            names = (x for x in ast.walk(function) if isinstance(x, ast.Name))
            assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            parameters = {parameter.name for parameter in kernel.code.parameters}
            assert assigned.isdisjoint({*global_names(), *vars(builtins), *parameters})


def test_only_called_device_functions_are_copied():
    source = complete_source("tl.minimum(floored_rest(a, b))")
    assert "def nonzero(" in source
    assert "def minimum(" not in source


def test_new_batch_sizes_reuse_the_code():
    codes = {only_kernel(centre, *[meta(rows, 768)] * 2).code for rows in (7, 100, 768, 4096)}
    assert len(codes) == 1


@pytest.mark.parametrize("make", [norms.softmax, norms.layer_norm, norms.layer_norm_backward])
def test_a_norm_reuses_its_code_for_other_large_batches(make):
    plans = [plan_of(make((rows, 1024), torch.bfloat16)) for rows in (40000, 50001, 65536)]
    assert len({planned.kernels[0].code for planned in plans}) == 1


def test_a_new_k_reuses_the_code():
    x = meta(4096, 1000)
    kernels = [only_kernel(lambda fd, x, k=k: fd.ops.kthvalue(x, k), x) for k in (3, 500, 777)]
    assert len({kernel.code for kernel in kernels}) == 1


def test_offsets_widen_only_when_they_must():
    def is_wide(x):
        return "tl.int64" in only_kernel(lambda fd, x: ~x, x).source

    memory = meta(2**31 + 8, dtype=torch.uint8)
    assert [is_wide(x) for x in (memory[: 2**30], memory, memory[:: 2**30])] == [False, True, True]
