"""The mixed_bfloat16 models that the training stage and the benchmarks train. Each starts from the same weights."""

from collections.abc import Sequence

from kernelflow import keras
from kernelflow.frontend import layers

CLASSES, LEARNING_RATE, MOMENTUM = 10, 0.02, 0.9


def mlp(image: Sequence[int], width: int) -> keras.Sequential:
    _start()
    return _classifier(image, layers.Flatten(), layers.Dense(width, activation="relu"))


def convnet(image: Sequence[int], widths: Sequence[int]) -> keras.Sequential:
    """For each width, a 3x3 convolution, a ReLU and a 2x2 max pool."""
    _start()
    blocks = [(layers.Conv2D(width, 3, padding="same", activation="relu"), layers.MaxPooling2D()) for width in widths]
    return _classifier(image, *(layer for block in blocks for layer in block), layers.Flatten())


def _start() -> None:
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy("mixed_bfloat16")


def _classifier(image: Sequence[int], *hidden: layers.Layer) -> keras.Sequential:
    model = keras.Sequential([keras.Input(tuple(image)), *hidden, layers.Dense(CLASSES)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(LEARNING_RATE, momentum=MOMENTUM), loss)
    return model
