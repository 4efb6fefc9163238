"""Turns the measurements of cpu_steps.py into figures, checks and a table."""

import datetime
import importlib.metadata
import os
import platform
import re
import statistics
from pathlib import Path
from typing import Any

from cpu_workloads import BOUNDS

Rounds = dict[str, list[dict[str, Any]]]  # for each runner of one model, its measurement in each round

_PACKAGES = "numpy", "llvmlite", "torch", "keras", "tensorflow", "tensorflow-cpu", "jax", "jaxlib"


def describe_machine(our_version: str) -> dict[str, Any]:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    versions = {"kernelflow": our_version, "python": platform.python_version()}
    versions |= {name: found.version for name in _PACKAGES for found in importlib.metadata.distributions(name=name)}
    return {
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        "processor": named[1] if named else platform.processor() or platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "versions": versions,
    }


def summarize(model: str, rounds: Rounds) -> dict[str, Any]:
    times = {runner: [run["step_ms"] for run in runs] for runner, runs in rounds.items()}
    medians = {runner: statistics.median(values) for runner, values in times.items()}
    peers: dict[str, dict[str, Any]] = {}
    # Of a peer's layouts, the faster over all rounds stands for it. Choosing in each round would count its luck.
    for runner in sorted(times.keys() - {"kernelflow"}, key=medians.__getitem__):
        ratios = [ours / theirs for ours, theirs in zip(times["kernelflow"], times[runner], strict=True)]
        figures = {"runner": runner, "step_ms": medians[runner], "ratio": statistics.median(ratios), "ratios": ratios}
        peers.setdefault(runner.partition("-")[0], figures)

    failures = _faults(rounds)
    if "torch" in peers and (ratio := peers["torch"]["ratio"]) > BOUNDS[model]:
        failures.append(f"our step takes {ratio:.3f} of PyTorch's time, above the bound of {BOUNDS[model]}")
    ours = {"parameters": rounds["kernelflow"][0]["parameters"], "step_ms": medians["kernelflow"]}
    return {**ours, "bound": BOUNDS[model], "peers": peers, "failures": failures, "rounds": rounds}


def _faults(rounds: Rounds) -> list[str]:
    """The reasons why these times might not be of the same work."""
    counts = {runner: runs[0]["parameters"] for runner, runs in rounds.items()}
    faults = [f"the counts of trainable parameters differ: {counts}"] if len(set(counts.values())) > 1 else []
    for runner, runs in rounds.items():
        ends = [(run["losses"][0], run["losses"][-1]) for run in runs]
        stuck = [(first, last) for first, last in ends if not last < first]  # NaN too
        faults += [f"the loss on {runner} did not fall: {first:.4g}, then {last:.4g}" for first, last in stuck[:1]]
    return faults


def table(report: dict[str, Any]) -> str:
    lines = [f"{report['processor']}, {report['cores']} cores; rounds: {report['round_count']}", ""]
    lines.append(f"{'model':<9}{'runner':<21}{'step, ms':>9}{'ours / theirs':>15}{'range':>15}{'bound':>7}")
    for model, result in report["models"].items():
        lines.append(f"{model:<9}{'kernelflow':<21}{result['step_ms']:>9.2f}")
        for peer, row in result["peers"].items():
            spread = f"{min(row['ratios']):.2f} to {max(row['ratios']):.2f}"
            bound = f"{result['bound']:>7}" if peer == "torch" else ""
            lines.append(f"{'':<9}{row['runner']:<21}{row['step_ms']:>9.2f}{row['ratio']:>15.2f}{spread:>15}{bound}")
    lines.append("")
    for model, seconds in report["first_step_s"].items():
        lines.append(f"first step, {model}: {seconds['cold']:.2f} s from a cold cache, {seconds['warm']:.2f} s warm")
    lines += [f"eager {add}: {microseconds:.1f} us" for add, microseconds in report["eager_add_us"].items()]
    lines += [f"missing peer, {peer}: {reason}" for peer, reason in report["missing_peers"].items()]
    lines += [f"FAILED, {model}: {why}" for model, result in report["models"].items() for why in result["failures"]]
    return "\n".join(lines)
