"""Checks the interpreter's raw addresses against the tensors of a launch."""

import threading

import numpy as np
from triton.runtime.interpreter import InterpreterBuilder

from fusion.runtime.interpreter import InterpretedLaunch
from fusion.schedule.layout import Buffer


def check_bounds(monkeypatch):
    current = threading.local()
    create, launch = InterpretedLaunch.__init__, InterpretedLaunch.__call__

    def create_with_buffers(self, kernel):
        create(self, kernel)
        self.buffers = [source for source in kernel.sources if isinstance(source, Buffer)]

    def launch_with_ranges(self, *values):
        current.ranges = [
            (start, start + buffer.span * buffer.dtype.itemsize)
            for buffer, start in zip(self.buffers, values, strict=False)
        ]
        launch(self, *values)

    def checked(name, mask_position, first=0):
        access = getattr(InterpreterBuilder, name)

        def check_then_access(builder, *arguments):
            pointers, *rest = arguments[first:]
            mask = np.broadcast_to(rest[mask_position].data, pointers.data.shape).astype(bool)
            if (live := pointers.data[mask]).size:
                low, high = int(live.min()), int(live.max())
                assert any(start <= low and high < end for start, end in current.ranges), name
            return access(builder, *arguments)

        monkeypatch.setattr(InterpreterBuilder, name, check_then_access)

    monkeypatch.setattr(InterpretedLaunch, "__init__", create_with_buffers)
    monkeypatch.setattr(InterpretedLaunch, "__call__", launch_with_ranges)
    checked("create_masked_load", 0)
    checked("create_masked_store", 1)
    checked("create_atomic_rmw", 1, 1)
