"""From DTensors to local tensors and back: checks and plans the first call of each kind."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from frontend.errors import FusionError
from frontend.ir import Graph, Shape
from frontend.scalars import inputs_behind_sizes
from fusion.definition import FusionDefinition
from fusion.interop.dtensor.program import Placements, Program, make_program
from fusion.interop.dtensor.runner import Runner
from fusion.interop.dtensor.sharding import Place
from fusion.runtime.call import Call, bind_call
from fusion.runtime.executor import CACHED_CALLS, Executor
from fusion.runtime.facts import (
    Fingerprint,
    Numbers,
    TensorFacts,
    facts_of,
    fingerprint,
    flatten,
    numbers_at,
)
from fusion.runtime.generator import draw, is_capturing
from fusion.runtime.placement import check_options, place
from fusion.schedule.layout import Strides

NAME = "execute_with_dtensors"
Specs = tuple[tuple[int, Shape, Strides, Placements], ...]  # each starts with a position


class _Prepared(NamedTuple):
    call: Call
    program: Program
    runner: Runner


class _Cache(NamedTuple):
    size_inputs: tuple[int, ...]
    prepared: Callable[..., _Prepared]


# Equal definitions share an executor, and so these too.
_CACHES = WeakKeyDictionary[Executor, _Cache]()


def execute(fd: FusionDefinition, inputs: Iterable[Any], backend: str | None) -> list[DTensor]:
    if not isinstance(fd, FusionDefinition):
        raise TypeError(f"{NAME}: fd must be a FusionDefinition; got {type(fd).__name__}")
    executor, arguments = fd._recorded(), flatten(inputs)
    backend = fd._default_backend if backend is None else backend
    check_options(None, backend, False)
    if not (cache := _CACHES.get(executor)):
        prepared = lru_cache(CACHED_CALLS)(partial(_prepare, executor.graph))
        cache = _CACHES[executor] = _Cache(inputs_behind_sizes(executor.graph), prepared)
    try:
        with torch.no_grad():
            return _run(cache, arguments, backend)
    except FusionError as error:
        fd._complete(error, arguments)
        raise


def _run(cache: _Cache, arguments: list[Any], backend: str | None) -> list[DTensor]:
    sharded = {at: x for at, x in enumerate(arguments) if isinstance(x, DTensor)}
    mesh = _common_mesh(sharded)
    local = [_local(x) if isinstance(x, DTensor) else x for x in arguments]
    device = local[next(iter(sharded))].device
    facts, numbers = fingerprint(local), numbers_at(cache.size_inputs, local)
    specs = tuple((at, tuple(x.shape), x.stride(), x.placements) for at, x in sharded.items())
    is_captured = is_capturing(device)
    coordinate = None if (own := mesh.get_coordinate()) is None else tuple(own)
    call, program, runner = cache.prepared(
        mesh, coordinate, specs, facts, numbers, device, backend, is_captured
    )

    if call.scalar_checks:
        call.check_scalars(local)
    if call.graph.draws:
        local += draw(device, call.graph.draws, is_captured)
    if coordinate is None:  # as in DTensor, a rank outside the mesh holds nothing
        empty = partial(torch.empty, 0, device=device)
        shards = {at: empty(dtype=result.value.dtype) for at, result in program.results.items()}
    else:
        shards = runner(local, mesh.get_group)
    torch.autograd.graph.increment_version([sharded[at] for at in call.destinations])

    for at, (_, shape, strides, placements) in program.results.items():
        sharded[at] = DTensor.from_local(
            shards[at], mesh, placements, shape=torch.Size(shape), stride=strides
        )
    return [
        sharded[at] if at in sharded else DTensor.from_local(arguments[at], mesh)
        for at in call.graph.returns
    ]


def _local(tensor: DTensor) -> torch.Tensor:
    local = tensor.to_local()
    return local.wait() if isinstance(local, AsyncCollectiveTensor) else local


def _common_mesh(sharded: dict[int, DTensor]) -> DeviceMesh:
    if not sharded:
        raise FusionError(f"{NAME}: an input must be a DTensor; got none. Use execute")
    first, *others = sharded
    mesh = sharded[first].device_mesh
    for at in others:
        if (other := sharded[at].device_mesh) != mesh:
            raise FusionError(
                f"{NAME}: inputs must be on one mesh; input {first} is on {_described(mesh)} and "
                f"input {at} on {_described(other)}. Distribute them over the same DeviceMesh"
            )
    return mesh


def _described(mesh: DeviceMesh) -> str:
    names = f" named {list(mesh.mesh_dim_names)}" if mesh.mesh_dim_names else ""
    return f"{mesh.device_type} ranks {mesh.mesh.tolist()}{names}"


def _prepare(
    graph: Graph,
    mesh: DeviceMesh,
    coordinate: tuple[int, ...] | None,
    specs: Specs,
    local: Fingerprint,
    numbers: Numbers,
    device: torch.device,
    backend: str | None,
    is_captured: bool,
) -> _Prepared:
    """Checks the call at its global shapes, so all ranks raise alike, before any collective."""
    shards, placements = facts_of(local), {at: own for at, _, _, own in specs}
    whole = [*shards]
    for at, shape, strides, _ in specs:
        shard = shards[at]
        assert isinstance(shard, TensorFacts)
        whole[at] = shard._replace(shape=shape, strides=strides, is_null=False)
    call = bind_call(graph, whole, None, dict(numbers))
    for at, facts in call.tensors.items():
        if at not in placements and (facts.shape or at in call.destinations):
            raise FusionError(
                f"{NAME}: input {at} must be a DTensor, unless it is 0-d and only read; got a "
                f"plain tensor of shape {list(facts.shape)}. If all ranks hold the same values, "
                "pass DTensor.from_local(tensor, mesh)"
            )
    device, backend = place(call.device or device, None, backend)
    call = call.with_generator(device if is_captured else None)  # one seed serves every stage

    here = Place(tuple(mesh.shape), coordinate or (0,) * mesh.ndim)
    program = make_program(call, placements, here, is_fused=backend != "torch")
    if len(program.stages) > 1:
        _check_order(mesh)
    if coordinate is not None:
        _check_shards(specs, shards, program)
    return _Prepared(call, program, Runner(program, device, backend))


def _check_order(mesh: DeviceMesh) -> None:
    """A process group has its ranks in rising order, and its collectives follow that."""
    if any((mesh.mesh.diff(dim=dim) < 0).any() for dim in range(mesh.ndim)):
        raise FusionError(
            f"{NAME}: to communicate, a mesh's ranks must rise along each of its dims; "
            f"got {_described(mesh)}"
        )


def _check_shards(specs: Specs, shards: Sequence[Any], program: Program) -> None:
    for at, shape, _, placements in specs:
        if shards[at].shape != (expected := program.inputs[at].shape):
            raise FusionError(
                f"{NAME}: shards must be cut as torch.chunk does; input {at} of shape "
                f"{list(shape)} with placements {list(placements)} has a local shape of "
                f"{list(shards[at].shape)}, not {list(expected)}. Give from_local the shape and "
                "stride of the whole"
            )
