import dataclasses
import itertools

import numpy as np
import pytest
from graph_support import bits, optimized_ops
from numerics import normal

import kernelflow as kf
from kernelflow import keras
from kernelflow.config import optimizer
from kernelflow.errors import InternalError, InvalidArgumentError
from kernelflow.kernels.operand import Buffer
from kernelflow.runtime.dtypes import DTYPES
from kernelflow.runtime.execution.memory_plan import plan_memory
from kernelflow.runtime.graph import fusion
from kernelflow.runtime.graph.passes import algebra, folding

pytestmark = pytest.mark.usefixtures("default_passes")

SPECIAL = np.array([[0.0, -0.0, 1.5, np.inf], [-np.inf, np.nan, 1e-30, -3]], np.float32)


def through(dtype):
    return lambda x: kf.cast(kf.cast(x, dtype), x.dtype)


REWRITES = {
    "times_one": (lambda x: 1 * x * kf.constant(1.0) * kf.ones_like(x), []),
    "over_one": (lambda x: x / 1, []),
    "one_over": (lambda x: 1 / x, ["divide"]),
    "plus_negative_zero": (lambda x: -0.0 + x + -0.0, []),
    "minus_zero": (lambda x: x - 0.0, []),
    "plus_zero": (lambda x: x + 0.0, ["add"]),
    "minus_negative_zero": (lambda x: x - -0.0, ["subtract"]),
    "times_zero": (lambda x: x * 0, ["multiply"]),
    "minus_itself": (lambda x: x - x, ["subtract"]),
    "negated_twice": (lambda x: kf.negative(-x), []),
    "not_not": (lambda x: kf.logical_not(~(x > 0)), ["greater"]),
    "through_wider": (through("float64"), []),
    "through_narrower": (through("bfloat16"), ["cast", "cast"]),
    "known_condition": (lambda x: kf.where(kf.fill(x.shape, False), kf.exp(x), x), []),
    "fill_operand": (lambda x: x + kf.transpose(kf.fill((4, 2), 2.0) / 3), ["add"]),
    "fill_gives_the_shape": (lambda x: x + kf.fill((3, 2, 4), 2.0), ["broadcast_to", "add"]),
    "broadcast_operand": (lambda x: x + kf.broadcast_to(x[:1], x.shape), ["slice", "add"]),
    "reshapes": (lambda x: kf.reshape(kf.reshape(x, [8]), [4, 2]), ["reshape"]),
    "reshaped_back": (lambda x: kf.reshape(kf.reshape(x, [8]), [2, 4]), []),
    "transposed_back": (lambda x: kf.transpose(kf.stop_gradient(kf.transpose(kf.identity(x)))), []),
    "transposes": (
        lambda x: kf.transpose(kf.transpose(kf.reshape(x, [2, 2, 2]), [1, 0, 2]), [0, 2, 1]),
        ["reshape", "transpose"],
    ),
    "slices": (lambda x: x[:, ::-1][1:, 1::2][:, ::-1], ["slice"]),
    "reversed_twice": (lambda x: x[::-1][::-1], []),
    "empty_slice": (lambda x: x[::-1][2:][:, ::-1], ["slice"]),
    "repeated": (lambda x: kf.tanh(x * 2) + kf.tanh(x * 2), ["multiply", "tanh", "add"]),
    "two_zeros": (lambda x: 1 / (x * 0.0) + 1 / (x * -0.0), ["multiply", "divide", "multiply", "divide", "add"]),
    "unused": (lambda x: [kf.exp(x), x][1], []),
    "constants": (
        lambda x: x + kf.reduce_sum(kf.exp(kf.transpose(kf.constant(SPECIAL[:, 2:]))), 1)[:1],
        ["slice", "add"],
    ),
}


@pytest.mark.parametrize("function, left", REWRITES.values(), ids=REWRITES)
def test_rewrites_leave_these_ops_and_change_no_bit(function, left):
    x = kf.constant(SPECIAL)
    assert optimized_ops(function, x) == left
    assert bits(kf.function(function)(x)) == bits(function(x))


def test_a_round_trip_of_casts_is_dropped_only_if_every_value_survives():
    for narrow, wide in itertools.permutations(DTYPES.values(), 2):
        if algebra._holds_all(wide, narrow):
            patterns = np.random.default_rng(0).integers(0, 2 if narrow.is_bool else 256, 4096, np.uint8)
            values = patterns.view(narrow.numpy)
            with np.errstate(invalid="ignore"):
                back = values.astype(wide.numpy).astype(narrow.numpy)
                assert ((back == values) | (np.not_equal(values, values))).all(), (narrow, wide)
    assert optimized_ops(through("float32"), kf.constant([1], "int16")) == []
    assert optimized_ops(through("float32"), kf.constant([1], "int32")) == ["cast", "cast"]


def test_a_folded_value_has_the_bits_of_its_device(device):
    table = kf.constant(normal(64).astype(np.float32))

    def function(x):
        return x + kf.tanh(table)

    assert optimized_ops(function, table) == ["add"]
    assert bits(kf.function(function)(table)) == bits(function(table))


def test_folding_is_bounded_for_each_tensor_and_for_the_graph(monkeypatch):
    large, small = kf.constant(np.ones(folding.MOST_TENSOR_BYTES // 4 + 1, np.float32)), kf.constant([1.0, 2.0])
    assert optimized_ops(lambda: kf.exp(large)) == ["exp"]
    monkeypatch.setattr(folding, "MOST_TOTAL_BYTES", 16)
    assert optimized_ops(lambda: kf.exp(kf.exp(kf.exp(small)))) == ["exp"]


def test_a_variable_is_never_folded():
    variable = kf.Variable(1.0)
    doubled = kf.function(lambda: kf.constant(2.0) * variable)
    assert float(doubled()) == 2
    variable.assign(4.0)
    assert float(doubled()) == 8


def test_checks_of_constant_labels_are_neither_folded_nor_merged():
    logits, labels = kf.constant([[1.0, 2.0]]), kf.constant([2])

    def twice():
        return [kf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits) for _ in range(2)]

    traced = kf.function(twice)
    for _ in range(2):
        with pytest.raises(InvalidArgumentError, match="label 2 is outside"):
            traced()
    labels = kf.constant([1])
    assert optimized_ops(twice).count("check_indices") == 2


def test_two_random_draws_stay_apart():
    draw = kf.function(lambda: [kf.random.uniform([8]), kf.random.uniform([8])])
    assert len({bits(y) for y in [*draw(), *draw()]}) == 4


def test_a_recomputation_stays_apart_from_the_first_computation():
    def gradient(x, wrap):
        with kf.GradientTape() as tape:
            tape.watch(x)
            y = wrap(kf.tanh)(x)
        return y, tape.gradient(y, x)

    x = kf.constant([1.0, 2.0])
    assert optimized_ops(gradient, x, lambda f: f).count("tanh") == 1
    assert optimized_ops(gradient, x, kf.recompute_grad).count("tanh") == 2


def test_merged_values_reach_every_variable_and_result():
    a, b = kf.Variable([1.0, 2.0]), kf.Variable([0.0, 0.0])

    @kf.function
    def step():
        old = a.read_value()
        a.assign(old + 1)
        b.assign(old + 1)
        return old * 1, old + 1, old + 1

    assert [y.numpy().tolist() for y in (*step(), a, b)] == [[1, 2], [2, 3], [2, 3], [2, 3], [2, 3]]


@pytest.mark.parametrize(
    "option, left",
    [
        ("constant_folding", ["exp", "add", "add"]),
        ("arithmetic_optimization", ["multiply", "add", "add", "add"]),
        ("function_optimization", ["add", "add", "add"]),
        ("dependency_optimization", ["identity", "add", "add"]),
    ],
)
def test_each_option_turns_off_its_pass(option, left):
    table = kf.constant([1.0, 2.0])

    def function(x):
        x, shift = kf.identity(x) * 1, kf.exp(table)
        return (x + shift) + (x + shift)

    assert optimized_ops(function, table) == ["add", "add"]
    optimizer.set_experimental_options({option: False})
    assert optimizer.get_experimental_options() == {"disable_meta_optimizer": False, option: False}
    assert optimized_ops(function, table) == left


@pytest.mark.parametrize("options", [{"remapping": False}, {"disable_meta_optimizer": True}])
def test_options_reach_a_function_that_is_already_traced(options, monkeypatch):
    calls, fuse = [], fusion.fuse
    monkeypatch.setattr(fusion, "fuse", lambda step: calls.append("fused") or fuse(step))
    function, x = kf.function(lambda x: calls.append("traced") or x * 2 + 1), kf.constant(1.0)
    for change in ({}, options, dict.fromkeys(options), {}):
        optimizer.set_experimental_options(change)
        assert float(function(x)) == 3
    assert calls == ["traced", "fused", "fused"]


def test_a_bad_option_raises_and_changes_nothing():
    with pytest.raises(InvalidArgumentError, match="no option 'layout_optimizer'.*constant_folding"):
        optimizer.set_experimental_options({"remapping": False, "layout_optimizer": False})
    with pytest.raises(InvalidArgumentError, match="must be True, False or None"):
        optimizer.set_experimental_options({"remapping": "off"})
    assert optimizer.get_experimental_options() == {"disable_meta_optimizer": False}


def test_training_is_the_same_with_and_without_the_passes():
    x, y, losses = normal(32, 6).astype(np.float32), np.arange(32) % 3, []
    for disabled in (False, True):
        optimizer.set_experimental_options({"disable_meta_optimizer": disabled})
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.5), keras.layers.Dense(3)])
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        losses.append(model.fit(x, y, epochs=3, verbose=0).history["loss"])
    np.testing.assert_allclose(*losses, rtol=4e-6)


def with_last_node(step, **changes):
    return {"nodes": [*step.nodes[:-1], dataclasses.replace(step.nodes[-1], **changes)]}


FAULTS = {
    "no earlier node computes": lambda step: {"nodes": step.nodes[::-1]},
    "already has a value": lambda step: {"nodes": step.nodes + step.nodes[-1:]},
    "no node computes its result": lambda step: {"nodes": step.nodes[:-1]},
    "its inputs have changed": lambda step: {"inputs": step.inputs[::-1]},
    "its outputs must be": lambda step: {"outputs": step.inputs[:1]},
    "write was dropped or added, to 'total'": lambda step: {"writes": {}},
    "variable 'total' is float32": lambda step: {"writes": dict.fromkeys(step.writes, step.inputs[1])},
    "but claims": lambda step: with_last_node(step, attributes={"op": "sum", "axes": ()}),
    "cannot take": lambda step: with_last_node(step, attributes={}),
    "stateful node check_indices": lambda step: {"nodes": [n for n in step.nodes if not n.primitive.stateful]},
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_verifier_names_a_built_in_pass_that_breaks_the_graph(message, monkeypatch):
    total = kf.Variable(0.0, name="total")

    def step(x, indices):
        total.assign(y := kf.reduce_sum(kf.gather(x, indices)))
        return y

    monkeypatch.setattr(fusion, "fuse", lambda step: dataclasses.replace(step, **FAULTS[message](step)))
    with pytest.raises(InternalError, match=f"'fusion' broke the graph: .*{message}"):
        kf.function(step)(kf.constant([1.0, 2.0]), kf.constant([1, 0]))


def test_a_chain_deeper_than_the_recursion_limit_compiles():
    table = kf.constant([[1.0, 2.0]])

    def deep(x):
        view = table
        with kf.GradientTape() as tape:
            tape.watch(y := x)
            for _ in range(1500):
                y, view = kf.maximum(y, 0.0), kf.reshape(kf.transpose(view), [1, 2])
        return tape.gradient(y, x) + kf.abs(view)

    assert "abs" not in optimized_ops(deep, table)


@pytest.mark.parametrize("seed", range(5))
def test_planned_buffers_that_live_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    starts, lengths, sizes = rng.integers(0, 100, 300), rng.geometric(0.1, 300) - 1, rng.integers(0, 40, 300) * 100
    lifetimes = {Buffer(int(size)): (int(a), int(a + n)) for size, a, n in zip(sizes, starts, lengths)}
    offsets, slab_bytes = plan_memory(lifetimes)
    most_live = 0
    for moment in range(100):
        live = sorted((offsets[b], b.nbytes) for b, (a, z) in lifetimes.items() if a <= moment <= z and b.nbytes)
        assert all(start + size <= end for (start, size), (end, _) in itertools.pairwise([*live, (slab_bytes, 0)]))
        most_live = max(most_live, sum(size for _, size in live))
    assert slab_bytes < 1.6 * most_live
