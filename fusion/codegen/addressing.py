"""The text of loop indices, masks and offsets into memory."""

from collections.abc import Hashable, Iterable, Iterator

import torch

from fusion.codegen.signature import Signature
from fusion.codegen.spellings import type_name
from fusion.codegen.writer import Writer
from fusion.schedule.body import Body, Inside
from fusion.schedule.indexing import Axis, Division, Guard, Linear, Lookup, axes_of, count_points
from fusion.schedule.nest import Loop, Nest, Role
from fusion.schedule.tiles import blocks

# Divisors and strides up to this are literals, which saves instructions for each element. Larger
# ones are arguments, so that a new size compiles nothing; in a small problem, all are.
MAX_LITERAL = 16


class Addressing:
    """Keeps each loop's index and mask in the writer's scope, under (loop, "index" or "mask")."""

    def __init__(self, nest: Nest, dtype: torch.dtype, text: Writer, signature: Signature) -> None:
        self._nest, self._dtype, self._text, self._signature = nest, dtype, text, signature
        self.type = type_name(self._dtype)
        self._widen = ".to(tl.int64)" if self._dtype == torch.int64 else ""
        self._max_literal = 1 if nest.is_general else MAX_LITERAL
        # Triton sees that a quotient is constant along a vector only if its dividend is one run.
        self._in_one_run: dict[str, str] = {}

    def size(self, loop: Loop) -> str:
        if loop.role is Role.RESIDENT and loop.is_exact:
            return str(loop.step)
        # Only the innermost size decides how wide an access can be, unless two orders are read.
        matters = loop is self._nest.loops[-1] or not self._nest.reduction
        return self.number(loop, f"{loop.name}_size", loop.extent, matters)

    def block(self, loop: Loop) -> str:
        """Which of a grid loop's tiles is this program's. Neighbours differ in the inner loop."""
        grid = self._nest.grid
        position = grid.index(loop)
        text = f"tl.program_id(0){self._widen}"
        for inner in grid[position + 1 :]:
            text += f" // {self._blocks(inner)}"
        return f"{text} % {self._blocks(loop)}" if position else text

    def lanes(self, loop: Loop, start: str = "", count: int | None = None) -> str:
        """The positions of a tile along this loop's dim."""
        if loop.tile == 1:
            return start or "0"
        nest, count = self._nest, count or loop.tile
        text = f"tl.arange(0, {count}){self._widen}"
        text = f"{start} + {text}" if start else text
        places = ", ".join(":" if other is loop else "None" for other in nest.tiled)
        shaped = ("{}" if len(nest.tiled) == 1 else f"({{}})[{places}]").format
        if not (nest.run and loop is nest.loops[-1] and not nest.peeled):
            return shaped(text)
        run = min(nest.run, count)  # Triton takes a divisibility to hold for every run
        in_runs = shaped(f"tl.max_contiguous(tl.multiple_of({text}, {run}), {run})")
        self._in_one_run[in_runs] = shaped(text)
        return in_runs

    def define_index(self, loop: Loop, text: str) -> str:
        name = loop.name
        if loop is self._nest.reduction:
            name = self._text.shared(name, text)
        else:
            self._text.update((name,), text)
        self._text.known[loop, "index"] = (name,)
        self._in_one_run[name] = self._in_one_run.get(text, name)
        return name

    def define_mask(self, loop: Loop, text: str = "") -> None:
        text = text or f"{self._text.known[loop, 'index'][0]} < {self.size(loop)}"
        self._text.known[loop, "mask"] = self._text.assign(f"{loop.name}_mask", text)

    def define_lookup(self, lookup: Lookup, value: str, varies_along: Iterable[Axis]) -> None:
        """Its value takes the shape that its index promises, as masks do."""
        text, own = f"tl.cast({value}, {self.type})", self.loops_of(varies_along)
        for loop in self.loops_of(axes_of(lookup.at)):
            if loop not in own:
                text += f" + 0 * {self._text.known[loop, 'index'][0]}"
        self._text.known[lookup] = (self._text.shared("place", text),)

    def mask(self, axes: Iterable[Axis], guards: Iterable[Guard] = ()) -> str:
        """The name of a mask; "" where everything is in range."""
        known = self._text.known
        masks = [name for loop in self.loops_of(axes) for name in known.get((loop, "mask"), ())]
        for guard in guards:
            at, (low, high) = self.named(guard.coordinate), guard.coordinate.bounds
            masks += [f"({at} >= 0)"] * (low < 0)
            if high >= guard.size:
                masks.append(f"({at} < {self._factor(guard, 'size', guard.size)})")
        return self._text.shared("mask", " & ".join(masks)) if masks else ""

    def counts_lanes(self, at: Linear, count: int) -> bool:
        """Whether in each `count` lanes of this tile it counts up from a multiple of that."""
        nest = self._nest
        if not nest.loops or nest.loops[-1].tile < count or at.divisions or at.lookups:
            return False
        loop, run, strides = nest.loops[-1], 1, dict(at.terms)
        if nest.peeled:  # whose rim does not know it
            return at == nest.peeled and at in self._text.known and nest.vector >= count
        for axis in reversed(loop.axes):
            if strides.get(axis) != run:
                break
            run = strides.pop(axis) * axis.extent
        starts = [at.constant, *strides.values(), run * (run < loop.extent)]
        return run > 1 and not any(start % count for start in starts)

    def loops_of(self, axes: Iterable[Axis]) -> list[Loop]:
        wanted = set(axes)
        return [loop for loop in self._nest.loops if not wanted.isdisjoint(loop.axes)]

    def named(self, offset: Linear) -> str:
        if offset in self._text.known:
            return self._text.known[offset][0]
        return self._text.shared("offset", self.spell(offset))

    def spell(self, offset: Linear, without: Loop | None = None) -> str:
        loops = (loop for loop in self._nest.loops if loop is not without)
        terms = [term for loop in loops for term in self._terms(loop, offset)]
        for atom, stride in offset.terms:
            if isinstance(atom, Division):
                key = atom._replace(operator="//")
                term = self._divided(self.named(atom.dividend), atom.operator, key, atom.divisor)
                terms.append(self._scaled(term, (offset.terms, atom), stride))
            elif isinstance(atom, Lookup):
                terms.append(self._scaled(self._text.known[atom][0], (offset.terms, atom), stride))
        if offset.constant:
            terms.append(self._factor(offset, "start", offset.constant))
        return " + ".join(terms) or "0"

    def number(self, key: Hashable, stem: str, value: int, divisibility: bool = True) -> str:
        divisor = self._nest.known_divisor(value) if divisibility and value else 1
        return self._signature.number(key, stem, value, self._dtype, divisor)

    def _terms(self, loop: Loop, offset: Linear) -> Iterator[str]:
        """Axes that are dense with one another share a term, so a flat tensor needs no division."""
        axes, strides = loop.axes, offset.coefficients(loop.axes)
        start = 0
        for end, stride in enumerate(strides, start=1):
            if end < len(axes) and stride == strides[end] * axes[end].extent:
                continue
            if stride:
                (term,) = self._text.known[loop, "index"]
                if inner := axes[end:]:
                    term = self._divided(term, "//", inner, count_points(inner))
                if start:
                    term = self._divided(term, "%", axes[start:end], count_points(axes[start:end]))
                yield self._scaled(term, (offset.terms, axes[start]), stride)
            start = end

    def _scaled(self, term: str, key: Hashable, stride: int) -> str:
        return term if stride == 1 else f"{term} * {self._factor(key, 'stride', stride)}"

    def _divided(self, dividend: str, operator: str, key: Hashable, divisor: int) -> str:
        """A division by an argument takes about 25 instructions, and a multiplication 2."""
        if divisor <= self._max_literal or self._dtype == torch.int64:
            return f"{dividend} {operator} {self._factor(key, 'size', divisor)}"
        run = self._nest.known_divisor(divisor)
        shift = 31 + (divisor // run - 1).bit_length()
        inverse = blocks(2**shift, divisor // run) - 2**32  # as the int32 of the same bits
        numbers = {"inverse": inverse, "shift": shift}
        names = ", ".join(self.number((stem, key), stem, n, False) for stem, n in numbers.items())
        plain = self._in_one_run.get(dividend, dividend)
        whole = self._text.shared("whole", f"quotient({plain}, {run}, {names})")
        if operator == "//":
            return whole
        rest = f"{dividend} - {whole} * {self._factor(key, 'size', divisor)}"
        return self._text.shared("rest", rest)

    def _factor(self, key: Hashable, stem: str, value: int) -> str:
        return (
            str(value) if abs(value) <= self._max_literal else self.number((stem, key), stem, value)
        )

    def _blocks(self, loop: Loop) -> str:
        return self.number((loop, "blocks"), f"{loop.name}_blocks", loop.blocks, False)


def index_dtype(body: Body, nest: Nest) -> torch.dtype:
    """That holds the largest number in any index arithmetic."""
    guards = [g for step in body.steps if isinstance(step.op, Inside) for g in step.op.guards]
    guards += [guard for access in body.accesses for guard in access.guards]
    linears = [access.offset for access in body.accesses] + [guard.coordinate for guard in guards]
    linears += [step.op for step in body.steps if isinstance(step.op, Linear)]
    linears += [division.dividend for linear in linears for division in linear.divisions]
    reach = max(
        *(abs(bound) for linear in linears for bound in linear.bounds),
        *(guard.size for guard in guards),
        # A counter runs up to one step past its extent, and complex128 doubles an offset.
        *(loop.extent + loop.step * (count_points(body.part) + 1) for loop in nest.loops),
        *(a.buffer.span * max(a.buffer.dtype.itemsize // 8, 1) for a in body.accesses),
    )
    return torch.int64 if reach >= 2**31 else torch.int32
