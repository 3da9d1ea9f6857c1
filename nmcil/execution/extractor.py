"""A graph as a torch module. Inside it, values are [steps, batch, ..., channels]."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from export.model import INPUT, OUTPUT, Graph, Neuron, Node, Norm, Output, Pool, Sum, Synapses
from nmcil.execution.kernels.affine import Fork
from nmcil.execution.layer import Layer
from nmcil.execution.neuron import fire


class Extractor(nn.Module):
    """Maps preprocessed samples to its graph's output in each step, [steps, batch, features].

    A sample is static, [batch, *input_shape], or has one frame a step, [batch, steps, *input_shape].
    """

    use_kernels: ClassVar[bool] = True  # tests and benchmarks turn this off to get the plain torch reference
    watcher: Callable[[Tensor], None] | None = None  # is shown the output of every layer of neurons

    def __init__(self, graph: Graph, time_steps: int) -> None:
        super().__init__()
        self.time_steps, self.shapes = time_steps, graph.shapes
        norms = {graph.sources[name][0]: norm for name, norm in graph.of(Norm).items()}
        self.layers = nn.ModuleDict(
            {name: Layer(node, norms.get(name)) for name, node in graph.synapses.items()}
        )
        # A batch norm is part of its layer. The layers hold the weights, so their nodes are not kept.
        owners = {name: graph.sources[name][0] for name in graph.of(Norm)}
        self.sources = {
            name: tuple(owners.get(source, source) for source in sources)
            for name, sources in graph.sources.items()
            if name != INPUT and name not in owners
        }
        self.nodes: dict[str, Node] = {
            name: graph.nodes[name] for name in self.sources if not isinstance(graph.nodes[name], Synapses)
        }
        self._receivers = Counter(source for sources in self.sources.values() for source in sources)
        self._binary = graph.binary_senders()

    @property
    def feature_count(self) -> int:
        return self.shapes[OUTPUT][0]

    @property
    def last(self) -> str:
        """The node whose values are the features."""
        return self.sources[OUTPUT][0]

    @property
    def synapses(self) -> dict[str, Layer]:
        return {name: layer for name, layer in self.layers.items() if isinstance(layer, Layer)}

    @property
    def neurons(self) -> dict[str, Neuron]:
        return {name: node for name, node in self.nodes.items() if isinstance(node, Neuron)}

    def graph(self) -> Graph:
        """The graph with a copy of the weights as they stand."""
        graph, names, layers = Graph(self.shapes[INPUT]), {INPUT: INPUT}, self.synapses
        for name, sources in self.sources.items():
            node = layers[name].node() if name in layers else self.nodes[name]
            names[name] = graph.add(name, node, *(names[source] for source in sources))
            if name in layers and (norm := layers[name].norm):
                names[name] = graph.add(f"{name}.norm", norm.node(), name)
        return graph

    def forward(self, samples: Tensor) -> Tensor:
        return next(values for name, values in self.activity(samples) if name == OUTPUT)

    def activity(self, samples: Tensor) -> Iterator[tuple[str, Tensor]]:
        """The name and output of each layer of neurons, channels last, and then those of the OUTPUT."""
        static = samples.ndim == len(self.shapes[INPUT]) + 1
        x = samples[None] if static else samples.transpose(0, 1)
        steps, kernels = self.time_steps if static else len(x), self.use_kernels and x.is_cpu
        values: dict[str, Tensor | _Deferred] = {INPUT: x.movedim(2, -1)}
        waiting, layers = self._receivers.copy(), self.synapses
        for name, sources in self.sources.items():
            first, *others = (_take(values, waiting, source, kernels) for source in sources)
            node, result = self.nodes.get(name), first
            if node is None:
                result = _Deferred(layers[name], _computed(first), kernels and sources[0] in self._binary)
            elif isinstance(node, Sum):
                for other in others:
                    result = _add(result, _computed(other))
            elif isinstance(node, Pool):
                result = _pool(node, _computed(first))
            elif isinstance(node, Neuron):
                result = _respond(node, first, steps, kernels)
                if self.watcher:
                    self.watcher(result)
                yield name, result
            elif isinstance(node, Output):
                yield name, _computed(first).movedim(-1, 2).flatten(2).float().expand(steps, -1, -1)
            values[name] = result if self._receivers[name] == 1 else _computed(result)


@dataclass(frozen=True)
class _Deferred:
    """A layer that is not yet computed, so that one kernel can compute it together with its neurons."""

    layer: Layer
    x: Tensor
    binary: bool
    shortcut: Tensor | None = None


def _take(
    values: dict[str, Tensor | _Deferred], waiting: Counter[str], source: str, kernels: bool
) -> Tensor | _Deferred:
    """The output of `source` for one of its receivers. After the last of them, it is freed."""
    value = values.pop(source)
    waiting[source] -= 1
    if waiting[source]:
        forks = kernels and isinstance(value, Tensor) and value.requires_grad
        value, values[source] = Fork.apply(value) if forks else (value, value)
    return value


def _computed(value: Tensor | _Deferred) -> Tensor:
    if isinstance(value, Tensor):
        return value
    currents = value.layer(value.x, value.binary)
    return currents if value.shortcut is None else currents.float() + value.shortcut


def _add(value: Tensor | _Deferred, other: Tensor) -> Tensor | _Deferred:
    if isinstance(value, _Deferred) and value.shortcut is None and len(value.x) == len(other):
        return replace(value, shortcut=other)
    return _computed(value) + other


def _respond(neuron: Neuron, value: Tensor | _Deferred, steps: int, kernels: bool) -> Tensor:
    if kernels and neuron.spiking and isinstance(value, _Deferred):
        return value.layer.fire(value.x, value.binary, value.shortcut, neuron, steps)
    currents = _computed(value).float()
    return fire(neuron, currents.expand(steps, *currents.shape[1:]))


def _pool(pool: Pool, x: Tensor) -> Tensor:
    if pool.kernel is None and pool.kind != "max":
        reduce = torch.mean if pool.kind == "avg" else torch.sum
        return reduce(x, (2, 3), keepdim=True, dtype=torch.float32)
    maps, window = (
        x.flatten(0, 1).permute(0, 3, 1, 2),
        (pool.kernel or x.shape[2:4], pool.stride, pool.padding),
    )
    if pool.kind == "max":
        maps = functional.max_pool2d(maps, *window)
    else:
        maps = functional.avg_pool2d(
            maps.float(), *window, divisor_override=1 if pool.kind == "sum" else None
        )
    return maps.permute(0, 2, 3, 1).unflatten(0, x.shape[:2])
