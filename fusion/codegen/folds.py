"""Writes folds and scans: a state in each lane, updated by tiles, then collapsed along a row."""

from collections.abc import Sequence

from frontend.dtypes import extremes
from fusion.codegen.spellings import Parts, spell_constant, spell_map
from fusion.codegen.steps import StepWriter, suffixes_of
from fusion.codegen.writer import Scope
from fusion.schedule.body import Accumulate, Running, Step, identity, state_dtypes
from fusion.schedule.nest import Loop

# The device functions of a state are `merge_<name>` and `row_<name>`, and of a scan `scan_<name>`.
_NAMES = {"add": "sum", "mul": "prod", "minimum": "min", "maximum": "max", "keyed_add": "keyed"}
_RESULTS = {
    "rank": "selected",
    "add": "total",
    "mul": "product",
    "minimum": "lowest",
    "maximum": "highest",
}
_SUFFIXES = {
    "argmin": ("_value", "_at"),
    "argmax": ("_value", "_at"),
    "sum_exp": ("_top", "_sum"),
    "moments": ("_count", "_mean", "_m2"),
}


class FoldWriter:
    """One fold or scan along `loop`. Its tiles have `lanes` lanes along that."""

    follows_a_sweep = False  # of an earlier kernel, which ran forwards over the same rows

    def __init__(self, steps: StepWriter, fold: Step, loop: Loop, lanes: int | None = None) -> None:
        assert isinstance(fold.op, Accumulate | Running)
        self._steps, self._text, self._fold, self._loop = steps, steps.text, fold, loop
        self._kind = fold.op.kind
        self._suffixes = _SUFFIXES.get(self._kind) or suffixes_of(fold.dtype)
        is_complex_product = fold.dtype.is_complex and self._kind == "mul"
        self._name = "complex_" * is_complex_product + _NAMES.get(self._kind, self._kind)
        self._result = _RESULTS.get(self._kind, self._kind)
        self._accumulator = f"{self._name}_acc"
        self._shape = [lanes or t.tile if t is loop else t.tile for t in steps.nest.tiled]
        self._takes_samples = (
            isinstance(fold.op, Accumulate)
            and self._kind in ("sum_exp", "moments")
            and not fold.op.merges
        )
        self.shares_count = self._takes_samples and self._kind == "moments"
        self._state: Parts = ()

    @property
    def lanes(self) -> Parts:
        """The state that each lane has so far."""
        return self._state

    def start(self) -> None:
        """Give the state names and a type, as it needs before a loop."""
        start = self._identity(self._shape)
        if self.shares_count:
            start = (self._identity()[0], *start[1:])
        self._state = self._assign(self._accumulator, ", ".join(start))

    def add(self, pieces: Sequence[Scope]) -> None:
        """Take in these tiles' elements."""
        if self._takes_samples:
            self._add_samples(pieces)
            return
        for piece in pieces:
            with self._text.scope(piece):
                value = self._padded()
            if self._state:
                self._text.update(self._state, self._merged(self._state, value))
            else:
                self._state = self._assign(self._accumulator, ", ".join(self._filled(value)))

    def finish(self, rim: Parts = (), in_last_tile: str = "") -> Parts:
        """The state of each whole row. `in_last_tile` masks the lanes that took a last sample."""
        state = self._state
        if self.shares_count and self._loop.tile > 1:
            count = state[0]
            if in_last_tile:
                count = f"tl.where({in_last_tile}, {count}, {count} - 1)"
            state = (f"tl.broadcast_to({count}, {self._shape})", *state[1:])
        result = self._collapsed(state)
        return self._assign(self._result, self._merged(result, rim)) if rim else result

    def for_no_elements(self, stem: str = "") -> Parts:
        """Names for the result of each row."""
        shape = [1 if tiled is self._loop else tiled.tile for tiled in self._steps.nest.tiled]
        nothing = self._identity([] if shape == [1] else shape)
        return self._assign(stem or self._result, ", ".join(nothing))

    def start_scan(self) -> None:
        """The state is what came before the current tile."""
        self._state = self.for_no_elements("carry")
        for start in self._fold.operands[1:]:
            self._text.update(self._state, self._merged(self._state, self._steps.value(start)))

    def scan(self) -> Parts:
        """Of the current tile. What its masked lanes hold reaches only later, masked ones."""
        within = value = self._filled(self._steps.value(self._fold.operands[0]))
        if self._loop.tile > 1:
            within = self._assign("in_tile", f"scan_{self._name}({', '.join(value)}, {self._axis})")
        result = self._assign(f"running_{self._name}", self._merged(self._state, within))
        self._text.update(self._state, self._merged(self._state, self._collapsed(value)))
        return result

    @property
    def _axis(self) -> int:
        return self._steps.nest.tiled.index(self._loop)

    def _add_samples(self, pieces: Sequence[Scope]) -> None:
        """Several tiles share one update, which spreads the cost of rescaling."""
        if not self._state:
            self.start()
        values = []
        for piece in pieces:
            with self._text.scope(piece):
                values.append(self._padded()[0])
                valid = self._steps.address.mask(self._loop.axes)
        arguments = [*self._state, f"({', '.join(values)},)"]
        arguments += [valid or "True"] * self.shares_count
        self._text.update(self._state, f"add_{self._name}({', '.join(arguments)})")

    def _assign(self, stem: str, text: str) -> Parts:
        return self._text.assign(stem, text, self._suffixes)

    def _merged(self, a: Parts, b: Parts) -> str:
        dtype = self._fold.dtype
        if self._kind in _NAMES:
            return spell_map(self._kind, [a, b], dtype, dtype)
        return f"merge_{self._name}({', '.join(a + b)})"

    def _collapsed(self, state: Parts) -> Parts:
        if self._loop.tile == 1:
            return state
        return self._assign(self._result, f"row_{self._name}({', '.join(state)}, {self._axis})")

    def _identity(self, shape: Sequence[int] = ()) -> Parts:
        dtype = self._fold.dtype
        first = identity(self._kind, dtype)
        if dtype.is_complex:
            return tuple(spell_constant(part, dtype.to_real(), shape) for part in (first, 0))
        others = state_dtypes(self._fold)[1:] if self._fold.is_fold else ()
        rest = [(0 if other.is_floating_point else extremes(other)[1], other) for other in others]
        return tuple(spell_constant(*pair, shape) for pair in [(first, dtype), *rest])

    def _padded(self) -> Parts:
        """The operands, harmless past the end. What was loaded there has been through other ops."""
        values = tuple(part for x in self._fold.terms for part in self._steps.value(x))
        if not (mask := self._steps.address.mask(self._loop.axes)):
            return values
        pairs = zip(values, self._identity(), strict=False)
        return tuple(f"tl.where({mask}, {value}, {nothing})" for value, nothing in pairs)

    def _filled(self, value: Parts) -> Parts:
        """At the whole tile's shape, which an expanded operand lacks."""
        operands = self._fold.terms if self._kind in _SUFFIXES else self._fold.terms[:1]
        if all(map(self._steps.fills_tile, operands)):
            return value
        return tuple(f"tl.broadcast_to({part}, {self._shape})" for part in value)
