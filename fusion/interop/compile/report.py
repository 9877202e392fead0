"""What `torch.compile` fused, what it left to torch, and why."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from fusion.interop.compile.assembly import FusedRegion


class LeftOp(NamedTuple):
    op: str
    reason: str
    line: str  # of the model, where torch knows it


@dataclass(frozen=True)
class GraphReport:
    """Views, sizes and empty allocations move no data, and are not counted."""

    kind: str  # "inference", "forward" or "backward"
    regions: "list[FusedRegion]"
    fused: int
    library: list[str]  # matrix products, convolutions and attention
    left: list[LeftOp]  # all else that torch runs

    def __str__(self) -> str:
        total, regions = self.fused + len(self.left), len(self.regions)
        lines = [
            f"{self.kind} graph: {self.fused} of {total} op{'s' * (total != 1)} fused"
            + f" into {regions} region{'s' * (regions > 1)}" * bool(regions)
        ]
        if self.library:
            calls = f"{len(self.library)} library call{'s' * (len(self.library) > 1)}"
            lines[0] += f", beside {calls} ({_summary(self.library)})"
        for (op, reason, line), count in Counter(self.left).items():
            lines.append(f"  in torch: {op}{f' ({count} times)' * (count > 1)}, as {reason}")
            lines += [f"    {line}"] * bool(line)
        for ops, count in Counter(_summary(region.ops) for region in self.regions).items():
            lines.append(f"  fused{f' ({count} times)' * (count > 1)}: {ops}")
        return "\n".join(lines)


@dataclass(eq=False)
class CompileReport:
    """Pass it as `torch.compile(..., backend="fusion", options={"report": report})`.

    Each graph is added when it is compiled: a backward one may wait for the first backward pass.
    """

    graphs: list[GraphReport] = field(default_factory=list)

    @property
    def left(self) -> list[LeftOp]:
        return [op for graph in self.graphs for op in graph.left]

    @property
    def fused_share(self) -> float:
        """Of the ops other than matrix products, convolutions and attention."""
        fused = sum(graph.fused for graph in self.graphs)
        return fused / (fused + len(self.left)) if self.left else 1.0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of a compiled model compiles anew, and so starts with an empty report."""
        return type(self), ()

    def __repr__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "no graph has been compiled"


def _summary(ops: list[str]) -> str:
    return ", ".join(dict.fromkeys(re.sub(r"^\w+\.|\.\w+$", "", op) for op in ops))
