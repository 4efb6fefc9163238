"""Train a small convnet on scikit-learn's handwritten digits, on the GPU if there is one, and plot how it went."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import kernelflow as kf
from kernelflow import keras
from kernelflow.keras import layers

PEAK_RATE, SHOWN = 3e-3, 8


class LinearDecay(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self.model.optimizer.learning_rate = PEAK_RATE * (1 - epoch / self.params["epochs"])


def make_model() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(16, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.3),
            layers.Dense(64, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ],
        name="digits",
    )


def plot(history: dict[str, list[float]], images: np.ndarray, labels: np.ndarray, guesses: np.ndarray) -> Figure:
    """The learning curves, above the held-out digits whose true label the model believed least."""
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    curves, hardest = figure.subfigures(2, height_ratios=[2.4, 1])
    epochs = range(1, len(history["loss"]) + 1)
    for axes, name in zip(curves.subplots(1, 2), ["loss", "accuracy"]):
        axes.plot(epochs, history[name], label="training")
        axes.plot(epochs, history[f"val_{name}"], label="held out")
        axes.set(xlabel="epoch", title=name.capitalize())
        axes.legend()

    hardest.suptitle("The hardest held-out digits")
    belief = guesses[np.arange(len(labels)), labels]
    for axes, row in zip(hardest.subplots(1, SHOWN), np.argsort(belief)):
        guess = guesses[row].argmax()
        axes.imshow(images[row, ..., 0], cmap="gray_r")
        axes.set_title(f"{labels[row]}, read as {guess}", size=9, color="black" if guess == labels[row] else "crimson")
        axes.set_axis_off()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--plot", type=Path, default=Path("out/digits.png"), help="where to save the picture")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    keras.utils.set_random_seed(options.seed)
    if kf.config.list_physical_devices("GPU"):
        keras.mixed_precision.set_global_policy("mixed_bfloat16")
    pixels, labels = load_digits(return_X_y=True)
    images = pixels.reshape(-1, 8, 8, 1) / 16
    x, x_test, y, y_test = train_test_split(images, labels, test_size=0.2, stratify=labels, random_state=0)

    model = make_model()
    model.summary()
    print(f"Training on {model.weights[0].device.rpartition('device:')[2]} in {model.dtype_policy.name}")
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(
        x, y, epochs=options.epochs, validation_data=(x_test, y_test), callbacks=[LinearDecay()]
    ).history

    guesses = model.predict(x_test, verbose=0)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    plot(history, x_test, y_test, guesses).savefig(options.plot, dpi=120)
    print(f"Saved the plot as {options.plot}")
    print(f"Held-out accuracy: {np.mean(guesses.argmax(1) == y_test):.2%} on {len(y_test)} digits")


if __name__ == "__main__":
    try:
        main()
    except kf.errors.UnavailableError as error:
        raise SystemExit(error) from None
