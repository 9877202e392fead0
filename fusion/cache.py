"""Lets equal definitions share their plans and kernels."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

from frontend.arguments import as_int
from frontend.errors import FusionError
from frontend.ir import Graph, walk

if TYPE_CHECKING:
    from fusion.runtime.executor import Executor


class _Definition(Protocol):
    def _share_through(self, cache: "LruFusionCache") -> None: ...


_log = logging.getLogger(__name__)


class _Executors:
    """By the structure of their graphs. The one that was asked for longest ago goes first."""

    def __init__(self, max_fusions: int) -> None:
        name = type(self).__name__
        if as_int(name, "max_fusions", max_fusions) < 1:
            raise FusionError(f"{name}: max_fusions must be at least 1; got {max_fusions}")
        self._most, self._lookups, self._hits = max_fusions, 0, 0
        self._held: OrderedDict[Hashable, Executor] = OrderedDict()
        self._lock = threading.Lock()

    def num_fusions(self) -> int:
        """How many distinct definitions it holds."""
        return len(self._held)

    def stats(self) -> str:
        return (
            f"Max Fusions Allowed: {self._most}\nTotal Fusions in Cache: {len(self._held)}\n"
            f"Cache Lookups: {self._lookups}\nCache Hits: {self._hits}\n"
        )

    def _shared(self, executor: "Executor") -> "Executor":
        """The first one of an equal graph."""
        key = _structure(executor.graph)
        with self._lock:
            first = self._held.pop(key, None)
            self._lookups, self._hits = self._lookups + 1, self._hits + (first is not None)
            self._held[key] = first or executor
            if len(self._held) > self._most:
                self._held.popitem(last=False)
        if first:
            _log.debug("%s knows this definition, and shares its plans", type(self).__name__)
        return first or executor


class FusionCache(_Executors):
    """The process's own, which every definition goes through."""

    MAX_FUSIONS = 1024
    _current: ClassVar["FusionCache"]

    @classmethod
    def get(cls) -> "FusionCache":
        return cls._current

    @classmethod
    def reset(cls) -> None:
        """Later definitions plan anew. Earlier ones keep what they have."""
        cls._current = cls(cls.MAX_FUSIONS)


FusionCache.reset()


class Cached[**Arguments, Definition: _Definition](Protocol):
    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Definition: ...
    def num_fusions(self) -> int: ...
    def stats(self) -> str: ...


class LruFusionCache(_Executors):
    """Decorates a function that returns a definition, and holds on to the code of so many."""

    def __init__(self, max_fusions: int = 16384) -> None:
        super().__init__(max_fusions)

    def __call__[**Arguments, Definition: _Definition](
        self, define: Callable[Arguments, Definition]
    ) -> Cached[Arguments, Definition]:
        @wraps(define)
        def cached(*arguments: Any, **keywords: Any) -> Definition:
            fd = define(*arguments, **keywords)
            if not hasattr(fd, "_share_through"):
                raise TypeError(
                    f"LruFusionCache: the function must return a FusionDefinition; got {fd!r}"
                )
            fd._share_through(self)
            return fd

        vars(cached).update(num_fusions=self.num_fusions, stats=self.stats)
        return cast(Cached[Arguments, Definition], cached)


def _structure(graph: Graph) -> Hashable:
    places = {node: at for at, node in enumerate(walk([*graph.inputs, *graph.nodes]))}
    nodes = tuple((x.op, x.dtype, x.shape, *map(places.get, x.operands)) for x in places)
    blamed = tuple((x.origin, x.statement) for x in places if x.operands)
    outputs = tuple((places[output.value], output.destination) for output in graph.outputs)
    return nodes, blamed, outputs, graph.returns, graph.draws
