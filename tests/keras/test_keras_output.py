"""What summary and the progress bar print."""

import contextlib
import io
import re
import sys

import numpy as np
import pytest

from kernelflow import keras
from kernelflow.frontend.callbacks import progress
from kernelflow.keras import layers

X = np.ones((6, 4), np.float32)


def constant_model():
    """Its loss on (X, X) is always 1."""
    model = keras.Sequential([layers.Dense(4, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model


def summary_of(model):
    lines = []
    model.summary(line_length=100, print_fn=lines.append)
    return [" ".join(re.sub("[│|]", " ", line).split()) for line in lines]


def test_summary_lists_shapes_and_counts():
    model = keras.Sequential([keras.Input((None, 500)), layers.Dense(3), layers.BatchNormalization(name="norm")])
    lines = summary_of(model)
    assert lines[0] == 'Model: "sequential"'
    assert {"dense (Dense) (None, None, 3) 1,503", "norm (BatchNormalization) (None, None, 3) 12"} <= set(lines)
    totals = ["Total params: 1,515", "Trainable params: 1,509", "Non-trainable params: 6"]
    assert [line.partition(" (")[0] for line in lines[-3:]] == totals


def test_summary_before_and_after_the_first_call():
    model = constant_model()
    assert "dense (Dense) ? 0 (unbuilt)" in summary_of(model)
    model(X)
    assert "dense (Dense) (None, 4) 20" in summary_of(model)


def test_names_that_look_like_markup_are_printed_as_they_are(capsys):
    model = keras.Sequential([layers.Dense(4, name="[/bold]:smile:")], name="[red]net")
    model.compile("sgd", "mse", metrics=[keras.metrics.MeanAbsoluteError("[/x]")])
    model.fit(X, X)
    model.summary()
    printed = capsys.readouterr().out
    assert all(name in printed for name in ("[/bold]:smile:", "[red]net", "[/x]: "))


class Stream(io.TextIOWrapper):
    def __init__(self, encoding="utf-8", is_terminal=False):
        super().__init__(io.BytesIO(), encoding, write_through=True)
        self.isatty = lambda: is_terminal

    @property
    def text(self):
        return self.buffer.getvalue().decode(self.encoding)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", -1)


@pytest.mark.parametrize(
    "verbose, encoding, bar", [("auto", "utf-8", "━{20}"), (1, "ascii", "={20}"), (2, "utf-8", "-")]
)
def test_a_pipe_gets_one_plain_line_an_epoch(verbose, encoding, bar):
    with contextlib.redirect_stdout(Stream(encoding)) as pipe:
        constant_model().fit(X, X, batch_size=2, epochs=2, validation_data=(X, X), verbose=verbose)
    line = rf"3/3 {bar} \d+s [\d.]+ms/step - loss: 1.0000 - val_loss: 1.0000\n"
    assert re.fullmatch(f"Epoch 1/2\n{line}Epoch 2/2\n{line}", pipe.text)


def test_verbose_0_prints_nothing(capsys):
    model = constant_model()
    model.fit(X, X, verbose=0)
    model.evaluate(X, X, verbose=0)
    model.predict(X, verbose=0)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_sees_the_bar_move_and_is_restored_after_an_error():
    class Interrupt(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 2:
                raise KeyboardInterrupt

    with contextlib.redirect_stdout(Stream(is_terminal=True)) as terminal:
        with pytest.raises(KeyboardInterrupt):
            constant_model().fit(X, X, batch_size=2, callbacks=[Interrupt()])
        assert sys.stdout is terminal
    assert "1/3" in terminal.text and "2/3" in terminal.text
    hide_cursor, show_cursor = "\x1b[?25l", "\x1b[?25h"
    assert terminal.text.rindex(show_cursor) > terminal.text.rindex(hide_cursor)
