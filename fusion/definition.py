"""`FusionDefinition`: the frontend's recorder, joined to the compiler."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch

from frontend.recorder import Recorder
from fusion.runtime.executor import Executor
from fusion.runtime.placement import DeviceLike
from fusion.runtime.plan import Plan


class FusionDefinition(Recorder):
    """Record ops inside `with FusionDefinition() as fd:`, then call `fd.execute(inputs)`."""

    def __init__(self) -> None:
        super().__init__()
        self._default_backend = os.environ.get("FUSION_BACKEND") or None

    def execute(
        self,
        inputs: Iterable[Any],
        *,
        device: DeviceLike = None,
        out: Sequence[torch.Tensor] | None = None,
        backend: str | None = None,
        tune: bool = False,
        _enable_options: Sequence[str] = (),
        _disable_options: Sequence[str] = (),
    ) -> list[torch.Tensor]:
        """Run on these tensors and numbers, given in the order of their definition.

        `out` takes the results in place of new tensors. `backend` is "triton" (the default on a
        GPU), "torch" (unfused; the default on the CPU) or "interpreter" (the kernels, on the CPU).
        `tune` times several schedules for each kernel on the GPU, and keeps the fastest on disk.
        nvFuser's two lists of options are accepted and ignored.
        """
        backend = self._default_backend if backend is None else backend
        return self._executor.execute(inputs, out, device, backend, tune)

    def explain(self, inputs: Iterable[Any], target: str | None = None) -> Plan:
        """The kernels that `execute` would launch, without compiling or running them.

        Inputs may be meta tensors. `target` is "a100", "h100", "h200" or "b200"; by default the
        current card, or "h100" without one.
        """
        return self._executor.explain(inputs, target)

    @cached_property
    def _executor(self) -> Executor:
        if self._graph is None:
            raise NotImplementedError(
                "execute: no definition; a `with fd:` block must first end without an error"
            )
        if not self._graph.outputs and not self._graph.returns:
            raise NotImplementedError("execute: the definition has no output; call add_output")
        return Executor(self._graph)
