"""A graph as a list that JSON holds, and its arrays by name."""

from dataclasses import fields, replace
from typing import Any, get_args

import numpy as np

from export.model.checks import NEURON_KINDS, RESETS
from export.model.graph import Graph
from export.model.nodes import Neuron, Node

_TYPES = {kind.__name__: kind for kind in get_args(Node)}
Arrays = dict[str, np.ndarray]


def serialise_graph(graph: Graph) -> tuple[list[dict[str, Any]], Arrays]:
    """An entry has a node's `name`, `type`, `sources` and settings. Its arrays are `layers.NAME.FIELD`."""
    entries, arrays = [], {}
    for name, node in graph.nodes.items():
        entry = {"name": name, "type": type(node).__name__, "sources": list(graph.sources[name])}
        for field in fields(node):
            value = getattr(node, field.name)
            if isinstance(value, np.ndarray):
                arrays[f"layers.{name}.{field.name}"] = value
            elif value != field.default:
                entry[field.name] = list(value) if isinstance(value, tuple) else value
        entries.append(entry)
    return entries, arrays


def deserialise_graph(entries: list[dict[str, Any]], arrays: Arrays) -> Graph:
    first, *rest = entries
    graph = Graph(tuple(first["shape"]))
    for entry in rest:
        kind, name = _TYPES[entry["type"]], entry["name"]
        values = {}
        for field in (field.name for field in fields(kind)):
            if (value := arrays.get(f"layers.{name}.{field}", entry.get(field))) is not None:
                values[field] = tuple(value) if isinstance(value, list) else value
        node = kind(**values)
        graph.add(name, _as_trained(node) if isinstance(node, Neuron) else node, *entry["sources"])
    return graph


def _as_trained(neuron: Neuron) -> Neuron:
    """nmcil 0.1 took any word for these two from a backbone, and trained what is put in their place here."""
    kind = neuron.kind if neuron.kind in NEURON_KINDS else "integrator"
    return replace(neuron, kind=kind, reset=neuron.reset if neuron.reset in RESETS else "zero")
