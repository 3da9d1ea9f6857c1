"""Another framework's NIR graph as one of ours. It computes what hw_sim computes, up to float32's rounding."""

import math
import re
from collections import Counter
from dataclasses import replace

import nir
import numpy as np

from export.model import INPUT, Conv, Delay, Dense, Graph, Neuron, Pool, Shape, Sum, Synapses
from export.model.checks import MAX_DELAY
from export.model.nodes import Constant, Pair
from export.passes.rewriting import across_channels
from export.passes.thresholds import scaled, share_thresholds
from hw_sim.engine.plan import RunPlan
from hw_sim.engine.rules import NeuronRule, Values
from hw_sim.errors import InputError
from hw_sim.graph.flat import FlatGraph
from hw_sim.graph.nodes import MATRICES, POOLS, Node

RESERVED = (INPUT, "output", "join")
MAX_WRITTEN_OUT = 2**26  # weights of a matrix that stands for another node


def import_nir(network: FlatGraph, dt: float | None) -> Graph:
    """Nodes keep their names. One that has no counterpart is refused by name."""
    importer = _Importer(RunPlan(network, dt, analog_input=False))
    for node in importer.plan.nodes[1:]:
        importer.add(node)
    importer.close_loops()
    return share_thresholds(importer.graph.finish(importer.names[network.output]))


class _Importer:
    def __init__(self, plan: RunPlan) -> None:
        self.plan, self.names = plan, {plan.network.input: INPUT}
        self.graph = Graph(_without_batch(plan.network.input.shape))
        self.uses = Counter(source for node in plan.nodes for source in (*node.sources, *node.late_sources))
        self.loops: dict[str, Node] = {}  # each delay that waits for its source, and the node that it feeds
        self.shared: set[str] = set()  # what several nodes take as their input

    def add(self, node: Node) -> None:
        if not (node.sources or node.late_sources):
            raise _refusal(node, "gets its input only through weights of zero")
        name, op = re.sub(r"\W", "_", node.name), node.op
        while name in RESERVED or name in self.graph.nodes:
            name += "_"
        is_delay = isinstance(op, nir.Delay)
        x = self.delayed(node, name) if is_delay else self.input(node, name, f"{name}_delay", 0)
        if isinstance(op, nir.Conv2d):
            x = self.graph.add(name, Conv(node.kernel().astype(np.float32), _bias(node), *_sliding(node)), x)
        elif isinstance(op, (*MATRICES, nir.Conv1d)):
            x = self.graph.add(name, _as_dense(node), x)
        elif isinstance(op, POOLS):
            window = node.windows[0].taps, node.windows[1].taps
            pool = Pool("sum" if isinstance(op, nir.SumPool2d) else "avg", window, *_sliding(node)[:2])
            x = self.graph.add(name, pool, x)
        elif isinstance(op, nir.Scale):
            x = self.scaled(node, name, x, node.values("scale"))
        elif node.neurons:
            neuron, gain = _neuron(node, self.plan.neurons[node].rule, self.graph.shapes[x])
            x = self.graph.add(name, neuron, self.scaled(node, f"{name}_gain", x, gain))
        self.names[node] = x
        if self.uses[node] > 1:
            self.shared.add(x)

    def input(self, node: Node, name: str, delay: str, steps: int) -> str:
        """The sum of a node's sources, `steps` steps ago. Those that close a loop are one step late at least."""
        sources = [self.names[source] for source in node.sources]
        if sources and steps:
            x = self.summed(node, name, sources)
            return self.graph.add(delay, Delay(self.graph.shapes[x], steps), x)
        if node.late_sources:
            shape = _without_batch(node.input_shape)
            shape = shape if len(shape) == 3 else (math.prod(shape),)
            sources.append(self.graph.add(delay, Delay(shape, steps or 1), ""))
            self.loops[delay] = node
        return self.summed(node, name, sources)

    def close_loops(self) -> None:
        for delay, node in self.loops.items():
            sources = [self.names[source] for source in node.late_sources]
            self.graph.close_loop(delay, self.summed(node, f"{delay}_in", sources, self.graph.shapes[delay]))

    def delayed(self, node: Node, name: str) -> str:
        """One delay for each length that occurs. Where there are several, each lets only its own values through."""
        steps = self.plan.delays[node].steps
        if steps.max() > MAX_DELAY:
            raise _refusal(node, f"delays by more than {MAX_DELAY} steps")
        if steps.any() and node.sources and node.late_sources:
            raise _refusal(node, "starts a loop, and delays only some of its values")
        if not np.ptp(steps):
            return self.input(node, name, name, int(steps[0]))
        lengths, parts = np.unique(steps).tolist(), []
        for length in lengths:
            part = f"{name}_by{length}"
            x = self.input(node, part, part, length)
            self.shared.add(x)
            parts.append(self.scaled(node, f"{part}_own", x, 1.0 * (steps == length), len(lengths)))
        return self.summed(node, name, parts)

    def summed(self, node: Node, name: str, sources: list[str], shape: Shape | None = None) -> str:
        shapes = {self.graph.shapes[source] for source in sources} | ({shape} if shape else set())
        if len(shapes) > 1:  # a flattened map meets a vector
            _check_written_out(node, self.graph.size(sources[0]) ** 2)
            flat = Dense(np.eye(self.graph.size(sources[0]), dtype=np.float32))
            sources = [
                self.graph.add(f"{name}_flat{index}", flat, source)
                if len(self.graph.shapes[source]) > 1
                else source
                for index, source in enumerate(sources)
            ]
        return self.graph.add(f"{name}_sum", Sum(), *sources) if len(sources) > 1 else sources[0]

    def scaled(self, node: Node, name: str, x: str, factors: np.ndarray, copies: int = 1) -> str:
        """Multiplies each value by its factor: in the synapses before it, unless they serve others too."""
        if (factors == 1).all():
            return x
        shape, before = self.graph.shapes[x], self.graph.nodes[x]
        by_channel = factors.reshape(shape[0], -1)
        if np.ptp(by_channel, axis=1).any():
            raise _refusal(node, "has parameters that differ within one channel")
        if isinstance(before, Synapses) and x not in self.shared:
            self.graph.nodes[x] = scaled(before, by_channel[:, 0])
            return x
        _check_written_out(node, copies * (shape[0] if len(shape) == 3 else self.graph.size(x)) ** 2)
        return self.graph.add(name, across_channels(np.diag(by_channel[:, 0]), shape), x)


def _neuron(node: Node, rule: NeuronRule, shape: Shape) -> tuple[Neuron, np.ndarray]:
    """Our neurons have no gain. It goes into the threshold or, as given back, into the input."""

    def constant(each: Values) -> Constant:
        return np.reshape(each, shape) if np.ptp(each) else float(np.max(each))

    neuron = Neuron(decay=constant(rule.decay), synaptic_decay=constant(rule.synaptic_decay))
    gain = np.full(node.size, rule.gain * rule.synaptic_gain, np.float32)
    if np.any(rule.rest != (node.values("v_reset") if hasattr(node.op, "v_reset") else 0)):
        raise _refusal(node, "rests at another voltage than it starts over from")
    if not node.spiking:
        return replace(neuron, kind="integrator"), gain
    if rule.subtract:  # without a leak, the delay makes no difference
        neuron = replace(neuron, reset="delayed" if np.min(rule.decay) < 1 else "subtract")
    if np.any(rule.threshold <= rule.rest):
        raise _refusal(node, "has a threshold at or under its resting voltage")
    threshold = np.nextafter(rule.threshold - rule.rest, np.float32(np.inf))  # NIR fires on >, and we on >=
    if (gain <= 0).any():
        return neuron, gain / threshold
    return replace(neuron, threshold=constant(threshold / gain)), np.ones_like(gain)


def _without_batch(shape: Shape) -> Shape:
    return shape[-3:] if math.prod(shape[:-3]) == 1 else shape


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


def _sliding(node: Node) -> tuple[Pair, Pair, Pair]:
    """The stride, the padding and the dilation."""
    if any(
        w.outputs != (w.inputs + 2 * w.padding - w.dilation * (w.taps - 1) - 1) // w.stride + 1
        for w in node.windows
    ):
        raise _refusal(node, "pads one side of its map more than the other")
    rows, columns = node.windows
    return (rows.stride, columns.stride), (rows.padding, columns.padding), (rows.dilation, columns.dilation)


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
