"""Update rules against float64 NumPy."""

import re

import numpy as np
import pytest

import kernelflow as kf
from kernelflow import keras
from kernelflow.errors import InvalidArgumentError, ShapeError, UnimplementedError
from kernelflow.keras.optimizers import SGD, Adam

# They shrink, so that AMSGrad's running maximum matters.
GRADIENTS = np.random.default_rng(0).normal(size=(6, 5)) * 0.3 ** np.arange(6)[:, None]


def sgd(learning_rate=0.01, momentum=0.0, nesterov=False):
    weight, velocity = np.ones(5), 0
    for gradient in GRADIENTS:
        velocity = momentum * velocity - learning_rate * gradient
        weight += momentum * velocity - learning_rate * gradient if nesterov else velocity
    return weight


def adam(learning_rate=0.001, beta_1=0.9, beta_2=0.999, epsilon=1e-7, amsgrad=False):
    weight, mean, square, largest = np.ones(5), 0, 0, 0
    for step, gradient in enumerate(GRADIENTS, 1):
        mean, square = beta_1 * mean + (1 - beta_1) * gradient, beta_2 * square + (1 - beta_2) * gradient**2
        largest = np.maximum(largest, square) if amsgrad else square
        rate = learning_rate * np.sqrt(1 - beta_2**step) / (1 - beta_1**step)
        weight -= rate * mean / (np.sqrt(largest) + epsilon)
    return weight


@pytest.mark.parametrize("wrap", [lambda f: f, kf.function], ids=["eager", "traced"])
@pytest.mark.parametrize(
    "kind, reference, settings",
    [
        (SGD, sgd, {}),
        (SGD, sgd, {"learning_rate": 0.1, "momentum": 0.9}),
        (SGD, sgd, {"learning_rate": 0.1, "momentum": 0.9, "nesterov": True}),
        (Adam, adam, {}),
        (Adam, adam, {"learning_rate": 0.1, "beta_1": 0.0, "epsilon": 0.01}),
        (Adam, adam, {"learning_rate": 0.1, "beta_2": 0.5, "amsgrad": True}),
    ],
)
def test_six_steps(kind, reference, settings, wrap):
    optimizer, weight = kind(**settings), keras.Variable(np.ones(5, np.float32))
    step = wrap(lambda gradient: optimizer.apply_gradients([(gradient, weight)]))
    for gradient in GRADIENTS:
        step(gradient)
    np.testing.assert_allclose(weight, reference(**settings), rtol=1e-6)
    assert int(optimizer.iterations) == 6


def test_a_traced_step_sees_each_new_learning_rate():
    optimizer, weight = SGD(), kf.Variable(0.0)
    step = kf.function(lambda: optimizer.apply([-1.0], [weight]))
    for rate in 1, np.float64(0.5), np.array(0.25), kf.constant(0.125), SGD(2.0).learning_rate:
        optimizer.learning_rate = rate
        step()
    assert float(weight) == 3.875


def test_names_and_the_order_of_state_are_those_of_keras():
    optimizer = Adam(amsgrad=True)
    optimizer.build([keras.Variable(1.0, name=name) for name in "ab"])
    expected = "iteration learning_rate a_momentum a_velocity b_momentum b_velocity a_velocity_hat b_velocity_hat"
    assert [state.name for state in optimizer.variables] == expected.split()
    assert [optimizer.name, Adam().name, keras.optimizers.get("SGD").name] == ["adam", "adam_1", "sgd"]


def test_a_missing_gradient_is_skipped_with_a_warning():
    used, unused = kf.Variable(1.0), kf.Variable(1.0, name="unused")
    with pytest.warns(UserWarning, match="no gradient for unused"):
        SGD(0.5).apply([1.0, None], [used, unused])
    assert (float(used), float(unused)) == (0.5, 1)


@pytest.mark.parametrize(
    "gradients, error, words",
    [
        ([np.ones(2), np.ones(1)], ShapeError, "'second' has shape (2,), but its gradient (1,)"),
        ([np.ones(2)], InvalidArgumentError, "a Variable for each of 1 gradients, but got 2"),
        ([None, None], InvalidArgumentError, "no gradient for first, second"),
    ],
)
def test_bad_gradients_change_nothing(gradients, error, words):
    optimizer, weights = Adam(), [keras.Variable([1.0, 2.0], name=name) for name in ("first", "second")]
    with pytest.raises(error, match=re.escape(words)):
        optimizer.apply(gradients, weights)
    np.testing.assert_array_equal(weights, [[1, 2], [1, 2]])
    assert int(optimizer.iterations) == 0


class Custom(SGD):
    def update_step(self, gradient, variable, learning_rate):
        variable.assign_sub(gradient)


ERRORS = [
    (lambda: Adam(lr=0.1), TypeError, "Adam has no argument `lr`"),
    (lambda: Adam(clipnorm=1.0), UnimplementedError, "`clipnorm` is not supported"),
    (lambda: Adam(beta_1=1), InvalidArgumentError, "`beta_1` must lie in [0, 1)"),
    (lambda: SGD(float("nan")), InvalidArgumentError, "`learning_rate` must be a number"),
    (lambda: SGD(lambda: 0.1), InvalidArgumentError, "For a schedule"),
    (lambda: SGD().apply_gradients([]), InvalidArgumentError, "no weights until its first call"),
    (lambda: keras.optimizers.get("rmsprop"), InvalidArgumentError, "Use one of sgd, adam"),
    (Custom, UnimplementedError, "custom update rules"),
]


@pytest.mark.parametrize("action, error, words", ERRORS, ids=[words for *_, words in ERRORS])
def test_errors(action, error, words):
    with pytest.raises(error, match=re.escape(words)):
        action()
