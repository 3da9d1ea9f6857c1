"""What each node did. docs/counting.md defines the counts."""

from collections import Counter
from dataclasses import dataclass

from hw_sim.graph.flat import FlatGraph
from hw_sim.graph.nodes import Node

COUNTS = ("spikes", "synaptic_ops", "macs", "neuron_updates")
Counts = Counter[tuple[Node, str]]


@dataclass(frozen=True)
class LayerCounts:
    """One node's size, and its counts summed over all samples and steps."""

    name: str
    type: str
    neurons: int
    weights: int  # those that are not zero
    spikes: int
    synaptic_ops: int
    macs: int
    neuron_updates: int
    firing_rate: float | None  # spikes a neuron and step; None for a node that cannot fire


def list_layers(network: FlatGraph, counts: Counts) -> list[LayerCounts]:
    return [
        LayerCounts(
            node.name,
            node.type,
            node.neurons,
            node.weights,
            **{name: counts[node, name] for name in COUNTS},
            firing_rate=counts[node, "spikes"] / counts[node, "neuron_updates"] if node.spiking else None,
        )
        for node in network.nodes
    ]
