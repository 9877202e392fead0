"""Every op alone on large inputs, beside the eager op that does the same."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import bfloat16, complex64, float32, float64, int32, int64

from benchmarks.workloads import checks
from benchmarks.workloads.workload import Workload
from frontend.dtypes import Kind, kind_of
from frontend.pointwise.table import POINTWISE, TO_FLOAT
from fusion import DataType

SHAPE = (ROWS, WIDTH) = (8192, 4096)
MATRIX, ROW = (SHAPE, float32), ((WIDTH,), float32)

# Each row of the table is timed in its usual dtypes. These have no row, or are timed in more.
ALSO = {
    **dict.fromkeys((float32, bfloat16), "add sub reciprocal gelu set segment_set"),
    float64: "reciprocal div pow fmod atan2",
    complex64: "reciprocal neg abs conj real imag add mul div pow",
    **dict.fromkeys((int32, int64), "div floor_divide mod remainder pow"),
}
FOLDS = "sum prod mean min max amin amax aminmax argmin argmax any all logsumexp median nanmedian "
FOLDS += "cumsum cumprod cummin cummax softmax log_softmax"

_IN_TORCH = {
    "set": torch.clone,
    "segment_set": torch.clone,
    "silu": F.silu,
    "gelu": F.gelu,
    "truediv": torch.div,
    "mod": torch.fmod,
    "erfcinv": lambda x: torch.erfinv(1 - x),
    "logical_right_shift": lambda x, n: x >> n,  # of ints that are not negative
    "conj": torch.conj_physical,
    "real": lambda z: z.real.contiguous(),
    "imag": lambda z: z.imag.contiguous(),
    "aminmax": lambda x, dim: x.aminmax(dim=dim),
    "min": torch.amin,
    "max": torch.amax,
    "cummin": lambda x, dim: x.cummin(dim).values,
    "cummax": lambda x, dim: x.cummax(dim).values,
}


def _in_torch(op):
    return _IN_TORCH.get(op) or getattr(torch, op, None) or POINTWISE[op].in_torch


def _agrees(function, inputs, results):
    """Loosely: the tests check each op's values, and this only that the same op is timed."""
    for result, wanted in zip(results, checks.as_list(function(*inputs)), strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if not (result.is_floating_point() or result.is_complex()):
            assert torch.equal(result, wanted)
            continue
        result, wanted = (x.to(complex64 if x.is_complex() else float32) for x in (result, wanted))
        is_near = torch.isclose(result, wanted, rtol=0.02, atol=0.02, equal_nan=True)
        assert is_near.float().mean() > 0.99


def _op(name, inputs, ours=None, theirs=None, **fields):
    """By default the op of the first word, on the inputs alone."""
    op = name.split()[0]

    def plain(ops, *tensors):
        result = getattr(ops, op)(*tensors)
        is_widened = (tensors[0].dtype(), result.dtype()) == (DataType.BFloat16, DataType.Float)
        return ops.cast(result, bfloat16) if is_widened else result

    theirs = theirs or _in_torch(op)
    return Workload(name, inputs, ours or plain, theirs, None, **{"compare": _agrees, **fields})


def _with(name, inputs, *arguments, theirs=None, **fields):
    """The op with these arguments after the inputs."""
    op = name.split()[0]
    theirs = theirs or _in_torch(op)
    return _op(
        name,
        inputs,
        lambda ops, *tensors: getattr(ops, op)(*tensors, *arguments),
        lambda *tensors: theirs(*tensors, *arguments),
        **fields,
    )


def _copied(op, theirs, *arguments, shape=SHAPE):
    """A view costs nothing on either side, so both copy it into row-major order."""

    def ours(ops, x):
        view = getattr(ops, op)(x, *arguments)
        return ops.stride_order(view, range(view.ndim)[::-1])

    copy = partial(torch.clone, memory_format=torch.contiguous_format)
    return _op(f"{op} copied", [(shape, float32)], ours, lambda x: copy(theirs(x)))


def _in_domain(op):
    """Where the function is real and finite."""
    return lambda x: x.sigmoid_().mul_(0.9).add_(1.05 if op == "acosh" else 0.05)


def _is_function(op):
    row = POINTWISE.get(op)
    return op == "reciprocal" or bool(row and row.promotion is TO_FLOAT and row.arity == 1)


def _is_usual(op, dtype):
    accepts = POINTWISE[op].accepts
    if _is_function(op):
        return kind_of(dtype) in accepts & {Kind.FLOAT, Kind.COMPLEX}
    return dtype in ((float32, bfloat16) if Kind.FLOAT in accepts else (int32, int64))


def _of_dtype(op, dtype):
    arity = POINTWISE[op].arity if op in POINTWISE else 1 + (op in ("add", "sub"))
    if kind_of(dtype) is not Kind.INT:
        inputs = [(SHAPE if dtype.itemsize < 8 else (ROWS // 2, WIDTH), dtype)] * arity
        has_domain = (_is_function(op) or op == "pow") and not dtype.is_complex
        return _op(op, inputs, prepare=_in_domain(op) if has_domain else None)
    inputs = [(SHAPE, dtype)] * arity
    if op == "pow" or op.endswith("shift"):  # by small counts
        return _op(op, inputs, prepare=torch.abs, indices={1: 16})
    theirs = (lambda a, b: a.div(b, rounding_mode="trunc")) if op == "div" else None
    return _op(op, inputs, theirs=theirs, compare=_where_divisible if arity == 2 else _agrees)


def _elementwise():
    rows = [op for op in POINTWISE if op not in ("conj", "lerp")]  # each is timed in one dtype
    for dtype, others in ALSO.items():
        usual = [op for op in rows if _is_usual(op, dtype)]
        yield from (_of_dtype(op, dtype) for op in [*usual, *others.split()])
    yield _op("nextafter", [MATRIX] * 2)
    yield _op("complex", [MATRIX] * 2)
    yield _op("lerp", [MATRIX] * 3)
    yield _op("addcmul", [MATRIX] * 3)
    yield _op("where", [(SHAPE, torch.bool), MATRIX, MATRIX])
    yield _with("clamp", [MATRIX], -1.0, 1.0)
    yield _with("threshold", [MATRIX], 0.5, 0.0)
    for narrow in (bfloat16, int32, torch.float8_e4m3fn, torch.float8_e5m2):
        name = str(narrow).removeprefix("torch.")
        for wide in (float32, bfloat16)[: 1 + (narrow.itemsize == 1)]:
            yield _with(f"cast to {name}", [(SHAPE, wide)], narrow, theirs=torch.Tensor.to)
        yield _with("cast to float32", [(SHAPE, narrow)], float32, theirs=torch.Tensor.to)


def _where_divisible(function, inputs, results):
    a, b = inputs
    _agrees(lambda: function(a, b.masked_fill(b == 0, 1))[b != 0], [], [results[0][b != 0]])


def _near_one(x):
    return x.div_(1000).add_(1)


def _folds():
    for dim in (1, 0):
        for op in FOLDS.split():
            values = _values_alone if "median" in op else _agrees
            prepare = _near_one if "prod" in op else None
            yield _with(f"{op} dim={dim}", [MATRIX], dim, prepare=prepare, compare=values)
        yield _with(f"var dim={dim}", [MATRIX], [dim])
        yield _with(f"std dim={dim}", [MATRIX], dim)
        yield _with(f"var_mean dim={dim}", [MATRIX], [dim])
    yield _op(
        "welford",
        [MATRIX],
        lambda ops, x: ops.welford(x, [1]).var_sum,
        lambda x: x.var(1, correction=WIDTH - 1),
    )
    yield _with("kthvalue", [MATRIX], 100, 1, compare=_values_alone)
    yield _with("topk", [MATRIX], 16, 1, compare=_values_alone)
    yield _with("quantile", [((ROWS // 2, WIDTH), float32)], 0.3, 1)
    yield _with("sort", [MATRIX], 1, theirs=lambda x, dim: x.sort(dim=dim, stable=True))
    yield _with("argsort", [MATRIX], 1, theirs=lambda x, dim: x.argsort(dim=dim, stable=True))
    yield _with("layer_norm", [MATRIX], [WIDTH], theirs=F.layer_norm)
    yield _with("rms_norm", [MATRIX], [WIDTH], theirs=F.rms_norm)
    images, absent = [((64, 128, 64, 64), float32)], [None] * 4
    yield _op(
        "batch_norm",
        images,
        lambda ops, x: ops.batch_norm(x, *absent, 0.1, 1e-5, True),
        lambda x: torch.native_batch_norm(x, *absent, True, 0.1, 1e-5),
    )


def _values_alone(function, inputs, results):
    """Among equal values torch picks any."""
    _agrees(lambda: function(*inputs)[0], [], results[:1])


def _moves():
    yield _copied("permute", torch.t, [1, 0])
    yield _copied("transpose", torch.t, 0, 1)
    yield _copied("unsqueeze", lambda x: x[None], 0)
    yield _copied("reshape", lambda x: x.view(-1, 64), [-1, 64])
    yield _copied("slice", lambda x: x[:, 1:-2], [0, 1], [ROWS, WIDTH - 2])
    yield _copied("squeeze", lambda x: x[0], [0], shape=(1, *SHAPE))
    yield _copied("broadcast", lambda x: x[None], [True, False, False])
    yield _copied("expand", lambda x: x.expand(SHAPE), SHAPE, shape=(WIDTH,))
    yield _copied("broadcast_in_dim", lambda x: x[:, None].expand(SHAPE), SHAPE, [0], shape=(ROWS,))
    yield _with("stride_order", [MATRIX], [0, 1], theirs=lambda x, _: x.T.contiguous().T)
    yield _with("flip", [MATRIX], [1])
    yield _with("pad", [MATRIX], [1, 2, 3, 4], theirs=F.pad)
    yield _op("cat", [MATRIX] * 2, lambda ops, *xs: ops.cat(xs, 1), lambda *xs: torch.cat(xs, 1))
    yield _op("stack", [MATRIX] * 2, lambda ops, *xs: ops.stack(xs), lambda *xs: torch.stack(xs))
    yield _op("triu", [MATRIX])
    yield _op(
        "full", [ROW], lambda ops, x: ops.full(SHAPE, 3, float32), lambda x: x.new_full(SHAPE, 3)
    )
    yield _op(
        "iota",
        [ROW],
        lambda ops, x: ops.iota(ROWS * WIDTH),
        lambda x: torch.arange(ROWS * WIDTH, device=x.device),
    )


def _indexing():
    for dim, size in enumerate(SHAPE):
        into = {"indices": {1: size}}
        listed, full = ((size,), int64), (SHAPE, int64)
        for op, index, theirs in [
            ("index_select", listed, lambda x, at, dim: x.index_select(dim, at)),
            ("gather", full, lambda x, at, dim: x.gather(dim, at)),
            ("take_along_axis", full, torch.take_along_dim),
        ]:
            yield _with(f"{op} dim={dim}", [MATRIX, index], dim, theirs=theirs, **into)
        yield _with(
            f"scatter dim={dim}",
            [MATRIX, full, MATRIX],
            dim,
            theirs=lambda x, at, src, dim: x.scatter(dim, at, src),
            compare=lambda function, inputs, results: _agrees(
                lambda: (function(*inputs) == inputs[0]).float(),
                [],
                [(results[0] == inputs[0]).float()],
            ),
            **into,
        )
    yield _op(
        "select",
        [((2, *SHAPE), float32)],
        lambda ops, x: ops.select(x, 1, 0),
        lambda x: x[1].clone(),
    )
    for shape, count, dtype in [
        ((50257, 768), 65536, float32),
        ((32000, 4096), 8192, bfloat16),
        ((100000,), 2**24, float32),
        ((100000,), 2**24, int32),
    ]:
        yield _op(
            "index_put_accumulate",
            [(shape, dtype), ((count,), int64), ((count, *shape[1:]), dtype)],
            theirs=lambda x, at, terms: x.index_put([at], terms, accumulate=True),
            indices={1: shape[0]},
        )
    for width, dtype in [(768, float32), (4096, bfloat16), (50, float32)]:
        inputs = [((2**25 // width,), int64), ((50257, width), dtype)]
        name = f"embedding_fwd width={width}"
        yield _op(
            name, inputs, lambda ops, *xs: ops.embedding_fwd(*xs), F.embedding, indices={0: 50257}
        )


def _same_moments(function, inputs, results):
    found, wanted = (torch.stack(torch.std_mean(x.double())) for x in (*results, function(*inputs)))
    torch.testing.assert_close(found, wanted, rtol=0, atol=0.005)


def _random():
    for dtype in (float32, bfloat16, float64):
        like = [(SHAPE, dtype)]
        yield from (_op(op, like, compare=_same_moments) for op in ("rand_like", "randn_like"))
        for op in ("uniform", "normal"):
            yield _op(
                op,
                like,
                lambda ops, x, op=op: getattr(ops, op)(1, 2, x.shape(), dtype=x.dtype()),
                lambda x, op=op: getattr(torch.empty_like(x), f"{op}_")(1, 2),
                compare=_same_moments,
            )


def _library():
    square, heads = ((WIDTH, WIDTH), bfloat16), ((8, 16, 1024, 64), bfloat16)
    yield _op("matmul", [square] * 2)
    yield _op("linear", [square, square, ((WIDTH,), bfloat16)], theirs=F.linear)
    yield _op(
        "grouped_mm",
        [square, ((8, WIDTH, 1024), bfloat16)],
        lambda ops, a, b: ops.grouped_mm(a, b, ops.iota(8, 512, 512, int32)),
        lambda a, b: torch._grouped_mm(a, b, torch.arange(512, 4097, 512, device=a.device).int()),
    )
    flash = torch.ops.aten._scaled_dot_product_flash_attention
    yield _op(
        "sdpfa_fwd",
        [heads] * 3,
        lambda ops, *qkv: ops.sdpfa_fwd(*qkv)[:2],
        lambda *qkv: flash(*qkv)[:2],
    )

    def both_passes(ops, grad, *qkv):
        output, logsumexp, *state = ops.sdpfa_fwd(*qkv)
        return ops.sdpfa_bwd(grad, *qkv, output, logsumexp, None, None, *state, None)

    def both_in_torch(grad, *qkv):
        *saved, seed, offset, _ = flash(*qkv)
        backward = torch.ops.aten._scaled_dot_product_flash_attention_backward
        return backward(grad, *qkv, *saved, 0.0, False, seed, offset)

    yield _op("sdpfa_bwd after sdpfa_fwd", [heads] * 4, both_passes, both_in_torch)


SINGLE_OPS = [*_elementwise(), *_folds(), *_moves(), *_indexing(), *_random(), *_library()]
