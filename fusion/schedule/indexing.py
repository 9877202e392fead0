"""Index arithmetic: sums of axes, with a division wherever a reshape needs one."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple


class Axis(NamedTuple):
    """A variable that runs from 0 to `extent`. Equal extents do not make two axes the same."""

    id: int
    extent: int


class Division(NamedTuple):
    """The dividend is never negative, so Python's rounding and the GPU's agree."""

    dividend: "Linear"
    operator: Literal["//", "%"]
    divisor: int


class Lookup(NamedTuple):
    """A coordinate from 0 to `most` that is data: the element at `at` of the tensor `id`."""

    id: int
    at: "Index"
    most: int


Atom = Axis | Division | Lookup


class _Sum(NamedTuple):  # a tuple, since planning hashes and compares these all the time
    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0


class Linear(_Sum):
    """Atoms times coefficients, plus a constant: a coordinate, or an offset in memory."""

    @staticmethod
    @lru_cache(256)  # so that equal ones share what they have worked out
    def of(atom: Atom) -> "Linear":
        return Linear(((atom, 1),))

    def __add__(self, constant: int) -> "Linear":  # type: ignore[override]
        return Linear(self.terms, self.constant + constant) if constant else self

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys(axis for atom, _ in self.terms for axis in _axes(atom)))

    @cached_property
    def lookups(self) -> tuple[Lookup, ...]:
        """Without those that only lead to another."""
        linears = self, *(division.dividend for division in self.divisions)
        return tuple(a for linear in linears for a, _ in linear.terms if isinstance(a, Lookup))

    @cached_property
    def divisions(self) -> tuple[Division, ...]:
        """At any depth."""
        own = (atom for atom, _ in self.terms if isinstance(atom, Division))
        return tuple(each for atom in own for each in (atom, *atom.dividend.divisions))

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value, or a wider range."""
        ends = [sorted(end * factor for end in _bounds(atom)) for atom, factor in self.terms]
        return self.constant + sum(e[0] for e in ends), self.constant + sum(e[1] for e in ends)

    def coefficients(self, axes: Iterable[Axis]) -> tuple[int, ...]:
        known = dict(self.terms)
        return tuple(known.get(axis, 0) for axis in axes)

    def stride(self, axis: Axis) -> int:
        """How far the first step along `axis` moves it."""
        if not self.divisions:
            return abs(self.coefficients([axis])[0])
        before = self.substituted(lambda _: ZERO)
        after = self.substituted(lambda each: ZERO + (each == axis))
        return abs(after.constant - before.constant)

    def substituted(self, value_of: Callable[[Axis], "Linear"]) -> "Linear":
        def value(atom: Atom) -> Linear:
            if isinstance(atom, Axis):
                return value_of(atom)
            if isinstance(atom, Lookup):
                return Linear.of(atom._replace(at=tuple(c.substituted(value_of) for c in atom.at)))
            return divide(atom.dividend.substituted(value_of), atom.divisor)[atom.operator == "%"]

        values = [value(atom) for atom, _ in self.terms]
        return offset_of(values, [factor for _, factor in self.terms]) + self.constant


Index = tuple[Linear, ...]  # one coordinate for each dim
ZERO = Linear()


class Guard(NamedTuple):
    """Holds where the coordinate is from 0 to `size`."""

    coordinate: Linear
    size: int


def guards_of(coordinates: Iterable[tuple[Linear, int]]) -> tuple[Guard, ...]:
    """For those that may leave their sizes, as they do under a pad or a cat."""
    return tuple(
        Guard(at, size) for at, size in coordinates if at.bounds[0] < 0 or at.bounds[1] >= size
    )


def axes_of(index: Iterable[Linear]) -> tuple[Axis, ...]:
    return tuple(dict.fromkeys(axis for coordinate in index for axis in coordinate.axes))


def lookups_of(index: Iterable[Linear]) -> tuple[Lookup, ...]:
    return tuple(dict.fromkeys(lookup for coordinate in index for lookup in coordinate.lookups))


def count_points(axes: Iterable[Axis]) -> int:
    return math.prod([axis.extent for axis in axes])


def row_major(index: Sequence[Linear], shape: Sequence[int]) -> Linear:
    return offset_of(index, [math.prod(shape[dim + 1 :]) for dim in range(len(shape))])


def flattened(axes: Sequence[Axis]) -> Linear:
    return row_major([Linear.of(axis) for axis in axes], [axis.extent for axis in axes])


def offset_of(index: Sequence[Linear], strides: Sequence[int]) -> Linear:
    """A quotient and its remainder that lie dense in memory become their dividend again."""
    return _weighted_sum(tuple(index), tuple(strides))


@lru_cache(256)  # a plan asks for the same few many times
def _weighted_sum(index: Index, strides: tuple[int, ...]) -> Linear:
    total: defaultdict[Atom, int] = defaultdict(int)
    constant = 0
    pending = list(zip(index, strides, strict=True))
    while pending:
        coordinate, stride = pending.pop()
        constant += coordinate.constant * stride
        for atom, factor in coordinate.terms:
            total[atom] += factor * stride
            if isinstance(atom, Division):
                rest, quotient = atom._replace(operator="%"), atom._replace(operator="//")
                if total[rest] and total[quotient] == total[rest] * atom.divisor:
                    pending.append((atom.dividend, total.pop(rest)))
                    del total[quotient]
    return Linear(tuple(sorted((t for t in total.items() if t[1]), key=_rank)), constant)


def divide(dividend: Linear, divisor: int) -> tuple[Linear, Linear]:
    """The quotient and the remainder. Multiples of the divisor stay out of any `Division`."""
    whole = Linear(tuple((a, f // divisor) for a, f in dividend.terms if not f % divisor))
    rest = Linear(tuple(term for term in dividend.terms if term[1] % divisor), dividend.constant)
    carried = rest.bounds[0] // divisor
    whole, rest = whole + carried, rest + -carried * divisor
    if rest.bounds[1] < divisor:
        return whole, rest
    quotient = offset_of([whole, Linear.of(Division(rest, "//", divisor))], [1, 1])
    return quotient, Linear.of(Division(rest, "%", divisor))


def _axes(atom: Atom) -> tuple[Axis, ...]:
    if isinstance(atom, Axis):
        return (atom,)
    return axes_of(atom.at) if isinstance(atom, Lookup) else atom.dividend.axes


def _bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Axis):
        return 0, atom.extent - 1
    if isinstance(atom, Lookup):
        return 0, atom.most
    if atom.operator == "%":
        return 0, atom.divisor - 1
    low, high = atom.dividend.bounds
    return low // atom.divisor, high // atom.divisor


def _rank(term: tuple[Atom, int]) -> tuple[int, str]:
    return (term[0].id, "") if isinstance(term[0], Axis) else (-1, repr(term[0]))
