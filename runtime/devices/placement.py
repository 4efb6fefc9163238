"""Device names and scopes."""

import contextlib
import dataclasses
import os
import re
import threading
import warnings

from ..context import scope, state, user_line
from ..errors import InvalidArgumentError
from ..settings import settings
from .cpu import Cpu
from .device import Device
from .discovery import gpu_count, open_driver
from .gpu import Gpu

__all__ = ["CPU", "async_wait", "current_device", "device", "gpu_count", "open_gpu", "open_gpus"]

CPU = Cpu()
_NAME = re.compile(
    r"(?:/?job:localhost)?(?:/?replica:0)?(?:/?task:0)?/?(?:(?:physical_)?device:)?(CPU|GPU)(?::(\d+|\*))?",
    re.IGNORECASE,
)
_gpus: dict[int, Gpu] = {}
_opening = threading.Lock()
_warned_of: set[str] = set()


def open_gpu(index: int) -> Gpu:
    if index not in _gpus:
        with _opening:
            if index not in _gpus:
                driver = open_driver(index)
                portable = os.environ.get("KERNELFLOW_PORTABLE", "") not in ("", "0")
                _gpus[index] = Gpu(index, driver, dataclasses.replace(driver.target, portable=portable))
    return _gpus[index]


def open_gpus() -> list[Gpu]:
    return list(_gpus.values())


def current_device() -> Device:
    """The innermost scope's device; outside any, the first GPU if there is one."""
    return state.device or _default_device()


def _default_device() -> Device:
    return open_gpu(0) if gpu_count() else CPU


def device(device_name: str | None) -> contextlib.AbstractContextManager[None]:
    """A scope whose ops run, and whose variables live, on a device such as "GPU:0". None means the default one."""
    return scope(device=None if device_name in (None, "") else _find(device_name))


def _find(name: object) -> Device:
    match = _NAME.fullmatch(name.strip()) if isinstance(name, str) else None
    if not match:
        raise InvalidArgumentError(f'device: expected a name such as "CPU:0" or "/device:GPU:1", but got {name!r}.')
    kind, index = match[1].upper(), int(match[2]) if match[2] not in (None, "*") else 0
    if (kind, index) == ("CPU", 0):
        return CPU
    if kind == "GPU" and index < gpu_count():
        return open_gpu(index)

    present = ", ".join(["CPU:0", *(f"GPU:{number}" for number in range(gpu_count()))])
    missing = f"device: there is no {kind}:{index}; this machine has {present}."
    if not settings.soft_placement:
        raise InvalidArgumentError(f"{missing} Name one of those.")
    stand_in = CPU if kind == "CPU" else _default_device()
    if missing not in _warned_of:
        _warned_of.add(missing)
        file, _, line = user_line().rpartition(":")
        remedy = "config.set_soft_device_placement(False) makes this an error"
        warnings.warn_explicit(f"{missing} Using {stand_in.short_name}; {remedy}.", RuntimeWarning, file, int(line))
    return stand_in


def async_wait() -> None:
    """Wait for all submitted work. If a check of this thread's has failed, raise its error, once."""
    for gpu in open_gpus():
        gpu.synchronize()
