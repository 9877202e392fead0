"""Threads, memory, odd tensors and logging, with or without a GPU."""

import gc
import logging
import sys
import threading
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._subclasses import FakeTensorMode

from fusion import FusionDefinition, FusionError
from fusion.runtime import executor
from python_tests.helpers import (
    DEVICE,
    KERNELS,
    assert_matches,
    define,
    each_back_end,
    random_tensor,
    run,
)


def in_eight_threads(work):
    """They start together, and switch as often as Python lets them."""
    start, interval = threading.Barrier(8, timeout=60), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda thread: (start.wait(), work(thread))[1], range(8)))
    finally:
        sys.setswitchinterval(interval)


class Centred(FusionDefinition):
    """The first call records it."""

    def definition(self):
        x, step = self.define_tensor([-1, -1], dtype=torch.int32), self.define_scalar(torch.int32)
        self.add_output(x - self.ops.amax(x, 1, True) + step)
        self.add_output(self.ops.amin(x, 0))


def test_eight_threads_make_the_first_calls_of_one_definition(empty_caches):
    fd, calls = Centred(), 500 if DEVICE == "cuda" else 3
    inputs = [random_tensor((9 + thread % 2, 40 + thread % 3), torch.int32) for thread in range(8)]

    def work(thread):
        return [fd.execute([inputs[thread], step], backend=KERNELS) for step in range(calls)]

    for x, results in zip(inputs, in_eight_threads(work), strict=True):
        for step, (centred, least) in enumerate(results):
            assert torch.equal(centred, x - x.amax(1, True) + step)
            assert torch.equal(least, x.amin(0))
    assert gc.isenabled()


@each_back_end
def test_no_tensor_is_kept_alive(backend):
    def build(fd, x, w):
        fd.add_output(x + 1, alias_input=x)
        return fd.ops.sum(fd.ops.linear(x, w), 0), fd.ops.permute(w, [1, 0])

    gc.disable()  # a cycle would hold a large tensor for too long
    try:
        inputs = [random_tensor((4, 4), torch.float32) for _ in range(2)]
        fd = define(build, inputs)
        results = fd.execute(inputs, backend=backend, save_repro_inputs=True)
        results += fd.execute(inputs, backend=backend)
        fd.explain(inputs)
        references = [weakref.ref(x) for x in inputs + results]
        del inputs, results
        assert [reference() for reference in references] == [None] * 6
    finally:
        gc.enable()


def test_changing_shapes_leak_no_memory(monkeypatch):
    """Each shape plans anew, as the cache is full. `test_runtime_gpu.py` makes 100,000 calls."""
    monkeypatch.setattr(executor, "CACHED_CALLS", 8)
    x = random_tensor((1300,), torch.float32)
    fd, sizes = define(lambda fd, x: -x, [x]), []
    tracemalloc.start()
    try:
        for lengths in (range(100, 500), range(500, 900), range(900, 1300)):
            for length in lengths:
                fd.execute([x[:length]], backend=KERNELS)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    # A leak shows in both stretches, and a table that moves as it fills in only one.
    assert min(sizes[1] - sizes[0], sizes[2] - sizes[1]) < 400 * 100  # a plan takes thousands


@each_back_end
def test_one_definition_tells_its_calls_apart(backend):
    """Each differs from the first in one fact alone."""
    memory = random_tensor((80,), torch.complex64)
    a, b = memory[:16].view(4, 4), memory[32:48].view(4, 4)
    fd = define(lambda fd, a, b: a - fd.ops.flip(b, 0), [a, b])
    others = b, b.T, b.conj(), b._neg_view(), memory[33:49].view(4, 4), b[:1].expand(4, 4), a
    for other in [x for each in others for x in (b, b, each)]:  # repeats have a short cut
        assert_matches(fd.execute([a, other], backend=backend)[0], a - other.flip(0))
    apart = memory[64:].view(4, 4)
    for out in (apart, apart, a, a, a, apart, b, b, b, memory[34:50].view(4, 4)):
        expected = a - b.flip(0)
        assert_matches(fd.execute([a, b], out=[out], backend=backend)[0], expected)


def test_a_repeated_call_is_checked_like_a_first_one(monkeypatch):
    x = random_tensor((6,), torch.int64)
    fd = define(lambda fd, x, rows, step: fd.ops.reshape(x, [rows, -1]) + step, [x, 2, 5])

    def after_repeats(*inputs, **options):
        for _ in range(2):
            fd.execute([x, 2, 5], backend=KERNELS)
        return fd.execute(inputs, **{"backend": KERNELS, **options})[0]

    assert_matches(after_repeats(x, 3, 5), x.view(3, 2) + 5)
    assert_matches(after_repeats(x[:4], [2, True]), x[:4].view(2, 2) + 1)
    for inputs in ([x, 2, 0.5], [x, 2], [x, 2, 5, 5], [x, 2, x], [x.int(), 2, 5], [5, 2, 5]):
        with pytest.raises(FusionError, match="input"):
            after_repeats(*inputs)
    with pytest.raises(TypeError, match="input 2"):
        after_repeats(x, 2, 2**63)
    with pytest.raises(ValueError, match="backend"):
        after_repeats(x, 2, 5, backend="none")
    after_repeats(x, 2, 5)
    monkeypatch.setattr(executor, "fingerprint", None)
    assert_matches(fd.execute([-x, 2, 7], backend=KERNELS)[0], 7 - x.view(2, 3))


def test_repeats_that_pass_a_tensor_twice_take_the_short_cut(monkeypatch):
    x, y = random_tensor((2, 8), torch.int64)
    fd, expected = define(lambda fd, x, y: x - y, [x, y]), x - 3 * y
    for call in range(3):
        if call == 2:
            monkeypatch.setattr(executor, "fingerprint", None)
        fd.execute([x, y], out=[x], backend=KERNELS)
    assert_matches(x, expected)


def freed(x):
    x.untyped_storage().resize_(0)
    return x


UNSUPPORTED = {
    "sparse": lambda x: x.to_sparse(),
    "compressed": lambda x: x.to_sparse_csr(),
    "nested": lambda x: torch.nested.as_nested_tensor(list(x)),
    "jagged": lambda x: torch.nested.as_nested_tensor(list(x), layout=torch.jagged),
    "mkldnn": lambda x: x.cpu().to_mkldnn(),
    "quantised": lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
    "fake": lambda x: FakeTensorMode().from_tensor(x),
    "freed": freed,
    "zeros without memory": lambda x: torch._efficientzerotensor(x.shape, device=x.device),
}


@each_back_end
@pytest.mark.parametrize("kind", UNSUPPORTED)
def test_an_unsupported_tensor_is_refused_even_after_a_good_one(kind, backend):
    x = random_tensor((4, 4), torch.float32)
    fd = define(lambda fd, x: -x, [x])
    for _ in range(2):
        fd.execute([x], backend=backend)
    with warnings.catch_warnings(action="ignore"):
        other = UNSUPPORTED[kind](x.clone())
        with pytest.raises(FusionError, match=r"(input|argument) 0 .*(dense tensor|qint8)"):
            fd.execute([other], backend=backend)


@each_back_end
def test_each_write_bumps_the_version_and_no_read_does(backend):
    def build(fd, x, y):
        fd.add_output(x + y, alias_input=x)
        return -y

    x, y, out = (random_tensor((4,), torch.float32) for _ in range(3))
    fd = define(build, [x, y])
    for _ in range(2):
        before = [each._version for each in (x, y, out)]
        fd.execute([x, y], out=[out], backend=backend)
        assert [t._version > old for t, old in zip((x, y, out), before, strict=True)] == [1, 0, 1]


def test_results_are_ordinary_tensors_or_of_inference_mode_as_torch_makes_them():
    x = random_tensor((4,), torch.float32)
    fd = define(lambda fd, x: -x, [x])
    with torch.inference_mode():
        (inside,) = fd.execute([x], backend=KERNELS)
    (outside,) = fd.execute([inside], backend=KERNELS)
    assert (inside.is_inference(), outside.is_inference()) == (True, False)
    assert_matches(outside, x)


@each_back_end
def test_the_highest_rank_runs(backend):
    x = random_tensor((3, *[1] * 58, 2, 2, 1, 2, 5), torch.int64)
    order = list(range(64))[::-1]
    (result,) = run(lambda fd, x: fd.ops.sum(fd.ops.permute(x, order) + 1, 0), x, backend=backend)
    assert result.shape == x.shape[-2::-1]
    assert_matches(result.squeeze(), (x.squeeze() + 1).sum(-1).permute(3, 2, 1, 0))


def test_plans_are_logged_and_an_equal_definition_makes_none(caplog):
    x = random_tensor((3, 5), torch.float32)
    with caplog.at_level(logging.DEBUG, "fusion"):
        run(lambda fd, x: -x, x)
        assert "planned for [[3, 5]] in" in caplog.text
        caplog.clear()
        run(lambda fd, x: -x, x)
    assert caplog.messages == ["FusionCache knows this definition, and shares its plans"]
