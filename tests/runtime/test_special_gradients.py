"""custom_gradient, recompute_grad and Jacobians."""

import weakref

import numpy as np
import pytest
from numerics import assert_close, assert_exact, host, normal

import kernelflow as kf
from kernelflow import keras
from kernelflow.errors import ShapeError


def gradients(f, x, *variables):
    with kf.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, [x, *variables])


def in_a_loop(f):
    return lambda x: kf.while_loop(lambda i, y: i < 1, lambda i, y: (i + 1, f(y)), (0, x))[1]


HOW = {
    "eager": gradients,
    "tape_inside": kf.function(gradients),
    "tape_outside": lambda f, *sources: gradients(kf.function(f), *sources),
    "in_a_loop": lambda f, *sources: kf.function(gradients)(in_a_loop(f), *sources),
}


@pytest.fixture(params=HOW)
def differentiate(request):
    return HOW[request.param]


@kf.custom_gradient
def log1pexp(x):
    e = kf.exp(x)
    return kf.math.log(1 + e), lambda dy: dy * (1 - 1 / (1 + e))


def test_a_custom_gradient_replaces_the_real_one(differentiate):
    assert_exact(differentiate(lambda x: 3 * log1pexp(x), kf.constant([0.0, 100.0]))[0], [1.5, 3])


def test_a_custom_gradient_has_a_gradient(differentiate):
    assert_exact(differentiate(lambda x: gradients(log1pexp, x)[0], kf.constant(0.0))[0], 0.25)


def test_a_custom_gradient_costs_nothing_without_a_tape():
    compiled = kf.function(log1pexp).trace_for(kf.ones([4]))[0].compiled
    assert len(compiled.executable.launches) == 1


def test_several_arguments_and_results_of_a_method(differentiate):
    class Mixer:
        @kf.custom_gradient
        def mix(self, a, pair, count, *, scale):
            return (a * pair[0], {"unused": pair[1]}), lambda dy, dz: (dy * scale, [None, dy + dz + 10], None)

    def f(x):
        return Mixer().mix(x, [x * 100, x * 2], 7, scale=5.0)[0]

    assert float(differentiate(f, kf.constant(1.0))[0]) == 5 + 2 * 11


def test_a_custom_gradient_for_variables_with_state_of_its_own(differentiate):
    w, frozen, calls = kf.Variable(2.0), kf.Variable(3.0, trainable=False), kf.Variable(0)

    @kf.custom_gradient
    def scaled(x):
        def backward(dy, variables=None):
            assert [id(v) for v in variables] == [id(w)]
            calls.assign_add(1)
            return dy * w * 10, [dy * x * 100]

        return x * w * frozen, backward

    assert float(kf.function(scaled)(kf.constant(5.0))) == 30 and int(calls) == 0
    assert list(map(float, differentiate(scaled, kf.constant(5.0), w))) == [20, 500] and int(calls) == 1


@pytest.mark.parametrize("how", ["eager", "tape_inside"])
@pytest.mark.parametrize(
    "f, error, message",
    [
        (lambda x, w: x, TypeError, r"return \(result, gradient function\)"),
        (lambda x, w: (x, lambda dy: (dy, dy)), ValueError, "expected 1 gradients, one for each argument, but got 2"),
        (lambda x, w: (x, lambda dy: dy[None]), ShapeError, r"input's shape, \(\), but has \(1,\)"),
        (lambda x, w: (x * w, lambda dy: dy), TypeError, "uses the variable 'weight'"),
        (lambda x, w: (x * w, lambda dy, variables: (dy, [])), ValueError, "one for each variable, but got 0"),
    ],
)
def test_custom_gradient_errors(how, f, error, message):
    w = kf.Variable(1.0, name="weight")
    with pytest.raises(error, match=message):
        HOW[how](kf.custom_gradient(lambda x: f(x, w)), kf.constant(1.0))


def test_recomputing_changes_no_gradient_draw_or_state(differentiate):
    def run(wrap, differentiate):
        keras.utils.set_random_seed(3)
        layers = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
        block = keras.Sequential([keras.Input((4,)), *layers])

        def f(x):
            outer = kf.sin(x)
            return wrap(lambda y: kf.tanh(block(y, training=True)) * outer + log1pexp(y))(x * 2)

        x = kf.constant(normal(6, 4), "float32")
        return [*differentiate(f, x, *block.trainable_weights[::2]), *block.weights, layers[-1](x, training=True)]

    for found, expected in zip(run(kf.recompute_grad, differentiate), run(lambda f: f, gradients), strict=True):
        assert_close(found, host(expected))


def test_eagerly_the_inner_values_are_freed_and_python_runs_once(capsys):
    inner = []

    @kf.recompute_grad
    def f(x):
        kf.print("forward")
        inner.append(weakref.ref((y := kf.exp(x)).storage))
        return y * y if x > -1 else y

    x = kf.constant(0.0)
    with kf.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    assert inner[0]() is None
    assert float(tape.gradient(y, x)) == 2 and len(inner) == 1 and capsys.readouterr().err == "forward\n"


def test_a_graph_really_recomputes_and_so_needs_less_memory():
    def block(x):
        for _ in range(6):
            x = kf.nn.softmax(x)
        return x

    def executable(block):
        step = kf.function(lambda x: gradients(lambda x: block(block(block(block(x)))), x))
        return step.trace_for(kf.ones([64, 64]))[0].compiled.executable

    kept, recomputed = executable(block), executable(kf.recompute_grad(block))
    assert len(recomputed.launches) > len(kept.launches) and recomputed.slab_bytes < 0.6 * kept.slab_bytes


@pytest.mark.parametrize("wrap", [lambda f: f, kf.function], ids=["eager", "traced"])
class TestJacobians:
    def test_jacobian(self, wrap):
        w, unused, a = kf.Variable(normal(3, 2)), kf.Variable([1.0]), normal(2, 3)

        def f(x):
            with kf.GradientTape(persistent=True) as tape:
                tape.watch(x)
                y = x @ w
            return tape.jacobian(y, {"x": x, "w": w, "none": unused}), tape.jacobian(y, unused, "zero")

        found, zeros = wrap(f)(kf.constant(a))
        assert_exact(found["x"], np.einsum("ik,lj->ijkl", np.eye(2), w.numpy()))
        assert_exact(found["w"], np.einsum("ik,jl->ijkl", a, np.eye(2)))
        assert_exact(zeros, np.zeros((2, 2, 1)))
        assert found["none"] is None

    def test_a_hessian_through_a_branch(self, wrap):
        def hessian(x):
            with kf.GradientTape() as tape:
                tape.watch(x)
                (dx,) = gradients(lambda x: kf.cond(x[0] > 0, lambda: x[0] * x[1] * x[1], lambda: x[0]), x)
            return tape.jacobian(dx, x)

        assert_exact(wrap(hessian)(kf.constant([2.0, 3.0])), [[0, 6], [6, 4]])

    def test_batch_jacobian_and_its_gradient(self, wrap):
        def jacobian(x):
            with kf.GradientTape() as tape:
                tape.watch(x)
                y = (x * x)[:, :2]
            return tape.batch_jacobian(y, x)

        x = np.float32([[1, 2, 3], [4, 5, 6]])
        assert_exact(wrap(jacobian)(kf.constant(x)), 2 * x[:, None] * np.eye(2, 3))
        assert_exact(wrap(lambda x: gradients(jacobian, x)[0])(kf.constant(x)), [[2, 2, 0]] * 2)

    def test_an_empty_target_and_a_spent_tape(self, wrap):
        def f(x):
            with kf.GradientTape() as tape:
                tape.watch(x)
                y = x[:0]
            with pytest.raises(ShapeError, match="two or more axes"):
                tape.batch_jacobian(y, x)
            found = tape.jacobian(y, x)
            with pytest.raises(RuntimeError, match="persistent=True"):
                tape.jacobian(y, x)
            return found

        assert wrap(f)(kf.ones([3])).shape == (0, 3)
