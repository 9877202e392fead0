"""Runs a plan: allocates, gathers each kernel's arguments, launches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusion.codegen.signature import ScalarPart
from fusion.runtime.plan import Kernel, Plan
from fusion.schedule.layout import Buffer

Launch = Callable[[Sequence[float]], None]  # takes the addresses and scalars of one call


class PlanRunner:
    """A call's slots are its arguments, then the buffers that it allocates."""

    def __init__(
        self,
        plan: Plan,
        arguments: int,
        device: torch.device,
        make_launch: Callable[[Kernel], Launch],
    ) -> None:
        used = [*plan.results, *(source for kernel in plan.kernels for source in kernel.sources)]
        new = dict.fromkeys(b for b in used if isinstance(b, Buffer) and b.argument is None)
        slots = {buffer: arguments + at for at, buffer in enumerate(new)}

        def slot(buffer: Buffer) -> int:
            return slots[buffer] if buffer.argument is None else buffer.argument

        self._device = device
        self._allocations = [(buffer.shape, buffer.strides, buffer.dtype) for buffer in new]
        self._results = [slot(at) if isinstance(at, Buffer) else at for at in plan.results]
        self._launches = [
            (
                make_launch(kernel),
                [slot(source) for source in kernel.sources if isinstance(source, Buffer)],
                [(s.argument, s.part) for s in kernel.sources if isinstance(s, ScalarPart)],
            )
            for kernel in plan.kernels
        ]

    def __call__(self, arguments: list[Any]) -> list[torch.Tensor]:
        # All memory comes first, so that running out of it leaves nothing half written.
        slots = arguments.copy()
        for shape, strides, dtype in self._allocations:
            slots.append(torch.empty_strided(shape, strides, dtype=dtype, device=self._device))
        for launch, pointers, scalars in self._launches:
            values = [slots[at].data_ptr() for at in pointers]
            for at, part in scalars:
                number = slots[at].item() if isinstance(slots[at], torch.Tensor) else slots[at]
                values.append(getattr(number, part))
            launch(values)
        return [slots[at] for at in self._results]
