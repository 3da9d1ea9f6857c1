"""A neuron in fixed point: the unit that its layer needs, and its settings in that unit."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from export.backends.c.program import LIMIT, FixedNeuron, Unfit
from export.model import Neuron
from export.model.rounding import grid_exponent

DECAY_BITS = 30
SPARE_BITS = 16  # the most that an approximate membrane gets below the unit of its input
CHECKED_COUNTS = 2**16
OVERFLOW = "could overflow 32 bits. Use fewer steps, fewer --bits or a smaller max_spikes"


class Coarse(NamedTuple):
    """What an output is cut down to, so that the next layers can always take it."""

    exponent: int
    largest: int


COARSE_SPIKES, COARSE_VALUES, COARSE_LOGITS = Coarse(0, 255), Coarse(-7, 4095), Coarse(-10, LIMIT)


@dataclass(frozen=True)
class Fixed:
    neuron: FixedNeuron
    exponent: int  # of the layer's sums
    output_exponent: int
    approximations: tuple[str, ...] = ()


def fix_neuron(
    name: str,
    neuron: Neuron | None,
    exponent: int,
    low: float,
    high: float,
    steps: int,
    coarse: Coarse | None,
) -> Fixed:
    """For real inputs from low <= 0 to high >= 0 on a grid of 2**exponent."""
    if neuron is None or neuron.kind == "relu":
        _finest(name, exponent, max(-low, high))
        fixed = _sending_values(FixedNeuron(), exponent, 0 if neuron else low, high)
    else:
        fixed = _with_membrane(name, _simplified(name, neuron, steps), exponent, low, high, steps)
    return _coarsened(fixed, coarse) if coarse else fixed


def _simplified(name: str, neuron: Neuron, steps: int) -> Neuron:
    """In float32, as the reference has it, and without what cannot matter."""
    decay, synaptic_decay, threshold = (
        float(np.float32(each)) for each in (neuron.decay, neuron.synaptic_decay, neuron.threshold)
    )
    if not (0 <= decay <= 1 and 0 <= synaptic_decay <= 1) or (neuron.spiking and threshold <= 0):
        raise Unfit(name, "needs decays from 0 to 1, and a threshold above 0")
    floor = None if neuron.floor is None else float(np.float32(neuron.floor))
    if steps == 1:
        decay = synaptic_decay = 0.0
    if decay == 0 and neuron.spiking:
        neuron, floor = replace(neuron, reset="zero"), floor if floor and floor >= threshold else None
    return replace(neuron, decay=decay, synaptic_decay=synaptic_decay, threshold=threshold, floor=floor)


def _with_membrane(name: str, neuron: Neuron, exponent: int, low: float, high: float, steps: int) -> Fixed:
    filtered, summed = (
        sum(decay**step for step in range(steps)) for decay in (neuron.synaptic_decay, neuron.decay)
    )
    lowest, highest = low * filtered * summed, (high * filtered + max(neuron.floor or 0, 0)) * summed
    if neuron.floor is not None and neuron.floor <= lowest:
        neuron = replace(neuron, floor=None)
    if neuron.floor is not None:
        lowest = min(neuron.floor, 0) + low * filtered
    if neuron.spiking:
        lowest -= neuron.max_spikes * max(neuron.drop - neuron.threshold, 0)  # a delayed reset overshoots
        exponent = min(exponent, math.floor(math.log2(neuron.threshold)) - 1)  # so that its reciprocal fits
    finest = _finest(name, exponent, max(-lowest, highest, neuron.threshold))
    exact = _exact_exponent(neuron, exponent, steps)
    exponent = exact if exact >= finest else max(finest, exponent - SPARE_BITS)
    settings = FixedNeuron(
        "integrate",
        decay=round(math.ldexp(neuron.decay, DECAY_BITS)),
        synaptic_decay=round(math.ldexp(neuron.synaptic_decay, DECAY_BITS)),
        floor=-2 * LIMIT if neuron.floor is None else round(math.ldexp(neuron.floor, -exponent)),
    )
    if neuron.spiking:
        settings, right = _spiking(neuron, settings, exponent, highest)
        fixed = Fixed(_fastest(neuron, settings), exponent, 0)
    else:
        fixed, right = _sending_values(settings, exponent, lowest, highest), True
    if exponent != exact:
        return _noted(fixed, f"has its membrane rounded to 2^{exponent}")
    return (
        fixed
        if right
        else _noted(fixed, "may be one spike off where it lies just on a multiple of its threshold")
    )


def _finest(name: str, exponent: int, reach: float) -> int:
    """The exponent of the smallest unit in which `reach` still fits."""
    finest = math.ceil(math.log2(max(reach, 2.0**exponent) / LIMIT))
    if exponent < finest:
        raise Unfit(name, OVERFLOW)
    return finest


def _exact_exponent(neuron: Neuron, exponent: int, steps: int) -> int:
    """That of a unit in which every spike, or every value that is sent, comes out as in exact arithmetic."""
    if neuron.floor is not None:
        exponent = min(exponent, grid_exponent(neuron.floor))
    with_threshold = min(exponent, grid_exponent(neuron.threshold))
    if neuron.spiking and neuron.drop:
        exponent = with_threshold = min(with_threshold, grid_exponent(neuron.drop))
    lost_a_step = -min(grid_exponent(neuron.decay), grid_exponent(neuron.synaptic_decay))
    keeping_all = exponent - lost_a_step * (steps - 1)
    if neuron.spiking and neuron.synaptic_decay in (0, 1) and _halvings(neuron.decay) is not None:
        # Halving and rounding down keeps the whole part of u right, and a whole threshold tests no more.
        return max(keeping_all, with_threshold)
    return keeping_all


def _spiking(
    neuron: Neuron, settings: FixedNeuron, exponent: int, highest: float
) -> tuple[FixedNeuron, bool]:
    """Also whether the reciprocal gives each count from just the membranes that float32 gives it from."""
    threshold = math.ldexp(neuron.threshold, -exponent)
    most = max(min(neuron.max_spikes, math.floor(highest / neuron.threshold * (1 + 2.0**-20))), 1)
    counts = np.arange(1, min(most, CHECKED_COUNTS) + 1)
    least = np.ceil(counts * threshold)  # the least membrane for each count
    rounds_up = np.float32(least - 1) / np.float32(threshold) >= counts
    least -= rounds_up & (least <= 2**24)
    pairs = list(zip(counts.tolist(), least.astype(np.int64).tolist(), strict=True))
    bits = 32 + max(math.ceil(math.log2(threshold)) - 2, 0)
    reciprocal = max(-((-count << bits) // membrane) for count, membrane in pairs)
    right = all((membrane - 1) * reciprocal >> bits < count for count, membrane in pairs)
    drop = round(math.ldexp(neuron.drop, -exponent))
    if neuron.reset == "subtract":
        drop = min(drop, pairs[0][1])
    changes = {"threshold": pairs[0][1], "reciprocal": reciprocal, "shift": bits - 32, "drop": drop}
    return replace(settings, highest=most, **changes), right


def _fastest(neuron: Neuron, settings: FixedNeuron) -> FixedNeuron:
    if neuron.synaptic_decay or neuron.floor is not None:
        return settings
    if neuron.decay == 0 and settings.highest <= 255:
        return replace(settings, kernel="fire_once", floor=0)
    if (
        neuron.max_spikes == 1
        and neuron.reset == "zero"
        and (halvings := _halvings(neuron.decay)) is not None
    ):
        return FixedNeuron("fire_simple", settings.threshold, highest=1, halvings=halvings)
    return settings


def _halvings(decay: float) -> int | None:
    halvings = -grid_exponent(decay)
    return halvings if decay == 2.0**-halvings and halvings <= DECAY_BITS else None


def _sending_values(settings: FixedNeuron, exponent: int, low: float, high: float) -> Fixed:
    lowest, highest = math.floor(math.ldexp(low, -exponent)), math.ceil(math.ldexp(high, -exponent))
    return Fixed(replace(settings, lowest=lowest, highest=highest), exponent, exponent)


def _coarsened(fixed: Fixed, coarse: Coarse) -> Fixed:
    lowest, highest, settings = fixed.neuron.lowest, fixed.neuron.highest, fixed.neuron
    if (shift := min(coarse.exponent - fixed.output_exponent, 30)) > 0:
        lowest, highest, settings = lowest >> shift, (highest >> shift) + 1, replace(settings, shift=shift)
        exponent = fixed.output_exponent + shift
        fixed = _noted(replace(fixed, output_exponent=exponent), f"sends values rounded to 2^{exponent}")
    if max(-lowest, highest) > coarse.largest:
        lowest, highest = max(lowest, -coarse.largest), min(highest, coarse.largest)
        fixed = _noted(fixed, f"sends at most {math.ldexp(coarse.largest, fixed.output_exponent):.3g} a step")
    return replace(fixed, neuron=replace(settings, lowest=lowest, highest=highest))


def _noted(fixed: Fixed, approximation: str) -> Fixed:
    return replace(fixed, approximations=(*fixed.approximations, approximation))
