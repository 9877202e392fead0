"""What both the text and the picture say of a plan: its steps, and the tensors between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from frontend.ir import Shape
from fusion.codegen.signature import ScalarPart
from fusion.explain.words import counted, in_units, launch_of, schedule_of
from fusion.runtime.plan import Kernel, Plan
from fusion.schedule.body import Body, Numbering
from fusion.schedule.layout import Buffer
from fusion.schedule.scheduler import LibraryStage

Place = Buffer | int  # memory, or the position of a scalar among the arguments
_KINDS = ("input", "output", "temporary")


@dataclass(frozen=True)
class Operand:
    place: Place
    kind: str  # one of `_KINDS`
    number: int  # among those of its kind
    name: str
    type: str
    parameter: str = ""  # what the kernel's text calls it


@dataclass(frozen=True)
class Entry:
    """A kernel, or a call of torch, which has no body."""

    title: str
    name: str
    reads: list[Operand]
    writes: list[Operand]
    moves: str
    body: Body | None = None
    schedule: str = ""
    launch: str = ""
    why_cut: str = ""


def headline(plan: Plan) -> tuple[str, str]:
    """The launches, and the bytes."""
    text = f"{counted(len(plan.kernels), 'kernel')} for {plan.card.name}"
    if calls := len(plan.library_calls):
        text += f" and {counted(calls, 'call')} of torch"
    moved, least = plan.bytes_moved, plan.least_bytes
    ratio = f"{moved / least:.2f}x " if moved > least > 0 else ""  # a slice reads less
    bound = f" ({in_units(least)})" if ratio else ""
    return text, f"moving {in_units(moved)}, {ratio}the least possible{bound}"


def returned_inputs(plan: Plan) -> list[str]:
    return [
        f"output {at} shares the memory of {plan.names[result]}"
        for at, result in enumerate(plan.results)
        if isinstance(result, int)
    ]


def entries(plan: Plan) -> list[Entry]:
    names, numbers = _Names(plan), count()
    return [
        _of_kernel(step, next(numbers), names)
        if isinstance(step, Kernel)
        else _of_call(step, names)
        for step in plan.steps
    ]


def abridged[Item](items: Sequence[Item], limit: int | None) -> tuple[list[Item], int, list[Item]]:
    """The first ones, how many are left out, and the last ones."""
    if limit is None or len(items) <= limit:
        return [*items], 0, []
    last = limit // 4
    first = limit - last - 1  # the note takes a place too
    return [*items[:first]], len(items) - first - last, [*items[len(items) - last :]]


class _Names:
    """Temporaries are numbered as they are first asked for."""

    def __init__(self, plan: Plan) -> None:
        self._arguments, self._temporaries = plan.names, count()
        results = reversed([*enumerate(plan.results)])
        self._known = {x: ("output", at) for at, x in results if isinstance(x, Buffer)}

    def operand(self, place: Place, parameter: str = "", shape: Shape | None = None) -> Operand:
        if isinstance(place, int):
            return Operand(place, "input", place, self._arguments[place], "scalar", parameter)
        sizes = list(place.shape if shape is None else shape)
        dtype = str(place.dtype).removeprefix("torch.")
        return Operand(place, *self._identity(place), f"{dtype}{sizes}", parameter)

    def _identity(self, buffer: Buffer) -> tuple[str, int, str]:
        if buffer.argument is not None:
            return "input", buffer.argument, self._arguments[buffer.argument]
        if buffer not in self._known:
            self._known[buffer] = "temporary", next(self._temporaries)
        kind, number = self._known[buffer]
        return kind, number, f"{kind} {number}"


def _of_kernel(kernel: Kernel, number: int, names: _Names) -> Entry:
    body, parameters = kernel.body, dict[Place, list[str]]()
    for parameter, source in zip(kernel.code.parameters, kernel.sources, strict=True):
        if not isinstance(source, int):
            place = source.argument if isinstance(source, ScalarPart) else source
            parameters.setdefault(place, []).append(parameter.name)
    operands = [names.operand(place, ", ".join(each)) for place, each in parameters.items()]
    operands.sort(key=lambda x: (_KINDS.index(x.kind), x.number))
    counters = [x.op.counter for x in body.tickets if isinstance(x.op, Numbering) and x.op.counter]
    read = {access.buffer for access in (*body.loads, *counters)}
    written = {access.buffer for access in (*(store.access for store in body.stores), *counters)}
    return Entry(
        f"kernel {number}",
        kernel.code.name,
        [x for x in operands if x.place in read or x.place not in written],
        [x for x in operands if x.place in written],
        in_units(kernel.bytes_moved),
        body,
        schedule_of(body, kernel.nest),
        launch_of(kernel.nest),
        kernel.why_cut,
    )


def _of_call(stage: LibraryStage, names: _Names) -> Entry:
    return Entry(
        "torch",
        stage.call.name,
        [names.operand(buffer, shape=view.shape) for buffer, view in stage.operands],
        [names.operand(buffer) for buffer in stage.results.values()],
        f"at least {in_units(stage.bytes_moved)}",
    )
