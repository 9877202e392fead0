"""Tells that a call is like the one before, faster than by its `fingerprint`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from frontend.arguments import INT64
from fusion.schedule.layout import VECTOR_BYTES

IsAlike = Callable[[list[Any]], bool]

# It is private, and only saves time. A test fails on a torch without it.
_GUARDS = getattr(torch._C._dynamo.guards, "TensorGuards", None)


def never(arguments: list[Any]) -> bool:
    return False


def alike_test(example: list[Any], size_inputs: Sequence[int]) -> IsAlike:
    """It passes only arguments with the example's fingerprint, and keeps no tensor alive.

    Dynamo's guards compare types, dtypes, devices, shapes, strides, and the dispatch keys, which
    tell lazy conjugates and negatives. They need tensors, and we ask those to be aligned.
    """
    last_place = {id(x): at for at, x in enumerate(example) if isinstance(x, torch.Tensor)}
    places = sorted(last_place.values())  # the guards take each tensor once
    twins = [(at, to) for at, x in enumerate(example) if (to := last_place.get(id(x), at)) != at]
    if not (places and _GUARDS) or any(example[at].data_ptr() % VECTOR_BYTES for at in places):
        return never
    guards = _GUARDS(
        *(example[at] for at in places), dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    count, check = len(example), guards.check
    numbers = [(at, type(x)) for at, x in enumerate(example) if not isinstance(x, torch.Tensor)]
    sizes = [(at, example[at]) for at in size_inputs]

    def is_alike(arguments: list[Any]) -> bool:
        if len(arguments) != count:
            return False
        tensors = arguments
        if numbers or twins:
            for at, kind in numbers:
                if type(arguments[at]) is not kind or (kind is int and arguments[at] not in INT64):
                    return False
            for at, size in sizes:
                if arguments[at] != size:
                    return False
            for at, other in twins:
                if arguments[at] is not arguments[other]:
                    return False
            tensors = [arguments[at] for at in places]
        try:  # first, since the guards abort the process on a tensor that has no sizes or strides
            for tensor in tensors:
                if not (address := tensor.data_ptr()) or address % VECTOR_BYTES or tensor.is_nested:
                    return False
        except (AttributeError, RuntimeError):
            return False
        return check(*tensors)

    return is_alike
