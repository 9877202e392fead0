"""Runs a program: each stage on an executor, and the transfers after it on torch.distributed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from frontend.ir import Node
from fusion.interop.dtensor.program import Program
from fusion.interop.dtensor.transfers import AllGather, AllToAll
from fusion.runtime.executor import Executor
from fusion.schedule.layout import VECTOR_BYTES

GroupOf = Callable[[int], dist.ProcessGroup]  # takes a mesh dim


class Runner:
    def __init__(self, program: Program, device: torch.device, backend: str) -> None:
        self._program, self._device, self._backend = program, device, backend
        self._executors = [Executor(stage.graph) for stage in program.stages]
        last_read = {x: at for at, stage in enumerate(program.stages) for x in stage.reads}
        self._spent = [
            [x for x in stage.reads if last_read[x] == at]
            for at, stage in enumerate(program.stages)
        ]

    def __call__(self, arguments: Sequence[Any], group_of: GroupOf) -> dict[int, Tensor]:
        """The local results, by their positions."""
        program = self._program
        values = dict(zip(program.inputs, arguments, strict=True))
        for stage, executor, spent in zip(
            program.stages, self._executors, self._spent, strict=True
        ):
            given = [values[x] for x in stage.reads]
            for x in spent:
                del values[x]
            made = executor.execute(given, None, self._device, self._backend, False)
            values.update(zip(stage.gives, made, strict=True))
            del given, made
            _transfer(stage.transfers, values, group_of)
        return {at: values[result.value] for at, result in program.results.items()}


def _transfer(transfers: Sequence[Node], values: dict[Node, Any], group_of: GroupOf) -> None:
    """Everything travels as bytes, which every back end takes and none rounds."""
    gathers = defaultdict[int, list[Node]](list)
    for node in transfers:
        match node.op:
            case AllGather(mesh_dim=mesh_dim):
                gathers[mesh_dim].append(node)
            case AllToAll(mesh_dim=mesh_dim):
                values[node] = _all_to_all(node, values.pop(node.operands[0]), group_of(mesh_dim))
    for mesh_dim, nodes in gathers.items():
        sent = [values.pop(node.operands[0]) for node in nodes]
        values.update(zip(nodes, _all_gather(nodes, sent, group_of(mesh_dim)), strict=True))


def _all_to_all(node: Node, sent: Tensor, group: dist.ProcessGroup) -> Tensor:
    assert isinstance(node.op, AllToAll)
    received = sent.new_empty(node.shape)
    receives, sends = (
        [n * sent.itemsize for n in counts] for counts in (node.op.receives, node.op.sends)
    )
    dist.all_to_all_single(_bytes(received), _bytes(sent), receives, sends, group=group)
    return received


def _all_gather(
    nodes: Sequence[Node], tensors: Sequence[Tensor], group: dist.ProcessGroup
) -> list[Tensor]:
    """In one collective. Each tensor starts where the widest load may."""
    pieces, starts, size = [], [], 0
    for tensor in tensors:
        gap = -tensor.nbytes % VECTOR_BYTES if len(tensors) > 1 else 0
        pieces += [_bytes(tensor), *([tensor.new_zeros(gap, dtype=torch.uint8)] if gap else [])]
        starts.append(size)
        size += tensor.nbytes + gap
    sent = torch.cat(pieces) if len(pieces) > 1 else pieces[0]
    received = sent.new_empty(nodes[0].shape[0], size)
    if size:  # which is the same on all peers
        # Torch 2.14 deprecates the older name.
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        gather(received.view(-1), sent, group=group)
    return [
        received[:, start : start + tensor.nbytes].view(node.dtype).view(node.shape)
        if node.numel
        else tensor.new_empty(node.shape)
        for node, tensor, start in zip(nodes, tensors, starts, strict=True)
    ]


def _bytes(dense: Tensor) -> Tensor:
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)
