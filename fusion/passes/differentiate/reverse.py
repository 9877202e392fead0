"""Takes the outputs' gradients back through a tape, by the rule of each primitive."""

from collections.abc import Container, Iterable
from dataclasses import replace

from frontend.dtypes import Kind, arithmetic_dtype, kind_of
from frontend.formula import Formula
from frontend.ir import (
    Arrange,
    Cat,
    Expand,
    Fold,
    Gather,
    LibraryCall,
    Map,
    Node,
    Overwrite,
    Pad,
    Permute,
    Quantile,
    Reshape,
    Scan,
    Window,
)
from fusion.passes.differentiate import moves
from fusion.passes.differentiate.algebra import Gradient
from fusion.passes.differentiate.errors import no_rule
from fusion.passes.differentiate.folds import through_fold, through_fractions, through_scan
from fusion.passes.differentiate.library import through_library
from fusion.passes.differentiate.maps import MAP_RULES
from fusion.passes.differentiate.sums import count_new_sums, summed_to
from fusion.passes.differentiate.tape import Tape

# These keep the work for each node bounded. A norm's gradient has four terms at the most.
MAX_TERMS = 4
MAX_FACTORS = 12
MAX_FACTORS_BEFORE_A_SUM = 4  # which leaves room for those that the way round the fold adds


def depending_on(tape: Tape, inputs: Iterable[Node]) -> set[Node]:
    """The values that have a gradient which leads to these."""
    active = set(inputs)
    for node in tape.forward:
        if kind_of(node.dtype) >= Kind.FLOAT and not active.isdisjoint(_sources(tape, node)):
            active.add(node)
    return active


def pull_back(
    tape: Tape, seeds: Iterable[tuple[Node, Node]], active: Container[Node]
) -> dict[Node, Node]:
    """From values and their gradients, those of the inputs that they reach, in their dtypes."""
    gradients: dict[Node, Gradient] = {}

    def add(node: Node, gradient: Gradient) -> None:
        total = gradients[node] + gradient if node in gradients else gradient
        gradients[node] = total.collapsed() if len(total.terms) > MAX_TERMS else total

    for node, seed in seeds:
        add(node, Gradient.of(tape.at(node, "_grad"), seed))
    for node in reversed(list(tape.forward)):
        if node.operands and node in gradients:
            g = replace(gradients.pop(node), build=tape.at(node, "_grad"))
            sources = {at: x for at, x in enumerate(_sources(tape, node)) if x in active}
            for source, gradient in zip(sources.values(), _pulled(g, node, sources), strict=True):
                add(source, summed_to(gradient, source.shape))
    return {node: g.build.cast(g.dense(), node.dtype) for node, g in gradients.items()}


def _sources(tape: Tape, node: Node) -> tuple[Node, ...]:
    """Where its gradient goes."""
    if node in tape.redirected:
        return (tape.redirected[node],)
    return tape.operands_of_quotient(node) or node.operands


def _pulled(g: Gradient, node: Node, sources: dict[int, Node]) -> list[Gradient]:
    """Terms stay apart only if that takes no more sums. All sources get the same form of the
    gradient, so that what they return to a common value can cancel.
    """
    starts_sums = len(g.terms) == 1 and any(x.numel < node.numel for x in sources.values())
    most = MAX_FACTORS_BEFORE_A_SUM if starts_sums else MAX_FACTORS
    if any(len(term.factors) > most for term in g.terms):
        g = g.evaluated()
    pulls = [_pull(g, node, at, source) for at, source in sources.items()]
    pairs = zip(pulls, sources.values(), strict=True)
    if any(len(pull.terms) > 1 and count_new_sums(pull, x.shape) > 1 for pull, x in pairs):
        return [_pull(g.collapsed(), node, *source).collapsed() for source in sources.items()]
    return pulls


def _pull(g: Gradient, node: Node, at: int, source: Node) -> Gradient:
    build = g.build
    if not (g.terms and node.numel and source.numel):
        return Gradient(build, arithmetic_dtype(source.dtype), source.shape)
    match node.op:
        case Map(name):
            quotient = build.operands_of_quotient(node)
            name, operands = ("div", quotient) if quotient else (name, node.operands)
            if name not in MAP_RULES:
                raise no_rule(node, f"its primitive {name} has no rule")
            return MAP_RULES[name][at](g, *(Formula(build, x) for x in (node, *operands)))
        case Expand() | Arrange():
            return g
        case Quantile() if at:
            return through_fractions(g, node)
        case Fold():
            return through_fold(g, node)
        case Scan():
            return through_scan(g, node)
    return Gradient.of(build, _moved_back(build, g.dense(), node, at))


def _moved_back(build: Tape, g: Node, node: Node, at: int) -> Node:
    shape = node.operands[at].shape
    match node.op:
        case Reshape():
            return build.reshape(g, shape)
        case Permute(dims):
            return build.unpermute(g, dims)
        case Window():
            return moves.through_window(build, g, node.op, shape)
        case Pad(before) if at == 0:
            return build.pad(g, tuple(-width for width in before), shape)
        case Cat():
            return moves.through_cat(build, g, node, at)
        case Gather():
            return moves.through_gather(build, g, node)
        case Overwrite():
            return moves.through_overwrite(build, g, node, at)
        case LibraryCall():
            return through_library(build, g, node, at)
    raise no_rule(node, f"its primitive {type(node.op).__name__} has no rule")
