"""Each ATen op that we map, on torch's own OpInfo samples, through generated kernels.

A seeded few by default. `FUSION_OPINFO_SAMPLES=100` takes up to so many for each op.
"""

import os
import random
from functools import cache

import pytest
import torch
from torch.utils._pytree import tree_map_only

from python_tests.compiling import (
    compiled,
    copied,
    needs_traced_quantile,
    significant_strides,
    tensors_in,
    with_gradients,
)
from python_tests.helpers import ALL, DEVICE, REDUCED

SAMPLES = int(os.environ.get("FUSION_OPINFO_SAMPLES", "3"))
SAME_NAME = """
    neg exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid sin cos tan sinh cosh tanh
    asin acos atan asinh acosh atanh erf erfc erfinv lgamma atan2 minimum maximum mul pow lerp ceil
    floor round trunc frac sign gcd copysign floor_divide bitwise_not bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift eq ne lt le gt ge fmod remainder isnan isinf
    isposinf isneginf signbit logical_not logical_and logical_or logical_xor abs add sub where clamp
    fmin fmax nextafter complex polar hypot angle clone conj_physical view expand permute unsqueeze
    squeeze slice select view_as_real view_as_complex flip constant_pad_nd cat slice_scatter
    select_scatter full scalar_tensor sum prod mean var var_mean amin amax aminmax argmin argmax any
    all median nanmedian kthvalue topk sort cumsum cumprod index_select gather scatter index_put
    quantile
"""
# Torch's name for the samples, and the ops of our table that they are there for.
OPINFOS = {name: [name] for name in SAME_NAME.split()} | {
    "nn.functional.relu": ["relu"],
    "nn.functional.silu": ["silu"],
    "nn.functional.gelu": ["gelu"],
    "nn.functional.embedding": ["embedding"],
    "nn.functional.pad.circular": ["copy"],
    "div.no_rounding_mode": ["div"],
    "div.trunc_rounding": ["div"],
    "div.floor_rounding": ["div"],
    "min.reduction_with_dim": ["min"],
    "min.reduction_no_dim": ["min"],
    "max.reduction_with_dim": ["max"],
    "max.reduction_no_dim": ["max"],
    "__getitem__": ["index"],
    "arange": ["iota"],
    "conj": ["_conj"],
    "alias_copy": ["alias"],
    "reshape": ["_unsafe_view"],
    "int": ["_to_copy"],
    "bfloat16": ["_to_copy"],
}
# Decomposed into those.
OPINFOS |= dict.fromkeys(
    """
    softmax log_softmax logsumexp std norm sgn rsub repeat roll split unbind stack tril masked_fill
    index_add index_copy full_like nn.functional.layer_norm nn.functional.group_norm
    nn.functional.rms_norm nn.functional.batch_norm nn.functional.cross_entropy
    nn.functional.max_pool2d nn.functional.interpolate.nearest nn.functional.leaky_relu
    """.split(),  # noqa: SIM905
    (),
)
WITH_ANY_OF_TIED_INDICES = ("median", "nanmedian", "kthvalue", "topk", "sort")
# Rounding errors add up in sums and in the steps of a gradient. Torch's own tests allow as much.
TOLERANCES = {2: (2e-2, 1e-2), 4: (1e-4, 1e-4), 8: (1e-9, 1e-9)}  # by the bytes of a real


@cache
def opinfos():
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds

    return {op.full_name: op for op in op_db}


def drawn(op):
    """Float32 first, then the other dtypes in a seeded order, and round again."""
    chance = random.Random(op.full_name)
    dtypes = [dtype for dtype in ALL if dtype in op.supported_dtypes(DEVICE)]
    chance.shuffle(dtypes)
    dtypes.sort(key=lambda dtype: dtype != torch.float32)
    left = {}
    for dtype in (dtypes * SAMPLES)[:SAMPLES]:
        if dtype not in left:
            has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes(DEVICE)
            grad = (
                has_gradient
                and dtype not in REDUCED
                and (dtype.is_floating_point or dtype.is_complex)
            )
            left[dtype] = [*op.sample_inputs(DEVICE, dtype, requires_grad=grad)]
            chance.shuffle(left[dtype])
        if left[dtype]:
            yield left[dtype].pop()


def assert_agree(name, found, expected, x):
    (results, gradients), (wanted, wanted_gradients) = found, expected
    pairs = [
        *zip(tensors_in([results, gradients]), tensors_in([wanted, wanted_gradients]), strict=True)
    ]
    has_indices = name in WITH_ANY_OF_TIED_INDICES and len(tensors_in(wanted)) == 2
    if has_indices and len(x.unique()) < x.numel():
        pairs = pairs[:1]  # our own tests hold us to the first of equal values
    for ours, theirs in pairs:
        is_exact = not (theirs.is_floating_point() or theirs.is_complex())
        size = min(
            theirs.dtype.to_real().itemsize,
            *(
                x.dtype.to_real().itemsize
                for x in tensors_in(x)
                if x.is_floating_point() or x.is_complex()
            ),
            8,
        )
        rtol, atol = (0, 0) if is_exact else TOLERANCES[size]
        torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)
    assert [*map(significant_strides, tensors_in(results))] == [
        *map(significant_strides, tensors_in(wanted))
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", OPINFOS)
def test_samples_agree_with_eager_torch(name):
    if name == "quantile":
        needs_traced_quantile()
    call, kernels = opinfos()[name].op, 0

    def function(x, arguments, keywords):
        """A view alone would be left to torch."""
        return tree_map_only(torch.Tensor, torch.clone, call(x, *arguments, **keywords))

    for sample in drawn(opinfos()[name]):
        given = sample.input, sample.args, sample.kwargs
        ours, report = compiled(function, dynamic=False)
        found, expected = (with_gradients(f, copied(given)) for f in (ours, function))
        try:
            assert_agree(name, found, expected, sample.input)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{sample.summary()}") from None
        left = {each.op.split(".")[1] for each in report.left}
        kernels += left.isdisjoint(OPINFOS[name]) and any(graph.regions for graph in report.graphs)
    assert kernels


def test_every_op_of_the_table_has_samples():
    from fusion.interop.compile.aten import TABLE

    without_opinfo = """
        rand randn __lshift__ __rshift__ _neg_view _conj_physical lift_fresh_copy
        convert_element_type fma
    """  # test_torch_compile.py has them
    mapped = {op.overloadpacket.__name__ for op in TABLE}
    assert mapped - {x for ops in OPINFOS.values() for x in ops} == {*without_opinfo.split()}
