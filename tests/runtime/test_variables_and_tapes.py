import copy

import numpy as np
import pytest
from numerics import assert_close, assert_exact

import kernelflow as kf


def test_a_read_is_a_snapshot_and_the_address_stays(device):
    v = kf.Variable([1.0, 2.0, 3.0])
    home, whole, view = v.home, v.read_value(), v[::-1]
    v.assign_add([1, 1, 1]).assign_sub(kf.constant([0.5] * 3))
    kf.function(lambda: v.assign(v * 2))()
    assert_exact(whole, [1, 2, 3])
    assert_exact(view, [3, 2, 1])
    assert_exact(v, [3, 5, 7])
    assert v.home is home


def test_a_variable_copies_its_first_value_and_may_be_assigned_a_view_of_itself(device):
    first = kf.constant([[1.0, 2.0], [3.0, 4.0]])
    v = kf.Variable(first)
    twin = copy.deepcopy(v)
    v.assign(kf.transpose(v))
    assert_exact(v, [[1, 3], [2, 4]])
    assert_exact(first, [[1, 2], [3, 4]])
    assert_exact(twin, [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    "value, message",
    [([1.0], r"'w': expected shape \(2,\), but got \(1,\)"), (np.array(["a", "b"]), "real numbers"), (3.0, "shape")],
)
def test_a_bad_assignment_changes_nothing(value, message):
    v = kf.Variable([1.0, 2.0], name="w")
    with pytest.raises(ValueError, match=message):
        v.assign(value)
    with pytest.raises(TypeError, match="expected float32, but got int32"):
        v.assign(kf.constant([1, 2]))
    assert_exact(v, [1, 2])


def test_the_tape_watches_trainable_variables_and_what_it_is_told():
    trainable, frozen, told = kf.Variable(2.0), kf.Variable(3.0, trainable=False), kf.Variable(4.0, trainable=False)
    unwatched, count = kf.constant(5.0), kf.Variable(2)
    with kf.GradientTape() as tape:
        tape.watch(told)
        middle = trainable * frozen
        y = middle * told * unwatched * kf.cast(count, "float32")
    assert tape.watched_variables()[:2] == (told, trainable)
    found = tape.gradient(y, {"a": [trainable, told, middle], "b": (frozen, unwatched, count)})
    assert list(map(float, found["a"])) == [120, 60, 40] and found["b"] == (None, None, None)
    with pytest.raises(RuntimeError, match="persistent=True"):
        tape.gradient(y, trainable)


def test_assigning_afterwards_does_not_alter_the_gradient(device):
    v = kf.Variable(3.0)
    with kf.GradientTape() as tape:
        y = v * v
        v.assign(y)
        z = y + v
    assert float(tape.gradient(z, v)) == 2 * 3 + 1


def test_paths_that_stop():
    x = kf.Variable([1.0, 2.0])
    with kf.GradientTape(persistent=True) as tape:
        stopped, whole = kf.stop_gradient(x) * 2, kf.cast(kf.cast(x, "int32"), "float32")
        with tape.stop_recording():
            unrecorded = x * 2
        y = x * x
    assert [tape.gradient(target, x) for target in (stopped, whole, unrecorded)] == [None] * 3
    assert_exact(tape.gradient(stopped, x, unconnected_gradients="zero"), [0, 0])
    assert_exact(tape.gradient([y, y], x, output_gradients=[kf.constant([1.0, 10.0]), None]), [4, 44])
    with pytest.raises(TypeError, match="takes tensors and variables, but got ndarray"):
        tape.gradient(y, np.ones(2))


@pytest.mark.parametrize("wrap", [lambda f: f, kf.function], ids=["eager", "traced"])
def test_tapes_nest_to_third_order(device, wrap):
    x = kf.Variable(0.5)

    def slope(f):
        with kf.GradientTape() as tape:
            y = f()
        return tape.gradient(y, x)

    inner = wrap(lambda: slope(lambda: kf.sin(x) * x))
    assert_close(slope(lambda: slope(inner)), -3 * np.sin(0.5) - 0.5 * np.cos(0.5))


def test_gradients_at_awkward_points(device):
    def slope(f, values):
        x = kf.Variable(values)
        with kf.GradientTape() as tape:
            y = f(x)
        return tape.gradient(y, x)

    assert_exact(slope(kf.nn.relu, [-1.0, 0.0, 1.0]), [0, 0, 1])
    assert_exact(slope(lambda x: x ** kf.constant([0.0, 1.0, 2.0]), [0.0] * 3), [0, 1, 0])
    assert_exact(slope(kf.reduce_max, [2.0, 1.0, 2.0]), [0.5, 0, 0.5])
    assert_exact(
        slope(lambda x: kf.where(x > 0, kf.math.log(kf.where(x > 0, x, 1.0)), x), [-1.0, 0.0, 2.0]), [1, 1, 0.5]
    )
