"""The error for an op whose gradient cannot be derived."""

from frontend.errors import FusionError
from frontend.ir import Node


def no_rule(node: Node, why: str) -> FusionError:
    error = FusionError(
        f"as_function: cannot differentiate {node.origin}, since {why}. "
        "Detach the inputs that reach it, or call the function under torch.no_grad()"
    )
    error.statement = node.statement
    return error
