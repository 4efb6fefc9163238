"""What a function accepts, and what it may make while it is traced."""

import copy

import numpy as np
import pytest
from numerics import assert_exact

import kernelflow as kf
from kernelflow import keras


def test_a_signature_converts_and_each_shape_has_a_trace():
    traces = []

    @kf.function(input_signature=[kf.TensorSpec([None]), {"by": kf.TensorSpec([], kf.float32)}])
    def scale(x, options={"by": 1}, shift=0):  # noqa: B006
        traces.append(x.shape)
        return x * options["by"] + shift

    assert_exact(scale([1, 2], {"by": 2}), [2, 4])
    assert_exact(scale(options={"by": kf.Variable(3.0)}, x=np.ones(2)), [3, 3])
    assert_exact(scale(kf.ones([2])), [1, 1])
    assert_exact(scale(kf.ones([3])), [1, 1, 1])
    assert traces == [(2,), (3,)]


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: kf.function(lambda *a: f(*a))], ids=["alone", "nested"])
@pytest.mark.parametrize(
    "arguments, message",
    [
        ((np.ones((2, 3), "int32"), (1, 2)), r"argument 0 must match .*\(None, 2\).* but got shape \(2, 3\)"),
        ((np.ones(2, "int32"), (1, 2)), r"but got shape \(2,\)"),
        ((np.ones((1, 2), "float32"), (1, 2)), "argument 0 must match .*dtype=int32"),
        (([[1, 2]], (1, "two")), r"argument 1\[1\] must match .* does not convert"),
        (([[1, 2]], (1, 2, 3)), "argument 1 must match .* but got 3 items"),
        (([[1, 2]],), "missing a required argument"),
    ],
)
def test_a_mismatch_is_a_type_error(wrap, arguments, message):
    f = kf.function(lambda x, pair: x, input_signature=[kf.TensorSpec([None, 2], "int32"), [kf.TensorSpec(None)] * 2])
    with pytest.raises(TypeError, match=message):
        wrap(f)(*arguments)


def test_a_signature_must_be_made_of_specs():
    with pytest.raises(TypeError, match="list of TensorSpecs"):
        kf.function(abs, input_signature=[(None, 2)])
    with pytest.raises(TypeError, match="describes 2 arguments, but there are 1"):
        kf.function(lambda x: x, input_signature=[kf.TensorSpec([])] * 2)(1.0)


class Doubler:
    @kf.function(input_signature=[kf.TensorSpec([], kf.float64)])
    def double(self, x):
        return x * 2


def test_a_method_keeps_its_signature():
    first = Doubler()
    assert first.double(1).dtype == copy.deepcopy(first).double(1).dtype == "float64"


def test_tensor_spec():
    spec = kf.TensorSpec([None, 2], "int32", name="ids")
    assert spec.shape.as_list() == [None, 2] and repr(spec) == "TensorSpec(shape=(None, 2), dtype=int32, name='ids')"
    assert {spec} == {kf.TensorSpec.from_spec(spec)} and spec != kf.TensorSpec([None, 2], "int32")
    assert spec.is_compatible_with(kf.TensorSpec.from_tensor(kf.ones([5, 2], "int32")))
    assert not spec.is_compatible_with(kf.ones([5, 2])) and not spec.is_compatible_with(np.ones((5, 3), "int32"))
    with pytest.raises(ValueError, match="None for any"):
        kf.TensorSpec([-1, 2])


def test_a_nested_function_closes_over_its_caller_and_joins_its_graph():
    v = kf.Variable(1.0)

    @kf.function
    def outer(x):
        inner = kf.function(lambda y: (v.assign_add(x * y), 7), input_signature=[kf.TensorSpec([])])
        snapshot, seven = inner(2)
        return snapshot + inner(3)[0], seven.dtype

    assert outer.trace_for(kf.constant(1.0))[0].compiled is not None
    total, dtype = outer(kf.constant(1.0))
    assert (float(total), dtype, float(v)) == (3 + 6, "int32", 6)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: kf.Variable(1.0) * x,
        lambda x: keras.layers.Dense(2)(x),
        lambda x: keras.Sequential([keras.layers.Dense(2)])(x),
        lambda x: kf.cond(x[0, 0] > 0, lambda: kf.Variable(1.0).assign_add(1), lambda: 0.0),
    ],
)
def test_a_variable_for_each_call_is_refused_after_one_trace(use):
    traces = []
    f = kf.function(lambda x: (traces.append(1), use(x)))
    with pytest.raises(ValueError, match=r"new variable on every call.* used at .*test_signatures\.py:\d+"):
        f(kf.ones([1, 1]))
    assert traces == [1]
