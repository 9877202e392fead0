"""A line of the CSV file that a sweep writes."""

import csv
from pathlib import Path
from typing import NamedTuple


class Record(NamedTuple):
    op: str
    shape: str
    dtype: str
    floor: float  # this and the two kernel times are in µs
    ours: float
    peer: float

    @property
    def title(self) -> str:
        return f"{self.op} {self.shape} {self.dtype}"

    @property
    def speed_up(self) -> float:
        return self.peer / self.ours


def read_records(path: Path) -> list[Record]:
    with path.open(newline="") as file:
        _, *lines = csv.reader(file)
    return [Record(op, shape, dtype, *map(float, times)) for op, shape, dtype, *times in lines]
