import numpy as np
import pytest
from graph_support import optimized_ops

import kernelflow as kf
from kernelflow.errors import InvalidArgumentError

pytestmark = pytest.mark.usefixtures("default_passes")


def only(graph, op):
    (node,) = [node for node in graph.nodes if node.op == op]
    return node


def add_becomes_subtract(graph):
    for node in graph.nodes:
        if node.op == "add":
            graph.replace(node, kf.subtract)


def test_registering_and_removing_reach_a_traced_function_without_a_new_trace(device):
    traces = []
    function, x = kf.function(lambda x: traces.append(x) or x + 2 + x), kf.constant(5.0)
    assert float(function(x)) == 12
    handle = kf.register_graph_pass(add_becomes_subtract, name="swap")
    assert float(function(x)) == -2
    handle.remove()
    handle.remove()
    assert float(function(x)) == 12 and len(traces) == 1


def test_a_pass_sees_ops_numbers_attributes_and_neighbours():
    weight, seen = kf.Variable([[1.0, 2.0]]), []
    kf.register_graph_pass(seen.append, name="look")
    kf.function(lambda x: weight.assign(kf.reduce_max(3 - x, 0, True) * weight).read_value())(kf.ones([3, 2]))
    (graph,) = seen
    subtract, reduction = only(graph, "subtract"), only(graph, "reduce_max")
    assert graph.device_type == "CPU" and [x.shape for x in graph.inputs] == [(3, 2), (1, 2)]
    assert subtract.inputs[0] == 3 and subtract.inputs[1] is graph.inputs[0] and __file__ in subtract.line
    assert reduction.attributes == {"axes": [0]} and not reduction.stateful
    assert graph.producer(reduction.inputs[0]) is subtract and graph.consumers(subtract.outputs[0]) == (reduction,)
    assert graph.producer(3) is graph.producer(graph.inputs[0]) is None
    assert [graph.producer(y).op for y in graph.outputs] == ["multiply", "multiply"]


def test_a_pattern_of_two_nodes_is_replaced_and_what_it_leaves_is_pruned():
    def cancel(graph):
        for node in graph.nodes:
            if node.op == "log" and (before := graph.producer(node.inputs[0])) and before.op == "exp":
                graph.replace(node, lambda x: x, before.inputs)

    def function(x):
        return kf.abs(kf.math.log(kf.exp(kf.math.log(kf.exp(x)))))

    kf.register_graph_pass(cancel, name="cancel")
    assert optimized_ops(function, kf.constant(1.0)) == ["abs"]
    assert float(kf.function(function)(kf.constant(-500.0))) == 500


def test_a_replacement_may_hold_constants_and_checks_and_feed_a_write():
    variable = kf.Variable([0.0, 0.0])
    kf.register_graph_pass(
        lambda graph: graph.replace(only(graph, "abs"), lambda x: kf.gather(x, [1, 0]) * np.float32([1, 10])), name="p"
    )
    kf.function(lambda x: variable.assign(kf.abs(x)))(kf.constant([1.0, 2.0]))
    assert variable.numpy().tolist() == [2, 10]


def test_passes_run_in_order_and_only_for_their_kind_of_device(device):
    ran = []
    for name, kind in [("first", "gpu"), ("second", None), ("third", "CPU")]:
        kf.register_graph_pass(lambda graph, name=name: ran.append(name), name=name, device_type=kind)
    kf.function(kf.identity)(kf.constant(1.0))
    assert ran == (["second", "third"] if device == "CPU" else ["first", "second"])


BAD_PASSES = {
    "failed with ZeroDivisionError": lambda graph: 1 / 0,
    "returns nothing, but it returned 3": lambda graph: 3,
    r"gives float32\[2\], but `fn` returned float32\[\]": lambda g: g.replace(only(g, "abs"), kf.reduce_sum),
    r"`fn` returned int32\[2\]": lambda g: g.replace(only(g, "abs"), lambda x: kf.cast(x, "int32")),
    "returned None": lambda g: g.replace(only(g, "abs"), lambda x: None),
    "is stateful": lambda g: g.replace(only(g, "check_indices"), lambda x: []),
    "one of this graph's `nodes`": lambda g: g.replace("abs", kf.abs),
    "has a read_variable": lambda g: g.replace(only(g, "abs"), lambda x: x + kf.random.uniform([2])),
    "broke the graph: .* no earlier node computes": lambda g: g.replace(only(g, "abs"), kf.sin, g.outputs[:1]),
    "only the tensors that it is given": lambda g: g.replace(only(g, "abs"), lambda x: x + g.inputs[0]),
}


@pytest.mark.parametrize("message", BAD_PASSES)
def test_a_bad_pass_is_named_on_every_call_and_nothing_is_written(message):
    count = kf.Variable(0)

    @kf.function
    def step(x, indices):
        count.assign_add(1)
        return kf.gather(kf.abs(x), indices)

    arguments = kf.constant([-1.0, 2.0]), kf.constant([1, 0])
    handle = kf.register_graph_pass(BAD_PASSES[message], name="mine")
    for _ in range(2):
        with pytest.raises(InvalidArgumentError, match=f"graph pass 'mine' .*{message}"):
            step(*arguments)
    handle.remove()
    assert step(*arguments).numpy().tolist() == [2, 1] and int(count) == 1


def test_bad_registrations_raise():
    kf.register_graph_pass(print, name="taken")
    with pytest.raises(InvalidArgumentError, match="'taken' is registered"):
        kf.register_graph_pass(print, name="taken")
    with pytest.raises(InvalidArgumentError, match="`device_type` must be"):
        kf.register_graph_pass(print, name="other", device_type="TPU")
    with pytest.raises(TypeError, match="must be callable"):
        kf.register_graph_pass("fn", name="other")
