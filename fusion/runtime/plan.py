"""A plan: the kernels of one kind of call. `fusion/explain/` shows it to a person."""

from collections.abc import Mapping
from dataclasses import dataclass

from fusion.codegen.signature import KernelCode, Source
from fusion.runtime.compiler import CompiledKernel, compile_kernels
from fusion.schedule.body import Body
from fusion.schedule.cards import Card
from fusion.schedule.cost import bytes_moved
from fusion.schedule.layout import Buffer
from fusion.schedule.nest import Nest
from fusion.schedule.scheduler import LibraryStage
from fusion.schedule.strided import Strided

MAX_PARAMETERS = 4000  # of 8 bytes each, within CUDA's 32,764


@dataclass(frozen=True, repr=False)
class Kernel:
    code: KernelCode
    sources: tuple[Source, ...]  # one for each parameter
    body: Body
    nest: Nest
    why_cut: str
    card: Card

    @property
    def source(self) -> str:
        """The Triton text, with the device functions that it calls."""
        return self.code.source

    @property
    def bytes_moved(self) -> int:
        return bytes_moved(self.body, self.nest)

    def compile(self) -> CompiledKernel:
        """Compile for the plan's card, which need not be present."""
        return compile_kernels([self.code], self.card.capability)[0]

    def __repr__(self) -> str:
        return f"<Kernel {self.code.name}: {self.nest}>"


@dataclass(frozen=True, repr=False)
class Plan:
    steps: list[Kernel | LibraryStage]  # in launch order
    results: tuple[int | Buffer, ...]  # an argument's position, or memory that the call allocates
    views: Mapping[Buffer, Strided]  # for the results that are returned in another shape
    card: Card
    names: tuple[str, ...]  # of the arguments

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]

    @property
    def library_calls(self) -> list[str]:
        """The ops that are left to torch."""
        return [step.call.name for step in self.steps if isinstance(step, LibraryStage)]

    @property
    def bytes_moved(self) -> int:
        return sum(step.bytes_moved for step in self.steps)

    @property
    def least_bytes(self) -> int:
        """With each input read once and each result written once."""
        bodies = [kernel.body for kernel in self.kernels]
        read = {load.buffer for body in bodies for load in body.loads}
        written = {store.access.buffer for body in bodies for store in body.stores}
        for step in self.steps:
            if isinstance(step, LibraryStage):
                read.update(step.reads)
                written.update(step.results.values())
        return sum(
            buffer.nbytes
            for buffer in [*read - {*self.results}, *written]
            if buffer.argument is not None or buffer in self.results
        )
