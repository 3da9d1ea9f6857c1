"""The network that a folder keeps beside its sources, from which nmcil can write those sources again.

Anyone may have edited it, and its numbers end up in C that is run. So only a well-formed network is read.
"""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field, StrictInt

from export.backends.c.migration import Migration
from export.backends.c.terms import whole_weights
from export.model import INPUT, OUTPUT, Conv, Graph, Neuron, Synapses
from export.model.checks import PER_NEURON, is_whole
from export.model.metadata import Header, Metadata
from export.model.storing import deserialise_graph, serialise_graph

LARGEST_SIDE = 2**16  # of a window, a stride or a padding


class _Description(BaseModel):
    nodes: list[dict[str, Any]]
    exponents: dict[str, Annotated[StrictInt, Field(ge=-149, le=120)]]  # of the units of the weights
    migration: Migration | None = None


@dataclass(frozen=True, eq=False)
class Stored:
    graph: Graph  # with rounded weights
    migration: Migration | None

    def to_bytes(self) -> bytes:
        """As a safetensors file, with a byte or two for each weight."""
        nodes, arrays = serialise_graph(self.graph)
        exponents = {}
        for node in nodes:
            node.pop("step", None)  # the exponents say that
        for key in [key for key in arrays if key.endswith(".weight")]:
            arrays[key], exponents[key] = whole_weights(key, arrays[key])
        migration = self.migration and self.migration.model_dump()
        description = {"nodes": nodes, "exponents": exponents, "migration": migration}
        text = json.dumps(description, default=lambda number: number.item())
        arrays["description"] = np.frombuffer(text.encode(), np.uint8)
        return safetensors.numpy.save({key: np.ascontiguousarray(array) for key, array in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes, header: Header) -> Self:
        """Raises an error for anything but a network that fits the header."""
        arrays = safetensors.numpy.load(content)
        description = _Description.model_validate_json(arrays["description"].tobytes())
        layers = {
            key: array for key, array in arrays.items() if key.rpartition(".")[2] in ("bias", *PER_NEURON)
        }
        _require(all(array.dtype == np.float32 and np.isfinite(array).all() for array in layers.values()))
        for key, exponent in description.exponents.items():
            _require(key.endswith(".weight") and arrays[key].dtype in (np.int8, np.int16))
            layers[key] = np.ldexp(arrays[key].astype(np.float32), exponent)
        graph = deserialise_graph(description.nodes, layers)
        _check_graph(graph, header)
        if migration := description.migration:
            ours = header.prototypes if isinstance(header, Metadata) else None
            _require(ours and ours.space.dimensions == migration.space.dimensions)
        return cls(graph, migration)


def _check_graph(graph: Graph, header: Header) -> None:
    _require((graph.shapes[INPUT], graph.size(OUTPUT)) == header.ends and list(graph.nodes)[-1] == OUTPUT)
    _require(all(type(side) is int and side > 0 for shape in graph.shapes.values() for side in shape))
    for name, node, _ in graph.inner():
        _require(isinstance(name, str))
        if isinstance(node, Neuron):
            _require(is_whole(node.max_spikes, 1))  # the compiler works its other numbers out anew
        if isinstance(node, Synapses):
            _require(node.weight.ndim == (4 if isinstance(node, Conv) else 2) and node.weight.size > 0)
        for field, least in {"kernel": 1, "stride": 1, "dilation": 1, "padding": 0}.items():
            pair = getattr(node, field, None) or (least, least)
            _require(
                len(pair) == 2 and all(type(each) is int and least <= each <= LARGEST_SIDE for each in pair)
            )


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("the stored network is not well formed")
