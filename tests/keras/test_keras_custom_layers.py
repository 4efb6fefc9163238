"""Layers that users write: building, tracking, freezing and the `training` flag."""

import numpy as np
import pytest

import kernelflow as kf
from kernelflow import keras
from kernelflow.errors import ShapeError
from kernelflow.keras import layers, ops

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def names(things):
    return [thing.name for thing in things]


class Scale(layers.Layer):
    def build(self, input_shape):
        self.calls = self.add_weight(initializer="zeros", trainable=False, name="calls")
        self.factor = self.add_weight(shape=input_shape[-1:], initializer="ones", name="factor")

    def call(self, x, training=False):
        if training:
            self.calls.assign_add(1)
        return x * self.factor


class Flag(layers.Layer):
    """Adds 1 in training."""

    def call(self, x, training=None):
        return x + float(bool(training))


class Wrapper(layers.Layer):
    def __init__(self, inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = inner

    def call(self, x):
        return self.inner(x)


def test_weights_come_layer_by_layer_with_learned_ones_before_state():
    block = Wrapper(Scale())
    block.offset = keras.Variable([1.0], name="offset")
    block.added = block.add_weight((2,), name="added")
    block(X)
    assert names(block.weights) == ["offset", "added", "factor", "calls"]
    assert names(block.trainable_weights) == ["offset", "added", "factor"]
    assert names(block.non_trainable_weights) == ["calls"]
    assert block.count_params() == 7
    block.trainable = False
    assert names(block.weights) == ["offset", "added", "factor", "calls"]


def test_layers_come_in_the_order_in_which_they_were_attached():
    base, model = layers.Dense(1, name="base"), keras.Model()
    model.last, model.convs, model.norms = None, [], {}
    model.head = layers.Dense(1, name="head")
    model.base = base
    for number in range(2):
        model.convs.append(layers.Conv2D(1, 1, name=f"conv{number}"))
        model.norms[number] = (layers.BatchNormalization(name=f"norm{number}"),)
    model.last = {layers.ReLU(name="last")}
    model.again = [base]
    model.again.append(model.again)
    assert names(model.layers) == ["head", "base", "conv0", "norm0", "conv1", "norm1", "last"]
    del model.head
    assert "head" not in names(model.layers)


def test_build_gets_unknown_sides_and_runs_once():
    seen = []

    class Recording(Scale):
        def build(self, input_shape):
            seen.append(input_shape)
            super().build(input_shape)

    layer = Recording()
    layer(keras.Input((None, 3)))
    layer(X)
    layer.build((1, 3))
    assert seen == [(None, None, 3)] and len(layer.weights) == 2


def test_building_again_for_another_size_is_an_error():
    dense = layers.Dense(2)
    dense.build((None, 3))
    with pytest.raises(ShapeError, match="built for inputs with 3"):
        dense.build((None, 4))


def test_several_shapes_are_matched_to_arguments_by_name():
    class Pick(layers.Layer):
        def build(self, query_shape, value_shape, key_shape="absent"):
            self.seen = query_shape, value_shape, key_shape

        def compute_output_shape(self, query_shape, value_shape):
            return value_shape

        def call(self, query, value, key=None):
            return value

    pick = Pick()
    assert pick(query=keras.Input((2,)), value=keras.Input((5,))).shape == (None, 5)
    assert pick.seen == ((None, 2), (None, 5), "absent")


def test_a_failed_build_leaves_no_weights_and_can_be_retried():
    class Fussy(Scale):
        def build(self, input_shape):
            self.add_weight((1,), name="unnamed")
            super().build(input_shape)
            if input_shape[-1] != 3:
                raise ValueError("three features, please")

    layer = Fussy()
    with pytest.raises(ValueError, match="three features"):
        layer(X.T)
    assert not layer.built
    np.testing.assert_array_equal(layer(X), X)
    assert [(w.name, w.shape) for w in layer.weights] == [("unnamed", (1,)), ("factor", (3,)), ("calls", ())]


def functional(**kwargs):
    inputs = keras.Input((3,))
    return keras.Model(inputs, Flag()(inputs, **kwargs))


@pytest.mark.parametrize(
    "run, is_training",
    [
        (lambda: Flag()(X), False),
        (lambda: Flag()(X, True), True),
        (lambda: Flag()(x=X, training=True), True),
        (lambda: Wrapper(Wrapper(Flag()))(X, training=True), True),
        (lambda: Wrapper(lambda x: Flag()(x, training=False))(X, training=True), False),
        (lambda: keras.Sequential([Flag()])(X, training=True), True),
        (lambda: keras.Sequential([Flag()]).call(kf.constant(X), training=True), True),
        (lambda: functional()(X, training=True), True),
        (lambda: functional(training=False)(X, training=True), False),
        (lambda: functional(training=True).predict(X, verbose=0), True),
    ],
)
def test_the_training_flag_reaches_inner_layers(run, is_training):
    np.testing.assert_array_equal(run(), X + is_training)


def test_the_training_flag_does_not_outlive_a_failed_call():
    with pytest.raises(ZeroDivisionError):
        Wrapper(lambda x: 1 // 0)(X, training=True)
    np.testing.assert_array_equal(Flag()(X), X)


def test_building_symbolically_changes_no_state():
    layer = Scale()
    layer(keras.Input((3,)), training=True)
    assert layer.calls.numpy() == 0


def test_thawing_leaves_state_untrained():
    block = Wrapper(Scale(trainable=False))
    block(X)
    assert block.trainable_weights == []
    block.trainable = True
    assert names(block.trainable_weights) == ["factor"]


def test_a_layer_that_is_made_frozen_stays_so_inside_a_model():
    model = keras.Sequential([keras.Input((3,)), Wrapper(layers.Dense(2), trainable=False), Scale()])
    assert names(model.trainable_weights) == ["factor"]


@pytest.mark.parametrize("is_built", [True, False])
def test_one_layer_of_a_frozen_model_can_be_thawed(is_built):
    base = keras.Sequential([keras.Input((3,))] * is_built + [layers.Dense(2), Scale()])
    base.trainable = False
    base.layers[1].trainable = True
    base(X)
    assert names(keras.Sequential([base]).trainable_weights) == ["factor"]


def test_set_weights_sets_all_or_none():
    dense = layers.Dense(2, kernel_initializer="ones")
    with pytest.raises(ShapeError, match="Call or build it first"):
        dense.set_weights([np.zeros((3, 2)), np.zeros(2)])
    dense(X)
    with pytest.raises(ShapeError, match=r"Dense 'dense': weight 1, 'bias', has shape \(2,\), but .* \(3,\)"):
        dense.set_weights([np.zeros((3, 2)), np.zeros(3)])
    np.testing.assert_array_equal(dense.kernel, np.ones((3, 2)))


def test_a_custom_layer_computes_in_bfloat16_and_gets_float32_gradients():
    layer = Scale()
    layer.dtype_policy = "mixed_bfloat16"
    with kf.GradientTape() as tape:
        y = layer(X)
    gradient = tape.gradient(y, layer.factor)
    assert (y.dtype, layer.factor.dtype, gradient.dtype) == ("bfloat16", "float32", "float32")
    np.testing.assert_array_equal(gradient, X.sum(0))


def test_only_the_innermost_layer_names_itself_in_an_error():
    outer = Wrapper(Wrapper(lambda x: ops.reshape(x, (5,)), name="inner"), name="outer")
    with pytest.raises(ShapeError) as caught:
        outer(X)
    assert caught.value.__notes__ == ["  in Wrapper 'inner', on inputs of shape (2, 3)"]


def test_a_layer_made_inside_call_and_dropped_is_reported():
    with pytest.warns(UserWarning, match="made Dense 'dense' inside `call`"):
        Wrapper(lambda x: layers.Dense(2)(x))(X)


@pytest.mark.filterwarnings("error")
def test_layers_made_late_but_kept_are_tracked_without_a_warning():
    class Late(layers.Layer):
        def build(self, input_shape):
            self.first = layers.Dense(2)

        def call(self, x):
            self.second = getattr(self, "second", None) or Scale()
            return layers.ReLU()(self.second(self.first(x)))

    late = Late()
    Wrapper(lambda x: late(x))(X)
    assert names(late.weights) == ["kernel", "bias", "factor", "calls"]


def test_forgetting_super_init_is_explained():
    class Forgetful(layers.Layer):
        def __init__(self):
            self.units = 3

    with pytest.raises(RuntimeError, match=r"must call super\(\).__init__\(\)"):
        Forgetful()(X)


def test_a_weight_of_unknown_shape_names_its_layer():
    with pytest.raises(ShapeError, match=r"Scale 'scale': Variable 'factor' needs .* known ints, but got \(None,\)"):
        Scale()(keras.Input((None,)))
