"""Draws a whole program from a source of random numbers, and checks that it runs right."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
import torch

from python_tests import helpers
from python_tests.programs import exact, indexing, inexact
from python_tests.programs.graph import Graph, Value, require
from python_tests.programs.inputs import MAX_INPUT_SIZE, add_input, random_shape, with_any_strides
from python_tests.programs.meetings import MEETINGS
from python_tests.programs.views import VIEWS, fit

FAMILIES = {"exact": exact, "inexact": inexact}
MAX_OPS = 30
ATTEMPTS = 200
ULPS = 8  # times an inexact value's expected error


@dataclass(repr=False)
class Program:
    graph: Graph
    outputs: list[Value]
    out: list[torch.Tensor] | None = None  # where the outputs go, if the program is in place

    def __repr__(self):
        places = {id(tensor): value for value, tensor in self.graph.inputs.items()}
        out = f", out={[places.get(id(x), 'new') for x in self.out]}" if self.out else ""
        return f"{self.graph}\n# outputs {self.outputs}{out}"

    def build(self, fd, *inputs):
        recorded = self.graph.record(fd.ops, inputs)
        return [recorded[value] for value in self.outputs]

    def check(self):
        """An in-place program spends its inputs, so it runs once, and on the kernels alone."""
        inputs = list(self.graph.inputs.values())
        helpers.assert_round_trip(helpers.define(self.build, inputs))
        if self.out:
            helpers.run(self.build, *inputs, backend=helpers.KERNELS, out=self.out)
            self._assert_all_match(self.outputs, self.out, "in place")
            spared = [x for x, tensor in self.graph.inputs.items() if not self._is_out(tensor)]
            self._assert_all_match(spared, [self.graph.inputs[x] for x in spared], "input")
        elif self.graph.inexact_dtype:
            for backend in (helpers.KERNELS, "torch"):
                results = helpers.run(self.build, *inputs, backend=backend)
                self._assert_all_match(self.outputs, results, backend)
        else:
            helpers.check(self.build, inputs, [value.array for value in self.outputs])

    def _is_out(self, tensor):
        return any(tensor is each for each in self.out)

    def _assert_all_match(self, values, results, label):
        for value, result in zip(values, results, strict=True):
            expected = np.asarray(value.array).astype(helpers.JAX_TYPE[self.graph.dtype_for(value)])
            tolerance = {"ulps": ULPS, "scale": value.error} if self.graph.inexact_dtype else {}
            helpers.assert_matches(result, expected, f"{label}, {value}", **tolerance)


def random_program(rng, family="exact", length=None, scale=1, xp=jnp, in_place=False):
    """A graph of at least `length` ops, on about `scale` times a few hundred elements.

    With the same `rng`, a shorter graph is the start of a longer one.
    """
    family, length = FAMILIES[family], length or rng.randint(2, MAX_OPS)
    shape, dtype = random_shape(rng, scale), rng.choice(family.DTYPES)
    graph = Graph(rng, xp, 2 * MAX_INPUT_SIZE * scale, dtype if family is inexact else None)
    with np.errstate(all="ignore"):
        first = add_input(graph, shape, dtype, can_expand=not in_place)
        for _ in range(rng.choice([0, 1, 1, 2])):
            sizes = [rng.choice([size, size, size, 1]) for size in shape[rng.choice([0, 0, 1]) :]]
            other_dtype = rng.choice([dtype, dtype, rng.choice(family.DTYPES)])
            add_input(graph, sizes, graph.inexact_dtype or other_dtype)
        latest = _grow(graph, family, first, length)
        if in_place and family is exact and graph.chance(0.3):  # which is then written in place
            move = rng.choice([indexing.any_scatter, indexing.any_accumulation])
            latest = graph.attempt(partial(move, graph, first)) or latest
        outputs = [latest, *(x for x in graph.unused() if x not in graph.inputs)]
        if in_place:
            outputs[0] = graph.attempt(partial(_shaped_like, graph, latest, first)) or latest
    siblings = [x for step in graph.steps for x in step.results[1:] if graph.chance(0.7)]
    outputs = list(dict.fromkeys(outputs + siblings))
    outputs += rng.choices(graph.values, k=rng.choice([0, 0, 1, 2]))
    return Program(graph, outputs, _destinations(graph, outputs) if in_place else None)


def _grow(graph, family, latest, length):
    """Adds moves, most of them onto the result of the one before. Gives the last result."""
    moves = VIEWS | family.MOVES | {partial(move, family): n for move, n in MEETINGS.items()}
    moves |= indexing.MOVES if family is exact else {}

    def one_move():
        (move,) = graph.rng.choices(list(moves), list(moves.values()))
        is_spent = latest.size < 4  # a chain that has shrunk this far goes on from elsewhere
        goes_on = graph.chance(0.3 if is_spent else 0.85)
        result = move(graph, latest if goes_on else graph.rng.choice(graph.values))
        require(len(graph.steps) <= MAX_OPS and family.is_telling(result))
        return result

    for _ in range(ATTEMPTS):
        if len(graph.steps) >= length:
            break
        latest = graph.attempt(one_move) or latest
    return latest


def _shaped_like(graph, x, destination):
    x = fit(graph, x, destination.shape, can_broadcast=False)
    return x if x.dtype == destination.dtype else exact.cast(graph, x, destination.dtype)


def _destinations(graph, outputs):
    """For each output an input that fits it, while one is left; or else a new tensor."""
    free = [x for x, tensor in graph.inputs.items() if 0 not in tensor.stride()]
    out = []
    for value in outputs:
        fitting = [x for x in free if (x.shape, x.dtype) == (value.shape, value.dtype)]
        if fitting:
            free.remove(fitting[0])
            out.append(graph.inputs[fitting[0]])
        else:
            blank = torch.ones(value.shape, dtype=graph.dtype_for(value))
            out.append(with_any_strides(graph.rng, blank))
    return out
