"""Measures one model under one back end. As a program, it is a process with empty caches."""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.models import zoo
from benchmarks.timing import elapsed_time
from benchmarks.turns import alone_on_gpu, inductor_taking_turns, on_host, own_time, sharing_gpu
from fusion import CompileReport

SMALL_ROWS, SMALL_LENGTH = 2, 128


def prepared(name: str, is_training: bool, is_small: bool) -> tuple[Callable, Callable]:
    """The function to compile, and one that takes a step with it and gives its result."""
    model, inputs = zoo.example(name, False, "cuda", torch.bfloat16)
    model.train(is_training)
    if is_small:
        cut = {
            key: x[:SMALL_ROWS, :SMALL_LENGTH] if x.ndim == 2 else x[:SMALL_ROWS]
            for key, x in inputs.items()
        }
        inputs = {key: x.clone() for key, x in cut.items()}
    if not is_training:
        del inputs["labels"]
        return lambda: model(**inputs).logits, torch.no_grad()(lambda forward: forward())
    # With no rate the weights stay, and so each step's loss can be checked.
    optimiser = torch.optim.AdamW(model.parameters(), lr=0, fused=True)

    def train(forward: Callable[[], torch.Tensor]) -> torch.Tensor:
        loss = forward()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return lambda: model(**inputs).loss, train


def _alone(call: Callable[[], object]) -> dict[str, float]:
    with alone_on_gpu():
        call()
        torch.cuda.reset_peak_memory_stats()
        milliseconds = elapsed_time(call, count=4) / 1000
        torch.cuda.empty_cache()
    return {"ms": milliseconds, "peak": torch.cuda.max_memory_allocated() / 2**30}


def measure(
    name: str, is_training: bool, is_small: bool, backend: str
) -> tuple[dict[str, Any], Callable]:
    """The figures, and the compiled step. An eager step first loads torch's libraries."""
    report, figures = CompileReport(), dict[str, Any]()
    options = {"report": report} if backend == "fusion" else None
    with on_host(is_alone=False):
        with sharing_gpu():
            forward, step = prepared(name, is_training, is_small)
            expected = step(forward).flatten()[: 2**24].float().cpu()
        start = own_time()
        compiled = partial(
            step, torch.compile(forward, backend=backend, options=options, fullgraph=True)
        )
        with inductor_taking_turns():
            result = compiled().flatten()[: 2**24].float().cpu()
        figures["seconds"] = own_time() - start
        figures["error"] = float((result - expected).norm() / expected.norm())
    with on_host(is_alone=True):
        figures |= _alone(compiled)
        if backend == "fusion":
            figures["eager"] = _alone(partial(step, forward))
    return figures | {"fused": report.fused_share}, compiled


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))[0]))
