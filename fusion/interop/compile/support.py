"""Which nodes we can fuse, and why not the others."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import _disable_current_modes

from frontend.errors import FusionError
from frontend.ops import Ops
from frontend.recorder import Recorder
from fusion.interop.compile.aten import TABLE, Unsupported
from fusion.interop.compile.nodes import (
    aliases,
    aten,
    example,
    hint,
    is_dense,
    is_part,
    is_write,
    tensors_of,
)
from fusion.interop.compile.recording import record

_TWINS_OF_WRITES = (aten.copy.default, aten.slice_scatter.default, aten.select_scatter.default)


class LeftToTorch(NamedTuple):
    obstacles: dict[fx.Node, str]  # for each of its nodes
    seen: set[
        fx.Node
    ]  # those and the views that lead to them, which rely on their operands' strides


class Support:
    def __init__(self, device_types: tuple[str, ...]) -> None:
        self.device_types = device_types
        self._tried: dict[Hashable, str] = {}

    def obstacle(self, node: fx.Node) -> str:
        """Empty if there is none, whatever the node's neighbours are."""
        if is_part(node):
            return self.obstacle(node.all_input_nodes[0])
        if node.op != "call_function" or not (node.target in TABLE or is_write(node)):
            return "we have no such op"
        arguments = fx.node.map_arg((node.args, node.kwargs), _described)
        key = node.target, repr(arguments), _described(node)
        if key not in self._tried:
            self._tried[key] = self._misplaced(node) or _refusal(node)
        return self._tried[key]

    def left_to_torch(self, graph: fx.Graph) -> LeftToTorch:
        found, seen = left = LeftToTorch({}, set())
        for node in reversed(graph.nodes):
            obstacle, is_exposed = self.obstacle(node), not seen.isdisjoint(node.users)
            is_computed = not (obstacle or aliases(node) or is_part(node) or is_write(node))
            if is_computed and is_exposed and not _is_compact(node):
                obstacle = "torch gives its result gaps or an offset in memory"
            if is_exposed and self.is_host_scalar(node):
                obstacle = "it is on cpu"
            if obstacle:
                found[node] = obstacle
            if obstacle or (is_exposed and aliases(node)):
                seen.add(node)
        return left

    def is_host_scalar(self, node: fx.Node) -> bool:
        """Dynamo passes a changing float as a CPU tensor. Each kernel repeats its arithmetic."""
        entry = TABLE.get(node.target)
        if "cpu" in self.device_types or not (entry and entry.is_cheap):
            return False
        return all(
            x.is_cpu and not x.ndim
            for each in (node, *node.all_input_nodes)
            for x in tensors_of(each)
        )

    def _misplaced(self, node: fx.Node) -> str:
        results = tensors_of(node)
        operands = [tensor for operand in node.all_input_nodes for tensor in tensors_of(operand)]
        if not results or any("val" not in operand.meta for operand in node.all_input_nodes):
            return "its operands or its result are of unknown type"
        if any(x.layout != torch.strided or x.is_nested for x in results + operands):
            return "it is sparse or nested"
        device = results[0].device
        if device.type not in self.device_types and not self.is_host_scalar(node):
            return f"it is on {device}"
        if any(x.device != device and (x.ndim or not x.is_cpu) for x in operands):
            return "it moves data between devices"
        return ""


def _is_compact(node: fx.Node) -> bool:
    """The functional twin of a write keeps its destination's offset, and views rely on that."""
    is_twin = node.target in _TWINS_OF_WRITES
    offset = hint(example(node.args[0]).storage_offset()) if is_twin else 0
    return not offset and all(map(is_dense, tensors_of(node)))


def _described(node: fx.Node) -> str:
    value: Any = node.meta.get("val")
    if isinstance(value, Tensor):
        return f"{value.dtype} {value.layout} {value.device} {value.shape}"
    return type(value).__name__


def _refusal(node: fx.Node) -> str:
    """Recording the node alone tells."""
    parts = [user for user in node.users if is_part(user)]
    outputs = [x for x in (node, *parts) if isinstance(x.meta["val"], Tensor) and not is_write(x)]
    try:
        with _disable_current_modes(), Recorder(Ops()) as fd:
            record(fd, [node, *parts], outputs, tensors_of(node)[0].device, {})
    except (Unsupported, FusionError, TypeError) as error:
        return str(error).splitlines()[0]
    return ""
