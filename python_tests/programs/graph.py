"""A graph as it grows: the calls that record it, and the reference array of each value."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
import torch

from python_tests.helpers import JAX_TYPE, name_of

TORCH_TYPE = {np.dtype(jax_type): dtype for dtype, jax_type in JAX_TYPE.items()}
MAX_RANK = 5


class Misfit(Exception):
    """The move does not suit its operand, and is taken back."""


def require(condition) -> None:
    if not condition:
        raise Misfit


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    position: int
    array: Any
    error: float = 0.0  # the absolute error to expect, in epsilons; 0 in an exact graph

    @property
    def shape(self):
        return tuple(self.array.shape)

    @property
    def ndim(self):
        return self.array.ndim

    @property
    def size(self):
        return self.array.size

    @property
    def dtype(self):
        return TORCH_TYPE[self.array.dtype]

    def __repr__(self):
        return f"t{self.position}"


@dataclass(frozen=True, repr=False)
class ShapeOf:
    """A shape that is given as run-time sizes."""

    value: Value

    def __repr__(self):
        return f"{self.value}.shape()"


@dataclass(frozen=True)
class Step:
    op: str | Callable  # a method of `fd.ops`, or a function that takes `fd.ops` first
    arguments: tuple
    results: tuple[Value, ...]

    def record(self, ops, recorded):
        def resolve(item):
            if isinstance(item, list):
                return [resolve(each) for each in item]
            if isinstance(item, ShapeOf):
                return recorded[item.value].shape()
            return recorded[item] if isinstance(item, Value) else item

        arguments = resolve(list(self.arguments))
        found = self.op(ops, *arguments) if callable(self.op) else getattr(ops, self.op)(*arguments)
        found = found if isinstance(found, tuple) else [found]
        recorded.update(zip(self.results, found, strict=True))

    def __str__(self):
        callee = f"{self.op.__name__}(ops, " if callable(self.op) else f"ops.{self.op}("
        call = callee + ", ".join(map(repr, self.arguments)) + ")"
        return f"{', '.join(map(repr, self.results))} = {call}  # {list(self.results[0].shape)}"


def operands_of(arguments):
    flat = [each for item in arguments for each in (item if isinstance(item, list) else [item])]
    return [item for item in flat if isinstance(item, Value)]


def peak(array):
    return float(np.abs(np.asarray(array)).max(initial=0))


@dataclass
class Graph:
    rng: Random
    xp: Any  # `jax.numpy`, or its stand-in
    max_size: int  # of any value, in elements
    # Of every value of an inexact graph, whose references are all in float64.
    inexact_dtype: torch.dtype | None = None
    inputs: dict[Value, torch.Tensor] = field(default_factory=dict)
    values: list[Value] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    def chance(self, probability):
        return self.rng.random() < probability

    def some_dims(self, x):
        """At least one, in any order; most often just one."""
        require(x.ndim)
        count = 1 if self.chance(0.55) else self.rng.randint(1, x.ndim)
        return self.rng.sample(range(x.ndim), count)

    def dtype_for(self, x):
        return self.inexact_dtype or x.dtype

    def require_room(self, shape):
        require(math.prod(shape) <= self.max_size and len(shape) <= MAX_RANK)

    def new_value(self, array, inherited_error=0.0, rounds=True):
        self.require_room(array.shape)
        error = inherited_error + (peak(array) if self.inexact_dtype and rounds else 0.0)
        self.values.append(Value(len(self.values), array, error))
        return self.values[-1]

    def emit(self, op, *arguments, gives, gain=None):
        """Adds the call `op(*arguments)`, whose reference is the array or tuple `gives`.

        An op that rounds has a `gain`: the most by which it multiplies its operands' errors.
        """
        rounds = gain is not None
        error = max((x.error for x in operands_of(arguments)), default=0.0) * (gain or 1)
        arrays = gives if isinstance(gives, tuple) else [gives]
        results = tuple(self.new_value(self.xp.asarray(array), error, rounds) for array in arrays)
        self.steps.append(Step(op, arguments, results))
        return results if isinstance(gives, tuple) else results[0]

    def unused(self):
        """Inputs that no step reads, and the first results of steps that nothing reads."""
        used = {x for step in self.steps for x in operands_of(step.arguments)}
        groups = [(x,) for x in self.inputs] + [step.results for step in self.steps]
        return [group[0] for group in groups if used.isdisjoint(group)]

    def attempt(self, move):
        """Calls `move`, and takes back what it added if it does not fit."""
        value_count, step_count = len(self.values), len(self.steps)
        try:
            return move()
        except Misfit:
            for value in self.values[value_count:]:
                self.inputs.pop(value, None)
            del self.values[value_count:], self.steps[step_count:]
            return None

    def record(self, ops, inputs):
        """Every value as `ops` records it, from the recorded inputs."""
        recorded = dict(zip(self.inputs, inputs, strict=True))
        for step in self.steps:
            step.record(ops, recorded)
        return recorded

    def __str__(self):
        inputs = [
            f"# {value}: {name_of(x.dtype)} {list(x.shape)}, strides {x.stride()}, "
            f"offset {x.storage_offset()}"
            for value, x in self.inputs.items()
        ]
        return "\n".join([*inputs, *map(str, self.steps)])
