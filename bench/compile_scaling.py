"""How the time to compile grows with a graph, and how memory holds over many steps and many shapes.

    python bench/compile_scaling.py [--only time|memory]

Times are processor seconds of tracing and planning, the best of three. Kernels are not compiled: a graph has few
distinct ones, however large it is. The count of function calls shows the growth without a clock's noise.
"""

import argparse
import cProfile
import gc
import resource
import time
from pathlib import Path

import numpy as np

import kernelflow as kf
from kernelflow import keras
from kernelflow.kernels.target import KNOWN_TARGETS
from kernelflow.runtime.devices.planned import PlannedGpu
from kernelflow.runtime.graph import fusion, passes
from kernelflow.runtime.graph.graph import Graph
from kernelflow.runtime.graph.lowering import lower
from kernelflow.runtime.tensor import Spec

SIZES = (2_000, 20_000)


def elementwise_chain(x, w, layers):
    for _ in range(layers):
        x = kf.tanh(x * 1.01 + 0.5)
    return x


def layer_chain(x, w, layers):
    """Every activation stays alive until the backward pass reaches it."""
    for _ in range(layers):
        x = kf.nn.relu(x @ w + 0.5)
    return x


def summed_branches(x, w, branches):
    return kf.add_n([kf.nn.softmax(kf.tanh((x + number) @ w)) for number in range(branches)])


def joined_branches(x, w, branches):
    return kf.concat([kf.tanh(x + number) for number in range(branches)], 0)


def traced_with_gradient(model, count):
    graph = Graph()
    with graph.tracing():
        inputs = [graph.placeholder(Spec((64, 64), kf.float32)) for _ in range(2)]
        with kf.GradientTape() as tape:
            tape.watch(inputs)
            loss = kf.reduce_sum(kf.square(model(*inputs, count)))
        graph.outputs = [loss, *tape.gradient(loss, inputs, unconnected_gradients="zero")]
    return graph


def timed(function, *args):
    gc.collect()
    start = time.process_time()
    result = function(*args)
    return result, time.process_time() - start


def stage_times(model, count):
    device = PlannedGpu(KNOWN_TARGETS["sm_90"])
    graph, tracing = timed(traced_with_gradient, model, count)
    step, simplifying = timed(lambda: passes.optimize(passes.resolve_state(graph), device))
    step, fusing = timed(fusion.fuse, step)
    lowered, lowering = timed(lower, step, device.target)
    return len(graph.nodes), len(lowered.executable.launches), tracing, simplifying, fusing, lowering


def keras_step_time(layers):
    """From an unbuilt model to a planned step, with a variable for each weight and each moment."""
    model = keras.Sequential([keras.layers.Dense(64, "relu") for _ in range(layers)])
    model.compile("adam", "mse")
    step, batch = kf.function(model.train_step), (kf.TensorSpec([64, 64]),) * 2
    report, seconds = timed(step.dry_run, batch)
    return len(step.get_concrete_function(batch).graph.nodes), len(report.launches), seconds


def report_row(name, measure, *args):
    nodes, launches, *seconds = np.min([measure(*args) for _ in range(3)], 0)
    with cProfile.Profile() as profile:
        measure(*args)
    calls = sum(entry.callcount for entry in profile.getstats())
    stages = "".join(f"{second:8.2f}" for second in seconds)
    print(f"{name:18}{nodes:8,.0f}{launches:10,.0f}{stages:>32}{sum(seconds) / nodes * 1e6:9.0f}{calls / nodes:12.0f}")


def report_time():
    print("graph                nodes  launches   trace  passes  fusion   lower  us/node  calls/node")
    kf.config.optimizer.set_experimental_options({"remapping": False})  # fusion is timed on its own
    for model in (elementwise_chain, layer_chain, summed_branches, joined_branches):
        nodes_each = len(traced_with_gradient(model, 100).nodes) / 100
        for size in SIZES:
            report_row(model.__name__, stage_times, model, round(size / nodes_each))
    kf.config.optimizer.set_experimental_options({"remapping": None})
    for size in SIZES:
        report_row("keras_step (all)", keras_step_time, size // 56)


def report_growth(name, count, work):
    print(f"{name}: resident MiB", end="")
    for number in range(1, count + 1):
        work(number)
        if number % (count // 5) == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f", {pages * resource.getpagesize() / 2**20:.1f} after {number:,}", end="", flush=True)
    print()


def report_memory():
    model = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(4)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    x, y = np.ones((1032, 16), np.float32), np.arange(1032) % 4
    report_growth("steps", 10_000, lambda _: model.train_on_batch(x[:32], y[:32]))
    report_growth("shapes", 1_000, lambda number: model.train_on_batch(x[: 32 + number], y[: 32 + number]))


if __name__ == "__main__":
    reports = {
        "memory": report_memory,
        "time": report_time,
    }  # first, or a heap that large graphs left would hide growth
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=reports)
    chosen = parser.parse_args().only
    for name in [chosen] if chosen else reports:
        reports[name]()
