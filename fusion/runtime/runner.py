"""Turns a plan into a Python function that allocates, gathers each kernel's arguments and launches.

The function is written out line by line, since loops over tables would add to a call's time on the
host. Sizes reach it as globals `c0`, `c1`, ..., so that other sizes share its text:

    def run(arguments):
        [t0, t1] = arguments
        t2 = c3(c0, c1, c2)
        p0 = t0.data_ptr()
        ...
        c4(p0, p1, p2)
        return [t2]
"""

import builtins
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor

from frontend.ir import Input, Node
from fusion.codegen.signature import ScalarPart
from fusion.runtime.call import Call
from fusion.runtime.library import as_planned, call_library
from fusion.runtime.plan import Kernel, Plan
from fusion.runtime.scratch import lay_out_scratch
from fusion.schedule.layout import Buffer
from fusion.schedule.scheduler import LibraryStage
from fusion.schedule.strided import Strided

Runner = Callable[[list[Any]], list[Tensor]]
Launch = Callable[..., None]  # takes the addresses and scalars of one call

CACHED_TEXTS = 256


def runner_for(
    plan: Plan, call: Call, device: torch.device, make_launch: Callable[[Kernel], Launch]
) -> Runner:
    script = _Script(plan, len(call.names), device)
    if device.type == "cuda":
        script.switch_to(device)
    script.allocate()
    script.unpack_scalars(call.graph.inputs)
    for position, step in enumerate(plan.steps):
        if isinstance(step, Kernel):
            script.launch(step, make_launch(step))
        else:
            script.call_torch(step, position)
    return script.finish()


class _Script:
    def __init__(self, plan: Plan, arguments: int, device: torch.device) -> None:
        self._plan, self._device = plan, device
        self._globals: dict[str, Any] = {"__builtins__": builtins}  # for C code that imports
        self._lines = [f"[{', '.join(f't{at}' for at in range(arguments))}] = arguments"]
        self._last_use = {s: at for at, step in enumerate(plan.steps) for s in step.sources}
        buffers = [source for source in self._last_use if isinstance(source, Buffer)]
        stages = [step for step in plan.steps if isinstance(step, LibraryStage)]
        from_torch = dict.fromkeys(buffer for stage in stages for buffer in stage.results.values())
        returned = dict.fromkeys(result for result in plan.results if isinstance(result, Buffer))
        self._outputs = [buffer for buffer in returned if buffer not in from_torch]
        made = enumerate([*self._outputs, *from_torch], start=arguments)
        self._tensors = {x: f"t{x.argument}" for x in buffers if x.argument is not None}
        self._tensors |= {buffer: f"t{at}" for at, buffer in made}
        # All that passes between kernels shares one allocation, as each costs half a launch.
        scratch = [buffer for buffer in buffers if buffer not in self._tensors]
        self._offsets, self._scratch_bytes = lay_out_scratch(plan.steps, scratch)
        passing = (buffer for buffer in from_torch if buffer not in returned)
        self._to_free = sorted(passing, key=self._last_use.__getitem__, reverse=True)
        self._values: dict[Buffer | ScalarPart, str] = {}  # as kernels take them

    def switch_to(self, device: torch.device) -> None:
        current, index = self._constant(torch._C._cuda_getDevice), device.index
        self._lines.append(f"if {current}() != {index}:")
        self._lines.append(f"    with {self._constant(torch.cuda.device)}({index}):")
        self._lines.append("        return run(arguments)")

    def allocate(self) -> None:
        """All our memory comes first, so that running out of it leaves nothing half written."""
        for buffer in self._outputs:
            self._lines.append(f"{self._tensors[buffer]} = {self._empty(buffer)}")
        if self._offsets:
            block = Buffer(torch.uint8, (self._scratch_bytes,), (1,))
            self._lines += [f"scratch = {self._empty(block)}", "start = scratch.data_ptr()"]

    def unpack_scalars(self, inputs: Sequence[Node]) -> None:
        for source in self._last_use:
            if isinstance(source, ScalarPart):
                item = ".item()" * (
                    inputs[source.argument].op == Input(source.argument, "cpu tensor")
                )
                self._define(source, f"t{source.argument}{item}.{source.part}")

    def launch(self, kernel: Kernel, launch: Launch) -> None:
        passed = [source for source in kernel.sources if not isinstance(source, int)]
        for source in passed:
            if isinstance(source, Buffer) and source not in self._values:
                self._define(source, self._address(source))
        values = ", ".join(self._values[source] for source in passed)
        self._lines.append(f"{self._constant(launch)}({values})")

    def call_torch(self, stage: LibraryStage, position: int) -> None:
        """Torch allocates its own results, so those that are dead are freed for it."""
        while self._to_free and self._last_use[self._to_free[-1]] < position:
            self._lines.append(f"del {self._tensors[self._to_free.pop()]}")
        call = self._constant(partial(call_library, stage.call))
        operands = ", ".join(self._operand(*operand) for operand in stage.operands)
        self._lines.append(f"results = {call}([{operands}])")
        for at, buffer in stage.results.items():
            planned = self._constant(partial(as_planned, buffer, self._device))
            self._lines.append(f"{self._tensors[buffer]} = {planned}(results[{at}])")
        self._lines.append("del results")

    def finish(self) -> Runner:
        for buffer, view in self._plan.views.items():
            tensor = self._tensors[buffer]
            self._lines.append(f"{tensor} = {self._constant(view.of)}({tensor})")
        results = (
            self._tensors[x] if isinstance(x, Buffer) else f"t{x}" for x in self._plan.results
        )
        lines = (*self._lines, f"return [{', '.join(results)}]")
        # A copy, since Python specialises code to one set of globals.
        run = self._globals["run"] = FunctionType(_code_of(lines).replace(), self._globals)
        return run

    def _constant(self, value: Any) -> str:
        self._globals[name := f"c{len(self._globals) - 1}"] = value
        return name

    def _define(self, source: Buffer | ScalarPart, text: str) -> None:
        self._values[source] = name = f"p{len(self._values)}"
        self._lines.append(f"{name} = {text}")

    def _address(self, buffer: Buffer) -> str:
        if buffer in self._offsets:
            return f"start + {self._constant(self._offsets[buffer])}"
        return f"{self._tensors[buffer]}.data_ptr()"

    def _empty(self, buffer: Buffer) -> str:
        """As Inductor does it, in half the time of `torch.empty_strided`. It takes no `Size`."""
        empty = getattr(torch._C._dynamo.guards, f"_empty_strided_{self._device.type}")
        layout = map(self._constant, (tuple(buffer.shape), tuple(buffer.strides), buffer.dtype))
        return f"{self._constant(empty)}({', '.join(layout)})"

    def _operand(self, buffer: Buffer, view: Strided) -> str:
        """In as few torch ops as it can."""
        if 0 in buffer.shape:
            return self._empty(buffer)
        if buffer in self._offsets:
            start = self._offsets[buffer] // buffer.dtype.itemsize + view.offset
            dtype, *place = map(self._constant, (buffer.dtype, view.shape, view.strides, start))
            return f"scratch.view({dtype}).as_strided({', '.join(place)})"
        is_whole = view == (buffer.shape, buffer.strides, 0)
        whole = self._tensors[buffer]
        return whole if is_whole else f"{self._constant(view.of)}({whole})"


@lru_cache(CACHED_TEXTS)
def _code_of(lines: tuple[str, ...]) -> CodeType:
    scope: dict[str, Any] = {}
    exec(compile("\n    ".join(["def run(arguments):", *lines]), "<fusion plan>", "exec"), scope)
    return scope["run"].__code__
