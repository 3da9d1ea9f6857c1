"""NIR files."""

import dataclasses
import math
from pathlib import Path

import nir
import numpy as np

import hw_sim
from export.formats.metadata import KEY, Metadata, digest, parse_metadata
from export.formats.nir_graph import nir_graph
from export.lowering import Lowered
from export.trace import Trace
from nmcil.errors import InputError


class NirFile:
    """A NIR file from any framework. One without our metadata is stepped by `dt`."""

    def __init__(self, path: Path, dt: float | None = None) -> None:
        self.path, self.graph = path, hw_sim.read_graph(path)
        self.metadata = parse_metadata(self.graph.metadata.get(KEY), path)
        self.dt = self.metadata.dt if self.metadata else dt
        self.input_shape = _shape(next(iter(self.graph.inputs.values())))
        self.outputs = math.prod(_shape(next(iter(self.graph.outputs.values()))))
        if self.metadata and (self.input_shape, self.outputs) != (
            self.metadata.input.shape,
            len(self.metadata.class_names),
        ):
            raise InputError(f"The graph in {path} does not fit its nmcil metadata. Export the file again.")

    @staticmethod
    def write(graph: Lowered, metadata: Metadata, path: Path) -> None:
        written = nir_graph(graph, metadata.plain)
        written.metadata = {KEY: metadata.sealed(_digests(written)).model_dump_json()}
        nir.write(path, written)

    @staticmethod
    def expected_digests(graph: Lowered, metadata: Metadata) -> dict[str, str]:
        return _digests(nir_graph(graph, metadata.plain))

    def digests(self) -> dict[str, str]:
        return _digests(self.graph)

    @property
    def neurons(self) -> int:
        return sum(node.v_threshold.size for node in leaves(self.graph) if hasattr(node, "v_threshold"))

    def trace(self, x: np.ndarray, steps: int | None, record: bool = False) -> Trace:
        simulation = hw_sim.simulate(self.graph, x, dt=self.dt, steps=steps, record=record)
        return Trace(simulation.outputs, simulation.spikes)


def leaves(graph: nir.NIRNode) -> list[nir.NIRNode]:
    """The nodes of a graph and of the graphs nested in it."""
    if not isinstance(graph, nir.NIRGraph):
        return [graph]
    return [leaf for node in graph.nodes.values() for leaf in leaves(node)]


def _shape(node: nir.NIRNode) -> tuple[int, ...]:
    return tuple(int(length) for length in node.output_type["output"])


def _digests(graph: nir.NIRGraph) -> dict[str, str]:
    """A hash of each node's parameters, and one of the edges."""

    def parameters(node: nir.NIRNode) -> list:
        names = {field.name for field in dataclasses.fields(node)} - {"input_type", "output_type", "metadata"}
        return [type(node).__name__, *(getattr(node, name) for name in sorted(names))]

    nodes = {
        name: digest(*(value for leaf in leaves(node) for value in parameters(leaf)))
        for name, node in graph.nodes.items()
    }
    return nodes | {"the edges": digest(*(end for edge in graph.edges for end in edge))}
