"""The models of cpu_steps.py, written once for both `kernelflow.keras` and Keras itself."""

import math
from types import ModuleType
from typing import Any

import cpu_workloads as sizes


class Trainer:
    def __init__(self, keras: ModuleType, model: str) -> None:
        keras.utils.set_random_seed(0)
        self.model = {"mlp": _mlp, "convnet": _convnet, "gpt": _gpt}[model](keras)
        self.model.compile(keras.optimizers.Adam(), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        self.parameters = sum(math.prod(weight.shape) for weight in self.model.trainable_weights)

    def prepare(self, batch: sizes.Batch) -> sizes.Batch:
        return batch

    def step(self, x: Any, y: Any) -> float:
        return float(self.model.train_on_batch(x, y))


def _mlp(keras: ModuleType) -> Any:
    hidden = [keras.layers.Dense(sizes.MLP_WIDTH, activation="relu") for _ in range(2)]
    return keras.Sequential([keras.Input((sizes.MLP_FEATURES,)), *hidden, keras.layers.Dense(sizes.CLASSES)])


def _convnet(keras: ModuleType) -> Any:
    layers, stack = keras.layers, [keras.Input((sizes.IMAGE_SIDE, sizes.IMAGE_SIDE, 1))]
    for filters in sizes.FILTERS:
        stack += [layers.Conv2D(filters, 3, padding="same"), layers.BatchNormalization()]
        stack += [layers.ReLU(), layers.MaxPooling2D(2)]
    stack += [layers.Flatten(), layers.Dense(sizes.HEAD_WIDTH, activation="relu"), layers.Dense(sizes.CLASSES)]
    return keras.Sequential(stack)


def _gpt(keras: ModuleType) -> Any:
    layers = keras.layers

    class AddPositions(layers.Layer):
        def build(self, input_shape: Any) -> None:
            self.positions = self.add_weight(shape=input_shape[1:], initializer="uniform")

        def call(self, inputs: Any) -> Any:
            return inputs + self.positions

    tokens = keras.Input((sizes.TOKENS,), dtype="int32")
    x = AddPositions()(layers.Embedding(sizes.VOCABULARY, sizes.GPT_WIDTH)(tokens))
    for _ in range(sizes.GPT_LAYERS):
        attention = layers.MultiHeadAttention(sizes.GPT_HEADS, sizes.GPT_WIDTH // sizes.GPT_HEADS)
        normalized = layers.LayerNormalization()(x)
        x = x + attention(normalized, normalized, use_causal_mask=True)
        hidden = layers.Dense(sizes.GPT_HIDDEN, activation="gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dense(sizes.GPT_WIDTH)(hidden)
    return keras.Model(tokens, layers.Dense(sizes.VOCABULARY)(layers.LayerNormalization()(x)))
