"""A trained network as plain arrays, with batch norm and pooling folded in. Both file formats read this."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from nmcil.data import InputFormat
from nmcil.models.layer import Layer
from nmcil.models.network import Extractor, Network
from nmcil.models.neuron import Neuron

INPUT = "input"


@dataclass(frozen=True, eq=False)
class Synapses:
    """A dense layer, weight [out, in], or a convolution, weight [out, in, k, k], padded by k // 2."""

    name: str
    source: str  # INPUT or a population
    weight: np.ndarray
    bias: np.ndarray
    stride: int = 1

    @property
    def dense(self) -> bool:
        return self.weight.ndim == 2


@dataclass(frozen=True, eq=False)
class Population:
    """A layer of neurons. A `shortcut` adds to their input: through synapses, or a named source as it is."""

    name: str
    shape: tuple[int, ...]
    synapses: Synapses
    shortcut: Synapses | str | None = None


@dataclass(frozen=True, eq=False)
class Branch:
    """An extractor and its share of the classifier.

    The share's weight [classes, channels] is what one spike adds to the logits, wherever on the map it falls.
    """

    populations: list[Population]
    share: Synapses


@dataclass(frozen=True, eq=False)
class Lowered:
    """In each step, the logits are the sum of the branches' shares."""

    input: InputFormat
    neuron: Neuron
    time_steps: int
    branches: list[Branch]

    @property
    def populations(self) -> list[Population]:
        return [population for branch in self.branches for population in branch.populations]

    @property
    def neurons(self) -> int:
        return sum(math.prod(population.shape) for population in self.populations)

    @property
    def classes(self) -> int:
        return len(self.branches[0].share.weight)


@torch.no_grad()
def lower(network: Network, form: InputFormat) -> Lowered:
    """The network as it computes in eval mode. Its populations are in the order of `Extractor.activity`."""
    weights = network.classifier.weight.split([each.feature_count for each in network.extractors], dim=1)
    bias = _array(network.classifier.bias)
    branches = []
    for number, (extractor, weight) in enumerate(zip(network.extractors, weights, strict=True), 1):
        populations = _populations(extractor, f"e{number}", form.shape)
        last = populations[-1]
        per_spike = _array(weight) / np.float32(math.prod(last.shape[1:]))
        share = Synapses(f"e{number}_classifier", last.name, per_spike, bias)
        branches.append(Branch(populations, share))
        bias = np.zeros_like(bias)  # the first share carries it all
    steps = form.frames if form.kind == "events" and form.frames else network.time_steps
    return Lowered(form, network.neuron, steps, branches)


def _populations(extractor: Extractor, prefix: str, shape: tuple[int, ...]) -> list[Population]:
    populations: list[Population] = []

    def synapses(layer: Layer, role: str, source: str) -> Synapses:
        weight, bias = map(_array, layer.folded())
        return Synapses(f"{prefix}_{role}{len(populations) + 1}", source, weight, bias, layer.stride)

    def latest() -> str:
        return populations[-1].name if populations else INPUT

    def add(layer: Layer, shortcut: Synapses | str | None = None) -> None:
        main = synapses(layer, "dense" if extractor.dense else "conv", latest())
        sides = () if main.dense else (populations[-1].shape if populations else shape)[1:]
        own_shape = (len(main.weight), *(math.ceil(side / main.stride) for side in sides))
        name = f"{prefix}_{extractor.neuron.kind}{len(populations) + 1}"
        populations.append(Population(name, own_shape, main, shortcut))

    for unit in extractor.units:
        entering = latest()
        add(unit.first)
        if unit.second is not None:
            add(unit.second, synapses(unit.shortcut, "shortcut", entering) if unit.shortcut else entering)
    return populations


def _array(tensor: torch.Tensor) -> np.ndarray:
    return np.array(tensor.detach().float().cpu().numpy(), order="C")
