"""Records FX nodes as a definition."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from frontend.arguments import kind_of_number
from frontend.descriptor import stride_order_of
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
    without_symbol,
)
from fusion.interop.compile.rounding import must_round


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

    stored, destinations = {*outputs}, {node.args[0] for node in nodes if is_write(node)}
    for node in nodes:
        site = Site(fd.ops, node)
        if is_write(node):
            destination, source = node.all_input_nodes[0], value_of(arguments_of(node)["src"])
            target: Any = given(destination)
            fd.add_output(fd.ops.expand(site.cast(source, site.dtype), target.shape()), target)
            continue
        if node in destinations:  # as an input of its own, a view can be updated where it lies
            continue
        if is_part(node):
            value = value_of(node.all_input_nodes[0])[node.args[1]]
        else:
            arguments = fx.node.map_arg([*arguments_of(node).values()], value_of)
            value = TABLE[node.target].lower(site, *arguments)
        values[node] = _finished(site, value, node in stored) if isinstance(value, Val) else value
    for node in outputs:
        if node in donors:
            donor: Any = given(donors[node])
            fd.add_output(result := fd.ops.reshape(values[node], donor.shape()), donor)
            fd.add_output(result)
            continue
        places = stride_order_of(order_in_memory(node.meta["val"]))
        fd.add_output(fd.ops.stride_order(fd.ops.set(values[node]), places))  # never a view
    return [*inputs]


def _declare(fd: Recorder, example: Any, device: torch.device) -> Val:
    if not isinstance(example, Tensor):
        return fd.define_scalar(WIDEST[kind_of_number(type(without_symbol(example)))])
    shape = [size if isinstance(size, int) else UNKNOWN for size in example.shape]
    return fd.define_tensor(shape, dtype=example.dtype, is_cpu=example.device != device)


def _finished(site: Site, value: Val, is_stored: bool) -> Val:
    if not isinstance(value, TensorView):
        raise Unsupported("it has no tensor operand")
    is_float8 = site.dtype.itemsize == 1
    if is_stored or is_float8 or value.node.dtype == site.dtype or must_round(site.node):
        return site.cast(value, site.dtype)
    return site.cast(value, arithmetic_dtype(site.dtype))
