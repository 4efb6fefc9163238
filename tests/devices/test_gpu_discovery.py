"""A GPU that is present but unusable is reported, and never replaced by the CPU. The driver's library is a mock."""

import ctypes
import sys
import types

import pytest

import kernelflow as kf
from kernelflow.kernels.target import Target
from kernelflow.runtime.devices import discovery, placement

NO_DEVICE, STUB_LIBRARY, DRIVER_MISMATCH = 100, 34, 803
CUPY_DRIVER = "kernelflow.runtime.devices.cupy_driver"


def libcuda(init=0, count=1, version=13000):
    def answers(value):
        return lambda reference: setattr(reference._obj, "value", value) or 0

    return types.SimpleNamespace(
        cuInit=lambda flags: init, cuDeviceGetCount=answers(count), cuDriverGetVersion=answers(version)
    )


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Call it with the driver's library, or None, and the names of the files in /dev."""

    def set_up(library, *files):
        def load(name):
            if library is None:
                raise OSError(f"{name}: cannot open shared object file")
            return library

        for name in files:
            (tmp_path / name).touch()
        monkeypatch.setattr(discovery, "ctypes", types.SimpleNamespace(**vars(ctypes) | {"CDLL": load}))

    monkeypatch.delenv("KERNELFLOW_SIMULATE", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(discovery, "_DEVICE_FILES", discovery._DEVICE_FILES.replace("/dev", str(tmp_path)))
    monkeypatch.setattr(discovery, "_WSL_DEVICE_FILE", str(tmp_path / "dxg"))
    monkeypatch.setattr(placement, "_gpus", {})
    discovery.gpu_count.cache_clear()
    yield set_up
    discovery.gpu_count.cache_clear()


def default_device():
    with kf.device(None):
        return kf.constant(1.0).device


def assert_unusable(cause):
    """Every time, whether the GPU is the default or is named with soft placement on; and the CPU can still be named."""
    for attempt in default_device, default_device, lambda: kf.device("GPU:0"):
        with pytest.raises(kf.errors.UnavailableError, match=f"present but unusable: .*{cause}.*kernelflow doctor"):
            attempt()
    with kf.device("CPU:0"):
        assert (kf.constant(1.0) + 1).numpy() == 2


def cupy_driver(monkeypatch, constructor):
    monkeypatch.setitem(sys.modules, CUPY_DRIVER, types.SimpleNamespace(CupyDriver=constructor))


@pytest.mark.parametrize(
    "library, files",
    [
        pytest.param(None, [], id="nothing"),
        pytest.param(None, ["nvidiactl"], id="no_card_behind_the_control_file"),
        pytest.param(libcuda(init=NO_DEVICE), [], id="library_alone"),
        pytest.param(libcuda(init=STUB_LIBRARY), [], id="stub_library"),
        pytest.param(libcuda(count=0, version=12040), [], id="old_library_alone"),
        pytest.param(None, ["dxg"], id="wsl_with_another_makers_card"),
        pytest.param(libcuda(init=NO_DEVICE), ["dxg"], id="wsl_with_a_leftover_library"),
    ],
)
def test_a_machine_with_no_gpu_uses_the_cpu(machine, library, files):
    machine(library, *files)
    assert default_device().endswith("CPU:0")
    assert kf.config.list_physical_devices("GPU") == []


@pytest.mark.parametrize("visible", ["", " ", "-1"])
def test_hiding_the_cards_chooses_the_cpu(machine, monkeypatch, visible):
    machine(None, "nvidia0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert default_device().endswith("CPU:0")


@pytest.mark.parametrize("files", [["nvidia3"], ["dxg"], []])
def test_the_driver_counts_the_cards(machine, files):
    machine(libcuda(count=2), *files)
    assert len(kf.config.list_physical_devices("GPU")) == 2


@pytest.mark.parametrize(
    "library, file, cause",
    [
        pytest.param(None, "nvidia0", "library does not load.*Install the NVIDIA driver", id="no_library"),
        pytest.param(libcuda(version=12080), "nvidia0", "CUDA 12.8, not 13.*driver 580", id="old_driver"),
        pytest.param(libcuda(init=DRIVER_MISMATCH), "nvidia0", "error 803.*nvidia-smi", id="failing_init"),
        pytest.param(libcuda(init=DRIVER_MISMATCH), "dxg", "error 803", id="failing_init_on_wsl"),
        pytest.param(libcuda(init=NO_DEVICE), "nvidia0", "error 100", id="card_not_found"),
        pytest.param(libcuda(count=0), "nvidia0", "error 100", id="card_not_counted"),
    ],
)
def test_a_bad_driver_is_reported(machine, library, file, cause):
    machine(library, file)
    assert_unusable(cause)


def test_naming_no_card_is_reported(machine, monkeypatch):
    machine(libcuda(init=NO_DEVICE), "nvidia0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    assert_unusable("CUDA_VISIBLE_DEVICES=7 names none")


@pytest.mark.parametrize("module", ["cupy", "cuda", "cuda.bindings"])
def test_a_missing_package_is_reported(machine, monkeypatch, module):
    machine(libcuda(), "nvidia0")
    monkeypatch.setitem(sys.modules, module, None)
    assert_unusable(r"not installed.*kernelflow\[cuda13\]")


@pytest.mark.parametrize("error", [RuntimeError("busy"), ImportError("no libnvrtc"), AttributeError("two CuPys")])
def test_a_card_that_cupy_cannot_open_is_reported(machine, monkeypatch, error):
    def fail(index):
        raise error

    machine(libcuda(), "nvidia0")
    cupy_driver(monkeypatch, fail)
    assert_unusable(f"cannot open GPU:0 .{error}")


def test_an_old_card_is_reported(machine, monkeypatch):
    machine(libcuda(), "nvidia0")
    cupy_driver(monkeypatch, lambda index: types.SimpleNamespace(name="Tesla T4", target=Target(75, 40, 65536)))
    assert_unusable("Tesla T4 has compute capability 7.5.*8.0 or later")


@pytest.mark.parametrize("value, bad", [("1", "1"), ("h100", "h100"), ("sm_75", "sm_75"), ("sm_90,sm90", "sm90")])
def test_a_bad_simulation_is_refused(machine, monkeypatch, value, bad):
    machine(None)
    monkeypatch.setenv("KERNELFLOW_SIMULATE", value)
    with pytest.raises(ValueError, match=f"KERNELFLOW_SIMULATE takes .*sm_80.*but has '{bad}'"):
        default_device()


def test_simulation_replaces_even_an_unusable_card(machine, monkeypatch):
    machine(None, "nvidia0")
    monkeypatch.setenv("KERNELFLOW_SIMULATE", " SM_90, sm_80,")
    assert default_device().endswith("GPU:0")
    assert [discovery.open_driver(n).name for n in range(discovery.gpu_count())] == ["simulated H100", "simulated A100"]


def test_simulation_without_the_compiler_is_reported(machine, monkeypatch):
    monkeypatch.setenv("KERNELFLOW_SIMULATE", "sm_90")
    monkeypatch.setitem(sys.modules, "cuda", None)
    with pytest.raises(kf.errors.UnavailableError, match=r"KERNELFLOW_SIMULATE needs .*kernelflow\[cuda13\]"):
        default_device()
