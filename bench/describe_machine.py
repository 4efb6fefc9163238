"""Opens GPU:0 and prints the head of the report as one line of JSON, or exits with the reason why it cannot."""

import dataclasses
import datetime
import importlib.metadata
import json
import platform
import sys

import kernelflow as kf
from kernelflow.runtime.devices import discovery, gpu_count, open_gpu

_PACKAGES = "numpy", "cupy-cuda13x", "cuda-bindings", "nvidia-cuda-nvrtc", "numba", "numba-cuda", "torch"


def main() -> None:
    try:
        if not gpu_count():
            sys.exit("There is no GPU here. To run the smallest sizes on the simulator, set KERNELFLOW_SIMULATE=sm_90.")
        gpu = open_gpu(0)
    except (kf.errors.UnavailableError, ValueError) as error:
        sys.exit(str(error))
    versions = {"kernelflow": kf.__version__, "python": platform.python_version()}
    versions |= {name: found.version for name in _PACKAGES for found in importlib.metadata.distributions(name=name)}
    if not gpu.driver.is_simulated:
        versions["driver's cuda"] = "{}.{}".format(*discovery.driver_version())
    head = {
        "device": gpu.driver.name,
        "level": "simulated" if gpu.driver.is_simulated else "measured",
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        "target": dataclasses.asdict(gpu.target),
        "versions": versions,
    }
    print(json.dumps(head))


if __name__ == "__main__":
    main()
