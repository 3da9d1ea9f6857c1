"""A graph from `support.graphs` as an ordinary dense torch network, and its counts by definition."""

from collections import Counter
from copy import deepcopy
from graphlib import TopologicalSorter

import nir
import numpy as np
import torch
from torch import nn


class Spiking(nn.Module):
    """u = u / 2 + x over [steps * samples, ...], or over one step of input that stands for all."""

    def __init__(self, node):
        super().__init__()
        self.threshold = 2 * float(node.v_threshold.flat[0])

    def forward(self, currents, steps, samples):
        currents = currents.split(samples)
        voltage, spikes = None, []
        for step in range(steps):
            current = currents[step % len(currents)]
            voltage = current if voltage is None else torch.add(current, voltage, alpha=0.5)
            spikes.append(torch.gt(voltage, self.threshold, out=torch.empty_like(voltage)))
            voltage = torch.addcmul(voltage, voltage, spikes[-1], value=-1)
        return torch.cat(spikes)


def as_module(node):
    if isinstance(node, nir.LIF):
        return Spiking(node)
    if isinstance(node, (nir.SumPool2d, nir.AvgPool2d)):
        window = (tuple(v.tolist()) for v in (node.kernel_size, node.stride, node.padding))
        return nn.AvgPool2d(*window, divisor_override=1 if isinstance(node, nir.SumPool2d) else None)
    if isinstance(node, nir.Conv2d):
        outputs, inputs, *kernel = node.weight.shape
        window = (tuple(v.tolist()) for v in (node.stride, node.padding, node.dilation))
        module = nn.Conv2d(inputs * node.groups, outputs, kernel, *window, node.groups)
    elif isinstance(node, nir.Affine):
        module = nn.Linear(*node.weight.shape[::-1])
    else:
        return nn.Flatten() if isinstance(node, nir.Flatten) else nn.Identity()
    module.load_state_dict({"weight": torch.tensor(node.weight), "bias": torch.tensor(node.bias)})
    return module.requires_grad_(False)


def live_sources(graph):
    """Each node's sources, in an order that can be run, without the nodes that send only zeros."""
    dead = {
        k for k, n in graph.nodes.items() if hasattr(n, "weight") and not (n.weight.any() or n.bias.any())
    }
    sources = {name: [a for a, b in graph.edges if b == name] for name in graph.nodes}
    order = TopologicalSorter(sources).static_order()
    return {name: [source for source in sources[name] if source not in dead] for name in order}, dead


class DenseNetwork(nn.Module):
    """Takes [samples, steps, ...], or [samples, ...] if `steps` is set. Time is folded into the batch."""

    def __init__(self, graph, steps=None):
        super().__init__()
        self.graph, self.steps = graph, steps
        self.sources, self.dead = live_sources(graph)
        self.layers = nn.ModuleDict({name: as_module(node) for name, node in graph.nodes.items()})
        self.input_shapes = {name: node.input_type["input"] for name, node in graph.nodes.items()}

    def forward(self, inputs, visit=None):
        """`visit(name, given, steps, samples)` is called before each node runs."""
        samples, steps = len(inputs), self.steps or inputs.shape[1]
        first = inputs if self.steps else inputs.transpose(0, 1).flatten(0, 1)
        self.sent = {
            "input": first.contiguous(memory_format=torch.channels_last) if first.ndim == 4 else first
        }
        for name, sources in self.sources.items():
            if name == "input" or name in self.dead:
                continue
            parts = [self.sent[source] for source in sources]
            given = (
                sum(parts[1:], parts[0]) if parts else torch.zeros(steps * samples, *self.input_shapes[name])
            )
            if visit:
                visit(name, given, steps, samples)
            layer = self.layers[name]
            self.sent[name] = layer(given, steps, samples) if isinstance(layer, Spiking) else layer(given)
        return self.by_sample("output", samples)

    def by_sample(self, name, samples):
        return self.sent[name].unflatten(0, (-1, samples)).transpose(0, 1)


def run_densely(graph, inputs):
    """Outputs, spikes and counts for inputs [samples, steps, ...], straight from docs/counting.md."""
    network, counts = DenseNetwork(graph), Counter()
    analog = {"input"} if inputs.dtype.kind == "f" else set()

    def count(name, given, steps, samples):
        node, layer, sources = graph.nodes[name], network.layers[name], network.sources[name]
        hears_analog = bool(analog & set(sources))
        if isinstance(node, nir.LIF):
            counts[name, "neuron_updates"] = given.numel()
            counts[name, "synaptic_ops"] = sum(int(network.sent[s].sum()) for s in sources if s not in analog)
        elif hasattr(node, "weight"):
            ones = deepcopy(layer).double()
            ones.weight.data, ones.bias = (layer.weight != 0).double(), None
            amounts = given != 0 if hears_analog else given.abs()
            counts[name, "macs" if hears_analog else "synaptic_ops"] = int(ones(amounts.double()).sum())
            analog.add(name)
        elif hears_analog or isinstance(node, nir.AvgPool2d):
            analog.add(name)

    outputs = network(torch.tensor(inputs, dtype=torch.float32), count).numpy()
    neurons = [name for name, node in graph.nodes.items() if isinstance(node, nir.LIF)]
    spikes = {name: network.by_sample(name, len(inputs)).numpy() > 0 for name in neurons}
    counts.update({(name, "spikes"): int(fired.sum()) for name, fired in spikes.items()})
    return outputs, spikes, counts


def set_firing_rate(graph, inputs, rate, steps=None):
    """Move each layer's threshold, first to last, until it fires at `rate` on these inputs."""
    network = DenseNetwork(graph, steps)

    def bisect(name, given, steps, samples):
        if isinstance(layer := network.layers[name], Spiking):
            low, high = -64.0, 64.0
            for _ in range(14):
                layer.threshold = (low + high) / 2
                too_many = layer(given, steps, samples).mean() > rate
                low, high = (layer.threshold, high) if too_many else (low, layer.threshold)
            graph.nodes[name].v_threshold = np.full_like(graph.nodes[name].v_threshold, layer.threshold / 2)

    network(torch.tensor(inputs, dtype=torch.float32), bisect)
