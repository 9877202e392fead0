"""The `with` block: declares inputs and outputs, and leaves a graph behind."""

from collections.abc import Sequence
from typing import Any, Self, overload

import torch

from frontend.arguments import NumberLike, as_flag, as_int
from frontend.descriptor import (
    checked_layout,
    checked_shape,
    checked_strides,
    compute_tensor_descriptor,
)
from frontend.dtypes import DATA_TYPES, DataType, as_dtype, kind_of, optional_dtype
from frontend.errors import FusionError
from frontend.ir import UNKNOWN, Graph, Input, Node, Output, Shape
from frontend.ops import Ops
from frontend.source import format_definition
from frontend.transcript import located
from frontend.values import Operand, TensorView, Val

DTypeLike = DataType | torch.dtype


class Recorder:
    def __init__(self, ops: Ops) -> None:
        self.ops = ops
        self._inputs: list[Val] = []
        self._results: list[Val] = []
        self._was_entered = False
        self._graph: Graph | None = None

    def __enter__(self) -> Self:
        if self._was_entered:
            raise FusionError("FusionDefinition: a definition is recorded once; make a new one")
        self._was_entered = self.ops._is_recording = True
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        self.ops._is_recording = False
        if error_type is None:  # half a definition must not run
            self._graph = self._finished_graph()

    def __repr__(self) -> str:
        """The source of a function that records this definition again."""
        return format_definition(self.ops._transcript.statements)

    @overload
    def define_tensor(
        self,
        shape: Sequence[int],
        contiguity: bool | Sequence[bool | None] = False,
        dtype: DTypeLike = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] = (),
    ) -> TensorView: ...

    @overload
    def define_tensor(
        self,
        sizes: Sequence[int],
        strides: Sequence[int],
        dtype: DTypeLike = DataType.Float,
        static_sizes: bool = False,
        is_cpu: bool = False,
    ) -> TensorView: ...

    @located
    def define_tensor(self, *args: Any, **kwargs: Any) -> TensorView:
        """Declare a tensor input, in either form:

        define_tensor(shape, contiguity=False, dtype=Float, is_cpu=False, stride_order=[])
        define_tensor(sizes, strides, dtype=Float, static_sizes=False, is_cpu=False)
        """
        second = args[1] if len(args) > 1 and isinstance(args[1], list | tuple) else ()
        is_strides = second and not any(entry is None or type(entry) is bool for entry in second)
        if is_strides or kwargs.keys() & {"sizes", "strides", "static_sizes"}:
            return self._define_tensor_by_strides(*args, **kwargs)
        return self._define_tensor_by_shape(*args, **kwargs)

    @located
    def from_pytorch(self, tensor: torch.Tensor, static_sizes: bool = False) -> TensorView:
        """Declare a tensor input of this tensor's rank and dtype."""
        op = "from_pytorch"
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{op}: takes a torch.Tensor; got {type(tensor).__name__}")
        if tensor.device.type not in ("cuda", "cpu", "meta"):
            raise ValueError(f"{op}: takes a CUDA, CPU or meta tensor; got one on {tensor.device}")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise FusionError(f"{op}: takes a dense tensor; got a sparse or nested one")
        shape = _declared(op, tuple(tensor.shape), static_sizes)
        layout = compute_tensor_descriptor(tensor.shape, tensor.stride())
        return self._tensor_input(op, shape, layout, tensor.dtype, tensor.is_cpu and not shape)

    @located
    def define_scalar(
        self, value: NumberLike | DTypeLike | None = None, dtype: DTypeLike | None = None
    ) -> Val:
        """With a value, a constant. Without one, a scalar input (Double by default)."""
        op = "define_scalar"
        build = self.ops._builder(op)
        if isinstance(value, DataType | torch.dtype) and dtype is None:
            value, dtype = None, value
        if value is not None:
            return self.ops._constant(op, value, dtype)
        chosen = optional_dtype(op, dtype) or torch.float64
        scalar = self.ops._scalar(build.leaf(Input(len(self._inputs), "scalar"), chosen))
        self._inputs.append(scalar)
        self.ops._transcript.add(op, scalar, None, dtype=chosen)
        return scalar

    def define_vector(self, size: int) -> list[Val]:
        """Declare `size` Int scalar inputs."""
        if as_int("define_vector", "size", size) < 0:
            raise FusionError(f"define_vector: size must not be negative; got {size}")
        self.ops._check_room("define_vector", size)
        return [self.define_scalar(DataType.Int) for _ in range(size)]

    def add_output(self, output: Operand, alias_input: TensorView | None = None) -> None:
        """Return `output` from `execute` or, with `alias_input`, write it into that input."""
        op = "add_output"
        self.ops._builder(op)
        value = self.ops._value(op, output, "output")
        if alias_input is None:
            self._results.append(value)
            self.ops._transcript.add(op, None, output)
            return
        target = self.ops._tensor_node(op, alias_input, "alias_input")
        if not isinstance(target.op, Input) or self._inputs[target.op.position] is not alias_input:
            raise FusionError(f"{op}: alias_input must be an input; {alias_input!r} is computed")
        position = target.op.position
        check_destination(f"{op}: alias_input (input {position})", value.node, target)
        self.ops._overwrite(op, "alias_input", position, value)
        self.ops._transcript.add(op, None, output, alias_input=alias_input)

    def _define_tensor_by_shape(
        self,
        shape: Sequence[int],
        contiguity: bool | Sequence[bool | None] = False,
        dtype: DTypeLike = DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] = (),
    ) -> TensorView:
        op = "define_tensor"
        sizes = checked_shape(op, "shape", shape)
        layout = checked_layout(op, sizes, contiguity, stride_order)
        return self._tensor_input(op, sizes, layout, dtype, is_cpu)

    def _define_tensor_by_strides(
        self,
        sizes: Sequence[int],
        strides: Sequence[int],
        dtype: DTypeLike = DataType.Float,
        static_sizes: bool = False,
        is_cpu: bool = False,
    ) -> TensorView:
        op = "define_tensor"
        shape, _ = checked_strides(op, sizes, strides)
        layout = compute_tensor_descriptor(sizes, strides)
        return self._tensor_input(op, _declared(op, shape, static_sizes), layout, dtype, is_cpu)

    def _tensor_input(
        self,
        op: str,
        shape: Shape,
        layout: tuple[list[bool | None], list[int]],
        dtype: DTypeLike,
        is_cpu: bool,
    ) -> TensorView:
        build = self.ops._builder(op)
        if as_flag(op, "is_cpu", is_cpu) and shape:
            raise FusionError(f"{op}: is_cpu is for 0-d tensors; got shape {list(shape)}")
        declared = Input(len(self._inputs), "cpu tensor" if is_cpu else "tensor")
        tensor = self.ops._tensor(build.leaf(declared, as_dtype(op, dtype, is_input=True), shape))
        self._inputs.append(tensor)
        contiguity, order = layout
        printed = {"contiguity": contiguity, "dtype": tensor.node.dtype, "is_cpu": bool(is_cpu)}
        if order != sorted(order, reverse=True):
            printed["stride_order"] = order
        self.ops._transcript.add("define_tensor", tensor, shape=shape, **printed)
        return tensor

    def _finished_graph(self) -> Graph:
        """A result that is an input, or is written into one, returns that input's position."""
        overwrites = self.ops._overwrites
        outputs = [Output(value.node, position) for position, value in overwrites.items()]
        positions = {value: at for at, value in enumerate(self._inputs) if value.is_tensor()}
        for overwritten in overwrites:
            del positions[self._inputs[overwritten]]  # its old value needs a copy
        positions |= {value: at for at, value in reversed(overwrites.items())}
        for value in self._results:
            if value not in positions:
                positions[value] = len(self._inputs) + len(outputs)
                outputs.append(Output(value.node))
        returns = tuple(positions[value] for value in self._results)
        inputs = tuple(value.node for value in self._inputs)
        return Graph(inputs, tuple(outputs), returns, self.ops._draws)


def check_destination(name: str, value: Node, target: Node) -> None:
    """The rules for writing a value into a user's tensor, as far as the sizes are known."""
    if kind_of(value.dtype) > kind_of(target.dtype):
        raise FusionError(
            f"{name} must be of the result's kind or a higher one; "
            f"got {DATA_TYPES[target.dtype].name} for a {DATA_TYPES[value.dtype].name} result"
        )
    if len(value.shape) != len(target.shape):
        raise FusionError(
            f"{name} must have the result's rank {len(value.shape)}; got {len(target.shape)}"
        )
    pairs = zip(value.shape, target.shape, strict=True)
    if any(UNKNOWN not in pair and pair[0] != pair[1] for pair in pairs):
        raise FusionError(
            f"{name} must have the result's shape {list(value.shape)}; got {list(target.shape)}"
        )


def _declared(op: str, sizes: Shape, static_sizes: bool) -> Shape:
    if as_flag(op, "static_sizes", static_sizes):
        return sizes
    return tuple(size if size == 1 else UNKNOWN for size in sizes)
