"""The table of workloads: each as we, torch and JAX write it, with its inputs and its target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import bfloat16, complex64, float16, float32, float64, int32

from fusion import FusionDefinition

Spec = tuple[tuple[int, ...], torch.dtype]


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Sequence[Spec]
    ours: Callable[..., Any]  # of `fd.ops` and the inputs
    torch: Callable[..., Any]
    jax: Callable[..., Any]  # of `jax.numpy` and the inputs
    target: float | None = None  # our time over the memory floor

    @property
    def title(self) -> str:
        shape, dtype = self.inputs[0]
        return f"{self.name} {'x'.join(map(str, shape))} {str(dtype).removeprefix('torch.')}"

    def make_inputs(self, device: str = "cuda") -> list[torch.Tensor]:
        return [_random(shape, dtype, device) for shape, dtype in self.inputs]

    def define(self, inputs: Sequence[torch.Tensor]) -> FusionDefinition:
        with FusionDefinition() as fd:
            for output in as_list(self.ours(fd.ops, *map(fd.from_pytorch, inputs))):
                fd.add_output(output)
        return fd


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def _random(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> torch.Tensor:
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype, device=device)
    normal = torch.randn(shape, device=device)
    return normal > 0 if dtype == torch.bool else (normal * 1e6).to(dtype)


def _same(name: str, inputs: Sequence[Spec], function: Callable[..., Any], target: float | None):
    """A workload that is all operators, which read alike in the three."""

    def with_module(module: object, *tensors: Any) -> Any:
        return function(*tensors)

    return Workload(name, inputs, with_module, function, with_module, target)


def sub_alpha(shape, dtype, target=None):
    return Workload(
        "sub alpha",
        [(shape, dtype)] * 2,
        lambda ops, a, b: ops.cast(ops.sub(a, b, alpha=2.5), dtype),
        lambda a, b: torch.sub(a, b, alpha=2.5),
        lambda jnp, a, b: a - 2.5 * b,
        target,
    )


def bitwise_bool(shape, target=None):
    return _same("bitwise bool", [(shape, torch.bool)] * 3, lambda a, b, c: (a & b) ^ ~c, target)


def bitwise_broadcast(shape, target=None):
    inputs = [(shape, int32), ((1, shape[1]), int32)]
    return _same("bitwise broadcast", inputs, lambda a, b: (a ^ b) | (~a & 255), target)


def complex_sub_mul(shape, dtype, target=None):
    return Workload(
        "complex sub-mul",
        [(shape, dtype), (shape, dtype.to_real()), (shape, dtype)],
        lambda ops, a, r, b: ops.sub(a, r, alpha=2) * b - a,
        lambda a, r, b: torch.sub(a, r, alpha=2) * b - a,
        lambda jnp, a, r, b: (a - 2 * r) * b - a,
        target,
    )


def power_spectrum(shape, target=None):
    return Workload(
        "complex power spectrum",
        [(shape, complex64)] * 2,
        lambda ops, a, b: ops.sum(abs(a * b - a), -1),
        lambda a, b: abs(a * b - a).sum(-1),
        lambda jnp, a, b: abs(a * b - a).sum(-1),
        target,
    )


def aminmax(shape, dtype, dim, target=None):
    return Workload(
        "aminmax all" if dim is None else f"aminmax dim={dim}",
        [(shape, dtype)],
        lambda ops, x: ops.aminmax(x, dim),
        lambda x: torch.aminmax(x, dim=dim),
        lambda jnp, x: (x.min(dim), x.max(dim)),
        target,
    )


def quantise(shape, target=None):
    def ours(ops, x):
        low, high = ops.aminmax(x, -1, keepdim=True)
        return ops.cast(ops.cast((x - low) * (255 / (high - low)), int32) & 0xF0, torch.uint8)

    def in_torch(x):
        low, high = torch.aminmax(x, dim=-1, keepdim=True)
        return (((x - low) * (255 / (high - low))).int() & 0xF0).byte()

    def in_jax(jnp, x):
        low, high = x.min(-1, keepdims=True), x.max(-1, keepdims=True)
        return (((x - low) * (255 / (high - low))).astype("int32") & 0xF0).astype("uint8")

    return Workload("min-max quantise", [(shape, float32)], ours, in_torch, in_jax, target)


def median(shape, dtype, dim, target=None):
    """JAX's median is a sort, and gives no indices."""
    return Workload(
        "median all" if dim is None else f"median dim={dim}",
        [(shape, dtype)],
        lambda ops, x: ops.median(x, dim),
        lambda x: x.median() if dim is None else x.median(dim),
        lambda jnp, x: jnp.median(x, dim),
        target,
    )


def centre(shape):
    def ours(ops, x, y):
        d = ops.sub(x, y, alpha=2)
        return d - ops.median(d, 1, keepdim=True).values

    return Workload(
        "sub, minus median",
        [(shape, float32)] * 2,
        ours,
        lambda x, y: (d := torch.sub(x, y, alpha=2)) - d.median(1, keepdim=True).values,
        lambda jnp, x, y: (d := x - 2 * y) - jnp.median(d, 1, keepdims=True),
    )


TARGETS = [
    sub_alpha((8192, 8192), float32, 1.08),
    bitwise_bool((8192, 8192), 1.08),
    bitwise_broadcast((8192, 8192), 1.08),
    complex_sub_mul((4096, 4096), complex64, 1.08),
    power_spectrum((4096, 4096), 1.08),
    aminmax((16384, 4096), bfloat16, 1, 1.08),
    aminmax((16384, 4096), float32, 0, 1.08),
    aminmax((16384, 4096), float32, None, 1.08),
    quantise((16384, 4096), 1.08),
    median((32768, 1024), float32, 1, 2.2),
    median((8192, 4096), float32, 1, 2.2),
    median((2048, 16384), float32, 1, 2.6),
]

# Other sizes and dtypes. The sweep covers these too.
NEIGHBOURS = [
    centre((8192, 4096)),
    sub_alpha((7001, 9001), bfloat16),
    sub_alpha((300, 500), float32),
    bitwise_bool((9001, 7001)),
    bitwise_broadcast((9001, 7001)),
    complex_sub_mul((3000, 3000), torch.complex128),
    power_spectrum((20000, 1000)),
    aminmax((1000000, 48), float32, 1),
    aminmax((7000000, 9), float32, 1),
    aminmax((20000, 5001), float16, 1),
    aminmax((20000, 5120), bfloat16, 1),
    aminmax((2000, 50257), bfloat16, 1),
    aminmax((8000, 4000), float64, 1),
    aminmax((100, 700000), float32, 1),
    aminmax((100000, 1000), bfloat16, 0),
    aminmax((50, 2000000), float32, 0),
    aminmax((16000000, 3), float32, 0),
    aminmax((9001, 7001), float32, 0),
    aminmax((9001, 7001), bfloat16, None),
    aminmax((300, 500), float32, None),
    quantise((100000, 768)),
    quantise((12000, 5001)),
    quantise((5000, 12288)),
    median((4194304, 9), float32, 1),
    median((262144, 128), float32, 1),
    median((700000, 48), float32, 1),
    median((44000, 768), float32, 1),
    median((11000, 3000), float32, 1),
    median((6700, 5001), float32, 1),
    median((1024, 32768), float32, 1),
    median((16384, 4096), bfloat16, 1),
    median((8192, 4096), int32, 1),
    median((4096, 4096), float64, 1),
    median((256, 131072), float32, 1),
    median((25, 1048576), float32, 0),
    median((1024, 32768), float32, 0),
    median((33554432,), float32, None),
    median((1000000,), float32, None),
]

# The targets' workloads at sizes that nothing was tuned to. Keep them out of the sweep.
UNTUNED = [
    sub_alpha((5000, 11111), float32),
    bitwise_bool((12345, 6789)),
    bitwise_broadcast((30000, 1536)),
    complex_sub_mul((2500, 6100), complex64),
    power_spectrum((9000, 2304)),
    aminmax((12000, 7168), bfloat16, 1),
    aminmax((30000, 2560), float32, 0),
    aminmax((7777, 7777), float32, None),
    quantise((24000, 2560)),
    median((70000, 512), float32, 1),
    median((18000, 2048), float32, 1),
    median((5000, 8192), float32, 1),
    median((3000, 14336), float32, 1),
]
TABLES = {"targets": TARGETS, "neighbours": NEIGHBOURS, "untuned": UNTUNED}
