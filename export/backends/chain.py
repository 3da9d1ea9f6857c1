"""A graph as a chip sees it: layers in a row, each of synapses without a bias, neurons, and perhaps a pool."""

from dataclasses import dataclass

import numpy as np

from export.backends.backend import Obstacle
from export.model import INPUT, Model, Neuron, Pool, Shape, Sum, Synapses
from export.passes.rounding import round_weights
from hw_sim.chip.fit import Fit

BITS = 8


@dataclass
class Link:
    """One layer. Only the last, a classifier, may lack its neurons."""

    name: str
    synapses: Synapses  # rounded to the chip's bits
    input_shape: Shape
    neuron_name: str = ""
    neuron: Neuron | None = None
    pool_name: str = ""
    pool: Pool | None = None

    @property
    def step(self) -> float:
        """What a weight of 1 stands for."""
        assert self.synapses.step
        return self.synapses.step

    @property
    def weights(self) -> np.ndarray:
        return (self.synapses.weight / self.step).astype(np.int8)


def read_chain(model: Model) -> tuple[list[Link], list[Obstacle]]:
    """The layers of a lowered graph, and what keeps it from being such a row. If anything does, they are partial."""
    links: list[Link] = []
    obstacles, graph = [], model.graph
    if model.input and model.input.kind != "events":
        obstacles.append(Obstacle(INPUT, "is analog, and the chip takes only events"))
    if (model.header.bits or 0) > BITS:
        obstacles += [Obstacle(name, f"has weights of more than {BITS} bits") for name in graph.synapses]
    if forks := [name for name, targets in graph.targets.items() if len(targets) > 1]:
        return [], [*obstacles, Obstacle(forks[0], "feeds several layers, and only a chain is written")]
    rounded = round_weights(graph, BITS).synapses  # weights that were trained in 8 bits lose nothing
    for name, node, sources in graph.inner():
        last = links[-1] if links else None
        if isinstance(node, Synapses) and (last is None or last.neuron):
            links.append(Link(name, rounded[name], graph.input_shape(name)))
            if node.bias is not None and node.bias.any():
                obstacles.append(Obstacle(name, "has a bias"))
        elif isinstance(node, Neuron) and node.spiking and last and not last.neuron:
            last.neuron_name, last.neuron = name, node
        elif isinstance(node, Pool) and last and last.neuron and not last.pool:
            last.pool_name, last.pool = name, node
        elif not (isinstance(node, Sum) and len(sources) == 1):
            return links, [*obstacles, Obstacle(name, "is out of the order synapses, spiking neurons, pool")]
    empty = [
        Obstacle(link.name, "has only zeros as weights") for link in links if not link.synapses.weight.any()
    ]
    return links, obstacles + empty


def misfits(fit: Fit) -> list[Obstacle]:
    """The limits that the simulator finds broken. It puts a number before each node's name."""
    return [
        Obstacle(
            limit.layer.partition("_")[2], f"does not fit ({limit.to_json()['message'].removesuffix('.')})"
        )
        for limit in fit.broken
    ]
