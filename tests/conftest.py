"""Tests run on the CPU unless they ask for a GPU: the real one, or where there is none a simulated H100 and A100."""

import dataclasses
import functools
import os

import pytest

import kernelflow as kf
from kernelflow import keras
from kernelflow.runtime.context import scope
from kernelflow.runtime.devices import discovery, open_gpu
from kernelflow.runtime.devices.gpu import Gpu
from kernelflow.runtime.graph.passes import registry

if not os.environ.get("KERNELFLOW_SIMULATE") and not discovery.count_real_gpus():
    os.environ["KERNELFLOW_SIMULATE"] = "sm_90,sm_80"


@pytest.fixture(autouse=True)
def fresh_state():
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    kf.config.enable_tensor_float_32_execution(True)
    kf.config.set_soft_device_placement(True)
    with kf.device("CPU:0"):
        yield


@pytest.fixture
def default_passes(monkeypatch):
    """Undoes the options that the test sets, and the graph passes that it registers."""
    monkeypatch.setattr(registry, "_current", registry.configuration())


@pytest.fixture(params=["CPU", "GPU"])
def device(request):
    """Runs the test on each kind of device, and gives that kind's name."""
    with kf.device(request.param):
        yield request.param
        kf.async_wait()


@pytest.fixture
def gpu():
    """Runs the test on GPU:0, and gives the runtime's object for it."""
    with kf.device("GPU:0"):
        yield open_gpu(0)
        kf.async_wait()


@functools.cache
def _without_wgmma():
    for index in range(discovery.gpu_count()):
        if not open_gpu(index).target.has_wgmma:
            return open_gpu(index)
    driver = discovery.open_driver(0)
    return Gpu(0, driver, dataclasses.replace(driver.target, portable=True))


@pytest.fixture(params=["native", "portable"])
def each_gpu(request):
    """Runs the test on GPU:0, and again on a GPU that uses the mma.sync kernels."""
    chosen = open_gpu(0) if request.param == "native" else _without_wgmma()
    with scope(device=chosen):
        yield chosen
        chosen.synchronize()
