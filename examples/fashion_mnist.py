"""Train a two-convolution net on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research), and test it.

python examples/fashion_mnist.py    # after: apt-get install dataset-fashion-mnist
"""

import argparse
import gzip
import math
from pathlib import Path

import numpy as np

from kernelflow import keras
from kernelflow.keras import layers

BATCH_SIZE, PEAK_RATE = 64, 1.5e-3


def load(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in [("images-idx3", 16), ("labels-idx1", 8)]
    )
    return images.reshape(-1, 28, 28, 1) / np.float32(255), labels


class CosineDecay(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self.model.optimizer.learning_rate = PEAK_RATE * (1 + math.cos(math.pi * epoch / self.params["epochs"])) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="the idx files")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--policy", default="float32", help="mixed_bfloat16 is the faster one on a GPU")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    try:
        train, test = load(options.data, "train"), load(options.data, "t10k")
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. Install dataset-fashion-mnist, or name the folder with --data.")

    keras.utils.set_random_seed(options.seed)
    keras.mixed_precision.set_global_policy(options.policy)
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(64, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.25),
            layers.Dense(256, activation="relu"),
            layers.Dropout(0.3),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.summary()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(*train, batch_size=BATCH_SIZE, epochs=options.epochs, callbacks=[CosineDecay()])
    _, accuracy = model.evaluate(*test, batch_size=500)
    print(f"Test accuracy: {accuracy:.4f} on {len(test[1])} images")


if __name__ == "__main__":
    main()
