"""Runs a definition on DTensors. `docs/distributed.md` says what is sent, and what is refused."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor

    from fusion.definition import FusionDefinition


def execute_with_dtensors(
    fd: "FusionDefinition", inputs: Iterable[Any], *, backend: str | None = None
) -> list["DTensor"]:
    """`fd.execute` for DTensors on one mesh. Every rank calls it, with the same numbers.

    Each runs fused kernels on its shards, and the results are DTensors too. Ranks communicate only
    where an op works along a sharded dim, or where operands are sharded differently.
    """
    from fusion.interop.dtensor.entry import execute  # DTensor takes a second to import

    return execute(fd, inputs, backend)
