"""Derives a forward and a backward graph from a bound one. `docs/pytorch.md` has the method."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from frontend.builder import Builder
from frontend.ir import Graph, Input, Map, Node, Output, View, walk
from fusion.passes.differentiate.reverse import depending_on, pull_back
from fusion.passes.differentiate.saving import choose_saved
from fusion.passes.differentiate.tape import record
from fusion.passes.simplify import simplify
from fusion.schedule.strided import view_base


@dataclass(frozen=True)
class Derivative:
    # Returns the outputs of the given graph, each once and in order, and then the saved tensors.
    forward: Graph
    differentiable: tuple[int, ...]  # positions among those outputs
    numbers: tuple[int, ...]  # the scalar inputs that the backward pass takes
    # The backward pass takes the saved tensors, the numbers and the differentiable outputs' grads.
    backward_inputs: tuple[Node, ...]
    gradients: dict[int, Node]  # by the position of the input

    def backward(self, is_given: Sequence[bool]) -> tuple[Graph, tuple[int, ...]]:
        """For the outputs whose gradients are given, and the inputs whose gradients it returns.

        All that follows from a gradient is linear in them, and so zero if none of its own is given.
        """
        first = len(self.backward_inputs) - len(is_given)
        seeds = dict(zip(self.backward_inputs[first:], is_given, strict=True))
        new: dict[Node, Node] = {}
        for node in (x for x in self.backward_inputs if seeds.get(x, True)):
            form = node.op.form if isinstance(node.op, Input) else "tensor"
            new[node] = replace(node, op=Input(len(new), form), operands=())
        inputs = tuple(new.values())
        live = {node for node, given in seeds.items() if given}
        zero = seeds.keys() - live
        for node in walk(self.gradients.values(), new.__contains__):
            if node in new:
                continue
            if not live.isdisjoint(node.operands):
                live.add(node)
            elif node in zero or not zero.isdisjoint(node.operands):
                zero.add(node)
                build = Builder(node.origin)
                new[node] = build.expand(build.constant(0, node.dtype), node.shape)
                continue
            new[node] = _widened_last(node.taking(tuple(new[x] for x in node.operands)))
        found = {at: new[node] for at, node in self.gradients.items() if node not in zero}
        graph = simplify(Graph(inputs, tuple(map(Output, found.values())), ()))
        return _returning(inputs, [], [output.value for output in graph.outputs]), tuple(found)


def differentiate(
    graph: Graph, wanted: Collection[int], side_effects: Collection[int] = ()
) -> Derivative:
    """For the inputs at `wanted`. What is written into `side_effects` has no gradient."""
    tape, graph = record(graph, wanted)
    active = depending_on(tape, (graph.inputs[at] for at in wanted))
    differentiable = tuple(
        at
        for at, output in enumerate(graph.outputs)
        if output.destination not in side_effects
        and (output.value in active or output.destination in wanted)
    )
    outputs = [graph.outputs[at] for at in differentiable]
    seeds = [
        Node(Input(len(graph.inputs) + at), (), x.value.dtype, x.value.shape, "grad")
        for at, x in enumerate(outputs)
    ]
    pairs = [(x.value, seed) for x, seed in zip(outputs, seeds, strict=True) if x.value in active]
    reached = pull_back(tape, pairs, active)
    gradients = {}
    for at in sorted(wanted):
        node = graph.inputs[at]
        if node in reached:
            gradients[at] = reached[node]
        elif any(output.destination == at for output in outputs):  # its old value had no effect
            gradients[at] = tape.zeros(node.dtype, node.shape)

    saved = choose_saved(graph, tape.forward, list(gradients.values()))
    read = set(walk(gradients.values(), set(saved).__contains__)).difference(saved)
    numbers = tuple(at for at, node in enumerate(graph.inputs) if node in read)
    forward = _returning(graph.inputs, graph.outputs, saved)
    taken = (*saved, *(graph.inputs[at] for at in numbers), *seeds)
    return Derivative(forward, differentiable, numbers, taken, gradients)


def _returning(
    inputs: tuple[Node, ...], outputs: Sequence[Output], values: Sequence[Node]
) -> Graph:
    """It returns the outputs and then the values, which share their memory or an input's."""
    written = {output.destination for output in outputs}
    places = {node: at for at, node in enumerate(inputs) if at not in written}
    outputs, returns = list(outputs), []
    for at, output in enumerate(outputs, start=len(inputs)):
        returns.append(at if output.destination is None else output.destination)
        if output.destination is None:
            places.setdefault(output.value, at)
    for value in values:
        if value not in places:
            places[value] = len(inputs) + len(outputs)
            outputs.append(Output(value))
        returns.append(places[value])
    return Graph(inputs, tuple(map(_unshared, outputs)), tuple(returns))


def _unshared(output: Output) -> Output:
    """Autograd would not know that a view shares the memory of an input, so it is copied."""
    node = output.value
    if output.destination is None and isinstance(view_base(node).op, Input):
        return Output(Builder(node.origin).map("set", node))
    return output


def _widened_last(node: Node) -> Node:
    """Views move narrow values, so that a cast to Float meets the cast back and both vanish."""
    if isinstance(node.op, View) and (cast := node.operands[0]).op == Map("cast"):
        (source,) = cast.operands
        if source.dtype.itemsize < cast.dtype.itemsize:
            moved = replace(node, operands=(source,), dtype=source.dtype)
            return replace(cast, operands=(moved,), shape=node.shape)
    return node
