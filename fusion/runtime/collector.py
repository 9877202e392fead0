"""Pauses Python's collector of cycles, while any thread plans or compiles.

A full collection walks all that torch has imported, and would double the time of a large plan.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LOCK = threading.Lock()
_was_enabled: list[bool] = []  # an entry for each pause that lasts


@contextmanager
def collector_paused() -> Iterator[None]:
    with _LOCK:
        _was_enabled.append(gc.isenabled())
        gc.disable()
    try:
        yield
    finally:
        with _LOCK:
            if _was_enabled.pop():
                gc.enable()
