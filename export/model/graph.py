"""Nodes joined into a network without loops."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeVar

from export.model.checks import check_node
from export.model.nodes import Input, Neuron, Node, Norm, Output, Pool, Shape, Sum, Synapses
from hw_sim.errors import InputError

INPUT, OUTPUT = "input", "output"
Kind = TypeVar("Kind")


class Graph:
    """Named nodes in the order in which they run, from INPUT to OUTPUT. All of them run in every step.

    A graph is built with `add`, and is never changed once it has its output: a pass builds a new one.
    """

    def __init__(self, input_shape: Shape) -> None:
        self.nodes: dict[str, Node] = {INPUT: Input(tuple(input_shape))}
        self.sources: dict[str, tuple[str, ...]] = {INPUT: ()}
        self.targets: dict[str, list[str]] = {INPUT: []}  # the nodes that each one feeds
        self.shapes: dict[str, Shape] = {INPUT: tuple(input_shape)}

    def add(self, name: str, node: Node, *sources: str) -> str:
        """Appends a node, and gives its name back to be the source of the next."""
        try:
            self._check(name, node, sources)
            self.shapes[name] = node.output_shape(*(self.shapes[source] for source in sources))
        except ValueError as error:
            raise InputError(f"The node '{name}' cannot be added: {error}.") from None
        self.nodes[name], self.sources[name], self.targets[name] = node, sources, []
        for source in sources:
            self.targets[source].append(name)
        return name

    def finish(self, source: str) -> "Graph":
        """Makes `source` the output. Gives the graph without the nodes that do not lead there."""
        needed = {source}
        for name in reversed(self.nodes):
            if name in needed:
                needed.update(self.sources[name])
        graph = Graph(self.shapes[INPUT])
        for name, node, sources in self.inner():
            if name in needed:
                graph.add(name, node, *sources)
        graph.add(OUTPUT, Output(), source)
        return graph

    def inner(self) -> Iterator[tuple[str, Node, tuple[str, ...]]]:
        """The name, node and sources of everything between the input and the output."""
        for name, node in self.nodes.items():
            if name not in (INPUT, OUTPUT):
                yield name, node, self.sources[name]

    def include(self, other: "Graph", prefix: str, source: str) -> str:
        """Appends another graph's nodes under a prefix, fed by `source`. Gives the name of its last one."""
        names = {INPUT: source}
        for name, node, sources in other.inner():
            names[name] = self.add(prefix + name, node, *(names[each] for each in sources))
        return names[other.last]

    def replaced(self, nodes: Mapping[str, Node]) -> "Graph":
        """The same graph with other nodes under some of its names."""
        graph = Graph(self.shapes[INPUT])
        for name, node, sources in self.inner():
            graph.add(name, nodes.get(name, node), *sources)
        return graph.finish(self.last)

    @property
    def last(self) -> str:
        """The node whose values are the output."""
        return self.sources[OUTPUT][0]

    @property
    def synapses(self) -> dict[str, Synapses]:
        return {name: node for name, node in self.nodes.items() if isinstance(node, Synapses)}

    @property
    def neurons(self) -> dict[str, Neuron]:
        return self.of(Neuron)

    @property
    def neuron_count(self) -> int:
        return sum(self.size(name) for name in self.neurons)

    def binary_senders(self) -> set[str]:
        """The nodes that send only zeros and ones."""
        binary = {name for name, node in self.neurons.items() if node.spiking and node.max_spikes == 1}
        for name, pool in self.of(Pool).items():
            if pool.kind == "max" and self.sources[name][0] in binary:
                binary.add(name)
        return binary

    def of(self, kind: type[Kind]) -> dict[str, Kind]:
        return {name: node for name, node in self.nodes.items() if isinstance(node, kind)}

    def size(self, name: str) -> int:
        return math.prod(self.shapes[name])

    def input_shape(self, name: str) -> Shape:
        return self.shapes[self.sources[name][0]]

    def _check(self, name: str, node: Node, sources: tuple[str, ...]) -> None:
        check_node(node)
        if name in self.nodes:
            raise ValueError("that name is taken")
        if missing := [source for source in sources if source not in self.nodes]:
            raise ValueError(f"there is no node '{missing[0]}' before it")
        if not sources or (len(sources) > 1 and not isinstance(node, Sum)):
            raise ValueError("it needs one source, and only a sum takes more")
        before = self.nodes[sources[0]]
        if isinstance(node, Norm) and not (isinstance(before, Synapses) and before.bias is None):
            raise ValueError("batch norm must follow synapses that have no bias")
        for source in sources:
            fed = [self.nodes[each] for each in self.targets[source]]
            if fed and any(isinstance(each, Norm) for each in [*fed, node]):
                raise ValueError(f"batch norm must be the only node that '{source}' feeds")
