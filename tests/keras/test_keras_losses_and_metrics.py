"""Losses and metrics against float64 NumPy."""

import functools
import re

import numpy as np
import pytest
from scipy import special

import kernelflow as kf
from kernelflow import keras
from kernelflow.errors import DTypeError, InvalidArgumentError, ShapeError
from kernelflow.keras import activations, losses, metrics, ops

rng = np.random.default_rng(0)
LOGITS, TARGETS = rng.normal(size=(2, 6, 3))
LABELS, BITS, WEIGHTS = rng.integers(0, 3, 6), rng.integers(0, 2, (6, 3)), rng.uniform(size=6)
ONE_HOT, PROBABILITIES = np.eye(3)[LABELS], special.softmax(LOGITS, -1)


def binary(y, p):
    return -np.mean(y * np.log(p) + (1 - y) * np.log1p(-p), -1)


def categorical(y, p):
    return -np.sum(y * np.log(p), -1)


# The class, its settings, targets, predictions, and each sample's loss as a function of the predictions.
LOSSES = {
    "mse": (losses.MeanSquaredError, {}, TARGETS, LOGITS, lambda z: np.mean((z - TARGETS) ** 2, -1)),
    "mse_flat_targets": (losses.MeanSquaredError, {}, WEIGHTS, LOGITS[:, :1], lambda z: (z[:, 0] - WEIGHTS) ** 2),
    "mse_flat_predictions": (losses.MeanSquaredError, {}, WEIGHTS[:, None], LOGITS[:, 0], lambda z: (z - WEIGHTS) ** 2),
    "mse_extra_axis": (
        losses.MeanSquaredError,
        {},
        TARGETS,
        LOGITS[..., None],
        lambda z: np.mean((z[..., 0] - TARGETS) ** 2, -1),
    ),
    "mae": (losses.MeanAbsoluteError, {}, TARGETS, LOGITS, lambda z: np.mean(abs(z - TARGETS), -1)),
    "binary": (losses.BinaryCrossentropy, {}, BITS, PROBABILITIES, lambda p: binary(BITS, p)),
    "binary_smoothed_logits": (
        losses.BinaryCrossentropy,
        {"from_logits": True, "label_smoothing": 0.2},
        BITS > 0,
        LOGITS,
        lambda z: binary(0.8 * BITS + 0.1, special.expit(z)),
    ),
    "categorical": (
        losses.CategoricalCrossentropy,
        {},
        ONE_HOT,
        PROBABILITIES,
        lambda p: categorical(ONE_HOT, p / p.sum(-1, keepdims=True)),
    ),
    "categorical_smoothed_logits": (
        losses.CategoricalCrossentropy,
        {"from_logits": True, "label_smoothing": 0.3},
        ONE_HOT,
        LOGITS,
        lambda z: categorical(0.7 * ONE_HOT + 0.1, special.softmax(z, -1)),
    ),
    "sparse": (
        losses.SparseCategoricalCrossentropy,
        {},
        LABELS[:, None],
        PROBABILITIES,
        lambda p: categorical(ONE_HOT, p / p.sum(-1, keepdims=True)),
    ),
    "sparse_logits_on_axis_0": (
        losses.SparseCategoricalCrossentropy,
        {"from_logits": True, "axis": 0},
        LABELS.astype(np.float32),
        LOGITS.T,
        lambda z: categorical(ONE_HOT, special.softmax(z.T, -1)),
    ),
}
REDUCTIONS = {
    "sum_over_batch_size": lambda values, weights: np.mean(values * weights),
    "mean": lambda values, weights: np.mean(values * weights),
    "mean_with_sample_weight": lambda values, weights: np.average(values, weights=weights),
    "sum": lambda values, weights: np.sum(values * weights),
    None: lambda values, weights: values * weights,
}


@pytest.mark.parametrize("case", LOSSES)
def test_loss_and_its_gradient(case):
    kind, settings, y_true, y_pred, reference = LOSSES[case]
    predictions = kf.Variable(y_pred.astype(np.float32))
    with kf.GradientTape() as tape:
        values = kind(reduction=None, **settings)(y_true, predictions)
    np.testing.assert_allclose(values, reference(y_pred), rtol=1e-5, atol=1e-6)
    direction = np.random.default_rng(1).normal(size=y_pred.shape)
    slope = np.sum(reference(y_pred + 1e-6 * direction) - reference(y_pred - 1e-6 * direction)) / 2e-6
    assert np.sum(tape.gradient(values, predictions).numpy() * direction) == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("given", [None, 2.0, WEIGHTS, WEIGHTS[:, None]], ids=["none", "scalar", "flat", "column"])
def test_reductions_and_sample_weights(reduction, given):
    weights = np.ones(6) * (1 if given is None else np.squeeze(given))
    found = losses.MeanSquaredError(reduction)(TARGETS, LOGITS, given)
    np.testing.assert_allclose(found, REDUCTIONS[reduction](np.mean((LOGITS - TARGETS) ** 2, -1), weights))


@pytest.mark.parametrize("shape", [(6,), (6, 1), (6, 3, 1)])
def test_each_sample_keeps_its_own_weight_whatever_the_rank(shape):
    y = np.random.default_rng(2).normal(size=shape)
    errors = np.mean(y.reshape(6, -1) ** 2, -1)
    assert float(losses.MeanSquaredError()(0 * y, y, WEIGHTS)) == pytest.approx(np.mean(errors * WEIGHTS))
    assert float(metrics.MeanSquaredError()(0 * y, y, WEIGHTS)) == pytest.approx(np.average(errors, weights=WEIGHTS))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize(
    "loss, activation, y_true, logits",
    [
        (losses.binary_crossentropy, activations.sigmoid, [[0.0]], [[64.0]]),
        (losses.binary_crossentropy, activations.sigmoid, [[0.0]], [64.0]),
        (losses.categorical_crossentropy, activations.softmax, [[0.0, 1.0]], [[64.0, 0.0]]),
        (losses.sparse_categorical_crossentropy, activations.softmax, [1], [[64.0, 0.0]]),
    ],
)
def test_a_saturated_activation_still_gives_the_exact_loss(loss, activation, y_true, logits, from_logits, dtype):
    value = loss(y_true, activation(ops.cast(logits, dtype)), from_logits)
    assert value.dtype == "float32"
    np.testing.assert_allclose(value, [64], rtol=1e-6)


def test_logits_are_not_reused_along_another_axis():
    found = losses.categorical_crossentropy(ONE_HOT, activations.softmax(LOGITS), axis=0)
    np.testing.assert_allclose(found, categorical(ONE_HOT.T, (PROBABILITIES / PROBABILITIES.sum(0)).T), rtol=1e-5)


def test_probabilities_of_zero_give_a_finite_loss():
    np.testing.assert_allclose(losses.sparse_categorical_crossentropy([1], [[1.0, 0.0]]), [-np.log(1e-7)], rtol=1e-5)


def test_likely_mistakes_give_warnings():
    with pytest.warns(UserWarning, match="Pass from_logits=True"):
        losses.sparse_categorical_crossentropy(LABELS, keras.layers.Dense(3)(LOGITS))
    with pytest.warns(UserWarning, match="single class"):
        losses.categorical_crossentropy([[1.0]], [[1.0]])


def test_a_loss_subclass_is_weighted_and_named():
    class FourthPower(losses.Loss):
        def call(self, y_true, y_pred):
            return ops.sum((y_true - y_pred) ** 4, axis=-1)

    assert [FourthPower().name for _ in range(2)] == ["fourth_power", "fourth_power_1"]
    expected = np.mean(np.sum((BITS - LOGITS) ** 4, -1) * WEIGHTS)
    assert float(FourthPower()(BITS, LOGITS, WEIGHTS)) == pytest.approx(expected)


IS_RIGHT = LOGITS.argmax(-1) == LABELS
METRICS = {
    "mean_squared_error": (metrics.MeanSquaredError, TARGETS, LOGITS, np.mean((LOGITS - TARGETS) ** 2, -1)),
    "mean_absolute_error": (metrics.MeanAbsoluteError, TARGETS[:, 0], LOGITS[:, 0], abs(LOGITS - TARGETS)[:, 0]),
    "binary_accuracy": (metrics.BinaryAccuracy, BITS, PROBABILITIES, np.mean((PROBABILITIES > 0.5) == BITS, -1)),
    "categorical_accuracy": (metrics.CategoricalAccuracy, ONE_HOT, LOGITS, IS_RIGHT),
    "sparse_categorical_accuracy": (metrics.SparseCategoricalAccuracy, LABELS, LOGITS, IS_RIGHT),
}


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_metric_averages_over_samples_and_not_batches(name, weights):
    kind, y_true, y_pred, values = METRICS[name]
    metric = kind()
    assert metric.name == name and type(metrics.get(name)) is type(metrics.get(kind.__name__)) is kind
    metric.update_state(y_true[:5], y_pred[:5], None if weights is None else weights[:5])
    metric.update_state(y_true[5:], y_pred[5:])
    expected = np.average(values, weights=None if weights is None else [*weights[:5], 1])
    assert float(metric.result()) == pytest.approx(expected, rel=1e-6)
    metric.reset_state()
    assert float(metric.result()) == 0


def test_mean_takes_scalars_and_arrays():
    mean = metrics.Mean()
    assert [float(mean(3)), float(mean([[1, 3], [7, 7]])), float(mean([100, 8], [0, 1]))] == [3, 4, 5]


@pytest.mark.parametrize(
    "loss, y_true, y_pred, expected",
    [
        ("sparse_categorical_crossentropy", LABELS, PROBABILITIES, IS_RIGHT),
        ("sparse_categorical_crossentropy", LABELS[:, None], PROBABILITIES, IS_RIGHT),
        ("categorical_crossentropy", ONE_HOT, PROBABILITIES, IS_RIGHT),
        ("binary_crossentropy", BITS[:, 0], PROBABILITIES[:, :1], (PROBABILITIES[:, 0] > 0.5) == BITS[:, 0]),
        ("binary_crossentropy", BITS, PROBABILITIES, (PROBABILITIES > 0.5) == BITS),
        (losses.BinaryCrossentropy(from_logits=True), [1, 0, 1], [[0.2], [-0.2], [-0.2]], [1, 1, 0]),
    ],
)
def test_accuracy_suits_the_loss_and_the_shapes(loss, y_true, y_pred, expected):
    model = keras.Sequential([keras.layers.Activation("linear")])
    model.compile(loss=loss, metrics=["accuracy"])
    assert model.evaluate(y_pred, y_true, verbose=0)[1] == pytest.approx(np.mean(expected))


def test_accuracy_of_a_sigmoid_ignores_a_mistaken_from_logits():
    model = keras.Sequential([keras.layers.Activation("sigmoid")])
    model.compile(loss=losses.BinaryCrossentropy(from_logits=True), metrics=["acc"])
    assert model.evaluate([[2.0], [-2.0]], [1, 0], verbose=0)[1] == 1


def test_compiled_metrics_keep_their_order_and_get_distinct_names():
    class Positives(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.seen = self.add_weight(name="seen")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.seen.assign_add(ops.sum(y_pred > 0))

        def result(self):
            return self.seen

    def shifted(y_true, y_pred, by):
        return y_pred - y_true + by

    model = keras.Sequential([keras.layers.Activation("linear")])
    given = ["mse", "mse", lambda a, b: ops.mean(a), functools.partial(shifted, by=1), Positives()]
    model.compile(loss=["MeanAbsoluteError"], metrics=given)
    errors = LOGITS[:, 0] - WEIGHTS
    expected = {"loss": np.mean(abs(errors)), "mse": np.mean(errors**2), "mse_1": np.mean(errors**2)}
    expected |= {"lambda": WEIGHTS.mean(), "shifted": errors.mean() + 1, "positives": np.sum(LOGITS[:, 0] > 0)}
    assert model.evaluate(LOGITS[:, :1], WEIGHTS, 4, verbose=0) == pytest.approx(list(expected.values()), rel=1e-5)
    assert model.metrics_names == list(expected)


def test_get_follows_keras():
    assert losses.get("mse") is losses.get("MSE") is losses.mean_squared_error
    assert type(losses.get("MeanSquaredError")) is losses.MeanSquaredError
    assert metrics.get(binary) is binary
    assert [module.get(None) for module in (losses, metrics, keras.optimizers, keras.initializers)] == [None] * 4


sparse = losses.sparse_categorical_crossentropy
ERRORS = [
    (lambda: losses.mean_squared_error(WEIGHTS[:, None], LOGITS), ShapeError, "targets of that shape, but got (6, 1)"),
    (lambda: losses.categorical_crossentropy(LABELS, PROBABILITIES), ShapeError, "use sparse_categorical_crossentropy"),
    (lambda: sparse(ONE_HOT, PROBABILITIES), ShapeError, "For one-hot targets"),
    (lambda: sparse([3], PROBABILITIES[:1]), InvalidArgumentError, "label 3 is outside the valid range [0, 3)"),
    (lambda: sparse([0.5], PROBABILITIES[:1]), InvalidArgumentError, "label 0.5 is invalid"),
    (lambda: losses.MeanSquaredError()(["a"], [1.0]), DTypeError, "mean_squared_error: `y_true`: expected real"),
    (lambda: losses.MeanSquaredError()(TARGETS, LOGITS, [1, 2]), ShapeError, "`sample_weight` must fit"),
    (lambda: losses.MeanSquaredError("auto"), InvalidArgumentError, "`reduction` must be one of"),
    (lambda: losses.binary_crossentropy([1], [0.5], label_smoothing=2), InvalidArgumentError, "`label_smoothing`"),
    (lambda: losses.get("sparse_crossentropy"), InvalidArgumentError, "Did you mean"),
    (lambda: metrics.CategoricalAccuracy()(LABELS, LOGITS), ShapeError, "use the sparse version"),
]


@pytest.mark.parametrize("action, error, words", ERRORS, ids=[words for *_, words in ERRORS])
def test_errors(action, error, words):
    with pytest.raises(error, match=re.escape(words)):
        action()
