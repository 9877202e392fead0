"""Matrix products and attention, which torch runs between kernels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from frontend.builder import Builder
from frontend.dtypes import DATA_TYPES, FLOATS, Kind, is_float8, kind_of
from frontend.errors import FusionError
from frontend.ir import Constant, LibraryCall, Node
from frontend.ops.base import OpFamily, check_kind, check_one_dtype, check_rank
from frontend.sized import Count, Library
from frontend.values import Operand, TensorView

INEXACT = FLOATS | {Kind.COMPLEX}


class Attention(NamedTuple):
    output: TensorView
    logsumexp: TensorView
    philox_seed: TensorView
    philox_offset: TensorView


class AttentionGradients(NamedTuple):
    grad_query: TensorView
    grad_key: TensorView
    grad_value: TensorView


class LibraryOps(OpFamily):
    def matmul(self, arg1: TensorView, arg2: TensorView) -> TensorView:
        """`arg1 @ arg2`, with 1-d operands and batches as in torch. The one dtype is kept."""
        build, nodes = self._operands("matmul", INEXACT, arg1=arg1, arg2=arg2)
        for name, node in nodes.items():
            check_rank("matmul", name, node, 1, math.inf)
        return self._product(build, [*nodes.values()])

    def linear(
        self, arg1: TensorView, arg2: TensorView, bias: TensorView | None = None
    ) -> TensorView:
        """`arg1 @ arg2.T + bias`, where `arg2` is [N, K] and `bias` is [N]."""
        optional = {} if bias is None else {"bias": bias}
        build, nodes = self._operands("linear", INEXACT, arg1=arg1, arg2=arg2, **optional)
        ranks = {
            "arg1": (1, math.inf),
            "arg2": (2, None) if optional else (1, 2),
            "bias": (1, None),
        }
        for name, node in nodes.items():
            check_rank("linear", name, node, *ranks[name])
        return self._product(build, [*nodes.values()])

    def grouped_mm(self, mat1: TensorView, mat2: TensorView, offsets: TensorView) -> TensorView:
        """A product for each group. The Int32 `offsets` say where each ends in a 2-d operand."""
        op = "grouped_mm"
        build, nodes = self._operands(op, FLOATS, mat1=mat1, mat2=mat2)
        ends = self._tensor_of(op, "offsets", offsets, torch.int32, 1)
        if mat1.node.dtype == torch.float64:
            raise FusionError(f"{op}: takes Half, BFloat16 or Float, as torch does; got Double")
        if (mat1.ndim, mat2.ndim) not in ((2, 2), (2, 3), (3, 2)):
            raise FusionError(
                f"{op}: one operand must have rank 2, and the other 2 or 3; "
                f"got ranks {mat1.ndim} and {mat2.ndim}"
            )
        product = self._product(build, [*nodes.values(), ends])
        if mat1.ndim == mat2.ndim:
            return product
        # Torch leaves what lies past the last group unwritten.
        dim = mat1.ndim - 2
        places = build.unsqueeze(build.apply(Count(), build.size(product.node, (dim,))), [1 - dim])
        end = build.cast(build.reduce("maximum", ends, (0,), allow_empty=True), places.dtype)
        return self._tensor(build.map("where", build.compare("lt", places, end), product.node, 0))

    def sdpfa_fwd(
        self,
        query: TensorView,
        key: TensorView,
        value: TensorView,
        bias: TensorView | None = None,
        mask: TensorView | None = None,
        dropout_p: Operand | None = None,
        is_causal: Operand | None = None,
        scale: Operand | None = None,
    ) -> Attention:
        """Attention over [N, H, L, E], and what `sdpfa_bwd` needs.

        `bias` is added to the scores, and `mask` keeps those where it is True. With either, only
        `output` has a meaning. `scale` is `1 / sqrt(E)` by default.
        """
        op = "sdpfa_fwd"
        optional = {} if bias is None else {"bias": bias}
        build, nodes = self._attended(op, query=query, key=key, value=value, **optional)
        if mask is not None:
            nodes.append(self._tensor_of(op, "mask", mask, torch.bool, query.ndim))
        options = self._attention_options(build, nodes[0], dropout_p, is_causal, scale)
        may_draw = options[0].op != Constant(0.0)
        earlier = [self._last_dropout] if may_draw and self._last_dropout else []
        call = LibraryCall(op, statement=build.statement, waits=bool(earlier))
        nodes += earlier
        dtypes = nodes[0].dtype, torch.float32, torch.uint64, torch.uint64
        results = [
            _result(build, replace(call, result=at, like=None if at else 0), nodes, options, dtype)
            for at, dtype in enumerate(dtypes)
        ]
        self._last_dropout = results[-1] if may_draw else self._last_dropout
        return Attention(*map(self._tensor, results))

    def sdpfa_bwd(
        self,
        grad_output: TensorView,
        query: TensorView,
        key: TensorView,
        value: TensorView,
        output: TensorView,
        logsumexp: TensorView,
        dropout_p: Operand | None,
        is_causal: Operand | None,
        philox_seed: TensorView,
        philox_offset: TensorView,
        scale: Operand | None,
    ) -> AttentionGradients:
        """The gradients of `sdpfa_fwd` without a bias or a mask, from its results."""
        op = "sdpfa_bwd"
        build, nodes = self._attended(
            op, query=query, key=key, value=value, grad_output=grad_output, output=output
        )
        nodes += [
            self._tensor_of(op, "logsumexp", logsumexp, torch.float32, query.ndim - 1),
            self._tensor_of(op, "philox_seed", philox_seed, torch.uint64, 1),
            self._tensor_of(op, "philox_offset", philox_offset, torch.uint64, 0),
        ]
        options = self._attention_options(build, nodes[0], dropout_p, is_causal, scale)
        calls = (LibraryCall(op, result=at, like=at) for at in range(3))
        results = (_result(build, call, nodes, options, nodes[0].dtype) for call in calls)
        return AttentionGradients(*map(self._tensor, results))

    def _operands(
        self, op: str, accepts: frozenset[Kind], **tensors: TensorView
    ) -> tuple[Builder, dict[str, Node]]:
        build = self._builder(op)
        nodes = {name: self._tensor_node(op, tensor, name) for name, tensor in tensors.items()}
        check_one_dtype(op, **nodes)
        first = next(iter(nodes.values()))
        check_kind(op, kind_of(first.dtype), accepts, first)
        if is_float8(first.dtype):
            raise FusionError(f"{op}: takes no Float8; got {DATA_TYPES[first.dtype].name}")
        return build, nodes

    def _product(self, build: Builder, nodes: Sequence[Node]) -> TensorView:
        return self._tensor(
            _result(
                build,
                LibraryCall(build.origin, statement=build.statement),
                nodes,
                (),
                nodes[0].dtype,
            )
        )

    def _tensor_of(
        self, op: str, name: str, tensor: TensorView, dtype: torch.dtype, rank: int
    ) -> Node:
        node = self._tensor_node(op, tensor, name)
        if node.dtype != dtype:
            raise FusionError(
                f"{op}: {name} must be {DATA_TYPES[dtype].name}; got {DATA_TYPES[node.dtype].name}"
            )
        check_rank(op, name, node, rank)
        return node

    def _attended(self, op: str, **tensors: TensorView) -> tuple[Builder, list[Node]]:
        build, nodes = self._operands(op, FLOATS, **tensors)
        check_rank(op, "query", nodes["query"], 4, math.inf)
        for name, node in nodes.items():
            check_rank(op, name, node, len(nodes["query"].shape))
        return build, [*nodes.values()]

    def _attention_options(
        self, build: Builder, query: Node, *given: Operand | None
    ) -> Sequence[Node]:
        width = build.cast(build.size(query, (len(query.shape) - 1,)), torch.float64)
        defaults = {
            "dropout_p": build.constant(0.0, torch.float64),
            "is_causal": build.constant(False, torch.bool),
            "scale": build.map("rsqrt", width),
        }
        return [
            default
            if option is None
            else build.cast(self._real_scalar(build.origin, name, option), default.dtype)
            for (name, default), option in zip(defaults.items(), given, strict=True)
        ]


def _result(
    build: Builder,
    call: LibraryCall,
    tensors: Sequence[Node],
    options: Sequence[Node],
    dtype: torch.dtype,
) -> Node:
    return build.apply(Library(call, len(tensors)), *tensors, *options, dtype=dtype)
