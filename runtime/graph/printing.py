"""A graph's definition as a listing, and as a Graphviz picture."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from .format.definition import Plain


def _is_body(value: Any) -> bool:
    return isinstance(value, dict)


def _type(value: Plain) -> str:
    return f"{value['dtype']}{value['shape']}"


def _declared(values: list[Plain]) -> str:
    return ", ".join(f"%{value['id']}: {_type(value)}" for value in values)


def _argument(x: int | Plain) -> str:
    return f"%{x}" if isinstance(x, int) else str(x["value"])


def _settings(node: Plain) -> list[str]:
    plain = {key: value for key, value in node["attributes"].items() if not _is_body(value)}
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in plain.items()]


def listing(name: str, graph: Plain, lines: Mapping[int, str]) -> Iterator[str]:
    yield f"{name}({_declared(graph['inputs'])}):"
    for node in graph["nodes"]:
        results = f"{_declared(node['outputs'])} = " if node["outputs"] else ""
        source = f"  # {lines[id(node)]}" if lines.get(id(node)) else ""
        yield f"  {results}{node['op']}({', '.join([*map(_argument, node['inputs']), *_settings(node)])}){source}"
        for key, value in node["attributes"].items():
            if _is_body(value):
                yield from (f"    {line}" for line in listing(key, value, lines))
    yield f"  return {', '.join(map(_argument, graph['outputs']))}".rstrip()


def _quoted(*lines: str) -> str:
    """Graphviz reads backslashes, quotes and HTML entities even inside quotes."""
    shown = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)
    return '"' + "\\n".join(x.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for x in shown) + '"'


def picture(name: str, graph: Plain, input_names: Mapping[int, str]) -> Iterator[str]:
    """Vertices are numbered, so that a name is only ever a label."""
    yield "digraph {"
    yield f"  label={_quoted(name)}; labelloc=t; node [shape=box];"
    yield from (f"  {line}" for line in _statements(graph, "n", input_names))
    yield "}"


def _statements(graph: Plain, prefix: str, input_names: Mapping[int, str]) -> Iterator[str]:
    sources: dict[int, tuple[str, Plain]] = {}

    def edge(number: int, vertex: str) -> str:
        source, value = sources[number]
        return f"{source} -> {vertex} [label={_quoted(f'%{number}: {_type(value)}')}];"

    for place, value in enumerate(graph["inputs"]):
        sources[value["id"]] = f"{prefix}_in{place}", value
        yield f"{prefix}_in{place} [shape=ellipse, label={_quoted(input_names.get(value['id'], f'input {place}'))}];"
    for place, node in enumerate(graph["nodes"]):
        vertex, call = f"{prefix}_{place}", f"{node['op']}({', '.join(map(_argument, node['inputs']))})"
        yield f"{vertex} [label={_quoted(call, *_settings(node))}];"
        yield from (edge(x, vertex) for x in node["inputs"] if isinstance(x, int))
        sources.update((value["id"], (vertex, value)) for value in node["outputs"])
        for number, (key, value) in enumerate(node["attributes"].items()):
            if _is_body(value):
                yield f"subgraph cluster_{vertex}_{number} {{"
                yield f"  label={_quoted(f'{key} of {call}')};"
                yield from (f"  {line}" for line in _statements(value, f"{vertex}_{number}", {}))
                yield "}"
    for place, number in enumerate(graph["outputs"]):
        yield f'{prefix}_out{place} [shape=ellipse, label="output {place}"];'
        yield edge(number, f"{prefix}_out{place}")
