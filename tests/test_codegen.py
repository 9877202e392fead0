"""The text of kernels."""

import re

import pytest
import torch

from benchmarks.workloads import norms
from frontend.pointwise.table import POINTWISE
from fusion.codegen.library import complete_source
from fusion.codegen.spellings import SPELLINGS
from tests.helpers import centre, meta, only_kernel, plan_of


def test_every_row_of_the_table_has_a_spelling():
    plain = {row.primitive or name for name, row in POINTWISE.items() if not row.composed}
    assert {"mul", "exp"} < plain <= SPELLINGS.keys()


def test_a_broadcast_kernel_reads_well():
    kernel = only_kernel(lambda fd, a, b: a - b, meta(64, 512), meta(512))
    source = re.sub(rf"\b{kernel.nest.named('x').tile}\b", "TILE", kernel.source)
    assert source[source.index("def fused") :].splitlines() == [
        "def fused_sub(in0, in1, out0, x_size, inverse0, shift0, size0):",
        "    x_start = tl.program_id(0) * TILE",
        "    x = x_start + tl.arange(0, TILE)",
        "    x_mask0 = x < x_size",
        "    t0 = tl.load(in0 + x, x_mask0, other=0)",
        "    q0 = quotient(x, 4, inverse0, shift0)",
        "    rest0 = x - q0 * size0",
        "    t1 = tl.load(in1 + rest0, x_mask0, other=0)",
        "    t2 = t0 - t1",
        "    tl.store(out0 + x, t2, x_mask0)",
    ]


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
