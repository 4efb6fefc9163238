import contextlib
import dataclasses
import functools

from kernelflow.kernels.launch import Launch
from kernelflow.runtime.context import scope
from kernelflow.runtime.devices.gpu import Gpu


@functools.cache
def _with_two_multiprocessors(gpu):
    return Gpu(0, gpu.driver, dataclasses.replace(gpu.target, multiprocessors=2))


@contextlib.contextmanager
def as_if_small(gpu):
    """Plans as for a card with two multiprocessors, where small inputs get large tiles and several tiles a block."""
    small = _with_two_multiprocessors(gpu)
    with scope(device=small):
        yield
        small.synchronize()


def gpu_launches(function, *args):
    trace, _ = function.trace_for(*args)
    return [launch for launch in trace.compiled.executable.launches if isinstance(launch, Launch)]
