"""Finds the GPUs without importing CuPy, so that a machine with none starts at once."""

import ctypes
import functools
import glob
import os

from ...kernels.target import KNOWN_TARGETS, OLDEST_CAPABILITY
from ..errors import UnavailableError
from .driver import Driver

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_OLDEST_DRIVER = 13, 0
_DEVICE_FILES = "/dev/nvidia[0-9]*"
_WSL_DEVICE_FILE = "/dev/dxg"  # any maker's card, so only the driver can tell whether it is NVIDIA's
INSTALL_CUDA = "Install the CUDA extra: pip install 'kernelflow[cuda13]'"


def unusable(cause: str, remedy: str) -> UnavailableError:
    return UnavailableError(
        f"A GPU is present but unusable: {cause}. {remedy}. `python -m kernelflow doctor` says more; "
        "to run on the CPU instead, set CUDA_VISIBLE_DEVICES to the empty string."
    )


def simulated_architectures() -> list[str]:
    names = [name.strip() for name in os.environ.get("KERNELFLOW_SIMULATE", "").lower().split(",") if name.strip()]
    if unknown := [name for name in names if name not in KNOWN_TARGETS]:
        known = ", ".join(KNOWN_TARGETS)
        raise ValueError(f"KERNELFLOW_SIMULATE takes a comma-separated list of {known}, but has {unknown[0]!r}.")
    return names


@functools.cache
def gpu_count() -> int:
    return len(simulated_architectures()) or count_real_gpus()


def count_real_gpus() -> int:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.strip() in ("", "-1"):
        return 0
    files = glob.glob(_DEVICE_FILES)
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        if files:
            cause = f"{files[0]} exists, but the driver's library does not load ({error})"
            raise unusable(cause, "Install the NVIDIA driver, or start the container with --gpus") from None
        return 0
    count = ctypes.c_int()
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or (0 if count.value else _NO_DEVICE):
        if not files and (status == _NO_DEVICE or not glob.glob(_WSL_DEVICE_FILE)):
            return 0  # a driver's library with no card behind it, as a CUDA image has on a plain host
        if status == _NO_DEVICE and visible:
            raise unusable(f"CUDA_VISIBLE_DEVICES={visible} names none of the cards", "Correct that variable")
        raise unusable(f"the driver fails to start, with CUDA error {status}", "Check that nvidia-smi works")
    if (version := driver_version()) < _OLDEST_DRIVER:
        raise unusable(f"its driver supports CUDA {version[0]}.{version[1]}, not 13", "Install driver 580 or later")
    return count.value


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports. Raises OSError if there is no driver."""
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


def open_driver(index: int) -> Driver:
    from importlib.util import find_spec

    has_compiler = bool(find_spec("cuda") and find_spec("cuda.bindings"))
    if simulated := simulated_architectures():
        from .simulated import SimulatedDriver

        if not has_compiler:
            raise UnavailableError(f"KERNELFLOW_SIMULATE needs the CUDA compiler, which is missing. {INSTALL_CUDA}.")
        return SimulatedDriver(simulated[index])

    if not (has_compiler and find_spec("cupy")):
        raise unusable("CuPy or the CUDA compiler is not installed", INSTALL_CUDA)
    try:
        from .cupy_driver import CupyDriver

        driver = CupyDriver(index)
    except Exception as error:  # a broken installation fails to import in many ways
        remedy = "Check that the card is free and healthy, and that cupy-cuda13x is the only CuPy installed"
        raise unusable(f"CuPy cannot open GPU:{index} ({error})", remedy) from error
    if driver.target.capability < OLDEST_CAPABILITY:
        cause = f"{driver.name} has compute capability {driver.target.capability / 10}"
        raise unusable(cause, "kernelflow's kernels need 8.0 or later")
    return driver
