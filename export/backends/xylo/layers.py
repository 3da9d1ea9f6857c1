"""A graph as Xylo sees it: layers of neurons, each with a matrix from each of its sources.

The chip has no delays of its own. Inputs arrive at once, and every spike a step after it was sent. So a layer runs
as many steps behind the graph as there are layers before it, and a layer's loop to itself takes one step.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from export.backends.backend import Obstacle
from export.model import INPUT, OUTPUT, Conv, Delay, Dense, Graph, Neuron, Pool, Sum
from export.text import counted


@dataclass(frozen=True)
class ChipLayer:
    name: str
    weights: dict[tuple[str, int], np.ndarray]  # [neurons, sources], by the source and its delay in the graph
    bias: np.ndarray

    def takes_from(self, source: str) -> bool:
        return any(each == source for each, _ in self.weights)


def with_readout(graph: Graph) -> Graph:
    """The chip's outputs are read by their voltage. So where a graph ends in spikes, outputs count them."""
    if graph.last not in graph.neurons:
        return graph
    longer = Graph(graph.shapes[INPUT])
    counting = Dense(np.eye(graph.size(OUTPUT), dtype=np.float32))
    return longer.finish(longer.add(f"{graph.last}_count", counting, longer.include(graph, "", INPUT)))


def foreign_nodes(graph: Graph) -> list[Obstacle]:
    """The nodes for which the chip has nothing."""
    obstacles = []
    for name, node, _ in graph.inner():
        if isinstance(node, Conv | Pool):
            obstacles.append(Obstacle(name, "is a convolution" if isinstance(node, Conv) else "is a pool"))
        elif isinstance(node, Neuron) and not node.spiking:
            obstacles.append(Obstacle(name, f"is a {node.kind} neuron, which sends no spikes"))
    if not graph.neurons:
        obstacles.append(Obstacle(graph.last, "has no neurons before it"))
    return obstacles + [Obstacle(name, "closes a loop without neurons") for name in _bare_loops(graph)]


def read_layers(graph: Graph) -> list[ChipLayer]:
    """The hidden layers, and then the outputs. The chip's inputs reach the first, and its outputs read the last."""
    output, hidden = _layer(graph, OUTPUT), [_layer(graph, name) for name in graph.neurons]
    hidden.sort(key=lambda layer: output.takes_from(layer.name) - layer.takes_from(INPUT))
    return [*hidden, output]


def lags(layers: list[ChipLayer]) -> tuple[dict[str, int], list[Obstacle]]:
    """How many steps each layer runs behind the graph, and those whose sources would not arrive in step."""
    behind, obstacles = {INPUT: 0}, {}
    for _ in layers:  # until the longest way has been walked
        for layer in layers:
            for source, delay in (each for each in layer.weights if each[0] in behind):
                lag = behind[source] + (source != INPUT) - delay
                if (error := lag - behind.setdefault(layer.name, lag)) or lag < 0:
                    steps, side = counted(abs(error or lag), "step"), "late" if error > 0 else "early"
                    reason = (
                        f"would get '{source}' {steps} {side}, since each spike takes one step on the chip"
                    )
                    obstacles[layer.name] = Obstacle(layer.name, reason)
    if layers[-1].takes_from(INPUT):
        obstacles[OUTPUT] = Obstacle(OUTPUT, "takes the input, and the chip's outputs take only spikes")
    return behind, list(obstacles.values())


def _layer(graph: Graph, name: str) -> ChipLayer:
    weights: dict[tuple[str, int], np.ndarray] = defaultdict(lambda: np.zeros((), np.float32))
    bias = np.zeros(graph.size(name), np.float32)
    waiting = [(graph.sources[name][0], 0, np.eye(len(bias), dtype=np.float32))]
    for source, delay, matrix in waiting:
        node = graph.nodes[source]
        if isinstance(node, Dense):
            bias, matrix = bias if node.bias is None else bias + matrix @ node.bias, matrix @ node.weight
        if isinstance(node, Dense | Delay | Sum):
            waiting += [(each, delay + getattr(node, "steps", 0), matrix) for each in graph.sources[source]]
        else:
            weights[source, delay] = weights[source, delay] + matrix
    return ChipLayer(name, dict(weights), bias)


def _bare_loops(graph: Graph) -> list[str]:
    def is_bare(delay: str) -> bool:
        reached = list(graph.sources[delay])
        for name in reached:
            reached += set(graph.sources[name]) - set(reached) if name not in graph.neurons else ()
        return delay in reached

    return list(filter(is_bare, graph.loops))
