"""Writing, opening and running NIR files."""

import dataclasses
import logging
import math
from functools import partial
from io import BytesIO
from pathlib import Path

import nir

import hw_sim
from export.backends.backend import Backend, Consumer, Obstacle
from export.backends.nir.causes import is_late_in_norse, known_causes, leaves
from export.backends.nir.nodes import missing_in_nir
from export.backends.nir.peers import PEERS, SUBTRACTING_SNNTORCH, peer_runner
from export.backends.nir.resets import lost_reset
from export.backends.nir.writer import nir_graph, portable
from export.model import Graph
from export.model.metadata import DT, KEY, Header, digest, parse_header
from export.model.trace import Batch, Runner, Trace
from hw_sim.errors import InputError, unknown
from hw_sim.graph.extensions import with_subtracting_reset
from hw_sim.graph.network import build_network

RESETS = "zero", "subtract"
IN_MEMORY = Path("(a graph in memory)")


class NirFile(Backend):
    """A NIR file or graph from any framework. One without our header is stepped by `dt`.

    With the `reset` "subtract", its neurons reset as snnTorch's do by default, which a file cannot say.
    """

    suffix = ".nir"
    variants = ("plain",)

    def __init__(
        self, source: Path | nir.NIRGraph, dt: float | None = None, reset: str | None = None
    ) -> None:
        if reset not in (None, *RESETS):
            raise unknown("reset", str(reset), RESETS)
        self.path = source if isinstance(source, Path) else IN_MEMORY
        self.graph = hw_sim.read_graph(source) if isinstance(source, Path) else source
        self.subtracts = reset == "subtract"
        self.graph = with_subtracting_reset(self.graph) if self.subtracts else self.graph
        self.network = build_network(self.graph)
        metadata = (
            self.graph.metadata if isinstance(self.graph.metadata, dict) else {}
        )  # nir's default is not
        self.header = parse_header(metadata.get(KEY), self.path)
        if self.header and self.subtracts:
            raise InputError(f"nmcil wrote {self.path}, and its neurons reset to zero. Leave --reset out.")
        self.dt = self.header.dt if self.header else dt
        self.input_shape, self.outputs = self.network.input.shape, math.prod(self.network.output.shape)
        self.neurons = sum(node.neurons for node in self.network.nodes)
        if self.header and (self.input_shape, self.outputs) != self.header.ends:
            raise InputError(
                f"The graph in {self.path} does not fit its nmcil metadata. Export the file again."
            )
        # Without dt it cannot be run, and so there are no results to doubt.
        doubt = lost_reset(self.network) if dt and not (reset or self.header) else None
        self.warnings = [doubt] if doubt else []
        if doubt:
            logging.getLogger("nmcil").warning(doubt)

    @classmethod
    def wrote(cls, path: Path) -> bool:
        return path.suffix.lower() in (".nir", ".h5", ".hdf5") and not path.is_dir()

    @classmethod
    def obstacles(cls, graph: Graph, header: Header) -> list[Obstacle]:
        nodes = portable(graph, header.steps).nodes
        return [Obstacle(name, reason) for name, node in nodes.items() if (reason := missing_in_nir(node))]

    @classmethod
    def write(cls, graph: Graph, header: Header, path: Path) -> None:
        written = nir_graph(portable(graph, header.steps), header.plain)
        written.metadata = {KEY: header.sealed(_digests(written)).model_dump_json()}
        path.write_bytes(_serialised(written).getbuffer())  # HDF5 itself crashes on a full disk

    def trace(self, batch: Batch, record: bool = False) -> Trace:
        simulation = hw_sim.simulate(self.graph, batch.values, dt=self.dt, steps=batch.steps, record=record)
        return Trace(simulation.outputs, simulation.spikes)

    def digests(self) -> dict[str, str]:
        return _digests(self.graph)

    def consumers(self, has_run: bool) -> list[Consumer]:
        dt, missing = self.dt or DT, {}
        if self.header and self.header.plain:
            if is_late_in_norse(self.graph):
                missing["Norse"] = "it needs the ordering links that a plain export leaves out"
            if any(isinstance(node, nir.IF) for node in self.graph.nodes.values()):
                missing |= dict.fromkeys(["snnTorch", "Norse"], "it misreads the IF nodes of a plain export")

        peers = PEERS
        if self.subtracts:
            peers = PEERS | {"snnTorch": SUBTRACTING_SNNTORCH}
            missing |= dict.fromkeys(
                ["Norse", "SpikingJelly"], "a NIR file cannot ask for a subtracting reset"
            )

        def load(name: str) -> Runner:
            return peer_runner(
                peers[name], _serialised(self.graph) if self.path is IN_MEMORY else self.path, dt
            )

        consumers = [
            Consumer(
                name,
                partial(load, name),
                peer.package,
                missing.get(name),
                partial(known_causes, name, self.graph, dt),
            )
            for name, peer in PEERS.items()
        ]
        return consumers + [Consumer("hw_sim", lambda: self.reference()[1], "nmcil")] * has_run

    def reference(self) -> tuple[str, Runner]:
        reset = " with a subtracting reset" if self.subtracts else ""
        return f"NIR's equations{reset}, as hw_sim steps them", partial(self.trace, record=True)


def _serialised(graph: nir.NIRGraph) -> BytesIO:
    nir.write(content := BytesIO(), graph)
    return content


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
