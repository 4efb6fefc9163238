"""Training on scikit-learn's digits by graph replay, beside the same training on the CPU."""

from collections.abc import Callable
from unittest import mock

import classifiers
import numpy as np
import pytest
from sklearn.datasets import load_digits  # type: ignore[import-untyped]

import kernelflow as kf
from kernelflow import keras
from kernelflow.runtime.devices.gpu import Gpu

_IMAGE, _BATCH = (8, 8, 1), 32
MODELS = {"mlp": lambda: classifiers.mlp(_IMAGE, 64), "convnet": lambda: classifiers.convnet(_IMAGE, [8])}
SIZES = [pytest.param(2, 3, id="smallest"), pytest.param(56, 8, id="full", marks=pytest.mark.full_size)]


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("steps, epochs", SIZES)
def test_tracks_the_cpu(
    build: Callable[[], keras.Sequential], steps: int, epochs: int, gpu: Gpu, request: pytest.FixtureRequest
) -> None:
    pixels, labels = (part[: steps * _BATCH] for part in load_digits(return_X_y=True))
    images = (pixels / 16).astype(np.float32).reshape(-1, *_IMAGE)

    def train(device: str) -> list[float]:
        with kf.device(device):
            return build().fit(images, labels, _BATCH, epochs, verbose=0, shuffle=False).history["loss"]

    with mock.patch.object(gpu.driver, "replay", wraps=gpu.driver.replay) as replay:
        losses = train("GPU:0")
    cpu_losses = train("CPU:0")
    summary = f"loss {losses[0]:.3f} to {losses[-1]:.3f}; on the CPU, to {cpu_losses[-1]:.3f}"
    figures = {"losses": losses, "cpu_losses": cpu_losses, "replays": replay.call_count, "summary": summary}
    request.node.user_properties.extend(figures.items())

    assert replay.call_count == steps * epochs
    assert losses[-1] < losses[0]
    # The devices add in different orders, and training amplifies each flipped bfloat16 rounding.
    np.testing.assert_allclose(losses, cpu_losses, rtol=0, atol=0.01)
    assert train("GPU:0") == losses, "a second run gave different bits"
