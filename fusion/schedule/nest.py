"""The one loop nest that every kernel is a setting of."""

import math
from dataclasses import dataclass
from enum import Enum

from fusion.schedule.indexing import Axis, Linear, count_points


class Role(Enum):
    GRID = "over the grid"
    RESIDENT = "resident"
    LOOPED = "looped"
    UNROLLED = "unrolled"  # each thread takes whole rows, an element at a time


@dataclass(frozen=True)
class Loop:
    """Runs over some axes as one flat range, a tile at a time."""

    name: str
    axes: tuple[Axis, ...]  # outermost in memory first
    tile: int
    role: Role

    @property
    def extent(self) -> int:
        return count_points(self.axes)

    @property
    def blocks(self) -> int:
        return -(-self.extent // self.tile)

    @property
    def is_exact(self) -> bool:
        return self.extent % self.tile == 0


@dataclass(frozen=True)
class Nest:
    loops: tuple[Loop, ...]  # outermost in memory first
    warps: int
    vector: int  # elements of the narrowest streamed dtype in one 16-byte access
    peeled: Linear | None = None  # the offset whose looped tiles start on multiples of `vector`
    run: int | None = None  # the most neighbours that one thread takes along the innermost loop

    @property
    def grid(self) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.loops if loop.role is Role.GRID)

    @property
    def programs(self) -> int:
        return math.prod(loop.blocks for loop in self.grid)

    @property
    def reduction(self) -> Loop | None:
        return next((loop for loop in self.loops if loop.role is not Role.GRID), None)

    @property
    def tiled(self) -> tuple[Loop, ...]:
        """One for each dim of the kernel's tile. The index of any other loop is a scalar."""
        return tuple(loop for loop in self.loops if loop.tile > 1)

    def __str__(self) -> str:
        loops = [
            f"{loop.name} = {loop.extent} {loop.role.value}, tile {loop.tile}"
            for loop in self.loops
        ]
        return "; ".join([*loops, f"programs = {self.programs}", f"warps = {self.warps}"])
