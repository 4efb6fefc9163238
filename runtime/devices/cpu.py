"""The host. It runs each launch at once, so a failed check simply raises, before any commit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...kernels import debug
from ...kernels.dtypes import ELEMENTS, Array
from ...kernels.indexing import CheckFailed
from ...kernels.launch import HostLaunch, Launch
from ...kernels.operand import Operand
from ...kernels.target import HOST
from ..errors import ResourceExhaustedError
from ..execution.checks import site_of
from ..execution.executable import Executable
from ..execution.interrupts import uninterrupted
from .device import Allocation, Device, Region, Regions

if TYPE_CHECKING:
    from ..tensor import Storage


class Cpu(Device):
    def __init__(self) -> None:
        super().__init__("CPU", 0, HOST)

    def allocate(self, nbytes: int) -> Allocation:
        try:
            return np.empty(nbytes, np.uint8)
        except (MemoryError, ValueError):
            raise ResourceExhaustedError(f"CPU:0 cannot allocate {nbytes:,} bytes. Use smaller tensors.") from None

    def upload(self, array: Array) -> Allocation:
        return np.array(array, order="C").reshape(-1).view(np.uint8)

    def download(self, storage: "Storage", first: int, nbytes: int) -> Array:
        with self.lock:
            return np.array(storage.allocation[first : first + nbytes])

    def duplicate(self, allocation: Allocation, nbytes: int) -> Allocation:
        return allocation.copy()

    def prepare(self, executable: Executable) -> None:
        self._reserve_slab(executable.slab_bytes)

    def run(self, executable: Executable, regions: Regions) -> None:
        self.prepare(executable)

        def view(operand: Operand) -> Array:
            memory, start = regions.get(operand.buffer) or (self._slab, executable.offsets[operand.buffer])
            dtype = ELEMENTS[operand.dtype].numpy
            if 0 in operand.shape:
                return np.empty(operand.shape, dtype)
            strides = [stride * dtype.itemsize for stride in operand.strides]
            return np.ndarray(operand.shape, dtype, memory, start + operand.offset * dtype.itemsize, strides)

        def run_all(launches: Sequence[Launch | HostLaunch]) -> None:
            for launch in launches:
                assert isinstance(launch, HostLaunch)
                debug.report(2, launch)
                out = view(launch.out) if isinstance(launch.out, Operand) else tuple(map(view, launch.out))
                launch.function(*map(view, launch.inputs), out=out, **launch.attributes)

        with np.errstate(all="ignore"):
            try:
                run_all(executable.launches[: executable.first_commit])
            except CheckFailed as failure:
                site, value = failure.args
                raise site_of(site).error(value) from None
            if commits := executable.launches[executable.first_commit :]:
                with uninterrupted():
                    run_all(commits)

    def call(
        self, executable: Executable, regions: Regions, feeds: Sequence[Region], fetches: Sequence[Allocation]
    ) -> None:
        results = {buffer: Region(allocation, 0) for buffer, allocation in zip(executable.fetches, fetches)}
        self.run(executable, {**regions, **dict(zip(executable.feeds, feeds)), **results})
