"""Each program is written once with kernelflow's control flow, and held to the same one in Python's."""

import functools
import types

import numpy as np
import pytest
from numerics import assert_close, assert_exact, host, normal

import kernelflow as kf
from kernelflow.errors import DTypeError, InvalidArgumentError, ShapeError, UnimplementedError


def python_while(cond, body, values):
    while cond(*values):
        values = body(*values)
    return values


def python_scan(fn, elems, total, reverse=False):
    totals = []
    for row in list(elems)[:: -1 if reverse else 1]:
        totals.append(total := fn(total, row))
    return kf.stack(totals[:: -1 if reverse else 1])


PYTHON = types.SimpleNamespace(
    cond=lambda flag, a, b: a() if flag else b(), while_loop=python_while, scan=python_scan, recompute_grad=lambda f: f
)


def branch(flow, x, w, seen):
    outer = kf.sin(x)
    return flow.cond(kf.reduce_sum(x) > 0, lambda: outer * w * x, lambda: kf.exp(outer))


def loop(flow, x, w, seen):
    outer = kf.cos(x)
    turns = kf.where(kf.reduce_sum(x) > 0, 3, 0)
    return flow.while_loop(lambda i, y: i < turns, lambda i, y: (i + 1, kf.sin(y * w) + outer), (0, x * x * w))[1]


def sweep(flow, x, w, seen):
    return flow.scan(lambda total, row: kf.sin(total * w + row * x), x, x * x, reverse=True)


def nested(flow, x, w, seen):
    def turn(i, y):
        def inner():
            return flow.scan(lambda t, row: flow.cond(row > 0, lambda: t * row, lambda: kf.sin(t * w)), x, y)[-1]

        return i + 1, flow.cond(i % 2 == 0, inner, lambda: loop(flow, y, w, seen) * x)

    return flow.while_loop(lambda i, y: i < 3, turn, (0, x))[1]


def stateful(flow, x, w, seen):
    """A read after a write has the new value, and passes its gradient to the variable but not to what was written."""

    def step(total, row):
        seen.assign_add(1)
        w.assign(w * 0.5 + row)
        return kf.sin(total * w) + kf.random.normal([3], dtype="float64")

    def turn(i, y):
        flow.cond(i == 1, lambda: seen.assign(seen * 2), lambda: seen)
        return i + 1, flow.scan(step, x, y)[-1] * w

    return flow.while_loop(lambda i, y: (i < 2) & (seen.assign_add(100) > 0), turn, (0, x))[1] * w


def recomputed(flow, x, w, seen):
    def turn(i, y):
        noisy = flow.recompute_grad(lambda z: branch(flow, z, w, seen) * kf.random.normal([3], dtype="float64"))
        return i + 1, noisy(y) + x

    return flow.while_loop(lambda i, y: i < 2, turn, (0, x))[1]


PROGRAMS = [branch, loop, sweep, nested, stateful, recomputed]


def derivatives(f, x, w):
    with kf.GradientTape() as outer:
        outer.watch(x)
        with kf.GradientTape() as inner:
            inner.watch(x)
            y = f(x)
            loss = kf.reduce_sum(y * y)
        dx, dw = inner.gradient(loss, [x, w], unconnected_gradients="zero")
        size = kf.reduce_sum(dx * dx + dx * dw)
    return y, dx, dw, *outer.gradient(size, [x, w], unconnected_gradients="zero")


HOW = {
    "values": lambda f, w: kf.function(lambda x: [f(x)]),
    "eager": lambda f, w: lambda x: derivatives(f, x, w),
    "tape_inside": lambda f, w: kf.function(lambda x: derivatives(f, x, w)),
    "tape_outside": lambda f, w: functools.partial(derivatives, kf.function(f), w=w),
}


def outcomes(program, flow, how):
    kf.random.set_seed(1)
    w, seen = kf.Variable(normal(3, seed=1)), kf.Variable(0)
    run = HOW[how](lambda x: program(flow, x, w, seen), w)
    x = np.array([0.9, -0.4, 0.3])
    return [[*run(kf.constant(sign * x))[::-1], w.read_value(), seen.read_value()] for sign in (1, -1)]


@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize("program", PROGRAMS)
def test_values_state_and_two_orders_of_gradients_match_python(program, how):
    for found, expected in zip(outcomes(program, kf, how), outcomes(program, PYTHON, "eager")):
        for a, b in zip(found[::-1], expected[::-1]):
            assert_close(a, host(b))


def test_a_loop_with_a_branch_and_its_gradient_on_each_device(device):
    w, turns = kf.Variable([2.0, 3.0]), kf.Variable(0)

    @kf.function
    def step(x, count):
        def turn(i, y):
            turns.assign_add(1)
            return i + 1, kf.cond(i < 2, lambda: y * w, lambda: y)

        with kf.GradientTape() as tape:
            y = kf.while_loop(lambda i, y: i < count, turn, (0, x))[1]
        w.assign(tape.gradient(y, w))
        return y

    assert_exact(step(np.float32([1, 2]), np.int32(3)), [4, 18])
    assert_exact(w, [4, 12])
    assert_exact(step(np.float32([1, 2]), np.int32(1)), [4, 24])
    assert_exact(w, [1, 2])
    assert int(turns) == 4


def test_a_tape_inside_a_body_and_a_third_derivative():
    def slope(f):
        def derivative(x):
            with kf.GradientTape() as tape:
                tape.watch(x)
                y = f(x)
            return tape.gradient(y, x)

        return derivative

    def fifth_power(x):
        return kf.while_loop(lambda i, y: i < 4, lambda i, y: (i + 1, y * x), (0, x))[1]

    inside = slope(lambda x: kf.cond(x > 0, lambda: slope(slope(fifth_power))(x), lambda: x))
    assert float(kf.function(inside)(kf.constant(2.0))) == 5 * 4 * 3 * 2**2


def test_a_gradient_taken_in_a_branch_of_what_was_recorded_outside():
    @kf.function
    def f(x):
        with kf.GradientTape() as tape:
            tape.watch(x)
            y = kf.cond(x > 1, lambda: x * x * x, lambda: x)
        return kf.cond(x > 0, lambda: tape.gradient(y, x), lambda: -1.0)

    assert [float(f(kf.constant(x))) for x in (2.0, 0.5, -3.0)] == [12, 1, -1]


def test_a_scan_is_traced_once_and_its_training_step_is_one_graph():
    w, traces = kf.Variable(0.5), []

    def step(total, row):
        traces.append(row.shape)
        return total * w + row

    @kf.function
    def train(rows):
        with kf.GradientTape() as tape:
            last = kf.scan(step, rows, 0.0)[-1]
        w.assign(tape.gradient(last, w))

    trace, _ = train.trace_for(kf.ones([40]))
    train(kf.ones([40]))
    assert traces == [()] and trace.compiled is not None
    assert_close(w, sum(k * 0.5 ** (k - 1) for k in range(40)))


def test_a_long_scan_is_one_node_until_it_is_lowered():
    total = kf.function(lambda rows: kf.scan(lambda a, b: a + b, rows, 0))
    rows = np.arange(1500, dtype=np.int32)
    assert [node.primitive.name for node in total.trace_for(rows)[0].graph.nodes] == ["scan"]
    assert_exact(total(rows), np.cumsum(rows))


@pytest.fixture(params=["eager", "traced"])
def wrap(request):
    return kf.function if request.param == "traced" else lambda f: f


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 4])
def test_scan_starts_from_the_first_row(wrap, reverse, length):
    rows, order = np.arange(1, length + 1, dtype=np.int32), slice(None, None, -1 if reverse else 1)
    sums, products = wrap(lambda x: kf.scan(lambda a, b: (a[0] + b[0], a[1] * b[1]), (x, x), reverse=reverse))(rows)
    assert_exact(sums, np.cumsum(rows[order])[order])
    assert_exact(products, np.cumprod(rows[order])[order])


def test_scan_over_no_rows(wrap):
    v = kf.Variable(0)
    found = wrap(lambda x: kf.scan(lambda a, b: a + v.assign_add(1), x, kf.zeros([2], "int32")))(kf.zeros([0, 3]))
    assert (found.shape, found.dtype, int(v)) == ((0, 2), "int32", 0)


def test_structures_and_python_numbers(wrap):
    def f(n):
        chosen = kf.cond(n > 2, lambda: {"a": (n, None), "b": 1.5}, lambda: {"b": 2.0, "a": (0, None)})
        (count,) = kf.while_loop(lambda i: i < n, lambda i: i + 2, [0])
        return chosen, count, kf.while_loop(lambda i: True, lambda i: [i + 1], [0], maximum_iterations=n)

    chosen, count, (capped,) = wrap(f)(kf.constant(3))
    assert (int(chosen["a"][0]), chosen["a"][1], float(chosen["b"]), int(count), int(capped)) == (3, None, 1.5, 4, 3)


def test_back_prop_false_stops_the_gradient(wrap):
    w = kf.Variable(2.0)

    def f():
        with kf.GradientTape() as tape:
            y = kf.while_loop(lambda y: y < 9, lambda y: y * w, [1.0], back_prop=False)[0]
            y += kf.scan(lambda a, b: a * w, kf.ones([2]), 1.0, back_prop=False)[-1]
        return y, tape.gradient(y, w)

    y, gradient = wrap(f)()
    assert (float(y), gradient) == (20, None)


def test_only_eagerly_may_a_shape_grow():
    def grow():
        body = lambda x: kf.concat([x, x], 0)
        return kf.while_loop(lambda x: kf.reduce_sum(x) < 5, body, [kf.ones([1])], [kf.TensorShape([None])])[0]

    assert grow().shape == (8,)
    with pytest.raises(ShapeError, match=r"`loop_vars` has shape \(1,\), but `body` gives \(2,\)"):
        kf.function(grow)()


def test_a_layer_is_built_inside_a_body():
    layer, made = kf.keras.layers.Dense(2, kernel_initializer="ones"), []

    @kf.function
    def f(x):
        start = kf.ones([2]) * 3

        def once():
            made[:] = made or [kf.Variable(start + 1)]
            return layer(x) + made[0]

        return kf.cond(x[0, 0] > 0, once, lambda: x)

    assert_exact(f(kf.ones([1, 2])), [[6, 6]])


@pytest.mark.parametrize(
    "f, error, message",
    [
        (lambda x: kf.cond(x > 0, lambda: (x, x), lambda: x), ValueError, r"\[tensor, tensor\], but false_fn gives t"),
        (lambda x: kf.cond(x > 0, lambda: x, lambda: None), ValueError, "true_fn gives tensor, but .* None"),
        (lambda x: kf.cond(x > 0, lambda: x, lambda: x[None]), ShapeError, r"shape \(\), but false_fn gives \(1,\)"),
        (lambda x: kf.cond(x > 0, lambda: (x, 1), lambda: (x, x)), DTypeError, "int32 for value 1, but .* float32"),
        (lambda x: kf.cond(kf.ones([2]) > x, lambda: x, lambda: x), ShapeError, "`pred` must be one bool"),
        (lambda x: kf.cond(x > 0, x, x), TypeError, "`true_fn` must be callable"),
        (lambda x: kf.while_loop(lambda i: i < 2, lambda i: x, [0]), DTypeError, "has int32, but `body` gives float32"),
        (lambda x: kf.while_loop(lambda a, b: a < 2, lambda a, b: [a], [x, x]), ValueError, r"gives \[tensor\]"),
        (lambda x: kf.while_loop(lambda a: None, lambda a: a, [x]), DTypeError, "`cond` must be one bool"),
        (lambda x: kf.while_loop(lambda a: a < 2, lambda a: a, x), TypeError, "must be a list or a tuple"),
        (lambda x: kf.while_loop(bool, abs, [x], swap_memory=True), UnimplementedError, "swap_memory"),
        (lambda x: kf.scan(lambda a, b: b, kf.ones([2, 3]), x), ShapeError, r"from shape \(\), but `fn` gives \(3,\)"),
        (lambda x: kf.scan(kf.add, (kf.ones([2]), kf.ones([3]))), ShapeError, "one length"),
        (lambda x: kf.scan(kf.add, kf.ones([0])), ShapeError, "Give an `initializer`"),
        (lambda x: kf.scan(kf.add, x[None], parallel_iterations=0), InvalidArgumentError, "positive int"),
        (lambda x: 1 if x > 0 else 2, TypeError, r"test_control_flow\.py:\d+ .*`cond`.*`while_loop`"),
        (lambda x: range(kf.cast(x, "int32")), TypeError, r"test_control_flow\.py:\d+ .*`while_loop`"),
        (lambda x: bool(kf.Variable(True)), TypeError, r"test_control_flow\.py:\d+ .*`cond`.*`while_loop`"),
    ],
)
def test_errors_are_short_and_name_both_sides(f, error, message):
    with pytest.raises(error, match=message) as caught:
        kf.function(f)(kf.constant(1.0))
    assert "\n" not in str(caught.value)


def test_a_tensor_cannot_leave_its_branch():
    leaked = []

    @kf.function
    def f(x):
        kf.cond(x > 0, lambda: leaked.append(x + 1), lambda: None)
        return leaked[0] * 2

    with pytest.raises(TypeError, match="trace that has ended"):
        f(kf.constant(1.0))
