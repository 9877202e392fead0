"""What a workload is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, contiguous_format

from benchmarks.workloads import checks
from fusion import FusionDefinition

Spec = tuple[tuple[int, ...], torch.dtype]


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Sequence[Spec]
    ours: Callable[..., Any]  # of `fd.ops` and the inputs
    torch: Callable[..., Any]
    jax: Callable[..., Any] | None  # of `jax.numpy` and the inputs
    target: float | None = None  # our time over the memory floor
    group: str = "stream"
    listed: float | None = None  # µs on an H200, of Liger 0.8.7 (norms) or FlagGems (order)
    compare: checks.Check = checks.close
    prepare: Callable[[Tensor], Tensor] | None = None  # turns normal noise into the first input
    memory_format: Any = contiguous_format  # of the first input
    indices: Mapping[int, int] = field(default_factory=dict)  # inputs from 0 to below these limits
    unread_bytes: int = 0  # of the inputs, which the floor leaves out
    is_in_place: bool = False  # each output then goes into the input at its position
    learns: int = 0  # this many of the first inputs take gradients in a training step

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs[0][0]

    @property
    def dtype_name(self) -> str:
        return str(self.inputs[0][1]).removeprefix("torch.")

    @property
    def title(self) -> str:
        return f"{self.name} {'x'.join(map(str, self.shape))} {self.dtype_name}"

    def make_inputs(self, device: str = "cuda") -> list[Tensor]:
        first, *others = (
            _random(shape, dtype, device, self.indices.get(at))
            for at, (shape, dtype) in enumerate(self.inputs)
        )
        if self.prepare and device != "meta":
            first = self.prepare(first)
        return [first.contiguous(memory_format=self.memory_format), *others]

    def define(self, inputs: Sequence[Tensor]) -> FusionDefinition:
        with FusionDefinition() as fd:
            values = [fd.from_pytorch(tensor) for tensor in inputs]
            for at, output in enumerate(checks.as_list(self.ours(fd.ops, *values))):
                fd.add_output(output, values[at] if self.is_in_place else None)
        return fd

    def check(self, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        self.compare(self.torch, inputs, results)


def _random(shape: tuple[int, ...], dtype: torch.dtype, device: str, limit: int | None) -> Tensor:
    if device == "meta":  # arithmetic on meta tensors imports Dynamo, which takes seconds
        return torch.empty(shape, dtype=dtype, device=device)
    if limit:
        return torch.randint(limit, shape, dtype=dtype, device=device)
    if dtype.is_floating_point and dtype.itemsize == 1:
        return torch.randn(shape, device=device).to(dtype)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, dtype=dtype, device=device)
    normal = torch.randn(shape, device=device)
    return normal > 0 if dtype == torch.bool else (normal * 1e6).to(dtype)
