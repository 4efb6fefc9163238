"""A GPU that is only planned for. It has no memory and runs nothing, so its tensors have shapes but no values."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, NoReturn

from ...kernels.dtypes import Array
from ...kernels.target import Target
from ..errors import FailedPreconditionError
from ..execution.executable import Executable
from .device import Allocation, Device, Region, Regions

if TYPE_CHECKING:
    from ..tensor import Storage

_NOWHERE = SimpleNamespace(ptr=0)


class PlannedGpu(Device):
    def __init__(self, target: Target) -> None:
        super().__init__("GPU", 0, target)

    def allocate(self, nbytes: int) -> Allocation:
        return _NOWHERE

    def upload(self, array: Array) -> Allocation:
        return _NOWHERE

    def download(self, storage: "Storage", first: int, nbytes: int) -> NoReturn:
        raise FailedPreconditionError("A tensor that a dry run has folded or made has a shape, but no value to read.")

    def duplicate(self, allocation: Allocation, nbytes: int) -> Allocation:
        return _NOWHERE

    def prepare(self, executable: Executable) -> None:
        pass

    def run(self, executable: Executable, addresses: Sequence[int]) -> None:
        pass

    def call(
        self, executable: Executable, regions: Regions, feeds: Sequence[Region], fetches: Sequence[Allocation]
    ) -> None:
        pass
