"""What the nodes of an FX graph tell. Sizes may be symbolic, and asking here adds no guard."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload

from frontend.ir import Dims
from fusion.schedule.layout import dense_strides

aten = torch.ops.aten
RESHAPES = (aten.view.default, aten._unsafe_view.default)
_LIBRARY = re.compile(r"fusion::odd_mm|aten::\w*(mm$|mm\.|addmv|convolution|attention)")
DATA_DEPENDENT_SIZE = 1024  # stands for a size that only a run can tell


def example(argument: Any) -> Any:
    """With each node replaced by its fake tensor or its symbolic number."""
    return fx.node.map_arg(argument, lambda node: node.meta.get("val"))


def tensors_of(node: fx.Node) -> list[Tensor]:
    value = node.meta.get("val")
    values = value if isinstance(value, tuple | list) else [value]
    return [each for each in values if isinstance(each, Tensor)]


def hint(size: int | torch.SymInt) -> int:
    """Its value in the call that was traced."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    expression = size.node.expr
    return int(expression.subs(dict.fromkeys(expression.free_symbols, DATA_DEPENDENT_SIZE)))


def without_symbol(value: Any) -> Any:
    """For a symbolic number, a plain one of its kind."""
    return value.node.pytype(1) if isinstance(value, torch.types.py_sym_types) else value


def hinted_layout(tensor: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(map(hint, tensor.shape)), tuple(map(hint, tensor.stride()))


def numel(node: fx.Node) -> int:
    return max((math.prod(map(hint, x.shape)) for x in tensors_of(node)), default=0)


def nbytes(node: fx.Node) -> int:
    return numel(node) * sum(x.dtype.itemsize for x in tensors_of(node))


def order_in_memory(tensor: Tensor) -> Dims:
    """Outermost first. A dim of size 1 has the stride of the one outside it."""
    shape, strides = hinted_layout(tensor)
    return tuple(sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] == 1)))


def is_dense(tensor: Tensor, order: Dims | None = None) -> bool:
    shape, strides = hinted_layout(tensor)
    dense = dense_strides(shape, order or order_in_memory(tensor))
    dims = zip(shape, strides, dense, strict=True)
    return 0 in shape or all(size == 1 or given == wanted for size, given, wanted in dims)


def is_part(node: fx.Node) -> bool:
    """Whether it picks one of an op's several results."""
    return node.target is operator.getitem


def is_arithmetic(node: fx.Node) -> bool:
    """Whether it is one of Python's operators or the like, on sizes and other numbers."""
    module = getattr(node.target, "__module__", None)
    is_on_numbers = not (tensors_of(node) or any(map(tensors_of, node.all_input_nodes)))
    return module in ("_operator", "math", "torch") and is_on_numbers and bool(node.users)


def is_write(node: fx.Node) -> bool:
    """Whether it is the kind of call with which a graph updates an input."""
    return node.target is aten.copy_.default


def aliases(node: fx.Node) -> bool:
    """Whether it shares the memory of its first operand."""
    if is_part(node):
        return aliases(node.all_input_nodes[0])
    target = node.target
    return isinstance(target, OpOverload) and (
        target.is_view or target is aten._unsafe_view.default
    )


def is_library_call(node: fx.Node) -> bool:
    """A matrix product, a convolution or attention."""
    return isinstance(node.target, OpOverload) and bool(_LIBRARY.match(node.target.name()))


def moves_data(node: fx.Node) -> bool:
    """Unlike a view, a size or an empty allocation."""
    is_free = is_part(node) or aliases(node) or ".empty" in str(node.target).replace("new_", "")
    return node.op == "call_function" and bool(tensors_of(node)) and not is_free


def base_of(node: fx.Node) -> fx.Node:
    while aliases(node) or is_write(node):
        node = node.all_input_nodes[0]
    return node


def returned_memory(graph: fx.Graph) -> set[fx.Node]:
    return {base_of(node) for node in graph.output_node().all_input_nodes}


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """By the names and in the order of its op's schema, defaults included."""
    assert isinstance(node.target, OpOverload)
    declared = node.target._schema.arguments
    given = {each.name: value for each, value in zip(declared, node.args, strict=False)}
    return {each.name: each.default_value for each in declared} | given | node.kwargs


def written_by(node: fx.Node) -> list[fx.Node]:
    """The memory that it changes in place."""
    written: list[fx.Node] = []
    if isinstance(node.target, OpOverload) and node.target._schema.is_mutable:
        for each, given in zip(
            node.target._schema.arguments, arguments_of(node).values(), strict=True
        ):
            if each.alias_info and each.alias_info.is_write:
                fx.node.map_arg(given, lambda tensor: written.append(base_of(tensor)))
    return written


def insert_before(node: fx.Node, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
    """A call that serves this node, and so takes its line and its tags for the partitioner."""
    with node.graph.inserting_before(node):
        new = node.graph.call_function(target, args, kwargs)
    new.meta = {key: value for key, value in node.meta.items() if key != "tensor_meta"}
    new.meta["val"] = example_result(new)
    return new


def example_result(node: fx.Node) -> Any:
    """Worked out anew from its operands."""
    assert callable(node.target)
    with enable_python_dispatcher():
        return node.target(*example(node.args), **example(node.kwargs))
