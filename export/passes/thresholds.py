"""A neuron fires the same if its threshold and all its synapses are scaled alike."""

from dataclasses import replace

import numpy as np

from export.model import Delay, Graph, Node, Sum, Synapses
from export.model.rounding import weight_step
from export.passes.rewriting import across_channels, rewrite

LARGEST_FACTOR = 16


def share_thresholds(graph: Graph) -> Graph:
    """One threshold for a whole layer, which is all that some frameworks and chips have, wherever that can be."""
    factors, nodes = {}, dict(graph.nodes)
    for name, neuron in graph.neurons.items():
        if neuron.spiking and neuron.floor is None and "threshold" in neuron.arrays:
            by_channel = neuron.arrays["threshold"].reshape(graph.shapes[name][0], -1)
            if not np.ptp(by_channel, axis=1).any():
                nodes[name], factors[name] = replace(neuron, threshold=1.0), 1 / by_channel[:, 0]
                if own := _own_synapses(graph, name):
                    factor = factors.pop(name)
                    nodes |= {each: scaled(synapses, factor) for each, synapses in own.items()}

    def divide(new: Graph, name: str, node: Node, sources: list[str]) -> str | None:
        if name not in factors:
            return None
        gain = across_channels(np.diag(factors[name]), graph.shapes[name])
        return new.add(name, node, new.add(f"{name}_gain", gain, *sources))

    return rewrite(graph.replaced(nodes), divide)


def fill_weight_ranges(graph: Graph) -> Graph:
    """Scales each channel up until its largest weight ends the layer's range, so that rounding costs it least."""
    nodes: dict[str, Node] = {}
    for name, neuron in graph.neurons.items():
        if neuron.spiking and neuron.floor is None and (synapses := _own_synapses(graph, name)):
            weights = [each.weight for each in synapses.values()]
            filled = [
                np.abs(each).reshape(len(each), -1).max(1) / weight_step(each, 8) / 127 for each in weights
            ]
            factors = 0.999 / np.max(filled, 0).clip(min=1 / LARGEST_FACTOR)
            nodes |= {each: scaled(graph.synapses[each], factors) for each in synapses}
            by_neuron = np.broadcast_to(factors, graph.shapes[name][::-1]).T
            nodes[name] = replace(neuron, threshold=(neuron.threshold * by_neuron).astype(np.float32))
    return graph.replaced(nodes)


def scaled(synapses: Synapses, factors: np.ndarray) -> Synapses:
    """With each output channel multiplied by its factor."""
    weight = synapses.weight * factors.reshape(-1, *[1] * (synapses.weight.ndim - 1))
    bias = None if synapses.bias is None else synapses.bias * factors
    return replace(synapses, weight=weight, bias=bias)


def _own_synapses(graph: Graph, name: str) -> dict[str, Synapses]:
    """The synapses whose sum is a node's input, if it has no other input and they are unrounded and its alone."""
    waiting = list(graph.sources[name])
    for each in waiting:
        if len(graph.targets[each]) > 1 or not isinstance(graph.nodes[each], Synapses | Sum | Delay):
            return {}
        if not isinstance(graph.nodes[each], Synapses):
            waiting += graph.sources[each]
    own = {each: synapses for each, synapses in graph.synapses.items() if each in waiting}
    return {} if any(synapses.step for synapses in own.values()) else own
