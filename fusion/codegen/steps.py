"""Writes the steps and stores that need no other element of their tile."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched

import torch

from frontend.dtypes import Number
from frontend.ir import Constant, Input, InRange, Map, Parameter, walk
from fusion.codegen.addressing import Addressing, index_dtype
from fusion.codegen.memory import spell_load, spell_scatter, spell_store
from fusion.codegen.names import value_name
from fusion.codegen.signature import POINTER, ScalarPart, Signature
from fusion.codegen.spellings import (
    TAKE_LITERALS,
    Parts,
    spell_constant,
    spell_literal,
    spell_map,
    type_name,
)
from fusion.codegen.writer import Writer
from fusion.schedule.body import (
    Access,
    Body,
    Component,
    Inside,
    Op,
    Placed,
    Step,
    Store,
    loads_of,
    lookups_in,
)
from fusion.schedule.indexing import Linear
from fusion.schedule.layout import VECTOR_BYTES
from fusion.schedule.nest import Nest

Overwritten = Mapping[Store, Sequence[Step]]  # the loads of the memory that each store writes
STORES_AT_ONCE = 8
# That a thread loads early. On an H200, loading its weights first takes a bfloat16 layer norm
# of 65536x768 (72 elements) from 51.0 to 49.6 µs, and one of 16384x5120 (120) from 84 to 90.
EARLY_ELEMENTS = 72
SHARING_A_DIVISOR = 4  # elements, as many as `divide_by_shared` takes at once


class StepWriter:
    """Keeps each step's names in the writer's scope."""

    def __init__(self, body: Body, nest: Nest, overwritten: Overwritten) -> None:
        self.text, self.signature = Writer(), Signature()
        self._overwritten, self._index_dtype = overwritten, index_dtype(body, nest)
        self.enter(body, nest)

    def enter(self, body: Body, nest: Nest) -> None:
        """The part of the kernel that comes next."""
        self.body, self.nest = body, nest
        self.address = Addressing(nest, self._index_dtype, self.text, self.signature)
        self.evictions: dict[Access, str] = {}
        self._at_full_tile = _same_in_each_row(body, nest) | _to_anchor_a_scan(body, nest)

    def fills_tile(self, step: Step) -> bool:
        return set(self.nest.tiled) <= set(self.address.loops_of(step.axes))

    def value(self, step: Step) -> Parts:
        self.compute([step])
        return self.text.known[step]

    def compute(self, steps: Iterable[Step]) -> None:
        """With all that they need."""
        known = self.text.known
        for step in walk(steps, known.__contains__):
            if step in known:
                continue
            if isinstance(step.op, Component):
                known[step] = (known[step.operands[0]][step.op.position],)
            elif isinstance(step.op, Placed):
                known[step] = known[step.operands[0]]
            elif isinstance(step.op, Constant):
                known[step] = _constant(step.op.value, step.dtype)
            elif isinstance(step.op, Parameter | Input):
                known[step] = self._argument(step.op, step.dtype)
            else:
                if step.operands and not isinstance(step.op, Map):
                    self._look_up(step.op, step.operands)
                text = self._spell(step)
                known[step] = self.text.assign(self._name(step), text, suffixes_of(step.dtype))

    def wait_for_reads(self, stores: Sequence[Store]) -> None:
        if any(self._overwritten[store] for store in stores):
            self.text.line("tl.debug_barrier()  # other threads may still read these elements")

    def store(self, stores: Sequence[Store]) -> None:
        for store in stores:
            value, dtype = self.value(store.value), store.access.dtype
            if not isinstance(store.value.op, Placed):
                self.text.line(spell_store(dtype, value, *self.locate("out", store.access)))
                continue
            _, position, is_stored = store.value.operands
            self._look_up(store.access, [position])
            pointer, offset, mask, _ = self.locate("out", store.access)
            mask = " & ".join(filter(None, [*self.value(is_stored), mask]))
            manner = store.value.op.manner
            self.text.line(spell_scatter(dtype, value, pointer, offset, mask, manner))

    def compute_and_store(self, stores: Sequence[Store]) -> None:
        """Loads cannot pass a store, so they go first; but only a few outputs' fit in registers."""
        for batch in batched(stores, STORES_AT_ONCE):
            values = [store.value for store in batch]
            self._load_early(values)
            self.compute(values)
            self.compute(load for store in batch for load in self._overwritten[store])
            self.wait_for_reads(batch)
            self.store(batch)

    def _load_early(self, values: Sequence[Step]) -> None:
        """Nor can they pass the branch in a division or a root, after which they wait anew."""
        needed = walk(values, self.text.known.__contains__)
        loads = [step for step in needed if isinstance(step.op, Access) and not step.operands]
        if len(loads) * self.nest.elements_a_thread <= EARLY_ELEMENTS:
            self.compute(loads)

    def _look_up(self, op: Op, values: Sequence[Step]) -> None:
        for lookup, value in zip(lookups_in(op), values, strict=False):
            self.address.define_lookup(lookup, self.text.known[value][0], value.axes)

    def _name(self, step: Step) -> str:
        if isinstance(step.op, Access):
            return self.signature.pointer("in", step.op.buffer).removesuffix(POINTER)
        return value_name(step, self.text.known[step.operands[0]][0] if step.operands else "")

    def _operands(self, name: str, operands: Sequence[Step]) -> list[Parts]:
        """One constant may go bare: two would be Python's arithmetic and not Triton's."""
        parts = [self.text.known[operand] for operand in operands]
        if name in TAKE_LITERALS:
            for at, operand in enumerate(operands):
                if isinstance(operand.op, Constant):
                    if literal := spell_literal(operand.op.value, operand.dtype):
                        parts[at] = (literal,)
                    break
        return parts

    def _spell(self, step: Step) -> str:
        match step.op:
            case Map("random_bits") if shared := self._sharing_counters(step):
                return shared
            case Map("div") if self._shares_divisor(step):
                a, b = (self.text.known[operand][0] for operand in step.operands)
                return f"divide_by_shared({a}, {b})"
            case Map(name):
                operands = self._operands(name, step.operands)
                return spell_map(name, operands, step.operands[-1].dtype, step.dtype)
            case Access():
                return spell_load(step.dtype, *self.locate("in", step.op))
            case InRange():
                index, size, *inside = (self.text.known[operand][0] for operand in step.operands)
                is_real = " & ".join(filter(None, [self.address.mask(step.axes), *inside]))
                return f"in_range({index}, {size}, {is_real or True}, {step.origin!r})"
            case Linear():
                return f"tl.cast({self.address.named(step.op)}, {type_name(step.dtype)})"
            case Inside(guards):
                return self.address.mask((), guards)
        raise AssertionError(f"{step.op} is written by its sweep")

    def _shares_divisor(self, step: Step) -> bool:
        """Whether each thread divides several elements of a row by one number."""
        nest, (a, b) = self.nest, step.operands
        if step.dtype != torch.float32 or self.body.is_swept(b) or not self.fills_tile(a):
            return False
        row, each = nest.reduction, nest.elements_a_thread
        if not row or row not in nest.tiled or each < SHARING_A_DIVISOR * row.pieces:
            return False
        # Down columns, a thread has a vector of divisors, and a loop no room for their inverses.
        is_deep = not nest.is_looped and each >= SHARING_A_DIVISOR * nest.vector
        return row is nest.tiled[-1] or is_deep

    def _sharing_counters(self, step: Step) -> str:
        """Where neighbours in a thread are known to share a counter, Philox runs once for them."""
        position, share = step.operands[0], VECTOR_BYTES // step.dtype.itemsize
        position = position.operands[0] if position.op == Map("cast") else position
        if not isinstance(position.op, Linear) or not self.address.counts_lanes(position.op, share):
            return ""
        index, seed, offset = (self.text.known[operand][0] for operand in step.operands)
        runs = [1] * (len(self.nest.tiled) - 1) + [share]
        first = f"tl.max_constancy({index} & -{share}, {runs})"
        lanes = self.address.lanes(self.nest.loops[-1])
        return f"random_bits({first}, {lanes}, {seed}, {offset}, {type_name(step.dtype)})"

    def _argument(self, op: Parameter | Input, dtype: torch.dtype) -> Parts:
        if isinstance(op, Parameter):
            return (self.signature.number((op, dtype), "number", op.value, dtype, divisor=1),)
        real = ScalarPart(op.position, "real")
        if dtype == torch.bool:
            return self.text.assign("flag", f"{self.signature.scalar(real, torch.int64)} != 0")
        parts = [real, ScalarPart(op.position, "imag")] if dtype.is_complex else [real]
        return tuple(self.signature.scalar(part, dtype) for part in parts)

    def locate(self, stem: str, access: Access) -> tuple[str, str, str, str]:
        """The pointer, the offset, the mask and the eviction policy; "" for those that it lacks."""
        pointer, offset = self.signature.pointer(stem, access.buffer), access.offset
        if access.lanes > 1:
            pointer += f".to(tl.pointer_type({type_name(access.dtype)}))"
        at = self.address.named(offset) if offset != Linear() else ""
        if access in self._at_full_tile:
            at = f"tl.broadcast_to({at}, {[loop.tile for loop in self.nest.tiled]})"
        mask = self.address.mask(offset.axes, access.guards)
        return pointer, at, mask, self.evictions.get(access, "")


def _constant(value: Number, dtype: torch.dtype) -> Parts:
    parts = (value.real, value.imag) if dtype.is_complex else (value,)
    return tuple(spell_constant(part, dtype.to_real()) for part in parts)


def _same_in_each_row(body: Body, nest: Nest) -> set[Access]:
    """Loads, such as a norm's weights, that each row of a tile should make for itself.

    Triton would otherwise load one copy, and hand it out through shared memory.
    """
    if len(nest.tiled) < 2 or nest.tiled[-1] is not nest.reduction or nest.peeled:
        return set()
    late_stores = (store.value for store in body.stores if store.value in body.late)
    after_the_rows = loads_of(walk(late_stores, body.crossed.__contains__))
    loads = {load for sweep in body.sweeps for load in sweep.loads} - {*after_the_rows}
    return {
        load
        for load in loads
        if set(body.kept).isdisjoint(load.offset.axes) and not load.offset.lookups
    }


def _to_anchor_a_scan(body: Body, nest: Nest) -> set[Access]:
    """Triton 3.6 can fail to lay out a scan of which no load fills the tile, so then these do."""
    if not body.scans or len(nest.tiled) < 2:
        return set()
    loads = {load for sweep in body.sweeps for load in sweep.loads}
    fills = (all({*loop.axes} & {*x.offset.axes} for loop in nest.tiled) for x in loads)
    return set() if any(fills) else loads


def suffixes_of(dtype: torch.dtype) -> tuple[str, ...]:
    return ("_re", "_im") if dtype.is_complex else ("",)
