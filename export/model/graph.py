"""Nodes joined into a network. Every loop goes through a delay."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeVar

from export.model.checks import check_node
from export.model.nodes import Delay, Input, Neuron, Node, Norm, Output, Pool, Shape, Sum, Synapses
from hw_sim.errors import InputError

INPUT, OUTPUT = "input", "output"
Kind = TypeVar("Kind")


class Graph:
    """Named nodes in the order in which they run, from INPUT to OUTPUT. All of them run in every step.

    Only a `Delay` may have a source that comes after it. It is added first, with the name that the source will have.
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
            if isinstance(node, Delay) and sources[0] not in self.nodes:
                shape = node.shape
            else:
                shape = node.output_shape(*(self.shapes[source] for source in sources))
            for delay in self.targets.get(name, []):
                self.of(Delay)[delay].output_shape(shape)
        except ValueError as error:
            raise InputError(f"The node '{name}' cannot be added: {error}.") from None
        self.nodes[name], self.sources[name], self.shapes[name] = node, sources, shape
        self.targets.setdefault(name, [])
        for source in sources:
            self.targets.setdefault(source, []).append(name)
        return name

    def close_loop(self, delay: str, source: str) -> None:
        """Gives a delay another source, for a builder that does not know the source's name beforehand."""
        (old,), self.sources[delay] = self.sources[delay], (source,)
        self.targets[old].remove(delay)
        self.targets[source].append(delay)

    def finish(self, source: str) -> "Graph":
        """Makes `source` the output. Gives the graph without the nodes that do not lead there."""
        needed, waiting = set(), [source]
        while waiting:
            if (name := waiting.pop()) not in self.nodes:
                raise InputError(f"A loop is left open: there is no node '{name}' for its delay.")
            if name not in needed:
                needed.add(name)
                waiting += self.sources[name]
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
        names = {name: prefix + name for name in other.nodes} | {INPUT: source}
        for name, node, sources in other.inner():
            self.add(names[name], node, *(names[each] for each in sources))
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

    @property
    def loops(self) -> list[str]:
        """The delays whose source comes after them."""
        order = {name: index for index, name in enumerate(self.nodes)}
        return [name for name in self.of(Delay) if order[self.sources[name][0]] > order[name]]

    def normalised(self, source: str) -> tuple[str, ...]:
        """The synapses that a batch norm after `source` is folded into."""
        return self.sources[source] if isinstance(self.nodes[source], Sum) else (source,)

    def binary_senders(self) -> set[str]:
        """The nodes that send only zeros and ones."""
        binary = {name for name, node in self.neurons.items() if node.spiking and node.max_spikes == 1}
        for name, node, sources in self.inner():
            selects = isinstance(node, Delay) or (isinstance(node, Pool) and node.kind == "max")
            if selects and sources[0] in binary:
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
        if not sources or (len(sources) > 1 and not isinstance(node, Sum)):
            raise ValueError("it needs one source, and only a sum takes more")
        missing = [source for source in sources if source not in self.nodes]
        if missing and (not isinstance(node, Delay) or name in missing):
            raise ValueError(f"there is no node '{missing[0]}' before it")
        if isinstance(node, Norm):
            for each in self.normalised(sources[0]):
                if each not in self.synapses or self.synapses[each].bias is not None:
                    raise ValueError("batch norm must follow synapses that have no bias")
                if self.targets[sources[0]] or len(self.targets[each]) > 1:
                    raise ValueError(f"batch norm must be the only node that '{each}' feeds")
        for source in sources:
            fed = self.targets.get(source, [])
            fed = fed + [after for each in fed if self.nodes[each] == Sum() for after in self.targets[each]]
            if any(isinstance(self.nodes[each], Norm) for each in fed):
                raise ValueError(f"batch norm must be the only node that '{source}' feeds")
