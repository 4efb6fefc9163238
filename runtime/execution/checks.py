"""How a bad index or label, found on a device, voids work and reaches the user.

A failed check sets the submitting thread's flag on the device, and every commit is guarded by that flag. The flag is
copied to the host behind each submission that has a check, so the first copy that is set marks the first voided work.
"""

import collections
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import InvalidArgumentError

if TYPE_CHECKING:
    from ..devices.gpu import Gpu

FLAG_BYTES = 16
_MOST_UNREDEEMED = 4  # so an error is raised at most this many steps late


class Site(NamedTuple):
    """Where a check was asked for, and what it demands."""

    op: str
    noun: str
    low: int
    limit: int
    is_float: bool
    line: str

    def error(self, value: float) -> InvalidArgumentError:
        whole = float(value).is_integer()
        fault = f"is outside the valid range [{self.low}, {self.limit})" if whole else "is invalid: not a whole number"
        return InvalidArgumentError(
            f"{self.op}: {self.noun} {int(value) if whole else value} {fault}.\n  called at {self.line}\n"
            f"Every {self.noun} must be a whole number from {self.low} to {self.limit - 1}. The step changed nothing."
        )


_sites: list[Site] = []
_numbers: dict[Site, int] = {}
_registering = threading.Lock()


def site_number(site: Site) -> int:
    """From 1, because 0 is a clear flag."""
    with _registering:
        if site not in _numbers:
            _sites.append(site)
            _numbers[site] = len(_sites)
        return _numbers[site]


def site_of(number: int) -> Site:
    return _sites[number - 1]


def error_in(flag: np.ndarray[Any, Any]) -> InvalidArgumentError:
    """From the bytes of a flag that is set."""
    site = site_of(flag.view(np.int64)[0])
    return site.error(flag.view(np.float64 if site.is_float else np.int64)[1].item())


class Flag:
    """One thread's flag on one GPU."""

    def __init__(self, gpu: "Gpu") -> None:
        self.gpu = gpu
        self.memory = gpu.allocate(FLAG_BYTES)
        self.unredeemed: collections.deque[Ticket] = collections.deque()  # since it was last cleared; oldest first
        self.clear()

    def clear(self) -> None:
        self.gpu.zero(self.memory, FLAG_BYTES)
        self.unredeemed.clear()

    def make_room(self) -> None:
        while len(self.unredeemed) >= _MOST_UNREDEEMED:
            self.unredeemed[0].redeem()

    def issue_ticket(self) -> None:
        self.unredeemed.append(Ticket(self, *self.gpu.start_download(self.memory.ptr, FLAG_BYTES)))


class Ticket:
    """The flag as it stood after one submission."""

    def __init__(self, flag: Flag, copy: np.ndarray[Any, Any], copied: object) -> None:
        self._flag, self._copy, self._copied = flag, copy, copied

    def _guards_new_work(self) -> bool:
        return self._flag is self._flag.gpu.flag and self in self._flag.unredeemed

    def admit(self) -> None:
        """Before its tensor becomes an input. No wait is needed if the same flag would void the new work too."""
        if not self._guards_new_work():
            self.redeem()

    def redeem(self) -> None:
        """Wait, and raise if the work was voided. The first time its own thread does so, the flag is cleared."""
        if self._copied is not None:
            self._flag.gpu.wait(self._copied)
            self._copy, self._copied = self._copy.copy(), None  # gives the pinned memory back
        number = int(self._copy.view(np.int64)[0])
        if self._guards_new_work():
            if number:
                self._flag.clear()
            while self in self._flag.unredeemed:
                self._flag.unredeemed.popleft()
        if number:
            raise error_in(self._copy)
