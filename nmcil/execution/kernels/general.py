"""Every other spiking neuron, with the arguments of `simple`.

`neuron` holds decay, threshold, drop (0 for a reset to zero), max_spikes, synaptic_decay and floor.
"""

import numpy as np
from numba import njit
from numpy import ndarray

from nmcil.execution.kernels.halves import load, store
from nmcil.execution.kernels.team import shared_kernel
from nmcil.execution.kernels.tiles import ONE, ZERO, tiles


@njit(cache=True, inline="always", error_model="numpy")
def _count(membrane: np.float32, threshold: np.float32, most: np.float32) -> np.float32:
    return min(max(np.floor(membrane / threshold), ZERO), most)


@njit(cache=True, error_model="numpy")
def _integrate(
    x: ndarray, shortcut: ndarray, affine: ndarray, neuron: ndarray, start: int, state: ndarray, out: ndarray
) -> None:
    """One tile's membranes before the floor and the reset, into `out`. `state` is room for three rows."""
    decay, threshold, drop, most, synaptic_decay, floor = neuron
    scale, shift, stop = affine[0], affine[1], start + affine.shape[1]
    current, filtered, kept = state[0], state[1], state[2]
    for i in range(len(kept)):
        filtered[i], kept[i] = ZERO, ZERO
    for step in range(len(out)):
        values, raw = x[step % len(x), start:stop], out[step]
        for i in range(len(values)):
            current[i] = load(values, i) * scale[i] + shift[i]
        if len(shortcut):
            bypass = shortcut[step % len(x), start:stop]
            for i in range(len(values)):
                current[i] += load(bypass, i)
        for i in range(len(values)):
            filtered[i] = synaptic_decay * filtered[i] + current[i]
        for i in range(len(values)):
            raw[i] = decay * kept[i] + filtered[i]
        if step + 1 < len(out):
            for i in range(len(values)):
                membrane = max(raw[i], floor)
                spikes = _count(membrane, threshold, most)
                kept[i] = membrane - spikes * drop if drop or not spikes else ZERO


@shared_kernel
def fire(
    x: ndarray, shortcut: ndarray, affine: ndarray, neuron: ndarray, spikes: ndarray, part: int, parts: int
) -> None:
    tile, threshold, most = affine.shape[1], neuron[1], neuron[3]
    state, membranes = np.empty((3, tile), np.float32), np.empty((len(spikes), tile), np.float32)
    for start in tiles(x.shape[1], tile, part, parts):
        _integrate(x, shortcut, affine, neuron, start, state, membranes)
        for step in range(len(spikes)):
            out, membrane = spikes[step, start : start + tile], membranes[step]
            for i in range(len(out)):
                store(out, i, _count(membrane[i], threshold, most))


@shared_kernel
def fire_backward(
    x: ndarray,
    shortcut: ndarray,
    affine: ndarray,
    neuron: ndarray,
    spike_grad: ndarray,
    current_grad: ndarray,
    sums: ndarray,
    part: int,
    parts: int,
) -> None:
    tile = sums.shape[2]
    steps, decay, threshold, drop = len(spike_grad), neuron[0], neuron[1], neuron[2]
    most, synaptic_decay, floor = neuron[3], neuron[4], neuron[5]
    slope = ONE if most == ONE else ONE / threshold
    state, membranes = np.empty((3, tile), np.float32), np.empty((steps, tile), np.float32)
    carried, filtered, total = state[0], state[1], state[2]
    first, second = sums[part, 0], sums[part, 1]
    for start in tiles(x.shape[1], tile, part, parts):
        _integrate(x, shortcut, affine, neuron, start, state, membranes)
        for i in range(tile):
            carried[i], filtered[i], total[i] = ZERO, ZERO, ZERO
        for step in range(steps - 1, -1, -1):
            incoming, raw = spike_grad[step, start : start + tile], membranes[step]
            for i in range(len(incoming)):
                membrane, future = max(raw[i], floor), decay * carried[i]
                outside = membrane - min(max(membrane, threshold), most * threshold)
                surrogate = max(ZERO, ONE - abs(outside)) * slope
                lost = drop if drop else membrane if most == ONE else ZERO  # to one more spike
                kept = future if drop or membrane < threshold else ZERO
                through = (load(incoming, i) - future * lost) * surrogate + kept
                carried[i] = through if raw[i] >= floor else ZERO
            for i in range(len(incoming)):
                filtered[i] = synaptic_decay * filtered[i] + carried[i]
            for i in range(len(incoming)):
                total[i] = filtered[i] + (total[i] if len(x) == 1 else ZERO)
            if step < len(x):
                values, out = x[step, start : start + tile], current_grad[step, start : start + tile]
                for i in range(len(out)):
                    store(out, i, total[i])
                for i in range(len(out)):
                    first[i] += total[i]
                    second[i] += total[i] * load(values, i)
