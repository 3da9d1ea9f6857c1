"""The one deployable shape: extractors side by side, and a linear classifier on their features."""

import math
from collections.abc import Iterable, Iterator
from typing import ClassVar

import torch
from torch import Tensor, nn

from nmcil.models.layer import Layer
from nmcil.models.layout import Layout, Stage
from nmcil.models.neuron import Neuron


class Unit(nn.Module):
    """A stage's layers. A plain stage has `first` alone; a block without a `shortcut` adds its input as it is."""

    def __init__(self, inputs: int, stage: Stage, batch_norm: bool) -> None:
        super().__init__()
        block = stage.kind == "block"
        kernel = 0 if stage.kind == "dense" else 3
        self.first = Layer(
            inputs, stage.hidden if block else stage.channels, kernel, stage.stride, batch_norm
        )
        self.second = Layer(stage.hidden, stage.channels, 3, 1, batch_norm) if block else None
        self.shortcut = (
            Layer(inputs, stage.channels, 1, stage.stride, batch_norm) if stage.projection else None
        )


class Extractor(nn.Module):
    """Maps preprocessed samples to features [steps, batch, features]: the last spikes, averaged over the map.

    A sample is static, [batch, *input_shape], or has one frame a step, [batch, steps, *input_shape].
    """

    use_kernels: ClassVar[bool] = True  # tests and benchmarks turn this off to get the plain torch reference

    def __init__(self, layout: Layout, neuron: Neuron, time_steps: int) -> None:
        super().__init__()
        self.layout, self.neuron, self.time_steps = layout, neuron, time_steps
        self.dense = layout.stages[0].kind == "dense"
        widths = [math.prod(layout.input_shape) if self.dense else layout.input_shape[0]]
        widths += [stage.channels for stage in layout.stages]
        self.feature_count = widths[-1]
        self.stages = nn.ModuleList(
            Unit(inputs, stage, layout.batch_norm)
            for inputs, stage in zip(widths, layout.stages, strict=False)
        )

    @property
    def units(self) -> list[Unit]:
        return [unit for unit in self.stages if isinstance(unit, Unit)]

    @property
    def layers(self) -> list[Layer]:
        return [module for module in self.modules() if isinstance(module, Layer)]

    def activity(self, samples: Tensor) -> Iterator[Tensor]:
        """Each neuron layer's output in execution order, channels last: [steps, batch, ..., channels]."""
        static = samples.ndim == len(self.layout.input_shape) + 1
        x = samples[None] if static else samples.transpose(0, 1)
        x = x.flatten(2) if self.dense else x.movedim(2, -1).contiguous()
        steps = self.time_steps if static else len(x)
        fused = self.use_kernels and self.neuron.kind == "lif" and x.is_cpu

        def fire(layer: Layer, inputs: Tensor, binary: bool, shortcut: Tensor | None = None) -> Tensor:
            if fused:
                return layer.fire_fused(inputs, self.neuron, steps, shortcut, sparse=binary)
            return layer.fire(inputs, self.neuron, steps, shortcut)

        for depth, unit in enumerate(self.units):
            entering, x = x, fire(unit.first, x, binary=depth > 0)
            yield x
            if unit.second is not None:
                shortcut = (
                    entering if unit.shortcut is None else unit.shortcut.currents(entering, sparse=fused)
                )
                x = fire(unit.second, x, binary=True, shortcut=shortcut)
                yield x

    def pool(self, last: Tensor) -> Tensor:
        return last if self.dense else last.mean((2, 3), dtype=torch.float32)

    def forward(self, samples: Tensor) -> Tensor:
        for last in self.activity(samples):  # noqa: B007 - a list would keep every layer's output alive
            pass
        return self.pool(last)


class Network(nn.Module):
    """Maps preprocessed samples to logits [steps, batch, classes]. It keeps no state between calls."""

    def __init__(self, extractors: Iterable[Extractor], classifier: nn.Linear) -> None:
        super().__init__()
        self.branches = nn.ModuleList(extractors)
        self.classifier = classifier

    @property
    def extractors(self) -> list[Extractor]:
        return [branch for branch in self.branches if isinstance(branch, Extractor)]

    @property
    def neuron(self) -> Neuron:
        return self.extractors[0].neuron

    @property
    def time_steps(self) -> int:
        return self.extractors[0].time_steps

    def weight_count(self) -> int:
        """The synaptic weights that are not zero."""
        weights = [layer.weight for extractor in self.extractors for layer in extractor.layers]
        return sum(int(weight.count_nonzero()) for weight in [*weights, self.classifier.weight])

    def features(self, samples: Tensor) -> Tensor:
        return torch.cat([extractor(samples) for extractor in self.branches], dim=-1)

    def forward(self, samples: Tensor) -> Tensor:
        return self.classifier(self.features(samples)).float()


def linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """A classifier with a copy of these weights [classes, features]. Without a bias, a zero that stays zero."""
    classifier = nn.Linear(weight.shape[1], len(weight), device="meta")
    classifier.weight = nn.Parameter(weight.detach().clone())
    values = weight.new_zeros(len(weight)) if bias is None else bias.detach().clone()
    classifier.bias = nn.Parameter(values, requires_grad=bias is not None)
    return classifier
