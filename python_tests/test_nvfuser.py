"""What nvFuser's users and clients call around the ops: `repr`, scripts, caches, old spellings."""

import enum
import gc
import math
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fusion
from fusion import (
    DataType,
    FusionCache,
    FusionDefinition,
    FusionError,
    InternalError,
    LruFusionCache,
    pytorch_utils,
)
from fusion.runtime import executor
from python_tests.helpers import (
    DEVICE,
    KERNELS,
    assert_matches,
    assert_round_trip,
    check,
    define,
    random_tensor,
    replayed,
)


def matrix(rows=3, columns=4):
    return random_tensor((rows, columns), torch.float32)


def test_the_text_of_repr():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1, 1], True)
        w = fd.from_pytorch(torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last))
        scale, half = fd.define_scalar(), fd.define_scalar(0.5, DataType.Half)
        y = fd.ops.mul(x, fd.define_scalar(3.0)) + 0.1234567
        var, _ = fd.ops.var_mean(w, (-1,), correction=1, keepdim=1)
        fd.add_output(fd.ops.sum(fd.ops.linear(y, x, fd.ops.squeeze(x, [1])), -1, False))
        fd.add_output(
            fd.ops.max(fd.ops.reshape(var * half, [w.size(0), -1]) * scale), alias_input=None
        )
        fd.add_output(fd.ops.where(x > 0, math.nan, -math.inf), alias_input=x)
    assert str(fd) == repr(fd)
    assert repr(fd).splitlines() == [
        "def nvfuser_fusion(fd : FusionDefinition) -> None :",
        "    tv0 = fd.define_tensor(shape=[-1, 1], contiguity=[True, None], "
        "dtype=DataType.Float, is_cpu=False)",
        "    tv1 = fd.define_tensor(shape=[-1, -1, -1, -1], contiguity=[True, True, True, True], "
        "dtype=DataType.Float, is_cpu=False, stride_order=[3, 0, 2, 1])",
        "    c0 = fd.define_scalar(None, dtype=DataType.Double)",
        "    c1 = fd.define_scalar(0.500000, dtype=DataType.Half)",
        "    tv2 = fd.ops.mul(tv0, 3.00000)",
        "    tv3 = fd.ops.add(tv2, 0.1234567)",
        "    tv4, tv5 = fd.ops.var_mean(tv1, dims=[-1], keepdim=True)",
        "    tv6 = fd.ops.squeeze(tv0, dims=[1])",
        "    tv7 = fd.ops.linear(tv3, tv0, bias=tv6)",
        "    tv8 = fd.ops.sum(tv7, dims=[1], dtype=DataType.Float)",
        "    fd.add_output(tv8)",
        "    tv9 = fd.ops.mul(tv4, c1)",
        "    c2 = fd.ops.size(tv1, dim=0)",
        "    tv10 = fd.ops.reshape(tv9, new_shape=[c2, -1])",
        "    tv11 = fd.ops.mul(tv10, c0)",
        "    tv12 = fd.ops.max(tv11, dims=[0, 1])",
        "    fd.add_output(tv12)",
        "    tv13 = fd.ops.gt(tv0, 0)",
        '    tv14 = fd.ops.where(tv13, float("nan"), float("-inf"))',
        "    fd.add_output(tv14, alias_input=tv0)",
    ]


def test_repr_keeps_every_bit_and_takes_any_spelling_of_an_argument():
    class Dim(enum.IntEnum):
        LAST = 1

    numbers = [-0.0, 1e-320, 1 + 2**-52, 1e22, 100000.0, np.float32(0.1), complex(-0.0, math.inf)]

    def build(fd, x):
        sizes = [np.int64(4), 3]
        reshaped = fd.ops.reshape(x, sizes)
        sizes.reverse()
        turned = fd.ops.permute(reshaped, range(1, -1, -1)), fd.ops.expand(x, torch.Size([2, 3, 4]))
        scaled = [fd.ops.cast(x, torch.float64) * number for number in numbers]
        fd.add_output(x, [0, 1])
        return *turned, *scaled, fd.ops.sum(x, Dim.LAST), fd.ops.sum(x, torch.half), -(2**63)

    fd = define(build, [x := matrix()])
    for ours, again in zip(
        *(each.execute([x], backend=KERNELS) for each in (fd, replayed(fd))), strict=True
    ):
        assert_matches(again, ours)
        assert again.stride() == ours.stride()


def test_an_empty_definition_prints_too():
    assert repr(replayed(FusionDefinition())) == repr(FusionDefinition())


def test_a_repro_script_runs_on_inputs_of_the_same_kind():
    table, at = matrix(5, 8)[:, 1::2], torch.tensor([3, 4, 4], device=DEVICE)
    inputs = [table, at, torch.tensor(2.0), table.to(torch.float8_e4m3fn).T, (at > 3)[1:], math.inf]
    fd = define(lambda fd, x, at, s, *rest: [fd.ops.index_select(x, at, 0) * s, *rest], inputs)
    with pytest.raises(AssertionError, match="save_repro_inputs"):
        fd.last_repro_script()
    fd.execute(iter(inputs), save_repro_inputs=True)
    assert fd.last_repro_script() == fd.repro_script_for(inputs)
    assert "execute" not in fd.repro_script_for()
    exec(fd.last_repro_script(), scope := {})
    assert repr(scope["fd"]) == repr(fd)
    for given, made in zip(inputs[:-1], scope["inputs"], strict=False):
        assert (made.shape, made.stride(), made.dtype) == (given.shape, given.stride(), given.dtype)
    alive = weakref.ref(table)
    del table, inputs
    gc.collect()
    assert alive() is None


def test_print_repro(capsys):
    fd = define(lambda fd, x: -x, [x := matrix()])
    fd.execute([x], print_repro=True)
    assert "torch.testing.make_tensor((3, 4), dtype=torch.float32" in capsys.readouterr().out


def test_an_error_while_recording_ends_in_the_users_line():
    for call in (
        lambda fd, x: x & x,
        lambda fd, x: fd.ops.sum(x, axis=0),
        lambda fd, x: fd.ops.add_alpha(x, x, 1j),
        lambda fd, x: fd.define_tensor([-2]),
        lambda fd, x: fd.add_output(x, alias_input=-x),
    ):
        with pytest.raises((FusionError, TypeError)) as caught:
            define(call, [matrix()])
        _, place = str(caught.value).splitlines()
        assert place.startswith(f'  File "{__file__}", line {call.__code__.co_firstlineno}: lambda')


def test_an_error_in_execute_names_the_line_of_its_own_definition():
    inputs = [matrix(3, 4), matrix(3, 5)]
    first = define(lambda fd, a, b: (a + 1) * b, inputs)
    second = define(lambda fd, x, y: (x + 1) * y, inputs)
    assert first._executor is second._executor
    for fd, text in [(first, r"\(a \+ 1\)"), (second, r"\(x \+ 1\)")]:
        for call in (fd.execute, fd.explain, fd.validate):
            with pytest.raises(FusionError, match=rf"^mul: .*\[3, 5\].*\n  File .*{text}.*$"):
                call(inputs)


def test_an_internal_failure_comes_with_a_script(monkeypatch):
    fd = define(lambda fd, x: -x, [x := matrix()])
    with monkeypatch.context() as patches:
        patches.setattr(executor, "make_plan", lambda *_: {}["lost"])
        with pytest.raises(InternalError, match=r"KeyError\('lost'\)") as caught:
            fd.execute([x], backend=KERNELS)
    exec(str(caught.value).partition("script:")[2], scope := {})
    assert repr(scope["fd"]) == repr(fd)


def scaled(factor):
    return define(lambda fd, x: x * factor, [matrix()])


def test_equal_definitions_share_their_plans():
    x, cache = matrix(), FusionCache.get()
    for factor in (0.0, -0.0, 0.0, 0, -0.0):
        assert_matches(scaled(factor).execute([x], backend=KERNELS)[0], x * factor)
    assert cache.num_fusions() == 2
    assert scaled(0.0)._executor._runner.cache_info().misses == 1
    assert "Cache Hits: 4" in cache.stats()
    FusionCache.reset()
    assert FusionCache.get().num_fusions() == 0


def test_nans_of_either_sign_are_other_constants():
    x = matrix().abs()
    for sign in (1.0, -1.0):
        check(lambda fd, x, s=sign: fd.ops.copysign(x, math.copysign(math.nan, s)), [x], [x * sign])


def test_lru_cache():
    cached = LruFusionCache(max_fusions=2)(scaled)
    first = cached(1.0)
    for factor, count in [(2.0, 2), (1.0, 2), (3.0, 2)]:
        FusionCache.reset()
        assert (cached(factor) is not first, cached.num_fusions()) == (True, count)
    assert cached(1.0)._executor is first._executor
    assert "Cache Lookups: 5\nCache Hits: 2" in cached.stats()
    with pytest.raises(TypeError, match="must return a FusionDefinition"):
        LruFusionCache()(lambda: None)()


def nvfuser_fusion_id7(fd):
    T0 = fd.define_tensor(shape=[-1, -1], contiguity=[True, True], dtype=DataType.Float, is_cpu=False, stride_order=[1, 0])  # fmt: skip  # noqa: E501
    T1 = fd.define_tensor(shape=[-1, -1], contiguity=[True, True], dtype=DataType.Int)
    S2 = fd.define_scalar(None, dtype=DataType.Double)
    V3 = fd.ops.tensor_sizes(T0)
    V4 = fd.define_vector([fd.ops.at(V3, index=0), 1], dtype=DataType.Int)
    T5 = fd.ops.sum(T0, dims=[1], keepdim=False, dtype=DataType.Null)
    T6 = fd.ops.broadcast_in_dim(T5, shape=V4, broadcast_dims=[0])
    T7 = fd.ops.sub_alpha(T0, T6, fd.define_constant(2, DataType.Double))
    T8 = fd.ops.add_alpha(T7, T0, S2)
    T9 = fd.ops.slice(
        T8, start_indices=[0, 0], end_indices=V3, strides=[1, 1], manual_normalization=0
    )
    T10 = fd.ops.take_along_axis(arg1=T9, index=T1, dim=1)
    T11 = fd.ops.cat([T10, fd.ops.gather(arg1=T9, index=T1, dim=1)], dim=-1, manual_padding=0)
    fd.add_output(fd.ops.triu(input=T11, diagonal=fd.define_vector([1])[0]), [0, 1])


def test_a_script_of_the_older_frontend():
    with FusionDefinition(id=3, max_length=10) as fd:
        nvfuser_fusion_id7(fd)
    x, at = matrix().round(), torch.randint(4, (3, 2)).to(DEVICE)
    (found,) = fd.execute([x, at, 3.0], backend=KERNELS)
    assert torch.equal(found, (4 * x - 2 * x.sum(1, True)).gather(1, at).repeat(1, 2).triu(1))
    assert found.stride() == (1, 3)
    assert_round_trip(fd)


def test_the_older_attention():
    q = torch.randn(1, 2, 5, 8, device=DEVICE)

    def build(fd, q):
        output, logsumexp, *state = fd.ops.sdpfa_fwd(q, q, q, None, True, 0.5)
        keywords = dict(zip(["philox_seed", "philox_offset"], state, strict=True))
        fd.ops.sdpfa_bwd(
            q,
            q,
            q,
            q,
            output,
            log_sumexp=logsumexp,
            dropout_p=None,
            is_causal=True,
            scale=0.5,
            **keywords,
        )
        return output, fd.ops.sdpfa_fwd(q, q, q, None, None, 0.0, True, 0.5).output

    expected = F.scaled_dot_product_attention(q, q, q, is_causal=True, scale=0.5)
    check(build, [q], [expected] * 2, ulps=16, scale=1)


def test_a_subclass_records_on_first_use():
    class Doubling(FusionDefinition):
        def definition(self):
            self.x = self.define_tensor([-1, -1])
            self.add_output(self.x * 2)

    fd, x = Doubling(), matrix()
    assert all(torch.equal(fd.execute([x], backend=KERNELS)[0], x * 2) for _ in range(2))
    assert "mul(tv0, 2)" in repr(Doubling())


def test_the_small_helpers():
    assert "0.2.4" < fusion.version() < "0.10.0"
    assert fusion.version() == "0.2.36"
    assert isinstance(fusion.version(), str)
    assert fusion.compute_contiguity([2, 1, 3, 4], [24, 9, 4, 1]) == [False, None, True, True]
    assert (fusion.Tensor, fusion.Scalar) == (fusion.TensorView, fusion.Val)
    assert pytorch_utils.torch_dtype_to_nvfuser_dtype(torch.int64) is DataType.Int
    assert pytorch_utils.torch_dtype_to_nvfuser_dtype(float) is DataType.Double
    assert pytorch_utils.python_scalar_to_nvfuser_dtype(True) is DataType.Bool
    with pytest.raises(KeyError):
        pytorch_utils.torch_dtype_to_nvfuser_dtype(str)


ALIAS = """
import importlib.util, sys, types
import pytest, fusion

sys.modules["nvfuser"] = types.ModuleType("nvfuser")
with pytest.raises(fusion.FusionError, match="before any import of nvfuser"):
    fusion.install_as_nvfuser()
assert "nvfuser_direct" not in sys.modules
del sys.modules["nvfuser"]

fusion.install_as_nvfuser()
fusion.install_as_nvfuser()
import nvfuser
from nvfuser.pytorch_utils import torch_dtype_to_nvfuser_dtype
from nvfuser_direct import DataType, ParallelType, execute_with_dtensors, multidevice, version
assert importlib.util.find_spec("nvfuser_direct") and version() >= "0.2.28"
assert nvfuser.FusionDefinition is fusion.FusionDefinition and DataType.Float4_e2m1fn_x2
assert execute_with_dtensors is fusion.execute_with_dtensors
assert "torch.distributed.tensor" not in sys.modules
with pytest.raises(NotImplementedError, match="multidevice"):
    multidevice.DeviceMesh
"""


def test_install_as_nvfuser():
    done = subprocess.run([sys.executable, "-c", ALIAS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
