"""The threads that run CPU kernels: the caller, and helpers that join it through a queue.

Nothing else in a step has a thread pool. One that alternated with BLAS's would spin against it, and be far slower.
"""

import ctypes
import os
import queue
import threading
from typing import Any

from ...kernels.host.schedule import COUNTER_BYTES, runner

_Counters = ctypes.c_char * COUNTER_BYTES


class Team:
    """One run at a time. Each worker has `scratch_bytes` of its own, one after another from `scratch`."""

    def __init__(self) -> None:
        self._disband()
        os.register_at_fork(after_in_child=self._disband)

    def _disband(self) -> None:
        self._queues: list[queue.SimpleQueue[tuple[Any, ...]]] = []

    def run(self, workers: int, table: bytes, addresses: bytes, scratch: int, scratch_bytes: int) -> None:
        """A helper that wakes too late finds every task claimed, and touches nothing but the table and the counters."""
        run, counters = runner(False), _Counters()
        while len(self._queues) < workers - 1:
            self._queues.append(jobs := queue.SimpleQueue[tuple[Any, ...]]())
            threading.Thread(
                target=_help, args=(jobs,), name=f"kernelflow-cpu-{len(self._queues)}", daemon=True
            ).start()
        for number, jobs in enumerate(self._queues[: workers - 1], 1):
            jobs.put((run, table, addresses, scratch + number * scratch_bytes, counters))
        run(table, addresses, scratch, counters)


def _help(jobs: queue.SimpleQueue[tuple[Any, ...]]) -> None:
    while True:
        run, *arguments = jobs.get()
        run(*arguments)
