"""Turning ReLU layers into neurons that fire a whole number of spikes in one step.

A spike stands for one `step` of the ReLU's output. The weights become 8-bit integers times a power of two here,
so that each later layer is calibrated on the errors that it will really meet, and exports compute the same.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from export.model import INPUT, Conv, Graph, Neuron, Pool, Sum
from export.model.rounding import round_to_bits, round_to_step, weight_step
from nmcil.backbones.pretrained.refitting import refit_and_round

BITS, LARGEST = 8, 127
BIAS_STEP = 2.0**-8
CALIBRATED_PLACES = 4096  # of a layer's maps
FITTING_CHANNELS = 0.9  # the share whose weights fit 8 bits at their best step; the others get a coarser one
Places = tuple[Tensor, Tensor, Tensor]  # images, rows and columns


@dataclass(frozen=True)
class Activation:
    """A node's output on the calibration images, [images, channels, rows, columns], in both networks."""

    name: str
    original: Tensor
    spikes: Tensor
    step: Tensor  # [channels]: what one spike stands for


@dataclass(frozen=True)
class OriginalConv:
    """A convolution of the original network, padded by kernel // 2."""

    role: str
    source: Activation
    weight: Tensor
    bias: Tensor
    stride: int = 1

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return functional.conv2d(x, weight, bias, self.stride, weight.shape[-1] // 2)

    def patches(self, places: Places) -> Tensor:
        """The spikes under the kernel at these places of its output, [places, channels * rows * columns]."""
        side = self.weight.shape[-1]
        windows = functional.pad(self.source.spikes, [side // 2] * 4).unfold(2, side, self.stride)
        return windows.unfold(3, side, self.stride).movedim(1, 3)[places].flatten(1)


class Converter:
    """Calibrates each layer on these images."""

    refits = True

    def __init__(self, images: Tensor, max_spikes: int) -> None:
        self.graph, self.max_spikes = Graph(tuple(images.shape[1:])), max_spikes
        self.input = Activation(INPUT, images, images, images.new_ones(images.shape[1]))

    def neurons(self, drives: list[OriginalConv], name: str | None = None) -> Activation:
        """The ReLU of the drives' sum."""
        original = sum((d.apply(d.source.original, d.weight, d.bias) for d in drives), torch.zeros(()))
        per_spike = [drive.weight * drive.source.step.view(-1, 1, 1) for drive in drives]
        places = _places(original)
        wanted = original.permute(0, 2, 3, 1)[places]
        step, power = self.steps(wanted), wanted.relu().square().mean(0)
        for weight in per_spike:
            step = _coarse_enough(step, weight, power)
        weights = [weight / step.view(-1, 1, 1, 1) for weight in per_spike]
        current, wanted = torch.zeros_like(original), wanted / step
        for index, drive in reversed(list(enumerate(drives))):  # the first makes up for the others' errors
            weight, unit = weights[index], weight_step(weights[index], BITS)
            if self.refits and not index:
                missing = (wanted - current.permute(0, 2, 3, 1)[places]) / unit
                whole = refit_and_round(weight.flatten(1) / unit, drive.patches(places), missing, LARGEST)
                weight = whole.reshape(weight.shape) * unit
            weights[index] = round_to_step(weight, unit)
            current += drive.apply(drive.source.spikes, weights[index])
        bias = round_to_step(self._bias(current.permute(0, 2, 3, 1)[places].T, wanted.T), BIAS_STEP)
        name = self._add(drives, weights, bias, name)
        return Activation(name, original.relu_(), self._count(current + bias.view(-1, 1, 1)), step)

    def steps(self, wanted: Tensor) -> Tensor:
        """What a spike stands for in each channel, given the ReLU's inputs [places, channels]."""
        return best_steps(wanted.T.relu(), self.max_spikes)

    def _add(self, drives: list[OriginalConv], weights: list[Tensor], bias: Tensor, name: str | None) -> str:
        number, sources = len(self.graph.neurons) + 1, list[str]()
        for drive, weight in zip(drives, weights, strict=True):
            sliding = (drive.stride,) * 2, (weight.shape[-1] // 2,) * 2
            conv = Conv(weight.cpu().contiguous().numpy(), None if sources else bias.cpu().numpy(), *sliding)
            sources.append(self.graph.add(f"{drive.role}{number}", conv, drive.source.name))
        x = self.graph.add(f"sum{number}", Sum(), *sources) if len(sources) > 1 else sources[0]
        return self.graph.add(name or f"lif{number}", Neuron(max_spikes=self.max_spikes), x)

    def max_pool(self, x: Activation) -> Activation:
        name = self.graph.add("pool1", Pool("max", (3, 3), (2, 2), (1, 1)), x.name)
        original, spikes = (functional.max_pool2d(each, 3, 2, 1) for each in (x.original, x.spikes))
        return replace(x, name=name, original=original, spikes=spikes)

    def _bias(self, current: Tensor, wanted: Tensor) -> Tensor:
        """The bias with which each channel fires as much as the original's output is worth, on average."""
        bias, target = (wanted - current).mean(1) + 0.5, wanted.relu().mean(1)  # the half makes floor round
        for _ in range(2):
            spikes = self._count(current + bias[:, None])
            bias += ((target - spikes.mean(1)) / (spikes > 0).float().mean(1).clamp(min=0.05)).clamp(
                -0.25, 0.25
            )
        return bias

    def _count(self, current: Tensor) -> Tensor:
        return current.floor().clamp_(0, self.max_spikes)


class Calibrated(Converter):
    """Takes each layer's steps and biases from an earlier calibration, so the network depends on no images."""

    def __init__(self, images: Tensor, max_spikes: int, calibration: Mapping[str, Tensor]) -> None:
        super().__init__(images[:1], max_spikes)
        self.calibration = calibration

    def neurons(self, drives: list[OriginalConv], name: str | None = None) -> Activation:
        number = len(self.graph.neurons) + 1
        step, bias = (self.calibration[f"{part}{number}"].to(self.input.step) for part in ("step", "bias"))
        weights = [
            drive.weight * drive.source.step.view(-1, 1, 1) / step.view(-1, 1, 1, 1) for drive in drives
        ]
        name = self._add(drives, [round_to_bits(weight, BITS) for weight in weights], bias, name)
        return replace(self.input, name=name, step=step)


@torch.no_grad()
def with_fewer_spikes(graph: Graph, images: Tensor, max_spikes: int) -> Graph:
    """Converts a converted graph again, as if it were the ReLU network that it stands for."""
    converter, synapses = Converter(images, max_spikes), graph.synapses
    signals = {INPUT: converter.input}

    def drive(name: str) -> OriginalConv:
        conv = synapses[name]
        assert isinstance(conv, Conv)
        bias = images.new_zeros(len(conv.weight)) if conv.bias is None else images.new_tensor(conv.bias - 0.5)
        source = signals[graph.sources[name][0]]
        return OriginalConv(
            name.rstrip("0123456789"), source, images.new_tensor(conv.weight), bias, conv.stride[0]
        )

    for name, node, (source, *_) in graph.inner():
        if isinstance(node, Pool):
            signals[name] = converter.max_pool(signals[source])
        elif isinstance(node, Neuron):
            drives = [source] if source in synapses else graph.sources[source]
            signals[name] = converter.neurons([drive(each) for each in drives], name)
    return converter.graph.finish(graph.last)


def best_steps(values: Tensor, max_spikes: int) -> Tensor:
    """For values [channels, n], the step of each channel with the least squared error of rounding and clipping."""
    peaks = values.amax(1).clamp(min=0.05 * float(values.amax(1).median()) + 1e-6)
    steps = torch.linspace(0.25, 1.1, 12, device=values.device)[:, None] * peaks / max_spikes
    errors = [
        ((values / s[:, None]).round_().clamp_(max=max_spikes) * s[:, None] - values).square().sum(1)
        for s in steps
    ]
    return steps.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]


def _coarse_enough(step: Tensor, per_spike: Tensor, power: Tensor) -> Tensor:
    """A nearly dead channel would have huge weights, and leave the others of its layer no bits."""
    peaks = per_spike.abs().flatten(1).amax(1)
    sizes, order = (peaks / step).sort()
    usual = float(sizes[(power[order].sqrt().cumsum(0) < FITTING_CHANNELS * power.sqrt().sum()).sum()]) or 1.0
    return torch.maximum(step, 1.0001 * peaks / (LARGEST * 2.0 ** math.ceil(math.log2(usual / LARGEST))))


def _places(maps: Tensor) -> Places:
    images, _, rows, columns = maps.shape
    chosen = torch.randperm(images * rows * columns)[:CALIBRATED_PLACES].to(maps.device)
    return chosen // (rows * columns), chosen // columns % rows, chosen % columns
