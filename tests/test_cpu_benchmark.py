"""bench/cpu_steps.py: our side of each model runs, and the report draws the right conclusions."""

import importlib
import json
import math
from pathlib import Path

import pytest


@pytest.fixture
def bench(monkeypatch):
    """Imports a module of bench/."""
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[1] / "bench")
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)  # the scripts import their neighbours
    return importlib.import_module


@pytest.mark.parametrize(
    "model, parameters, classes", [("mlp", 669_706, 10), ("convnet", 421_834, 10), ("gpt", 818_241, 65)]
)
def test_our_side_takes_two_steps(bench, model, parameters, classes):
    result = bench("cpu_measure").time_steps("kernelflow", model, 2)
    first, second = result["losses"]
    assert result["parameters"] == parameters
    assert math.log(classes) / 2 < first < math.log(classes) * 2  # an untrained model can only guess
    assert math.isfinite(second)


def runs(*times, parameters=7, losses=(2.0, 1.0)):
    return [{"step_ms": time, "parameters": parameters, "losses": losses} for time in times]


def test_the_figure_is_the_median_ratio_to_the_faster_layout(bench):
    rounds = {"kernelflow": runs(1, 6, 3), "torch": runs(1, 9, 9), "torch-channels-last": runs(2, 8, 2)}
    result = bench("cpu_report").summarize("convnet", rounds)
    assert result["peers"] == {
        "torch": {"runner": "torch-channels-last", "step_ms": 2, "ratio": 0.75, "ratios": [0.5, 0.75, 1.5]}
    }
    assert result["failures"] == []


@pytest.mark.parametrize(
    "theirs, words",
    [
        (runs(0.9), "above the bound of 1.1"),
        (runs(1, parameters=8), "parameters differ"),
        (runs(1, losses=(2.0, 2.0)), "loss on torch did not fall"),
        (runs(1, losses=(2.0, math.nan)), "loss on torch did not fall"),
    ],
)
def test_a_missed_bound_or_unlike_work_fails(bench, theirs, words):
    (failure,) = bench("cpu_report").summarize("mlp", {"kernelflow": runs(1), "torch": theirs})["failures"]
    assert words in failure


def test_a_missing_peer_is_reported_and_is_no_failure(bench, monkeypatch, tmp_path, capsys):
    script, out = bench("cpu_steps"), tmp_path / "report.json"
    monkeypatch.setitem(script.PEERS, "jax", ["absent_module"])
    monkeypatch.setattr("sys.argv", ["cpu_steps.py", "--rounds=1", "--models=mlp", "--peers=jax", f"--out={out}"])
    assert script.main() == 0
    assert "missing peer, jax: absent_module is not installed" in capsys.readouterr().out
    report = json.loads(out.read_text())
    assert list(report["models"]["mlp"]["rounds"]) == ["kernelflow"]
    assert list(report["first_step_s"]["mlp"]) == ["cold", "warm"]
    assert list(report["eager_add_us"]) == ["tensor + tensor", "tensor + number"]
