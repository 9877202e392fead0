"""Kernels compile for a GPU that is not there, to wide loads and without spills."""

import gc
import os
import re
import time

import pytest
import torch
from torch import bfloat16, complex64, complex128, float32, int32

from benchmarks.workloads import TABLES, TARGETS
from fusion.runtime.compiler import compile_kernels
from python_tests.helpers import ALL, FLOAT8, REAL, define, name_of
from python_tests.op_table import POINTWISE
from tests.helpers import centre, meta, only_kernel, plan, plan_of


def load_widths(ptx):
    """The bytes that each global load moves."""
    loads = re.findall(r"ld\.global\S*?(?:\.v(\d))?\.b(\d+)", ptx)
    return {int(count or 1) * int(bits) // 8 for count, bits in loads}


def narrow_widths(kernel):
    """Of the loads that take single elements: the ends of peeled rows, and one value a row."""
    body, is_peeled = kernel.body, bool(kernel.nest.peeled)
    per_row = [x for x in body.loads if body.reduced and {*body.reduced}.isdisjoint(x.offset.axes)]
    return {load.buffer.dtype.itemsize for load in (body.loads if is_peeled else per_row)}


@pytest.mark.parametrize(
    "workload", [w for w in TARGETS if w.group != "order"], ids=lambda workload: workload.title
)
def test_benchmark_kernels_load_16_bytes_and_do_not_spill(workload):
    kernels = plan_of(workload).kernels
    compiled = [kernel.compile() for kernel in kernels]
    assert ".target sm_90" in compiled[0].ptx
    assert load_widths(compiled[0].ptx) - narrow_widths(kernels[0]) == {16}
    assert all(0 < each.registers <= 255 for each in compiled)
    assert [each.spill_bytes for each in compiled] == [0] * len(compiled)


@pytest.mark.parametrize(
    "workload", [w for w in TARGETS if w.group == "order"], ids=lambda workload: workload.title
)
def test_benchmark_selections_load_aligned_rows_16_bytes_at_once(workload):
    kernels = plan_of(workload).kernels
    assert all(each.cubin for each in compile_kernels([kernel.code for kernel in kernels], 90))
    widths = load_widths(max(kernels, key=lambda kernel: kernel.bytes_moved).compile().ptx)
    assert (16 in widths) == (workload.shape[-1] % 8 == 0 and "dim=0" not in workload.name)


@pytest.mark.parametrize("dtype", [torch.bool, bfloat16, complex64, complex128], ids=name_of)
def test_an_odd_length_still_loads_16_bytes(dtype):
    x = meta(1001, 1001, dtype=dtype)
    assert 16 in load_widths(only_kernel(lambda fd, a, b: a * b, x, x).compile().ptx)


def test_long_odd_rows_are_peeled_to_16_byte_loads():
    kernel = only_kernel(lambda fd, x: fd.ops.aminmax(x, 1), meta(9000, 5001, dtype=bfloat16))
    assert load_widths(kernel.compile().ptx) == {2, 16}


def test_a_misaligned_tensor_is_not_loaded_in_vectors():
    assert load_widths(only_kernel(lambda fd, x: -x, meta(4097)[1:]).compile().ptx) == {4}


def test_several_stores_wider_than_the_load_compile():
    def build(fd, x):
        return x // 3, fd.ops.fmod(x, 3), x % 3

    assert only_kernel(build, meta(4096, dtype=bfloat16)).compile().shared_bytes == 0


def test_short_runs_claim_no_alignment():
    a, b = meta(64, 64, dtype=complex128), meta(64, 65)[:, :64].T
    assert (
        "ld.global.v4.b32" not in only_kernel(lambda fd, a, b: (a + b, a - b), a, b).compile().ptx
    )


def test_triton_appends_the_two_parameters_that_the_launcher_fills():
    kernel = only_kernel(centre, *[meta(64, 1000)] * 2)
    declared = re.findall(r"^\s*\.param ", kernel.compile().ptx, re.MULTILINE)
    assert len(declared) == len(kernel.code.parameters) + 2


def test_float32_arithmetic_is_ieee():
    ptx = only_kernel(lambda fd, x: fd.ops.floor(x * x - x) / x, meta(4096)).compile().ptx
    assert "div.rn.f32" in ptx
    assert not re.search(r"\bfma\.|\.ftz|\.approx", ptx)


@pytest.mark.parametrize("dtype", ALL, ids=name_of)
def test_every_pointwise_op_and_cast_compiles(dtype):
    """The interpreter accepts text that the compiler does not."""

    def build(fd, vector, single):
        results = [fd.ops.cast(vector, target) for target in ALL]
        for op in POINTWISE:
            if dtype in op.dtypes:
                pairs = [(vector, single), (single, vector)][: op.arity]
                results += [getattr(fd.ops, op.name)(*pair[: op.arity]) for pair in pairs]
        return results

    kernels = plan(build, meta(64, dtype=dtype), meta(dtype=dtype)).kernels
    assert all(each.cubin for each in compile_kernels([kernel.code for kernel in kernels], 90))


@pytest.mark.parametrize("dtype", REAL, ids=name_of)
def test_every_fold_compiles(dtype):
    def build(fd, x):
        return *fd.ops.median(x, 1), *fd.ops.aminmax(x, 1), fd.ops.sum(x, 1)

    for shape in [(9, 5), (9, 50), (9, 300)]:
        assert only_kernel(build, meta(*shape, dtype=dtype)).compile().cubin


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2**31 + 5,), int32), ((900, 40001), bfloat16), ((40001, 24), torch.float64)],
    ids=str,
)
def test_selections_from_long_rows_compile(shape, dtype):
    def build(fd, x):
        dim = shape.index(max(shape))
        return *fd.ops.median(x, dim), *fd.ops.topk(x, 40, dim)

    codes = [kernel.code for kernel in plan(build, meta(*shape, dtype=dtype)).kernels]
    assert all(compiled.cubin for compiled in compile_kernels(codes, 90))


@pytest.mark.parametrize("dtype", [torch.int8, torch.half, float32, torch.int64], ids=name_of)
def test_sorts_and_networks_compile_to_wide_loads(dtype):
    def build(fd, x):
        return *fd.ops.topk(x, 3), fd.ops.quantile(x, 0.3, 1)

    for width in (16, 96):
        for kernel in plan(build, meta(100_000, width, dtype=dtype)).kernels:
            assert 16 in load_widths(kernel.compile().ptx)


@pytest.mark.usefixtures("empty_caches")
def test_compiles_side_by_side_survive_a_collection_that_switches_threads(monkeypatch):
    """JAX and hypothesis both run Python code at each collection."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(4))
    kernels = plan(lambda fd, x: fd.ops.median(x, 1), meta(7, 77777, dtype=torch.int16)).kernels
    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(1e-4))
    gc.set_threshold(50, 10**6, 10**6)
    try:
        assert all(each.cubin for each in compile_kernels([k.code for k in kernels], 90))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert gc.isenabled()


def test_a_median_and_a_topk_of_expanded_rows_compile():
    x = meta(1, 11).expand(3, 11)
    assert only_kernel(lambda fd, x: [*fd.ops.median(x, 1), *fd.ops.topk(x, 3)], x).compile().cubin


@pytest.mark.parametrize(("target", "architecture"), [("a100", "sm_80"), ("b200", "sm_100")])
def test_other_cards(target, architecture):
    inputs = [meta(64, 1024, dtype=float32)] * 2
    (kernel,) = define(centre, inputs).explain(inputs, target).kernels
    assert f".target {architecture}" in kernel.compile().ptx


@pytest.mark.parametrize("width", [3072, 5120, 8192])
def test_rows_loaded_ahead_fit_the_shared_memory_of_every_card(width):
    def build(fd, x, scale, shift):
        z = x * scale + shift
        return fd.ops.sum(z, [0, 1]), fd.ops.sum(z, 2)

    inputs = meta(16, 1024, width, dtype=bfloat16), meta(16, 1, width), meta(16, 1, width)
    kernels = plan(build, *inputs).kernels
    assert kernels[0].body.crossed
    assert kernels[0].compile().shared_bytes <= 99 * 1024


@pytest.mark.parametrize("workload", TABLES["layers"], ids=lambda workload: workload.title)
def test_layers_load_16_bytes_and_do_not_spill(workload):
    compiled = plan_of(workload).kernels[0].compile()
    assert 16 in load_widths(compiled.ptx)
    assert compiled.spill_bytes == 0


@pytest.mark.parametrize("shape", [(4096, 1024), (4096, 1001)])
def test_neighbours_share_one_run_of_philox(shape):
    def build(fd, x):
        keeps = fd.ops.rand_like(x) > 0.1
        return fd.ops.where(keeps, x, 0), keeps

    kernel = only_kernel(build, meta(*shape, dtype=bfloat16))
    elements = kernel.nest.loops[-1].tile // (32 * kernel.nest.warps)
    assert (
        0
        < len(re.findall(r"mul\.(?:wide|lo|hi)\.[su](?:32|64)", kernel.compile().ptx))
        <= 6 * elements
    )


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int16, bfloat16, *FLOAT8, complex128], ids=name_of
)
def test_indexing_compiles_with_its_assertion(dtype):
    def build(fd, x, at, rows):
        taken = fd.ops.gather(x, at, 1)
        return fd.ops.scatter(x, at, taken, 1), fd.ops.index_put_accumulate(x, rows, taken)

    inputs = meta(64, 48, dtype=dtype), meta(64, 48, dtype=torch.int64), meta(64, dtype=int32)
    compiled = [each.compile() for each in define(build, inputs).explain(inputs, "a100").kernels]
    assert any("__assertfail" in each.ptx for each in compiled)


@pytest.mark.parametrize("shape", [(666, 8), (64, 64)])
def test_a_scan_of_broadcasts_alone_compiles(shape):
    def build(fd, column, strided, row):
        total = (strided + column + row) * 3
        return fd.ops.cumsum(total, 0), total

    rows, columns = shape
    inputs = meta(rows, 1), meta(1, 2 * columns, dtype=int32)[:, ::2], meta(1, columns)
    assert only_kernel(build, *inputs).compile().cubin


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64], ids=str)
def test_no_negation_reaches_ptxas_beside_a_maximum_of_ints(dtype):
    """`test_hard_cases.py` runs such kernels, which ptxas 12 gets wrong."""

    def build(fd, x, y):
        return fd.ops.amax(-x, 1), fd.ops.maximum(fd.ops.maximum(x * -1, y), x - y)

    (kernel,) = plan(build, *[meta(64, 1024, dtype=dtype)] * 2).kernels
    ptx = kernel.compile().ptx
    assert re.search(r"max\.s\d", ptx)
    assert not re.search(r"neg\.s|sub\.s\d+\s+%\w+, 0,|mul\.lo\.s.*, -1;", ptx)
