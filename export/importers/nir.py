"""Another framework's NIR graph as one of ours. It computes what hw_sim computes, up to float32's rounding."""

import re
from dataclasses import replace

import nir
import numpy as np

from export.model import INPUT, Conv, Dense, Graph, Neuron, Pool, Sum, Synapses
from export.passes.rewriting import across_channels
from hw_sim.engine.program import Program
from hw_sim.errors import InputError
from hw_sim.graph.extensions import subtracts
from hw_sim.graph.network import Network
from hw_sim.graph.nodes import MATRICES, POOLS, Node

RESERVED = (INPUT, "output", "join")
MAX_WRITTEN_OUT = 2**26  # weights of a matrix that stands for another node


def import_nir(network: Network, dt: float | None) -> Graph:
    """Nodes keep their names. One that has no counterpart is refused by name."""
    nodes = Program(network, dt, analog_input=False).nodes  # checks dt against every node
    shape = network.input.shape
    graph = Graph(shape[-3:] if np.prod(shape[:-3]) == 1 else shape)
    importer = _Importer(graph, nodes, np.float32(dt or 1))
    for node in nodes[1:]:
        importer.add(node)
    return graph.finish(importer.names[network.output])


class _Importer:
    def __init__(self, graph: Graph, nodes: list[Node], dt: np.float32) -> None:
        self.graph, self.nodes, self.dt, self.names = graph, nodes, dt, {nodes[0]: INPUT}

    def add(self, node: Node) -> None:
        if node.late_sources:
            raise _refusal(node, "is part of a loop, and only feed-forward graphs can be converted")
        if not node.sources:
            raise _refusal(node, "gets its input only through weights of zero")
        name, op = re.sub(r"\W", "_", node.name), node.op
        while name in RESERVED or name in self.graph.nodes:
            name += "_"
        x = self.summed(node, name, [self.names[source] for source in node.sources])
        if isinstance(op, nir.Conv2d):
            stride, padding, dilation = _sliding(node)
            x = self.graph.add(
                name, Conv(node.kernel().astype(np.float32), _bias(node), stride, padding, dilation), x
            )
        elif isinstance(op, (*MATRICES, nir.Conv1d)):
            x = self.graph.add(name, _as_dense(node), x)
        elif isinstance(op, POOLS):
            window = node.windows[0].taps, node.windows[1].taps
            x = self.graph.add(
                name, Pool("sum" if isinstance(op, nir.SumPool2d) else "avg", window, *_sliding(node)[:2]), x
            )
        elif isinstance(op, nir.Scale):
            x = self.scaled(node, name, x, node.values("scale"))
        elif node.neurons:
            neuron, gain = _neuron(node, self.dt)
            x = self.graph.add(name, neuron, self.scaled(node, f"{name}_gain", x, gain))
        elif isinstance(op, nir.Delay) and np.any(op.delay):
            raise _refusal(
                node, "delays its input, and in our graph a spike arrives in the step that it is sent"
            )
        self.names[node] = x

    def summed(self, node: Node, name: str, sources: list[str]) -> str:
        if len({self.graph.shapes[source] for source in sources}) > 1:  # a flattened map meets a vector
            _check_written_out(node, self.graph.size(sources[0]) ** 2)
            flat = Dense(np.eye(self.graph.size(sources[0]), dtype=np.float32))
            sources = [
                self.graph.add(f"{name}_flat{index}", flat, source)
                if len(self.graph.shapes[source]) > 1
                else source
                for index, source in enumerate(sources)
            ]
        return self.graph.add(f"{name}_sum", Sum(), *sources) if len(sources) > 1 else sources[0]

    def scaled(self, node: Node, name: str, x: str, factors: np.ndarray) -> str:
        """Multiplies each value by its factor: in the synapses before it, unless they serve others too."""
        if (factors == 1).all():
            return x
        shape, before = self.graph.shapes[x], self.graph.nodes[x]
        by_channel = factors.reshape(shape[0], -1)
        if np.ptp(by_channel, axis=1).any():
            raise _refusal(node, "has parameters that differ within one channel")
        factors = by_channel[:, 0]
        targets = sum(
            self.names.get(source) == x
            for each in self.nodes
            for source in each.sources
            if each not in self.names
        )
        if not isinstance(before, Synapses) or targets > 1 or self.graph.targets[x]:
            _check_written_out(node, (shape[0] if len(shape) == 3 else self.graph.size(x)) ** 2)
            return self.graph.add(name, across_channels(np.diag(factors), shape), x)
        weight = before.weight * factors.reshape(-1, *[1] * (before.weight.ndim - 1))
        self.graph.nodes[x] = replace(
            before, weight=weight, bias=None if before.bias is None else before.bias * factors
        )
        return x


def _neuron(node: Node, dt: np.float32) -> tuple[Neuron, np.ndarray]:
    """Forward Euler gives v = decay * v + gain * x. The gain goes into the threshold or, as given back, the input."""
    op, values = node.op, node.values

    def shared(name: str, each: np.ndarray) -> float:
        if np.ptp(each):
            raise _refusal(node, f"has a {name} of its own for each neuron, and a layer of ours has one")
        return float(each[0])

    if isinstance(op, nir.Threshold):
        neuron, gain, threshold = Neuron(decay=0), np.ones(node.size, np.float32), values("threshold")
    else:
        neuron, gain, rest = Neuron(decay=1), dt * values("r"), np.zeros(1, np.float32)
        if hasattr(op, "v_leak"):
            rate, rest = dt / values("tau_mem" if hasattr(op, "tau_mem") else "tau"), values("v_leak")
            neuron, gain = Neuron(decay=shared("time constant", 1 - rate)), rate * values("r")
        if hasattr(op, "tau_syn"):
            rate = dt / values("tau_syn")
            neuron = replace(neuron, synaptic_decay=shared("synaptic time constant", 1 - rate))
            gain = gain * rate * values("w_in")
        if (rest != (values("v_reset") if node.spiking else 0)).any():
            raise _refusal(node, "rests at another voltage than it starts over from")
        if not node.spiking:
            return replace(neuron, kind="integrator"), gain
        threshold = values("v_threshold") - rest
        if subtracts(op):  # without a leak, the delay makes no difference
            neuron = replace(neuron, reset="delayed" if neuron.decay < 1 else "subtract")
    if (threshold <= 0).any():
        raise _refusal(node, "has a threshold at or under its resting voltage")
    threshold = np.nextafter(threshold, np.float32(np.inf))  # NIR fires on >, and we on >=
    if np.ptp(threshold) or np.ptp(gain) or gain[0] <= 0:
        return neuron, gain / threshold
    return replace(neuron, threshold=float(threshold[0] / gain[0])), np.ones_like(gain)


def _as_dense(node: Node) -> Dense:
    kernel, bias = node.kernel().astype(np.float32), _bias(node)
    if isinstance(node.op, MATRICES):
        return Dense(kernel.reshape(len(kernel), -1), bias)
    window = node.windows[1]
    _check_written_out(node, node.size * kernel.shape[1] * window.inputs)
    matrix = np.zeros((len(kernel), window.outputs, kernel.shape[1], window.inputs), np.float32)
    for source, target, tap in window.links():
        matrix[:, target, :, source] = kernel[:, :, 0, tap]
    return Dense(matrix.reshape(node.size, -1), None if bias is None else bias.repeat(window.outputs))


def _sliding(node: Node) -> list[tuple[int, int]]:
    """The stride, the padding and the dilation."""
    if any(
        w.outputs != (w.inputs + 2 * w.padding - w.dilation * (w.taps - 1) - 1) // w.stride + 1
        for w in node.windows
    ):
        raise _refusal(node, "pads one side of its map more than the other")
    rows, columns = node.windows
    return [(getattr(rows, name), getattr(columns, name)) for name in ("stride", "padding", "dilation")]


def _bias(node: Node) -> np.ndarray | None:
    bias = getattr(node.op, "bias", None)
    return None if bias is None or not np.any(bias) else np.ravel(bias).astype(np.float32)


def _check_written_out(node: Node, weights: int) -> None:
    if weights > MAX_WRITTEN_OUT:
        raise _refusal(node, "is too large to be written out as a matrix")


def _refusal(node: Node, reason: str) -> InputError:
    return InputError(
        f"Node '{node.name}' ({node.type}) {reason}. Unconverted, the graph runs in `nmcil verify`, and in "
        "`nmcil profile` for any target but a microcontroller."
    )
