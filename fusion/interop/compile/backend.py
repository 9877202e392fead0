"""`torch.compile(model, backend="fusion")`: the stages from Dynamo's graph to a function."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as aot_config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.utils._python_dispatch import _disable_current_modes

from fusion.interop.compile.assembly import FusedRegion, assemble
from fusion.interop.compile.census import report_on
from fusion.interop.compile.convolutions import convolve_channels_last
from fusion.interop.compile.decompositions import decompositions
from fusion.interop.compile.donation import saved_alone, with_donations
from fusion.interop.compile.flow import Flow
from fusion.interop.compile.in_place import update_in_place
from fusion.interop.compile.products import align_products
from fusion.interop.compile.quantile import keep_quantiles_whole
from fusion.interop.compile.regions import in_regions
from fusion.interop.compile.report import CompileReport
from fusion.interop.compile.rounding import mark_decisive
from fusion.interop.compile.support import Support
from fusion.interop.compile.tidy import share_equal_nodes, sizes_from_symbols
from fusion.runtime.collector import collector_paused
from fusion.runtime.compiler import compile_kernels
from fusion.runtime.placement import BACKENDS

OPTIONS = ("backend", "report")

_log = logging.getLogger(__name__)


def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The entry point. Dynamo calls it with each graph that it captures."""
    compiler = _Compiler(*_checked(mode, options or {}))
    keep_quantiles_whole(module, compiler.support.device_types)
    values = (node.meta.get("example_value") for node in module.graph.nodes)
    devices = {value.device.type for value in values if isinstance(value, torch.Tensor)}
    can_fuse = not devices.isdisjoint(compiler.support.device_types)
    trace = aot_autograd(
        decompositions=decompositions() if can_fuse else {},  # torch runs pieces slower
        partition_fn=compiler.partition,
        inference_compiler=partial(compiler.compile, "inference"),
        fw_compiler=partial(compiler.compile, "forward"),
        bw_compiler=partial(compiler.compile, "backward"),
        keep_inference_input_mutations=True,
    )
    with collector_paused():
        return trace(module, examples)


def _checked(mode: str | None, options: Mapping[str, Any]) -> tuple[str, CompileReport | None]:
    name = 'torch.compile(backend="fusion")'
    backend = options.get("backend") or os.environ.get("FUSION_BACKEND") or "triton"
    if mode:
        raise ValueError(f"{name}: has no modes; got mode={mode!r}")
    if unknown := [key for key in options if key not in OPTIONS]:
        raise ValueError(f"{name}: its options are {' and '.join(OPTIONS)}; got {unknown}")
    if backend not in [*BACKENDS]:
        raise ValueError(
            f"{name}: the option backend (or FUSION_BACKEND) must be one of "
            f"{', '.join(BACKENDS)}; got {backend!r}"
        )
    if not isinstance(report := options.get("report"), CompileReport | None):
        raise TypeError(f"{name}: the option report must be a fusion.CompileReport; got {report!r}")
    return backend, report


class _Compiler:
    def __init__(self, backend: str, report: CompileReport | None) -> None:
        self._backend, self._report = backend, report
        self.support = Support(BACKENDS[backend])
        self._saved_alone: set[str] = set()

    def partition(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        """Layouts are chosen for both passes at once, so that what is saved needs no copy."""
        self._optimise(joint.graph)
        with aot_config.patch(cse=False):
            forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
        self._saved_alone = saved_alone(forward.graph, options["num_fwd_outputs"])
        return forward, backward

    def compile(self, kind: str, module: fx.GraphModule, examples: Any) -> Callable[..., Any]:
        graph = module.graph
        if kind == "inference":
            self._optimise(graph)
        update_in_place(graph, self.support.obstacle)
        sizes_from_symbols(graph)
        obstacles = self.support.left_to_torch(graph).obstacles
        flow = Flow(graph, obstacles, self.support.is_host_scalar)
        spare = self._spare_inputs(graph) if kind == "backward" else []
        steps = with_donations(in_regions(flow), spare)
        with _disable_current_modes(), collector_paused():
            run, regions = assemble(module, steps, self._backend)
            if self._backend == "triton":
                _compile_together(regions)
        report = report_on(kind, graph, obstacles, regions)
        _log.info("%s", report)
        if self._report is not None:
            self._report.graphs.append(report)
        return run

    def _optimise(self, graph: fx.Graph) -> None:
        share_equal_nodes(graph)
        align_products(graph, self.support)
        convolve_channels_last(graph, self.support)
        share_equal_nodes(graph)
        mark_decisive(graph, self.support.left_to_torch(graph).obstacles)

    def _spare_inputs(self, backward: fx.Graph) -> list[fx.Node]:
        """AOTAutograd lists none if the user retains the graph, and refuses to once it has."""
        inputs = backward.find_nodes(op="placeholder")
        listed = getattr(TracingContext.get().fw_metadata, "bw_donated_idxs", None) or ()
        return [x for at, x in enumerate(inputs) if at in listed and x.name in self._saved_alone]


def _compile_together(regions: Sequence[FusedRegion]) -> None:
    """On all cores, and while Dynamo finishes. The first run waits for it, and meets any error."""
    plans = [region.plan for region in regions if region.has_known_sizes]
    if plans:
        codes = [kernel.code for plan in plans for kernel in plan.kernels]
        worker = ThreadPoolExecutor(1)
        worker.submit(compile_kernels, codes, plans[0].card.capability)
        worker.shutdown(wait=False)
