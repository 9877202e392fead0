"""Runs a plan: allocates, gathers each kernel's arguments, launches."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from frontend.errors import FusionError
from fusion.codegen.signature import ScalarPart
from fusion.runtime.library import call_library
from fusion.runtime.plan import Kernel, Plan
from fusion.runtime.scratch import lay_out_scratch
from fusion.schedule.layout import Buffer
from fusion.schedule.scheduler import LibraryStage
from fusion.schedule.strided import Strided

Launch = Callable[[Sequence[float]], None]  # takes the addresses and scalars of one call


class PlanRunner:
    """All that passes between kernels shares one allocation, as each costs half a launch."""

    def __init__(
        self,
        plan: Plan,
        arguments: int,
        device: torch.device,
        make_launch: Callable[[Kernel], Launch],
    ) -> None:
        last_use = {source: at for at, step in enumerate(plan.steps) for source in step.sources}
        buffers = [source for source in last_use if isinstance(source, Buffer)]
        stages = [step for step in plan.steps if isinstance(step, LibraryStage)]
        from_torch = dict.fromkeys(buffer for stage in stages for buffer in stage.results.values())
        returned = dict.fromkeys(result for result in plan.results if isinstance(result, Buffer))
        outputs = [buffer for buffer in returned if buffer not in from_torch]
        # A call's tensors are its arguments, its new outputs, what torch makes, and the scratch.
        positions = {buffer: buffer.argument for buffer in buffers if buffer.argument is not None}
        positions |= {buffer: arguments + at for at, buffer in enumerate([*outputs, *from_torch])}
        addressed = [buffer for buffer in positions if buffer not in from_torch]
        scratch = [buffer for buffer in buffers if buffer not in positions]
        scalars = [source for source in last_use if isinstance(source, ScalarPart)]
        # Its values are the addresses and scalars that kernels take, in this order.
        places = {s: at for at, s in enumerate([*addressed, *scratch, *scalars, *from_torch])}

        self._device = device
        self._outputs = [(buffer.shape, buffer.strides, buffer.dtype) for buffer in outputs]
        self._addressed = [positions[buffer] for buffer in addressed]
        offsets, self._scratch_bytes = lay_out_scratch(plan.steps, scratch)
        self._scratch_offsets = [offsets[buffer] for buffer in scratch]
        self._scalars = [(scalar.argument, scalar.part) for scalar in scalars]
        self._blanks: list[Any] = [None] * len(from_torch)
        self._launches: list[tuple[Any, Sequence[int] | None]] = []
        alive = from_torch.keys() - returned
        for at, step in enumerate(plan.steps):
            if isinstance(step, Kernel):
                taken = [places[source] for source in step.sources if not isinstance(source, int)]
                self._launches.append((make_launch(step), taken))
                continue
            alive -= (dead := {buffer for buffer in alive if last_use[buffer] < at})
            self._launches.append(
                (_TorchCall(step, device, positions, places, offsets, dead), None)
            )
        self._views = [(positions[buffer], view) for buffer, view in plan.views.items()]
        self._results = [positions[at] if isinstance(at, Buffer) else at for at in plan.results]

    def __call__(self, arguments: list[Any]) -> list[Tensor]:
        # All our memory comes first, so that running out of it leaves nothing half written.
        tensors = arguments.copy()
        for shape, strides, dtype in self._outputs:
            tensors.append(torch.empty_strided(shape, strides, dtype=dtype, device=self._device))
        values: list[Any] = [tensors[at].data_ptr() for at in self._addressed]
        tensors += self._blanks
        if self._scratch_offsets:
            tensors.append(torch.empty(self._scratch_bytes, dtype=torch.uint8, device=self._device))
            start = tensors[-1].data_ptr()
            values += [start + offset for offset in self._scratch_offsets]
        for at, part in self._scalars:
            number = tensors[at].item() if isinstance(tensors[at], Tensor) else tensors[at]
            values.append(getattr(number, part))
        values += self._blanks
        for launch, places in self._launches:
            if places is None:
                launch(tensors, values)
            else:
                launch([values[at] for at in places])
        for at, view in self._views:
            tensors[at] = view.of(tensors[at])
        return [tensors[at] for at in self._results]


class _TorchCall:
    """Torch allocates its own results. They join a call's tensors and values."""

    def __init__(
        self,
        stage: LibraryStage,
        device: torch.device,
        positions: Mapping[Buffer, int],
        places: Mapping[Any, int],
        offsets: Mapping[Buffer, int],
        dead: set[Buffer],
    ) -> None:
        self._call, self._device = stage.call, device
        self._dead = [positions[buffer] for buffer in dead]
        self._operands = [self._reader(*operand, positions, offsets) for operand in stage.operands]
        self._results = [(at, x, positions[x], places[x]) for at, x in stage.results.items()]

    def __call__(self, tensors: list[Any], values: list[Any]) -> None:
        for position in self._dead:
            tensors[position] = None
        try:
            results = call_library(self._call, [read(tensors) for read in self._operands])
        except FusionError as error:
            error.statement = self._call.statement
            raise
        for at, buffer, position, place in self._results:
            tensors[position] = tensor = self._as_planned(results[at], buffer)
            values[place] = tensor.data_ptr()

    def _reader(
        self,
        buffer: Buffer,
        view: Strided,
        positions: Mapping[Buffer, int],
        offsets: Mapping[Buffer, int],
    ) -> Callable[[list[Any]], Tensor]:
        """Makes the operand from a call's tensors, in as few torch ops as it can."""
        if 0 in buffer.shape:
            return lambda tensors: self._new(buffer)
        if buffer in offsets:
            start = offsets[buffer] // buffer.dtype.itemsize + view.offset
            return lambda tensors: tensors[-1].view(buffer.dtype).as_strided(*view[:2], start)
        whole = itemgetter(positions[buffer])
        is_whole = view == (buffer.shape, buffer.strides, 0)
        return whole if is_whole else lambda tensors: view.of(whole(tensors))

    def _as_planned(self, result: Tensor | None, buffer: Buffer) -> Tensor:
        """Later kernels rely on its strides, which torch does not promise."""
        if result is None:
            return self._new(buffer).zero_()
        assert (result.dtype, result.shape) == (buffer.dtype, buffer.shape)
        if result.stride() == buffer.strides:
            return result
        dims = zip(buffer.shape, buffer.strides, result.stride(), strict=True)
        if all(size == 1 or planned == given for size, planned, given in dims):
            return result.as_strided(buffer.shape, buffer.strides)
        return self._new(buffer).copy_(result)

    def _new(self, buffer: Buffer) -> Tensor:
        shape, strides = buffer.shape, buffer.strides
        return torch.empty_strided(shape, strides, dtype=buffer.dtype, device=self._device)
