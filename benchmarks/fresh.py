"""Runs a measurement in a process of its own, whose compilers have the caches that it is given."""

import json
import os
import subprocess
import sys
from typing import Any

CACHES = ("FUSION_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")


def in_a_new_process(module: str, job: Any, caches: str) -> Any:
    """The module takes its job as an argument, and prints its answer last. Both are JSON."""
    settings = {**os.environ, **{variable: f"{caches}/{variable}" for variable in CACHES}}
    settings["TORCHINDUCTOR_COMPILE_THREADS"] = str(
        len(os.sched_getaffinity(0))
    )  # as users have it
    output = subprocess.check_output([sys.executable, "-m", module, json.dumps(job)], env=settings)
    return json.loads(output.splitlines()[-1])
