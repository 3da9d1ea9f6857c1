"""The loops that NIR can say with a cycle of edges. Importers read that as one step, and none reads a Delay."""

from dataclasses import dataclass, replace

import numpy as np

from export.model import INPUT, Conv, Delay, Dense, Graph, Node, Sum, Synapses
from export.passes.rewriting import across_channels


@dataclass(frozen=True)
class Cycle:
    """What one layer of neurons sent a step ago, on its way back to the same layer or an earlier one."""

    source: str
    synapses: Synapses
    target: str


def find_cycles(graph: Graph) -> dict[str, Cycle]:
    """By the last node on each way back: a delay of one step, with or without synapses before or after it.

    None are given if another delay would be left, since a cycle through a Delay takes no step of its own.
    """
    cycles: dict[str, Cycle] = {}
    for target in graph.neurons if graph.loops else ():
        (total,) = graph.sources[target]
        if graph.nodes[total] == Sum() and graph.targets[total] == [target]:
            ends = (end for end in graph.sources[total] if graph.targets[end] == [total])
            cycles |= {end: cycle for end in ends if (cycle := _way_back(graph, end, target))}
    left = (
        name for name in graph.of(Delay) if name not in cycles and set(graph.targets[name]) - cycles.keys()
    )
    return {} if any(left) else cycles


def without_biases_in_cycles(graph: Graph) -> Graph:
    """Importers leave a cycle's bias out of the first step. So other synapses of the same sum take it over."""
    cycles, synapses = find_cycles(graph), graph.synapses
    for end in cycles.keys() & synapses.keys():
        (total,), bias = graph.targets[end], synapses[end].bias
        others = [each for each in graph.sources[total] if each in synapses and each not in cycles]
        if bias is not None and (other := next((o for o in others if graph.targets[o] == [total]), None)):
            own = synapses[other].bias
            synapses[other] = replace(synapses[other], bias=bias if own is None else own + bias)
            synapses[end] = replace(synapses[end], bias=None)
    return graph.replaced(synapses)


def _way_back(graph: Graph, end: str, target: str) -> Cycle | None:
    way: list[Node] = []
    while isinstance(graph.nodes[end], Delay | Synapses) and len(way) < 2:
        way.insert(0, graph.nodes[end])
        (end,) = graph.sources[end]
    match way:
        case [Delay(steps=1)]:
            synapses = across_channels(np.eye(graph.shapes[end][0]), graph.shapes[end])
        case [Delay(steps=1), Conv() | Dense() as synapses]:
            pass
        case [Conv(bias=None) | Dense(bias=None) as synapses, Delay(steps=1)]:
            pass
        case _:
            return None
    return Cycle(end, synapses, target) if end in graph.neurons and _is_behind(graph, end, target) else None


def _is_behind(graph: Graph, name: str, gate: str) -> bool:
    """Whether each way from the input to a node leads through `gate`. If not, readers may delay another edge."""
    reached = [INPUT]
    for each in reached:
        reached += {target for target in graph.targets[each] if target != gate and target not in reached}
    return name not in reached
