"""Records FX nodes as a definition."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from frontend.arguments import kind_of_number
from frontend.dtypes import WIDEST, arithmetic_dtype
from frontend.ir import UNKNOWN
from frontend.recorder import Recorder
from frontend.values import TensorView, Val
from fusion.interop.compile.aten import TABLE, Site, Unsupported
from fusion.interop.compile.nodes import (
    arguments_of,
    is_part,
    is_write,
    order_in_memory,
    tensors_of,
)


def record(
    fd: Recorder,
    nodes: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    device: torch.device,
    donors: Mapping[fx.Node, fx.Node],
) -> list[fx.Node]:
    """`nodes` has operands first. Gives the nodes whose values `execute` must be given."""
    values: dict[fx.Node, Any] = {}
    inputs: dict[fx.Node, Val] = {}

    def given(node: fx.Node) -> Val:
        if node not in inputs:
            inputs[node] = _declare(fd, node.meta["val"], device)
        return inputs[node]

    def value_of(node: fx.Node) -> Any:
        return values[node] if node in values else given(node)

    rounded = _decisive(nodes) | {*outputs}
    for node in nodes:
        site = Site(fd.ops, node)
        if is_write(node):
            destination, source = node.all_input_nodes[0], value_of(arguments_of(node)["src"])
            target: Any = given(destination)
            fd.add_output(fd.ops.expand(site.cast(source, site.dtype), target.shape()), target)
            continue
        if is_part(node):
            value = value_of(node.all_input_nodes[0])[node.args[1]]
        else:
            arguments = fx.node.map_arg([*arguments_of(node).values()], value_of)
            value = TABLE[node.target].lower(site, *arguments)
        values[node] = _finished(site, value, node in rounded) if isinstance(value, Val) else value
    for node in outputs:
        if node in donors:
            donor: Any = given(donors[node])
            fd.add_output(result := fd.ops.reshape(values[node], donor.shape()), donor)
            fd.add_output(result)
            continue
        order = order_in_memory(node.meta["val"])[::-1]
        places = [order.index(dim) for dim in range(len(order))]
        fd.add_output(fd.ops.stride_order(fd.ops.set(values[node]), places))  # never a view
    return [*inputs]


def _declare(fd: Recorder, example: Any, device: torch.device) -> Val:
    if not isinstance(example, Tensor):
        kind = (
            example.node.pytype if isinstance(example, torch.types.py_sym_types) else type(example)
        )
        return fd.define_scalar(WIDEST[kind_of_number(kind)])
    shape = [size if isinstance(size, int) else UNKNOWN for size in example.shape]
    return fd.define_tensor(shape, dtype=example.dtype, is_cpu=example.device != device)


def _decisive(nodes: Sequence[fx.Node]) -> set[fx.Node]:
    """What leads to a comparison, a selection or the like. It must round as in eager torch."""
    found: set[fx.Node] = set()
    for node in reversed(nodes):
        is_smooth = is_part(node) or is_write(node) or TABLE[node.target].is_smooth
        is_wide_float = all(_has_16_bits_or_more(x.dtype) for x in tensors_of(node))
        if node in found or not (is_smooth and is_wide_float):
            found.update(node.all_input_nodes)
    return found


def _has_16_bits_or_more(dtype: torch.dtype) -> bool:
    return (dtype.is_floating_point or dtype.is_complex) and dtype.itemsize > 1


def _finished(site: Site, value: Val, is_rounded: bool) -> Val:
    """Other 16-bit values stay Float, except after a cast that the user wrote."""
    if not isinstance(value, TensorView):
        raise Unsupported("it has no tensor operand")
    written = str(site.node.meta.get("original_aten", site.node.target))  # FX copies the op
    is_cast = written in ("aten._to_copy.default", "aten.copy_.default")
    if is_rounded or is_cast or value.node.dtype == site.dtype or site.dtype.itemsize == 1:
        return site.cast(value, site.dtype)
    return site.cast(value, arithmetic_dtype(site.dtype))
