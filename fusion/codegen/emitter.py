"""Writes one kernel: a body's steps, placed in its loop nest."""

from collections.abc import Callable, Sequence

import torch

from frontend.dtypes import extremes, kind_of
from frontend.ir import Constant, Input, Iota, Map, Median, Parameter, Reduce
from fusion.codegen.addressing import Addressing
from fusion.codegen.library import complete_source
from fusion.codegen.memory import spell_load, spell_store
from fusion.codegen.signature import KernelCode, ScalarPart, Signature, Source
from fusion.codegen.spellings import spell_constant, spell_map, type_name
from fusion.codegen.writer import Writer
from fusion.schedule.body import Access, Body, Step, Store, Sweep
from fusion.schedule.nest import Loop, Nest, Role

MAX_OPS_IN_NAME = 4


def emit(body: Body, nest: Nest, in_place: bool) -> tuple[KernelCode, tuple[Source, ...]]:
    """The code, and the source of each parameter. `in_place` says that stores hit what is read."""
    emitter = _Emitter(body, nest, in_place)
    emitter.write_kernel()
    parameters, sources = emitter.signature.ordered()
    name = "_".join(["fused", *(body.ops[:MAX_OPS_IN_NAME] or ["copy"])])
    head = f"@triton.jit\ndef {name}({', '.join(parameter.name for parameter in parameters)}):"
    source = complete_source("\n".join([head, *emitter.text.lines, ""]))
    return KernelCode(name, source, parameters, nest.warps), sources


class _Emitter:
    """`text.known` maps each step to its names, and each loop that has a mask to that."""

    def __init__(self, body: Body, nest: Nest, in_place: bool) -> None:
        self.body, self.nest, self.in_place = body, nest, in_place
        self.text, self.signature = Writer(), Signature()
        self.address = Addressing(body, nest, self.signature)
        self.tile_shape = [loop.tile for loop in nest.tiled]

    def write_kernel(self) -> None:
        nest, reduction = self.nest, self.nest.reduction
        for loop in nest.grid:
            if loop.tile == 1:
                self.text.line(f"{loop.name} = {self.address.block(loop)}")
            else:
                self.text.line(f"{loop.name}_start = {self.address.block(loop)} * {loop.tile}")
                self.define_index(loop)
        if len(nest.loops) == 1 and not reduction and nest.loops[0].extent % nest.vector:
            self.whole_then_last_tile(nest.loops[0], self.write_straight)
            return
        for loop in nest.grid:
            if loop.tile > 1:
                self.define_mask(loop)
        if reduction and reduction.role is not Role.RESIDENT:
            self.write_sweeps(reduction)
            return
        if reduction:
            self.define_index(reduction)
            if not reduction.is_exact:
                self.define_mask(reduction)
        self.write_straight()

    def define_index(self, loop: Loop) -> None:
        self.text.line(f"{loop.name} = {self.address.index(loop)}")

    def define_mask(self, loop: Loop) -> None:
        self.text.known[loop] = self.text.assign(f"{loop.name}_mask", self.address.mask(loop))

    def whole_then_last_tile(self, loop: Loop, write: Callable[[], None]) -> None:
        """Whole tiles go unmasked: a mask that can end within 16 bytes narrows every access."""
        with self.text.block(f"if {self.address.is_whole_tile(loop)}:"):
            write()
        with self.text.block("else:"):
            self.define_mask(loop)
            write()

    def write_straight(self) -> None:
        self.compute(self.body.steps)
        self.store(self.body.stores)

    def write_sweeps(self, loop: Loop) -> None:
        body = self.body
        unswept = [step for step in body.steps if not body.is_swept(step)]
        for level, sweep in enumerate(body.sweeps):
            self.compute([step for step in unswept if step.level == level])
            self.write_sweep(loop, sweep)
        self.compute(unswept)
        self.store([store for store in body.stores if store not in body.sweeps[-1].stores])

    def write_sweep(self, loop: Loop, sweep: Sweep) -> None:
        totals = {fold: self.text.assign("total", self.empty_total(fold)) for fold in sweep.folds}

        def write_tile() -> None:
            self.compute(sweep.steps)
            for fold, (total,) in totals.items():
                self.text.line(f"{total} = {self.next_total(fold, total, loop)}")
            self.store(sweep.stores)

        if loop.role is Role.UNROLLED:
            with self.text.block(f"for {loop.name} in tl.static_range({loop.extent}):"):
                write_tile()
        else:
            starts = self.address.sweep_range(loop, self.body.part)
            with self.text.block(f"for {loop.name}_start in {starts}:"):
                self.define_index(loop)
                if loop.is_exact and not self.nest.peeled:
                    write_tile()
                else:
                    self.whole_then_last_tile(loop, write_tile)
        for fold, (total,) in totals.items():
            self.text.known[fold] = self.text.assign("t", self.finish(fold, total, loop))

    def empty_total(self, fold: Step) -> str:
        """A reduction keeps a running result in each lane. An unrolled median keeps every value."""
        return "()" if isinstance(fold.node.op, Median) else self.identity(fold, self.tile_shape)

    def next_total(self, fold: Step, total: str, loop: Loop) -> str:
        if isinstance(fold.node.op, Median):
            (value,), (position,) = (self.text.known[operand] for operand in fold.operands)
            return f"{total} + (({value}, {position}),)"
        dtype, operands = fold.node.dtype, [(total,), (self.padded(fold, loop),)]
        return spell_map(_combine(fold), operands, kind_of(dtype), dtype)

    def finish(self, fold: Step, total: str, loop: Loop) -> str:
        if isinstance(fold.node.op, Median):
            return f"median_of_few({total})"
        if loop.role is Role.UNROLLED:
            return total
        function = {"add": "row_sum", "minimum": "row_min", "maximum": "row_max"}[_combine(fold)]
        return f"{function}({total}, {self.nest.tiled.index(loop)})"

    def compute(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step not in self.text.known:
                is_complex = step.node.dtype.is_complex
                self.text.known[step] = self.text.assign("t", self.spell(step), is_complex)

    def spell(self, step: Step) -> str:
        node, loop = step.node, self.nest.reduction
        if step.load:
            return spell_load(node.dtype, *self.locate("in", step.load))
        match node.op:
            case Map(name):
                operands = [self.text.known[operand] for operand in step.operands]
                return spell_map(name, operands, kind_of(node.operands[-1].dtype), node.dtype)
            case Constant(value):
                return spell_constant(value, node.dtype)
            case Parameter(value):
                return self.signature.number(node, "number", value, node.dtype, vector=1)
            case Input(position):
                return self.scalar_input(position, node.dtype)
            case Iota() if step.position:
                return f"tl.cast({self.address.offset(step.position)}, {type_name(node.dtype)})"
            case Reduce() if loop:
                return self.finish(step, self.filled(self.padded(step, loop), step), loop)
            case Median() if loop:
                return self.median(step, loop)
        raise AssertionError(f"{node.op} should have been lowered")

    def scalar_input(self, position: int, dtype: torch.dtype) -> str:
        real = ScalarPart(position, "real")
        if dtype == torch.bool:
            return f"{self.signature.scalar(real, torch.int64)} != 0"
        parts = [real, ScalarPart(position, "imag")] if dtype.is_complex else [real]
        return ", ".join(self.signature.scalar(part, dtype) for part in parts)

    def identity(self, fold: Step, shape: Sequence[int] = ()) -> str:
        lowest, highest = extremes(fold.node.dtype)
        value = {"add": 0, "minimum": highest, "maximum": lowest}[_combine(fold)]
        return spell_constant(value, fold.node.dtype, shape)

    def padded(self, fold: Step, loop: Loop) -> str:
        """The operand, harmless past the end. What was loaded there has been through other ops."""
        (value,) = self.text.known[fold.operands[0]]
        if loop not in self.text.known:
            return value
        return f"tl.where({self.text.known[loop][0]}, {value}, {self.identity(fold)})"

    def filled(self, value: str, fold: Step) -> str:
        """A fold's operand at the whole tile's shape, which an expanded one lacks."""
        if set(self.address.loops_of(fold.operands[0].axes)) >= set(self.nest.tiled):
            return value
        return f"tl.broadcast_to({value}, {self.tile_shape})"

    def median(self, fold: Step, loop: Loop) -> str:
        (row,), (position,) = (self.text.known[operand] for operand in fold.operands)
        (valid,), dtype = self.text.known.get(loop, ("True",)), fold.node.dtype
        row, top = self.filled(row, fold), spell_constant(extremes(dtype)[1], dtype)
        if loop in self.text.known:
            (row,) = self.text.assign("t", f"tl.where({valid}, {row}, {top})")
            if self.body.is_swept(fold.operands[0]):
                self.text.known[fold.operands[0]] = (row,)  # so that registers hold one copy
        size, axis = self.address.size(loop), self.nest.tiled.index(loop)
        return f"median({row}, {position}, {valid}, {size}, {axis})"

    def store(self, stores: Sequence[Store]) -> None:
        if stores and self.in_place:
            self.text.line("tl.debug_barrier()  # other threads may still read these elements")
        for store in stores:
            value, dtype = self.text.known[store.value], store.access.buffer.dtype
            self.text.line(spell_store(dtype, value, *self.locate("out", store.access)))

    def locate(self, stem: str, access: Access) -> tuple[str, str, str]:
        """The pointer, the offset and the mask of an access; "" for the last two if it has none."""
        pointer = self.signature.pointer(stem, access.buffer)
        if not access.offset.terms:
            return pointer, "", ""
        offset = self.text.shared("at", self.address.offset(access.offset))
        loops = self.address.loops_of(access.offset.axes)
        masks = [self.text.known[loop][0] for loop in loops if loop in self.text.known]
        return pointer, offset, self.text.shared("mask", " & ".join(masks)) if masks else ""


def _combine(fold: Step) -> str:
    assert isinstance(fold.node.op, Reduce)
    return fold.node.op.combine
