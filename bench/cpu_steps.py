"""Times a float32 Adam step on the CPU beside PyTorch eager, and beside Keras on TensorFlow and on JAX."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cpu_report
from cpu_workloads import BOUNDS

import kernelflow as kf

# For each peer, the modules that it needs.
PEERS = {"torch": ["torch"], "tensorflow": ["keras", "tensorflow"], "jax": ["keras", "jax"]}


def measure(*arguments: str, **environment: str) -> dict[str, Any]:
    command = [sys.executable, str(Path(__file__).with_name("cpu_measure.py")), *arguments]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(f"{process.stderr}\n`{' '.join(command)}` ended with status {process.returncode}.")
    return json.loads(process.stdout.splitlines()[-1])


def alternate(model: str, peers: list[str], round_count: int) -> cpu_report.Rounds:
    """Every other round runs backwards, so that a drift in the machine's speed favours nobody."""
    runners = ["kernelflow", *peers]
    if model == "convnet" and "torch" in peers:
        runners.insert(0, "torch-channels-last")
    rounds: cpu_report.Rounds = {runner: [] for runner in runners}
    for number in range(round_count):
        print(f"{model}: round {number + 1} of {round_count}", file=sys.stderr)
        for runner in reversed(runners) if number % 2 else runners:
            rounds[runner].append(measure(runner, model))
    return rounds


def time_first_step(model: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        return {
            state: measure("kernelflow", model, "--steps=1", KERNELFLOW_CACHE=cache)["first_step_s"]
            for state in ("cold", "warm")
        }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="processes for each model and framework (default: 9)")
    parser.add_argument("--models", nargs="+", choices=BOUNDS, default=list(BOUNDS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="with no name, ours runs alone")
    parser.add_argument("--out", type=Path, default=Path("out/cpu_steps.json"), help="default: %(default)s")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, but is {options.rounds}")
    return options


def main() -> int:
    options = parse_options()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    missing = {
        peer: f"{module} is not installed"
        for peer in options.peers
        for module in PEERS[peer]
        if importlib.util.find_spec(module) is None
    }
    peers = [peer for peer in PEERS if peer in options.peers and peer not in missing]
    models = {model: cpu_report.summarize(model, alternate(model, peers, options.rounds)) for model in options.models}
    report = {
        **cpu_report.describe_machine(kf.__version__),
        "round_count": options.rounds,
        "missing_peers": missing,
        "models": models,
        "first_step_s": {model: time_first_step(model) for model in models},
        "eager_add_us": measure("adds"),
    }
    options.out.write_text(json.dumps(report, indent=1) + "\n")
    print(f"{cpu_report.table(report)}\nThe whole report is in {options.out}.")
    return int(any(result["failures"] for result in models.values()))


if __name__ == "__main__":
    sys.exit(main())
