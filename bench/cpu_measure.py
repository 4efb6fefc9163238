"""One measurement for cpu_steps.py, which runs each in a process of its own. It prints one line of JSON."""

import argparse
import functools
import importlib
import json
import os
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import cpu_keras_models
import cpu_workloads

WARM_UP_STEPS, TIMED_STEPS = 5, 20
_ADDS, _ADD_REPEATS = 2000, 9


def _import_trainer(runner: str, model: str) -> Callable[[], Any]:
    if runner.startswith("torch"):
        trainer = importlib.import_module("cpu_torch_models").Trainer
        return functools.partial(trainer, model, channels_last=runner == "torch-channels-last")
    if runner == "kernelflow":
        return functools.partial(cpu_keras_models.Trainer, importlib.import_module("kernelflow.keras"), model)
    os.environ["KERAS_BACKEND"] = runner
    return functools.partial(cpu_keras_models.Trainer, importlib.import_module("keras"), model)


def time_steps(runner: str, model: str, steps: int) -> dict[str, Any]:
    make_trainer, batches = _import_trainer(runner, model), cpu_workloads.batches(model, steps)
    start = time.perf_counter()
    trainer = make_trainer()
    build_seconds, seconds, losses = time.perf_counter() - start, [], []
    for x, y in [trainer.prepare(batch) for batch in batches]:
        start = time.perf_counter()
        losses.append(trainer.step(x, y))
        seconds.append(time.perf_counter() - start)
    return {
        "parameters": trainer.parameters,
        "losses": losses,
        "first_step_s": build_seconds + seconds[0],
        "step_ms": statistics.median(seconds[-TIMED_STEPS:]) * 1e3,
    }


def time_scalar_adds() -> dict[str, float]:
    """In microseconds."""
    import kernelflow as kf

    def microseconds(other: Any) -> float:
        timer = timeit.Timer("x + other", globals={"x": kf.constant(1.0), "other": other})
        return statistics.median(timer.repeat(_ADD_REPEATS, _ADDS)) / _ADDS * 1e6

    return {"tensor + tensor": microseconds(kf.constant(2.0)), "tensor + number": microseconds(2.0)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", choices=["kernelflow", "torch", "torch-channels-last", "tensorflow", "jax", "adds"])
    parser.add_argument("model", choices=cpu_workloads.BOUNDS, nargs="?", default="mlp")
    parser.add_argument("--steps", type=int, default=WARM_UP_STEPS + TIMED_STEPS)
    options = parser.parse_args()
    # Before any framework is imported, as each would choose a GPU.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.pop("KERNELFLOW_SIMULATE", None)
    is_adds = options.runner == "adds"
    print(json.dumps(time_scalar_adds() if is_adds else time_steps(options.runner, options.model, options.steps)))


if __name__ == "__main__":
    main()
