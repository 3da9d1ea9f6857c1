"""A graph as NIR nodes and edges. docs/formats.md gives the reason for each part of this form."""

import nir
import numpy as np

import hw_sim
from export.backends.nir.links import zeros_between
from export.backends.nir.nodes import flatten, nir_node
from export.model import INPUT, Dense, Graph, Shape, Sum
from export.model.metadata import DT
from export.model.trace import Batch, Trace
from export.passes.kernels import dense_as_conv, square_kernels
from export.passes.pooling import fold_output_pools, pools_as_synapses
from export.passes.rewriting import across_channels
from export.passes.spreading import lower_max_pools, spread_spikes


def portable(graph: Graph, steps: int | None) -> Graph:
    """The same network from the nodes that all importers share, as far as that can be done exactly."""
    graph = lower_max_pools(pools_as_synapses(fold_output_pools(graph)), one_step=steps == 1)
    return _with_kernels(spread_spikes(graph) if steps == 1 else graph)


def simulated(graph: Graph) -> nir.NIRGraph:
    """For hw_sim, which has nodes of its own for what NIR cannot say. Step it by DT."""
    return nir_graph(_with_kernels(fold_output_pools(graph)), plain=True)


def simulate(graph: Graph, batch: Batch, record: bool = False) -> Trace:
    """Runs a lowered graph in hw_sim. With `record`, the trace has the spikes of each spiking node."""
    inputs = batch.values.reshape(*batch.values.shape[: 1 if batch.steps else 2], *graph.shapes[INPUT])
    run = hw_sim.simulate(simulated(graph), inputs, dt=DT, steps=batch.steps, record=record)
    spikes = {name.partition("_")[2]: sent for name, sent in run.spikes.items()}
    return Trace(run.outputs.reshape(*run.outputs.shape[:2], -1), spikes)


def nir_graph(graph: Graph, plain: bool) -> nir.NIRGraph:
    """Without `plain`, all-zero links make it valid to run the nodes depth first, as Norse does."""
    writer = _Writer(graph.shapes[INPUT], plain)
    senders = {INPUT: [INPUT]}  # NIR has no node for a sum: it adds whatever edges meet
    for name in _schedule(graph):
        node, sources = (
            graph.nodes[name],
            [each for source in graph.sources[name] for each in senders[source]],
        )
        sources = writer.distinct(name, sources)
        if isinstance(node, Dense):
            sources = writer.flat(graph.sources[name][0], sources)
        if not isinstance(node, Sum):
            shape = writer.shapes[sources[0]]
            sources = [writer.add(name, nir_node(node, shape, plain), graph.shapes[name], sources)]
        senders[name] = sources
    return writer.finish(senders[graph.last])


def _with_kernels(graph: Graph) -> Graph:
    """A link cannot lead from a vector back to a map, so a graph with maps has only maps."""
    has_maps = any(len(graph.shapes[name]) == 3 for name, _, _ in graph.inner())
    return square_kernels(dense_as_conv(graph) if has_maps else graph)


def _schedule(graph: Graph) -> list[str]:
    """Each node after its sources, and of those the one nearest to the input first."""
    depths, order, waiting = {INPUT: 0}, {INPUT: None}, [graph.last]
    for name, _, sources in graph.inner():
        depths[name] = 1 + max(depths[source] for source in sources)
    while waiting:
        if missing := [source for source in graph.sources[waiting[-1]] if source not in order]:
            waiting.append(min(missing, key=depths.__getitem__))
        else:
            order[waiting.pop()] = None
    return list(order)[1:]


class _Writer:
    """Adds nodes in execution order. Listing each edge when its target is added gives Norse that order."""

    def __init__(self, input_shape: Shape, plain: bool) -> None:
        self.plain, self.shapes = plain, {INPUT: input_shape}
        self.nodes: dict[str, nir.NIRNode] = {INPUT: nir.Input(np.array(input_shape))}
        self.edges: list[tuple[str, str]] = []

    def add(self, name: str, node: nir.NIRNode, shape: Shape, sources: list[str]) -> str:
        if (latest := next(reversed(self.nodes))) not in sources and not self.plain:
            self.nodes[f"{latest}_link"] = zeros_between(self.shapes[latest], self.shapes[sources[0]])
            self.edges += [(latest, f"{latest}_link"), (f"{latest}_link", name)]
        self.nodes[name], self.shapes[name] = node, shape
        self.edges += [(source, name) for source in sources]
        return name

    def distinct(self, name: str, sources: list[str]) -> list[str]:
        """Two nodes have one edge at most, so a source that counts twice goes through a copy."""
        for index, source in enumerate(sources):
            if source in sources[:index]:
                shape = self.shapes[source]
                copy = nir_node(across_channels(np.eye(shape[0]), shape), shape, self.plain)
                sources[index] = self.add(f"{name}_copy{index}", copy, shape, [source])
        return sources

    def flat(self, name: str, sources: list[str]) -> list[str]:
        shape = self.shapes[sources[0]]
        if len(shape) > 1 and f"{name}_flat" not in self.nodes:
            self.add(f"{name}_flat", flatten(shape), (int(np.prod(shape)),), sources)
        return [f"{name}_flat"] if len(shape) > 1 else sources

    def finish(self, sources: list[str]) -> nir.NIRGraph:
        # Importers sum the edges into a Flatten, but not those into an Output.
        shape = self.shapes[sources[0]]
        size = (int(np.prod(shape)),)
        self.add(
            "output", nir.Output(np.array(size)), size, [self.add("join", flatten(shape), size, sources)]
        )

        # nir.read sorts nodes by name, and importers load them far faster in execution order.
        names, number, digits = {}, -1, len(str(len(self.shapes)))
        for name in self.nodes:
            number += name in self.shapes  # a link has the number of the node before it
            names[name] = f"{number:0{digits}}_{name}"
        nodes = {names[name]: node for name, node in self.nodes.items()}
        edges = [(names[source], names[target]) for source, target in self.edges]
        return nir.NIRGraph(nodes, edges, metadata={}, type_check=False)
