import gc
import json
import re
import threading
import weakref

import numpy as np
import pytest

import kernelflow as kf
from kernelflow.errors import InvalidArgumentError, ShapeError
from kernelflow.runtime.graph.library import Library, library

PAIR = kf.TensorSpec([2])


def scaled(x, batch, scale=2.0):
    return {"y": x * scale + batch["shift"], "label": "kept"}


def concrete_of(function, *args, **kwargs):
    return kf.function(function).get_concrete_function(*args, **kwargs)


def test_specs_and_examples_give_the_trace_that_calls_use():
    traces = []
    function = kf.function(lambda x: traces.append(x) or x + 1)
    concrete = function.get_concrete_function(PAIR)
    assert concrete is function.get_concrete_function(np.zeros(2, np.float32))
    assert function(kf.ones([2])).numpy().tolist() == concrete([1, 1]).numpy().tolist() == [2, 2] and len(traces) == 1


def test_an_input_signature_stands_in_for_arguments():
    assert kf.function(kf.abs, input_signature=[PAIR]).get_concrete_function()([-1, 2]).numpy().tolist() == [1, 2]
    loose = kf.function(kf.abs, input_signature=[kf.TensorSpec([None])])
    assert loose.get_concrete_function(PAIR).graph.inputs[0].shape == (2,)
    with pytest.raises(ShapeError, match="get_concrete_function: .*every side"):
        loose.get_concrete_function()
    with pytest.raises(TypeError, match="input_signature"):
        loose.get_concrete_function(kf.TensorSpec([2], "int32"))


def test_arguments_go_by_position_or_name_and_python_values_may_be_left_out():
    concrete, batch = concrete_of(scaled, PAIR, scale=3.0, batch={"shift": PAIR}), {"shift": [1, 0]}
    for result in concrete([1, 2], batch), concrete(batch=batch, x=[1, 2]), concrete([1, 2], batch, 3.0):
        assert result["y"].numpy().tolist() == [4, 6] and result["label"] == "kept"


@pytest.mark.parametrize(
    "args, kwargs, message",
    [
        ([[1, 2, 3], {"shift": [1, 2]}], {}, r"`x` must be float32\[2\], .* is float32\[3\]"),
        ([[1, 2], {"shift": "text"}], {}, r"`batch`\['shift'\] must be float32\[2\]"),
        ([[1, 2], {"other": [1, 2]}], {}, "`batch` must be {'shift'"),
        ([[1, 2], {"shift": [1, 2]}, 4.0], {}, "`scale` must be 3.0"),
        ([[1, 2]], {}, "`batch` is missing"),
        ([[1, 2]], {"x": [1, 2]}, r"\(x, batch, scale\), each once"),
    ],
)
def test_a_signature_mismatch_is_a_type_error(args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        concrete_of(scaled, PAIR, {"shift": PAIR}, 3.0)(*args, **kwargs)


def test_it_follows_its_variables_and_works_under_tapes_and_in_functions():
    weight, x = kf.Variable([1.0, 1.0]), kf.constant([3.0, 4.0])
    concrete = concrete_of(lambda x: x * weight, PAIR)
    weight.assign([2.0, 5.0])

    def gradient(x):
        with kf.GradientTape() as tape:
            y = concrete(x)
        return kf.stack([y, tape.gradient(y, weight)])

    assert gradient(x).numpy().tolist() == kf.function(gradient)(x).numpy().tolist() == [[6, 20], [3, 4]]


def test_a_tape_sees_the_tensors_that_it_has_captured():
    captured = kf.constant([1.0, 1.0])
    concrete = concrete_of(lambda x: x * captured, PAIR)
    with kf.GradientTape() as tape:
        tape.watch(captured)
        y = concrete([3, 4])
    assert tape.gradient(y, captured).numpy().tolist() == [3, 4]


def test_the_definition_is_plain_data_and_the_listing_names_lines():
    weight = kf.Variable([1.0, 1.0], name="weight")
    concrete = concrete_of(lambda x: kf.reduce_sum(x * weight) - np.inf, PAIR)
    definition = json.loads(json.dumps(concrete.function_def, allow_nan=False))
    assert definition == concrete.function_def and definition["name"] == concrete.name
    ops = ["read_variable", "multiply", "reduce_sum", "subtract"]
    assert [node["op"] for node in definition["nodes"]] == [node.op for node in concrete.graph.nodes] == ops
    assert definition["nodes"][3]["inputs"] == [3, {"dtype": "float32", "value": "inf"}]
    assert f"  %3: float32[] = reduce_sum(%2, axes=[0])  # {__file__}:" in concrete.debug_string()


def test_names_stay_text_in_the_picture():
    name = 'w"]; evil -> x [label="\\N &lt;b>\n\\'
    weight = kf.Variable(1.0, name=name)

    def function(**inputs):
        return kf.cond(inputs[name] > 0, lambda: weight + 1, lambda: weight * 2)

    function.__name__ = name
    dot = concrete_of(function, **{name: kf.TensorSpec([])}).to_dot()
    skeleton = re.sub(r'"(?:[^"\\\n]|\\["\\n])*"', "TEXT", dot)
    assert "evil" in dot and "&lt;" not in dot and not re.search(r'evil|["\\]', skeleton)
    assert skeleton.count("{") == skeleton.count("}") == 3 and "n_in0 -> n_0 [label=TEXT];" in skeleton


def test_prune_cuts_between_any_tensors():
    count = kf.Variable(0)

    def function(x, y):
        count.assign_add(1)
        return kf.abs(x) * 2 + y

    concrete = concrete_of(function, PAIR, PAIR)
    magnitude, doubled = (node.outputs[0] for node in concrete.graph.nodes if node.op in ("abs", "multiply"))
    result = concrete.prune([magnitude, "%1"], {"both": [doubled, doubled], "fed": magnitude})([-1, 2], [0, 0])
    assert [y.numpy().tolist() for y in kf.nest.flatten(result)] == [[-2, 4], [-2, 4], [-1, 2]] and int(count) == 0
    assert concrete.prune([], [])() == []
    with pytest.raises(InvalidArgumentError, match="depend on input %1"):
        concrete.prune(magnitude, concrete.graph.outputs)
    with pytest.raises(InvalidArgumentError, match="twice"):
        concrete.prune([magnitude, magnitude], doubled)
    with pytest.raises(InvalidArgumentError, match="expected a tensor of"):
        concrete.prune([], "%99")


def test_prune_keeps_the_checks_writes_and_random_state_that_its_fetches_need():
    total = kf.Variable(0.0)

    def function(x, ids):
        total.assign_add(1.0)
        return kf.gather(x, ids), total.read_value(), kf.random.uniform([4])

    concrete = concrete_of(function, PAIR, kf.TensorSpec([], "int32"))
    picked, counted, drawn = (concrete.prune(concrete.graph.inputs, y) for y in concrete.graph.outputs)
    with pytest.raises(InvalidArgumentError, match="index 2 is outside"):
        picked([1, 2], 2)
    assert drawn([1, 2], 2).numpy().tolist() != drawn([1, 2], 2).numpy().tolist()
    assert [float(counted([1, 2], 2)) for _ in range(2)] == [1, 2]


def test_notifiers_fire_once_after_the_last_function_with_a_definition_and_its_program_are_gone():
    def rare(x):
        return x * 12345

    function, second, heard = kf.function(rare), concrete_of(rare, PAIR), []
    first = function.get_concrete_function(PAIR)
    name = first.name
    assert second.name == name != concrete_of(rare, kf.TensorSpec([3])).name
    second([1, 2])
    graph = second._graph
    program = weakref.ref(graph.program)
    first.on_remove(lambda: heard.append((name in library, program())))
    del first, function
    gc.collect()
    assert name in library and not heard
    del second
    gc.collect()
    assert heard == [(False, None)]


def test_the_library_counts_references_and_notifies_outside_its_lock():
    shelf, heard = Library(), []

    def add_from_another_thread():
        thread = threading.Thread(target=shelf.add, args=("g", "body"))
        thread.start()
        thread.join(10)
        heard.append("g" in shelf)

    shelf.add("f", "body")
    shelf.add("f", "body")
    with pytest.raises(InvalidArgumentError, match="another function named 'f'"):
        shelf.add("f", "other body")
    shelf.on_remove("f", lambda: 1 / 0)
    shelf.on_remove("f", add_from_another_thread)
    shelf.remove("f")
    assert not heard
    with pytest.RaisesGroup(ZeroDivisionError):
        shelf.remove("f")
    assert heard == [True]
    with pytest.raises(InvalidArgumentError, match="no function named 'f'"):
        shelf.remove("f")
