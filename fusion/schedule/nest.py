"""The one loop nest that every kernel is a setting of."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from fusion.schedule.indexing import Axis, Linear, count_points
from fusion.schedule.tiles import WARP, blocks


class Role(Enum):
    GRID = "over the grid"
    RESIDENT = "resident"
    LOOPED = "looped"


@dataclass(frozen=True)
class Loop:
    """Runs over some axes as one flat range. A step takes `pieces` tiles, each a power of two."""

    name: str
    axes: tuple[Axis, ...]  # outermost first
    tile: int
    role: Role
    pieces: int = 1
    is_padded: bool = False  # the text must serve shorter extents too,
    whole_pieces: int = 0  # down to so many tiles

    @property
    def extent(self) -> int:
        return count_points(self.axes)

    @property
    def step(self) -> int:
        return self.tile * self.pieces

    @property
    def blocks(self) -> int:
        return blocks(self.extent, self.step)

    @property
    def is_exact(self) -> bool:
        return self.extent % self.step == 0 and not self.is_padded

    def __str__(self) -> str:
        pieces = f"{self.pieces} x " if self.pieces > 1 else ""
        return f"{self.name} = {self.extent} {self.role.value}, tile {pieces}{self.tile}"


@dataclass(frozen=True)
class Nest:
    """`x` (and `y`) run over kept axes and `r` over reduced ones. Programs that differ in `part`
    share a looped `x` by turns, or else a looped `r` in stretches.
    """

    loops: tuple[Loop, ...]  # outermost in memory first
    warps: int
    vector: int  # elements of the narrowest streamed dtype in one 16-byte access
    peeled: Linear | None = None  # the offset whose tiles start on multiples of `vector`
    run: int | None = None  # the most neighbours that one thread takes along the innermost loop
    stages: int = 1  # how many steps of a looped `x` are in flight
    registers: int = 0  # that each thread may use; 0 leaves it to the compiler
    ranked: Loop | None = None  # `k`, over the results of a sort. It then takes the place of `r`.
    is_network: bool = False  # each thread selects from a row of its own
    first_sweep: int = 0  # how many sweeps over the same rows earlier kernels made
    # For kernels that serve many sizes: whether all sizes are arguments, and if not all powers of
    # two up to `vector`, the divisors of sizes and strides that the compiler is told of.
    is_general: bool = False
    divisors: tuple[int, ...] = ()

    def known_divisor(self, number: int) -> int:
        largest = math.gcd(number, self.vector)
        return max(each for each in self.divisors or [largest] if each <= largest)

    def named(self, name: str) -> Loop | None:
        return next((loop for loop in self.loops if loop.name == name), None)

    @property
    def grid(self) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.loops if loop.role is Role.GRID)

    @property
    def programs(self) -> int:
        return math.prod(loop.blocks for loop in self.grid)

    @property
    def elements_a_thread(self) -> int:
        """In one step."""
        return blocks(math.prod(loop.step for loop in self.loops), WARP * self.warps)

    @cached_property
    def reduction(self) -> Loop | None:
        return self.named("r") or self.named("k")

    def after_sorting(self) -> "Nest":
        assert self.ranked
        loops = (self.ranked if loop is self.reduction else loop for loop in self.loops)
        return replace(self, loops=tuple(loops), ranked=None, run=None)

    @property
    def has_odd_end(self) -> bool:
        """Whether it is one flat loop that ends within a vector, and so is written twice."""
        is_flat = len(self.loops) == 1 and not self.reduction
        return is_flat and self.loops[0].extent % self.vector != 0

    @property
    def is_looped(self) -> bool:
        return bool(self.reduction and self.reduction.role is Role.LOOPED)

    @cached_property
    def tiled(self) -> tuple[Loop, ...]:
        """One for each dim of the kernel's tile. The index of any other loop is a scalar."""
        return tuple(loop for loop in self.loops if loop.tile > 1)

    def __str__(self) -> str:
        loops = [
            f"{loop}{', peeled' * (bool(self.peeled) and loop.name == 'r')}" for loop in self.loops
        ]
        loops += [f"then {self.ranked}"] if self.ranked else []
        return "; ".join([*loops, f"programs = {self.programs}", f"warps = {self.warps}"])
