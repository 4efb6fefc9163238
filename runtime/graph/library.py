"""The function library: which definitions are in use, and who wants to hear when one no longer is."""

import dataclasses
import threading
from collections.abc import Callable

from ..errors import InvalidArgumentError


@dataclasses.dataclass
class _Entry:
    digest: str
    references: int = 0
    notifiers: list[Callable[[], object]] = dataclasses.field(default_factory=list)


class Library:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.RLock()  # the garbage collector may remove a function on a thread that holds it

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def add(self, name: str, digest: str) -> None:
        """Take a reference. `digest` stands for the definition."""
        fresh = _Entry(digest)
        with self._lock:
            entry = self._entries.setdefault(name, fresh)
            if entry.digest != digest:
                raise InvalidArgumentError(f"The library has another function named '{name}'. Use another name.")
            entry.references += 1

    def on_remove(self, name: str, notifier: Callable[[], object]) -> None:
        with self._lock:
            self._find(name).notifiers.append(notifier)

    def remove(self, name: str) -> None:
        """Drop a reference. After the last, every notifier is called, outside the lock, even if one raises."""
        with self._lock:
            entry = self._find(name)
            entry.references -= 1
            if entry.references:
                return
            del self._entries[name]
        failures = []
        for notifier in entry.notifiers:
            try:
                notifier()
            except Exception as error:  # noqa: BLE001 - raised below
                failures.append(error)
        if failures:
            raise ExceptionGroup(f"The remove notifiers of function '{name}' failed.", failures)

    def _find(self, name: str) -> _Entry:
        if name not in self._entries:
            raise InvalidArgumentError(f"The library has no function named '{name}': it was never added, or is gone.")
        return self._entries[name]


library = Library()
