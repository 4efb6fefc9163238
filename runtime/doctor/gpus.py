"""The devices, and each GPU's kernels beside their CPU twins."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...kernels.dtypes import Array
from ..context import scope
from ..devices import CPU, gpu_count, open_gpu
from ..devices.device import Device
from ..devices.gpu import Gpu
from .cases import CASES, Case
from .findings import Finding, attempt, describe

_RULE_OUT = "Mend any failure above first. Then, on an H100, try KERNELFLOW_PORTABLE=1, and report this output"


def examine() -> Iterator[Finding]:
    yield attempt(CPU.short_name, _check_cpu, "Reinstall NumPy and llvmlite")
    try:
        count = gpu_count()
    except Exception as error:  # noqa: BLE001 - the message has its own remedy
        yield Finding("FAILED", "GPU", describe(error))
        return
    if not count:
        yield Finding(
            "absent", "GPU", "none is visible, so work runs on the CPU", "To simulate one: KERNELFLOW_SIMULATE=sm_90"
        )
    for index in range(count):
        opened = attempt(f"GPU:{index}", partial(_open, index))
        yield opened
        if opened.state == "ok":
            yield from _check_kernels(open_gpu(index))


def _check_cpu() -> str:
    for case in CASES:
        _results(case, CPU)
    return "runs every case"


def _open(index: int) -> str:
    gpu = open_gpu(index)
    kernels = "Hopper" if gpu.target.has_wgmma else "mma.sync"
    return f"{gpu.driver.name}, {gpu.target.arch}, {gpu.target.multiprocessors} multiprocessors, {kernels} kernels"


def _check_kernels(gpu: Gpu) -> Iterator[Finding]:
    label = f"{gpu.short_name} (simulated)" if gpu.driver.is_simulated else gpu.short_name
    for case in CASES:
        if gpu.target.has_wgmma or "gemm_wgmma" not in case.kernels:
            yield attempt(f"{label} {case.name}", partial(_compare, case, gpu), _RULE_OUT)


def _compare(case: Case, gpu: Gpu) -> str:
    errors = [_error(*pair) for pair in zip(_results(case, gpu), _results(case, CPU), strict=True)]
    worst = np.max(errors)  # which, unlike Python's max, keeps a NaN
    if not worst <= case.tolerance:
        raise AssertionError(
            f"differs from the CPU by {worst:.2g} of the largest value; {case.tolerance:.2g} is allowed"
        )
    return f"within {worst:.1g} of the CPU" if worst else "equals the CPU"


def _results(case: Case, device: Device) -> list[Array]:
    with scope(device=device):
        return [np.asarray(tensor).astype(np.float64) for tensor in case.compute()]


def _error(actual: Array, expected: Array) -> float:
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
