"""Networks of whole numbers times powers of two. float32 adds those exactly, in any order."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from export.lowering import INPUT, Lowered, Synapses, lower
from nmcil.data import InputFormat
from nmcil.errors import InputError
from nmcil.models.network import Extractor, Network, linear
from nmcil.models.rounding import round_to_bits, weight_step

BITS = range(2, 17)
COARSEST_BIAS_STEP = 2.0**-8
INPUT_STEPS_PER_RMS = 32
FLOAT32_INTEGERS = 2**24


@torch.no_grad()
def round_network(network: Network, form: InputFormat, bits: int) -> Network:
    """A copy with batch norm folded in, and with every weight and bias that a file holds on a grid."""
    if bits not in BITS:
        raise InputError(f"Cannot round to {bits} bits. Choose --bits from {BITS[0]} to {BITS[-1]}.")
    branches = lower(network, form).branches
    map_sizes = torch.cat(
        [
            torch.full(branch.share.weight.shape[1:], math.prod(branch.populations[-1].shape[1:]))
            for branch in branches
        ]
    )
    weight, bias = _round(network.classifier.weight / map_sizes, network.classifier.bias, bits)
    extractors = [_round_extractor(extractor, bits) for extractor in network.extractors]
    return Network(extractors, linear(weight * map_sizes, bias)).eval()


def round_input(form: InputFormat, raw: np.ndarray) -> InputFormat:
    """The format with a step to suit these samples. Event counts are whole already."""
    if form.kind == "events":
        return form
    rms = float(np.sqrt(np.square(form.preprocess(raw), dtype=np.float64).mean())) or 1.0
    return form.model_copy(update={"step": 2.0 ** round(math.log2(rms / INPUT_STEPS_PER_RMS))})


def is_exact(graph: Lowered, largest_input: float) -> bool:
    """Whether float32 holds every partial sum and every membrane, whichever neurons fire.

    Halving a membrane takes one more bit in each step; any other decay is rounded.
    """
    if graph.neuron.kind != "lif" or graph.neuron.decay != 0.5:
        return False

    def extent(part: Synapses | str, repeats: int = 1) -> tuple[float, float]:
        """The largest sum, and the grid that all sums lie on."""
        source = part if isinstance(part, str) else part.source
        peak, step = (largest_input, graph.input.step or 1) if source == INPUT else (repeats, 1)
        if isinstance(part, str):
            return peak, step
        rows = part.weight.reshape(len(part.weight), -1)
        total, balance = np.abs(rows).sum(1), np.abs(rows.sum(1))
        reach = total if source == INPUT else (total + balance) / 2  # spikes have one sign
        return float((reach * peak + np.abs(part.bias)).max()), min(_grid(rows) * step, _grid(part.bias))

    def fits(extents: list[tuple[float, float]], headroom: int) -> bool:
        largest, grids = zip(*extents, strict=True)
        return sum(largest) / min(grids) <= FLOAT32_INTEGERS / headroom

    shares = [extent(each.share, math.prod(each.populations[-1].shape[1:])) for each in graph.branches]
    return fits(shares, graph.time_steps) and all(
        fits([extent(part) for part in (each.synapses, each.shortcut) if part], 2**graph.time_steps)
        for each in graph.populations
    )


def _round_extractor(extractor: Extractor, bits: int) -> Extractor:
    neuron = extractor.neuron
    if neuron.decay != 0.5:
        # On a grid, membranes often meet the threshold exactly. They should fire however the leak is rounded.
        neuron = replace(neuron, threshold=neuron.threshold * (1 - 2.0**-19))
    with torch.device("meta"):
        rounded = Extractor(replace(extractor.layout, batch_norm=False), neuron, extractor.time_steps)
    for layer, original in zip(rounded.layers, extractor.layers, strict=True):
        layer.weight, layer.bias = map(torch.nn.Parameter, _round(*original.folded(), bits))
    return rounded


def _round(weight: Tensor, bias: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    step = min(weight_step(weight, bits), COARSEST_BIAS_STEP)
    return round_to_bits(weight, bits), (bias / step).round() * step


def _grid(values: np.ndarray) -> float:
    """The largest power of two, up to 1, that divides every value."""
    step = 1.0
    while np.fmod(values, np.float64(step)).any():
        step /= 2
    return step
