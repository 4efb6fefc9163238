"""One trace of a function, as an object to call, read, cut down or export."""

import functools
import hashlib
import inspect
import json
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import nest
from ..convert import convert
from ..errors import InvalidArgumentError
from ..tensor import Tensor
from . import printing
from .closure import refilled
from .extraction import extract
from .format.definition import Definer, Plain
from .graph import Graph
from .library import library
from .program import call_trace
from .view import GraphView


class ConcreteFunction:
    """A graph for one signature. It sees later changes to its variables, and none to Python's values."""

    def __init__(self, title: str, graph: Graph, parameters: Mapping[str, Any], result: Any) -> None:
        """The tensors in `parameters` are the graph's inputs, and those in `result` stand for its outputs."""
        self._title, self._graph, self._parameters, self._result = title, graph, parameters, result
        digest = hashlib.sha256(json.dumps(self._define()[1]).encode()).hexdigest()
        self.name = f"{title}_{digest[:16]}"
        library.add(self.name, digest)
        weakref.finalize(self, _release, self.name, weakref.ref(graph)).atexit = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Python values that it was traced with may be left out."""
        given = dict(zip(self._parameters, args))
        if len(args) > len(given) or not kwargs.keys() <= self._parameters.keys() - given.keys():
            raise TypeError(
                f"{self._title}: expected the arguments ({', '.join(self._parameters)}), each once, "
                f"but got {len(args)} by position and {sorted(kwargs)} by name."
            )
        given |= kwargs
        feeds: dict[Tensor, Tensor] = {}
        for name, traced in self._parameters.items():
            if name in given:
                _match(f"{self._title}: `{name}`", traced, given[name], feeds)
            elif _tensors(traced):
                raise TypeError(f"{self._title}: `{name}` is missing. It must be {_shown(traced)}.")
        return refilled(self._result, call_trace(self._graph, [feeds[x] for x in self._graph.inputs]))

    @functools.cached_property
    def graph(self) -> GraphView:
        """As it was traced, before any pass."""
        return GraphView(self._graph.nodes, self._graph.inputs, self._graph.outputs)

    @property
    def function_def(self) -> Plain:
        """A fresh copy of the graph as plain data, in the form that a file holds it."""
        return {"name": self.name, **self._define()[1]}

    def _define(self) -> tuple[Definer, Plain]:
        definer = Definer()
        return definer, definer.define(self._graph.nodes, self._graph.inputs, self._graph.outputs)

    def debug_string(self) -> str:
        """A line for each node, with the line of your code that made it."""
        definer, definition = self._define()
        return "\n".join(printing.listing(self.name, definition, definer.lines))

    def to_dot(self) -> str:
        """A picture of the graph, in Graphviz's DOT language."""
        names = {x: name for name, traced in self._parameters.items() for x in _tensors(traced)}
        by_number = dict(enumerate(names[x] for x in self._graph.inputs))
        return "\n".join(printing.picture(self.name, self._define()[1], by_number)) + "\n"

    def prune(self, feeds: Any, fetches: Any) -> "ConcreteFunction":
        """A function from `feeds` to `fetches`: tensors of `graph`, or names such as "%3" from `debug_string`.

        Each item of a list of feeds is one argument. The result is nested as `fetches` is.
        """
        graph = self._graph
        own = {*graph.inputs, *graph.outputs, *(x for node in graph.nodes for x in (*node.inputs, *node.outputs))}
        by_name = {f"%{number}": x for number, x in enumerate(self._define()[0].values) if x in own}

        def find(item: Any) -> Tensor:
            found = by_name.get(item) if isinstance(item, str) else item
            if not isinstance(found, Tensor) or found not in own:
                raise InvalidArgumentError(
                    f"prune: expected a tensor of {self.name}'s `graph`, or a name such as '%0' from its "
                    f"`debug_string`, but got {item!r}."
                )
            return found

        feeds = nest.map_structure(find, list(feeds) if isinstance(feeds, list | tuple) else [feeds])
        fetches, fed = nest.map_structure(find, fetches), nest.flatten(feeds)
        if len(set(fed)) < len(fed):
            raise InvalidArgumentError("prune: expected each tensor once in `feeds`, but one is there twice.")
        part = extract(graph, fed, nest.flatten(fetches), {x: name for name, x in by_name.items()})
        parameters = {f"feed_{place}": feed for place, feed in enumerate(refilled(feeds, part.inputs))}
        return ConcreteFunction(self._title, part, parameters, refilled(fetches, part.outputs))

    def on_remove(self, fn: Callable[[], object]) -> None:
        """Call `fn()` once, when the last function with this definition has been collected. It must not hold one."""
        if not callable(fn):
            raise TypeError(f"on_remove: expected something callable with no arguments, but got {type(fn).__name__}.")
        library.on_remove(self.name, fn)

    def __deepcopy__(self, memo: object) -> "ConcreteFunction":
        return self

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}: {_shown(traced)}" for name, traced in self._parameters.items())
        return f"<ConcreteFunction {self._title}({parameters}) -> {_shown(self._result)}>"


def named_parameters(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], inputs: list[Tensor]
) -> dict[str, Any]:
    """The arguments of a trace by name, with the graph's inputs for their tensors."""
    args, kwargs = refilled((args, kwargs), inputs)
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function may have none
        declared = []
    names = [q.name for q in declared if q.kind <= q.POSITIONAL_OR_KEYWORD and q.name not in kwargs]
    named = dict(zip([*names, *(f"args_{place}" for place in range(len(args)))], args))
    return named | {q.name: kwargs[q.name] for q in declared if q.name in kwargs} | kwargs


def _release(name: str, graph: "weakref.ref[Graph]") -> None:
    """A graph and its tensors refer to each other, so its compiled program would otherwise wait for the collector."""
    if alive := graph():
        vars(alive).pop("program", None)
    library.remove(name)


def _tensors(structure: Any) -> list[Tensor]:
    return [leaf for leaf in nest.flatten(structure) if isinstance(leaf, Tensor)]


class _Bare(str):
    __repr__ = str.__str__


def _shown(structure: Any) -> str:
    def show(leaf: Any) -> Any:
        return _Bare(f"{leaf.dtype}{list(leaf.shape)}") if isinstance(leaf, Tensor | np.ndarray) else leaf

    return repr(nest.map_structure(show, structure))[:200]


def _match(who: str, traced: Any, given: Any, feeds: dict[Tensor, Tensor]) -> None:
    if isinstance(traced, Tensor):
        try:
            feeds[traced] = given = convert(given, traced.dtype, "its conversion")
        except InvalidArgumentError as error:
            raise TypeError(f"{who} must be {_shown(traced)}, but {error}") from None
        if given.shape == traced.shape:
            return
    elif isinstance(traced, dict):
        if isinstance(given, dict) and given.keys() == traced.keys():
            for key in traced:
                _match(f"{who}[{key!r}]", traced[key], given[key], feeds)
            return
    elif isinstance(traced, list | tuple):
        if isinstance(given, list | tuple) and len(given) == len(traced):
            for place, pair in enumerate(zip(traced, given)):
                _match(f"{who}[{place}]", *pair, feeds)
            return
    elif given is traced or (type(given) is type(traced) and (given == traced) is True):
        return
    raise TypeError(
        f"{who} must be {_shown(traced)}, as it was when traced, but is {_shown(given)}. "
        "For other shapes or Python values, get another concrete function."
    )
