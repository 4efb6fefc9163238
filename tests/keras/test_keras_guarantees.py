"""What a whole run promises: it learns, repeats bit for bit, and is not harmed by a step that fails."""

import re
import signal

import numpy as np
import pytest

from kernelflow import keras
from kernelflow.errors import InvalidArgumentError
from kernelflow.keras import layers

rng = np.random.default_rng(0)
LABELS = rng.integers(0, 3, 16)
X = (3 * np.eye(4)[LABELS] + rng.normal(size=(16, 4)) / 2).astype(np.float32)
SPARSE = "sparse_categorical_crossentropy"


def classifier(seed=0, loss=SPARSE, **options):
    """With every kind of state: weights, moving statistics, a random generator and an optimizer's moments."""
    keras.utils.set_random_seed(seed)
    stack = [layers.Dense(8), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.25), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((4,)), *stack])
    model.compile(keras.optimizers.Adam(0.05), loss, metrics=["accuracy"], **options)
    return model


def state_of(model):
    variables = [*model.weights, *model.optimizer.variables, model.layers[2].seed_generator.state]
    return [variable.numpy().tobytes() for variable in variables]


def test_a_seed_repeats_a_run_bit_for_bit(device):
    def run(seed):
        model = classifier(seed)
        return model.fit(X, LABELS, batch_size=8, epochs=2, verbose=0).history, state_of(model)

    assert run(1) == run(1) != run(2)


def test_a_bad_label_voids_its_step_and_all_behind_it(device):
    model, twin = classifier(), classifier()
    labels = np.concatenate([LABELS[:8], [3], LABELS[9:], LABELS])
    with pytest.raises(InvalidArgumentError, match=r"label 3 is outside the valid range \[0, 3\)") as caught:
        model.fit(np.tile(X, (2, 1)), labels, batch_size=8, shuffle=False, verbose=0)
    assert f"called at {__file__}" in str(caught.value)
    twin.train_on_batch(X[:8], LABELS[:8])
    assert state_of(model) == state_of(twin)
    assert model.train_on_batch(X[8:], LABELS[8:]) == twin.train_on_batch(X[8:], LABELS[8:])
    assert state_of(model) == state_of(twin)


def test_mixed_precision_learns_with_float32_weights_and_bfloat16_activations(device):
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    model = classifier()
    losses = model.fit(X, LABELS, batch_size=8, epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert {layer.output.dtype for layer in model.layers} == {"bfloat16"}
    assert {state.dtype for state in [*model.weights, *model.optimizer.variables[1:]]} == {"float32"}
    # bfloat16 is the high half of a float32.
    assert (model.get_weights()[0].view(np.uint32) & 0xFFFF).all()
    predictions = model.predict(X, batch_size=8, verbose=0)
    assert predictions.dtype == np.float32 and not (predictions.view(np.uint32) & 0xFFFF).any()
    np.testing.assert_array_equal(predictions.argmax(-1), LABELS)


def test_a_convnet_learns():
    images = np.eye(4)[LABELS][:, :, None, None] + np.random.default_rng(1).normal(size=(16, 4, 4, 1)) / 4
    stack = [layers.Conv2D(4, 3, padding="same"), layers.ReLU(), layers.MaxPool2D(), layers.Flatten(), layers.Dense(3)]
    model = keras.Sequential(stack)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.05), loss, metrics=["accuracy"])
    model.fit(images, LABELS, batch_size=8, epochs=15, verbose=0)
    assert model.evaluate(images, LABELS, verbose=0)[1] == 1


def test_eager_and_traced_runs_agree():
    eager, traced = (
        classifier(run_eagerly=run_eagerly).fit(X, LABELS, 8, epochs=2, verbose=0).history["loss"]
        for run_eagerly in (True, False)
    )
    assert eager == pytest.approx(traced, rel=1e-5)


def with_last(array, value):
    changed = array.astype(np.float64)
    changed[-1] = value
    return changed


ONE_HOT = np.eye(3)[LABELS]
BAD_FITS = {
    "one_based": (SPARSE, {"y": LABELS + 1}, "label 3 is outside the valid range [0, 3)"),
    "nan_label": (SPARSE, {"y": with_last(LABELS, np.nan)}, "label nan is invalid"),
    "text": (SPARSE, {"y": LABELS.astype(str)}, "fit: `y`: expected real numbers"),
    "one_hot": (SPARSE, {"y": ONE_HOT}, "For one-hot targets"),
    "no_labels": (SPARSE, {"y": None}, "`y` is missing"),
    "too_few_labels": (SPARSE, {"y": LABELS[1:]}, "`x` has 16, `y` has 15"),
    "narrow": (SPARSE, {"x": X[:, :3]}, "to have shape (None, 4), but received (16, 3)"),
    "empty": (SPARSE, {"x": X[:0], "y": LABELS[:0]}, "at least one sample"),
    "wide_weights": (SPARSE, {"sample_weight": X}, "`sample_weight` must fit"),
    "integers": ("categorical_crossentropy", {"y": LABELS}, "For integer labels"),
    "nan_target": ("mse", {"y": with_last(ONE_HOT, np.nan)}, "`y` holds the invalid value nan"),
    "one_based_bits": ("binary_crossentropy", {"y": ONE_HOT + 1}, "from 0 to 1, but `y` holds the invalid value 2"),
}


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("loss, changes, words", BAD_FITS.values(), ids=BAD_FITS)
def test_a_failed_fit_changes_nothing_and_can_be_retried(loss, changes, words, run_eagerly):
    model, twin = (classifier(loss=loss, run_eagerly=run_eagerly) for _ in range(2))
    good = {"x": X, "y": LABELS if loss == SPARSE else ONE_HOT, "shuffle": False, "verbose": 0}
    with pytest.raises(InvalidArgumentError, match=re.escape(words)) as caught:
        model.fit(**good | changes)
    assert len(str(caught.value).splitlines()) <= 3
    assert model.fit(**good).history == twin.fit(**good).history
    assert state_of(model) == state_of(twin)


def test_validation_data_of_a_wrong_shape_fails_before_any_step():
    model = classifier()
    with pytest.raises(InvalidArgumentError, match=r"received \(16, 3\)"):
        model.fit(X, LABELS, validation_data=(X[:, :3], LABELS), verbose=0)
    assert int(model.optimizer.iterations) == 0


def test_a_loss_of_the_users_own_may_mask_nan_targets():
    def masked(y_true, y_pred):
        return keras.ops.where(y_true >= 0, y_true, 0) * y_pred

    assert np.isfinite(classifier(loss=masked).train_on_batch(X, with_last(ONE_HOT, np.nan))).all()


def test_ctrl_c_in_the_middle_of_a_step_leaves_whole_steps():
    model, twin = classifier(run_eagerly=True), classifier(run_eagerly=True)
    compute_metrics = model.compute_metrics

    def interrupt_the_second_step(*args):  # by now the optimizer has run
        if int(model.optimizer.iterations) == 2:
            signal.raise_signal(signal.SIGINT)
        return compute_metrics(*args)

    model.compute_metrics = interrupt_the_second_step
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, LABELS, batch_size=8, shuffle=False, verbose=0)
    finally:
        signal.signal(signal.SIGINT, previous)
    twin.train_on_batch(X[:8], LABELS[:8])
    assert state_of(model) == state_of(twin)
