"""Runs jobs in worker processes. A job that fails, or kills its worker, stops no other."""

import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from queue import LifoQueue
from typing import Any

# Each has a CUDA context and its inputs on the GPU: up to 3 GiB.
DEFAULT_WORKERS = min(16, os.cpu_count() or 1)


@dataclass(frozen=True)
class Failure:
    summary: str
    report: str
    spoils_worker: bool


def _attempt(function: Callable[[Any], Any], job: Any) -> Any:
    try:
        return function(job)
    except Exception as error:
        # After a bad access, every later CUDA call of the process fails too.
        is_from_cuda = "cuda" in str(error).lower()
        return Failure(repr(error)[:160], traceback.format_exc(limit=-4), is_from_cuda)


@contextmanager
def in_workers(
    function: Callable[[Any], Any], jobs: Sequence[Any], count: int, start: Callable[[], None]
) -> Iterator[Iterator[Any]]:
    """Gives each job's result or `Failure`, in order. A worker first calls `start`."""
    # A pool for each worker, since one death breaks a whole pool.
    new_worker = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"), start)
    idle: LifoQueue[ProcessPoolExecutor] = LifoQueue()
    for _ in range(count):
        idle.put(new_worker())

    def run(job: Any) -> Any:
        worker = idle.get()
        try:
            result = worker.submit(_attempt, function, job).result()
        except Exception as error:
            result = Failure("the worker died", repr(error), spoils_worker=True)
        if isinstance(result, Failure) and result.spoils_worker:
            worker.shutdown()
            worker = new_worker()
        idle.put(worker)
        return result

    threads = ThreadPoolExecutor(count)
    try:
        yield threads.map(run, jobs)
    finally:
        threads.shutdown(cancel_futures=True)
        with ThreadPoolExecutor(count) as closers:  # each takes a second or two to exit
            for _ in range(count):
                closers.submit(idle.get().shutdown)
