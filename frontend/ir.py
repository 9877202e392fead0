"""The graph IR: a few primitives, nodes that apply them, and the walks that passes share.

A node is its own single result. Nodes never change, and compare by identity.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol, Self

import torch

from frontend.dtypes import Number

UNKNOWN = -1  # a size that only the call fixes
Shape = tuple[int, ...]
Dims = tuple[int, ...]
# `keyed_add` takes pairs, held as complex numbers. It sums the real parts of those whose imaginary
# part, the key, is greatest. Over sorted keys a scan thus starts anew at each key.
Combine = Literal["add", "mul", "minimum", "maximum", "keyed_add"]
Manner = Literal["sparse", "dense", "atomic"]  # of a scatter: of few elements, of all, or adding
Interpolation = Literal["linear", "lower", "higher", "midpoint", "nearest"]


@dataclass(frozen=True)
class Input:
    position: int
    form: Literal["tensor", "cpu tensor", "scalar"] = "tensor"


@dataclass(frozen=True, eq=False)
class Constant:
    """The same number at every index, written into the kernel's text."""

    value: Number

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> Hashable:
        """By text and sign, so that -0.0 differs from 0.0, and a NaN equals one of its sign."""
        return repr(self.value), math.copysign(1, self.value.real)


@dataclass(frozen=True)
class Parameter:
    """An int that a plan fixes. It is passed as an argument, so its value compiles nothing."""

    value: int
    role: str = ""  # keeps it apart from an equal one, so that the text is the same either way


@dataclass(frozen=True)
class Generator:
    """What a run takes from torch's generator. It becomes an input after the call's own."""

    part: Literal["seed", "offset"]


@dataclass(frozen=True)
class Size:
    """The product of the operand's sizes in these dims. Binding makes it a `Parameter`."""

    dims: Dims


@dataclass(frozen=True)
class Sized:
    """Takes sizes as scalar operands, after its data. Binding replaces it: see `sized.py`."""

    def split(self, operands: Sequence["Node"]) -> tuple[tuple["Node", ...], tuple["Node", ...]]:
        """Its data, and its scalars."""
        return tuple(operands[: self.data_operands]), tuple(operands[self.data_operands :])

    @property
    def data_operands(self) -> int:
        return 1


class Map(NamedTuple):
    """An elementwise function of operands that broadcast as in NumPy."""

    name: str


@dataclass(frozen=True)
class View:
    """Computes nothing: each element is one of its operand's. The node holds the new shape."""


@dataclass(frozen=True)
class Reshape(View):
    """The same elements in the same row-major order."""


@dataclass(frozen=True)
class Squeeze(Reshape):
    """Without these dims of size 1."""

    dims: Dims


@dataclass(frozen=True)
class Unsqueeze(Reshape):
    """With new dims of size 1 at these places of the result."""

    dims: Dims


@dataclass(frozen=True)
class Arrange(Reshape):
    """The operand as it is. An output lies dense in memory with these dims, outermost first."""

    order: Dims


@dataclass(frozen=True)
class Expand(View):
    """Broadcasts as in NumPy."""


@dataclass(frozen=True)
class Permute(View):
    dims: Dims


@dataclass(frozen=True)
class Window(View):
    """Element `i` of a dim is the operand's `start + step * i`: a slice or a flip."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Pad:
    """Operand 0, moved by `before` along each dim, on a ground of the 0-d operand 1."""

    before: tuple[int, ...]


@dataclass(frozen=True)
class Cat:
    dim: int


@dataclass(frozen=True)
class Scan:
    """Combines each element with all before it along `dim`."""

    dim: int
    combine: Combine


@dataclass(frozen=True)
class Iota:
    """Counts through its own elements in row-major order."""


@dataclass(frozen=True)
class Fold:
    """Turns all the elements along `dims` into one. Those dims stay, with size 1."""

    dims: Dims
    allow_empty: bool = False


@dataclass(frozen=True)
class Reduce(Fold):
    """Of no elements, the identity of `combine`."""

    combine: Combine = "add"


@dataclass(frozen=True)
class ArgExtreme(Fold):
    """The position of the first NaN, or else of the first least or greatest element."""

    combine: Combine = "maximum"


@dataclass(frozen=True)
class Median(Fold):
    """The first element that equals the lower median; or else, unless skipped, the first NaN."""

    skips_nan: bool = False


@dataclass(frozen=True)
class Kth(Fold):
    """The first element that equals the one of this rank, from 0. NaN ranks last."""

    rank: int = 0


@dataclass(frozen=True)
class Quantile(Fold):
    """For each fraction in operand 1, along a last dim in which operand 0 has size 1."""

    interpolation: Interpolation = "linear"


@dataclass(frozen=True)
class Locate(Fold):
    """The first position in operand 0 that holds operand 1, the `Median` or `Kth` of it."""


@dataclass(frozen=True)
class Top(Fold):
    """The positions of the first `count` elements of a stable sort, or of all. Its dim has them.

    Lowering leaves ascending int keys, and their distinct positions as a second operand.
    """

    count: int | None = None
    descending: bool = False


@dataclass(frozen=True)
class Gather:
    """Operand 0 at the positions in operand 1 along `dim`. Other dims broadcast.

    A position may equal the size of `dim`. It then gives any value, and reads no stray memory.
    """

    dim: int


@dataclass(frozen=True)
class InRange:
    """True. It stops the run unless each index in operand 0 is from -n to n - 1, for operand 1."""

    is_scalar: bool = False  # so that the host can check it


@dataclass(frozen=True)
class Overwrite:
    """Operand 0, with operand 1 put (or added) along `dim` at the positions in operand 2.

    In other dims operand 1 may be shorter than operand 0, and operand 2 broadcasts to operand 1.
    A position may equal the size of `dim`, and is then dropped.
    """

    dim: int
    accumulates: bool = False


@dataclass(frozen=True)
class Stored(Arrange):
    """Its users read it from memory. An empty `order` asks for none."""


@dataclass(frozen=True)
class LibraryCall:
    """Left to torch, between kernels. Nodes that differ only in `result` share one call."""

    name: str
    options: tuple[Number, ...] = ()
    result: int = 0
    like: int | None = None  # the operand whose memory order the result has; else row-major
    statement: int | None = None  # for errors, and to keep calls apart that draw random numbers
    waits: bool = False  # for its last operand, which only keeps such calls in order

    def shared_by(self, node: "Node") -> Hashable:
        """The same for all results of one call."""
        return self.name, self.options, self.statement, node.operands


# Only lowering makes the primitives from here on.


@dataclass(frozen=True)
class Skippable(Fold):
    """Its last operand marks the rows whose result is needed, so that others may skip the work."""


@dataclass(frozen=True)
class Rank(Fold):
    """A value equal to the element of operand 0 whose rank is operand 1, if that is not a NaN.

    Operand 2 is about how many elements are neither NaN nor padding: it only guides the search.
    """


@dataclass(frozen=True)
class SkippableRank(Rank, Skippable):
    pass


@dataclass(frozen=True)
class SkippableReduce(Reduce, Skippable):
    pass


@dataclass(frozen=True)
class Ticket:
    """Numbers the places along `dim` where the operand is true, from 0 and in any order."""

    dim: int


@dataclass(frozen=True)
class Tally(Scan):
    """A scan that only steers a scatter, and so stays in its kernel."""


@dataclass(frozen=True)
class Scatter:
    """Operand 0, moved along `dim` to the positions in operand 1, where operand 2 is true.

    The node holds the new shape. A position may reach the larger of the two sizes, and those past
    the new one are dropped. Places that no element goes to keep what their memory held.
    """

    dim: int
    manner: Manner = "sparse"


Primitive = (
    Input | Constant | Parameter | Size | Sized | Map | View | Pad | Cat | Iota | Scan | Fold
) | (Generator | Gather | InRange | Overwrite | Ticket | Scatter | LibraryCall)


@dataclass(eq=False, repr=False, slots=True)  # a frozen one is slower to make
class Node:
    op: Primitive
    operands: tuple["Node", ...]
    dtype: torch.dtype
    shape: Shape
    origin: str  # the op that the user called
    statement: int | None = None  # which of the definition's calls that was

    def taking(self, operands: tuple["Node", ...]) -> "Node":
        if operands == self.operands:
            return self
        return Node(self.op, operands, self.dtype, self.shape, self.origin, self.statement)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def fold_length(self) -> int:
        """How many elements a fold turns into one."""
        assert isinstance(self.op, Fold)
        return math.prod(self.operands[0].shape[dim] for dim in self.op.dims)


@dataclass(frozen=True)
class Output:
    value: Node
    destination: int | None = None  # the input that it overwrites; None for new memory


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Node, ...]
    outputs: tuple[Output, ...]
    returns: tuple[int, ...]  # what the caller gets: positions in inputs + outputs
    draws: int = 0  # how many of its ops take their seed from torch's generator

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """What the outputs depend on, operands first."""
        return tuple(walk(output.value for output in self.outputs))

    def has(self, *primitives: type) -> bool:
        return not self._primitives.isdisjoint(primitives)

    @cached_property
    def _primitives(self) -> set[type]:
        return {type(node.op) for node in self.nodes}


class _HasOperands(Protocol):
    @property
    def operands(self) -> tuple[Self, ...]: ...


def walk[Vertex: _HasOperands](
    roots: Iterable[Vertex], is_leaf: Callable[[Vertex], object] | None = None
) -> list[Vertex]:
    """The roots and what they depend on, operands first, going no further back than a leaf."""
    order: list[Vertex] = []
    seen: set[Vertex] = set()
    stack: list[tuple[Vertex, Iterator[Vertex]]] = []  # each node with its siblings still to come
    waiting = iter(roots)
    while True:
        for node in waiting:
            if node in seen:
                continue
            seen.add(node)
            if node.operands and not (is_leaf and is_leaf(node)):
                stack.append((node, waiting))
                waiting = iter(node.operands)
                break
            order.append(node)
        else:
            if not stack:
                return order
            node, waiting = stack.pop()
            order.append(node)


def rewrite(
    graph: Graph, rule: Callable[[Node], Node], inputs: tuple[Node, ...] | None = None
) -> Graph:
    """Replace each node by what `rule` makes of it, once its operands are replaced.

    `inputs`, if given, first take the places of the graph's own.
    """
    inputs = graph.inputs if inputs is None else inputs
    new = dict(zip(graph.inputs, map(rule, inputs), strict=True))
    is_same = tuple(new.values()) == inputs == graph.inputs
    for node in graph.nodes:
        if node not in new:
            operands = node.operands if is_same else tuple([new[x] for x in node.operands])
            new[node] = made = rule(node.taking(operands))
            is_same = is_same and made is node
    if is_same:
        return graph  # which knows its nodes
    outputs = tuple(Output(new[output.value], output.destination) for output in graph.outputs)
    return Graph(inputs, outputs, graph.returns, graph.draws)


def rewrite_marked(graph: Graph, marked: Set[Node], rule: Callable[[Node], Node]) -> Graph:
    """As `rewrite`, for only these of its nodes, which are not inputs."""
    if not marked:
        return graph
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        made = node.taking(tuple([new[x] for x in node.operands]))
        new[node] = rule(made) if node in marked else made
    outputs = tuple(Output(new[output.value], output.destination) for output in graph.outputs)
    return Graph(graph.inputs, outputs, graph.returns, graph.draws)
