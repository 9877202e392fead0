"""Runs a plan: allocates, gathers each kernel's arguments, launches."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from frontend.ir import LibraryCall
from fusion.codegen.signature import ScalarPart
from fusion.runtime.plan import Kernel, Plan
from fusion.runtime.scratch import lay_out_scratch
from fusion.runtime.torch_order import sort_keys
from fusion.schedule.layout import Buffer

Launch = Callable[[Sequence[float]], None]  # takes the addresses and scalars of one call
LIBRARY: dict[str, Callable[..., None]] = {"sort": sort_keys}


class PlanRunner:
    """All that passes between kernels shares one allocation, as each costs half a launch."""

    def __init__(
        self,
        plan: Plan,
        arguments: int,
        device: torch.device,
        make_launch: Callable[[Kernel], Launch],
    ) -> None:
        sources = dict.fromkeys(source for step in plan.steps for source in step.sources)
        buffers = [source for source in sources if isinstance(source, Buffer)]
        outputs = dict.fromkeys(result for result in plan.results if isinstance(result, Buffer))
        # A call's tensors are its arguments, then its new outputs.
        positions = {buffer: buffer.argument for buffer in buffers if buffer.argument is not None}
        positions |= {buffer: arguments + at for at, buffer in enumerate(outputs)}
        scratch = [buffer for buffer in buffers if buffer not in positions]
        scalars = [source for source in sources if isinstance(source, ScalarPart)]
        # Its values are the tensors' addresses, then the scratch addresses, then the scalars.
        places = {source: at for at, source in enumerate([*positions, *scratch, *scalars])}

        self._device = device
        self._outputs = [(buffer.shape, buffer.strides, buffer.dtype) for buffer in outputs]
        self._addressed = list(positions.values())
        offsets, self._scratch_bytes = lay_out_scratch(plan.steps, scratch)
        self._scratch_offsets = [offsets[buffer] for buffer in scratch]
        self._scalars = [(scalar.argument, scalar.part) for scalar in scalars]
        # Last come the tensors for torch's calls: a call's own, or parts of the scratch memory.
        self._handed: list[int | tuple[Buffer, int]] = []
        self._launches: list[tuple[Callable[[Any], None], Sequence[int]]] = []
        for step in plan.steps:
            if isinstance(step, Kernel):
                taken = [places[source] for source in step.sources if not isinstance(source, int)]
                self._launches.append((make_launch(step), taken))
                continue
            first = len(places) + len(self._handed)
            self._handed += [
                (b, offsets[b]) if b in offsets else positions[b] for b in step.sources
            ]
            call = partial(_call_torch, step.call)
            self._launches.append((call, range(first, first + len(step.sources))))
        self._results = [positions[at] if isinstance(at, Buffer) else at for at in plan.results]

    def __call__(self, arguments: list[Any]) -> list[torch.Tensor]:
        # All memory comes first, so that running out of it leaves nothing half written.
        tensors = arguments.copy()
        for shape, strides, dtype in self._outputs:
            tensors.append(torch.empty_strided(shape, strides, dtype=dtype, device=self._device))
        values: list[Any] = [tensors[at].data_ptr() for at in self._addressed]
        if self._scratch_bytes:
            scratch = torch.empty(self._scratch_bytes, dtype=torch.uint8, device=self._device)
            start = scratch.data_ptr()
            values += [start + offset for offset in self._scratch_offsets]
        for at, part in self._scalars:
            number = tensors[at].item() if isinstance(tensors[at], torch.Tensor) else tensors[at]
            values.append(getattr(number, part))
        for place in self._handed:
            values.append(tensors[place] if isinstance(place, int) else _view(scratch, *place))
        for launch, places in self._launches:
            launch([values[at] for at in places])
        return [tensors[at] for at in self._results]


def _view(scratch: torch.Tensor, buffer: Buffer, offset: int) -> torch.Tensor:
    return scratch[offset:].view(buffer.dtype).as_strided(buffer.shape, buffer.strides)


def _call_torch(call: LibraryCall, tensors: Sequence[torch.Tensor]) -> None:
    """The last tensor takes the result."""
    LIBRARY[call.name](*tensors, call.dim)
