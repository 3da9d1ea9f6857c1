"""The engine's inner loops. A frame is one sample in one step; its events are one bit a slot.

Each is compiled once, kept on disk, and runs without the interpreter's lock. None reorders a sum, so results do
not depend on how samples are shared out. Indices are cast to unsigned to spare the check for negative ones.
"""

import numpy as np
from numba import njit, uintp

from hw_sim.engine.lanes import (
    equal,
    greater,
    load,
    lowest_bit,
    negative_zero,
    splat,
    store,
    truncate,
    where,
)
from hw_sim.graph.geometry import LANES

kernel = njit(cache=True, nogil=True, error_model="numpy")

DECAY, GAIN, DRIFT, THRESHOLD, RESET, REST = range(6)  # the rows of a neuron's parameters


@kernel
def mark_nonzero(values: np.ndarray, marks: np.ndarray) -> None:
    """values [frames, slots] -> marks [frames, bytes]."""
    frames, slots = values.shape
    zero = splat(0.0)
    for frame in range(frames):
        for block in range(slots // LANES):
            marks[frame, uintp(block)] = ~equal(load(values, frame * slots + block * LANES), zero)


@kernel
def add_spikes(words: np.ndarray, totals: np.ndarray) -> None:
    """Add one to totals [frames, slots] for each bit of words [frames, words]."""
    for frame in range(len(words)):
        for index in range(words.shape[1]):
            word = words[frame, index]
            while word:
                totals[frame, uintp(64 * index + lowest_bit(word))] += np.float32(1)
                word &= word - 1


@kernel
def scatter(
    words: np.ndarray,
    values: np.ndarray,
    position_of: np.ndarray,
    first_run: np.ndarray,
    runs: np.ndarray,
    weights: np.ndarray,
    fan_out: np.ndarray,
    bias: np.ndarray,
    totals: np.ndarray,
    overwrite: bool,
    analog: bool,
) -> int:
    """Add the bias, and each event's weights, to totals [frames, slots]. Return the number of operations.

    `values` [frames, input slots] is empty for spikes. An event at a position adds one stretch of its channel's
    row of `weights` for each of the position's `runs`: (first total, first weight, length).
    """
    slots, (pitch, row_length) = totals.shape[1], weights.shape
    operations = 0
    for frame in range(len(words)):
        for start in range(frame * slots, (frame + 1) * slots, len(bias)):
            for lane in range(0, len(bias), LANES):
                before = splat(-0.0) if overwrite else load(totals, start + lane)
                store(totals, start + lane, before + load(bias, lane))
        for index in range(words.shape[1]):
            word = words[frame, index]
            while word:
                slot = 64 * index + lowest_bit(word)
                word &= word - 1
                value = values[frame, uintp(slot)] if len(values) else np.float32(1)
                operations += fan_out[uintp(slot)] * (1 if analog else int(abs(value)))
                scale = splat(value)
                position = position_of[uintp(slot >> 3)]
                row = (slot - position * pitch) * row_length
                for run in range(first_run[uintp(position)], first_run[uintp(position + 1)]):
                    total = frame * slots + runs[uintp(run), 0]
                    weight = row + runs[uintp(run), 1]
                    end = total + runs[uintp(run), 2]
                    while total < end:
                        store(totals, total, load(totals, total) + scale * load(weights, weight))
                        total += LANES
                        weight += LANES
    return operations


@kernel
def pool(
    words: np.ndarray,
    values: np.ndarray,
    pitch: int,
    first_run: np.ndarray,
    runs: np.ndarray,
    totals: np.ndarray,
) -> None:
    """As `scatter`, but an event adds itself to its own channel alone."""
    for frame in range(len(words)):
        for index in range(words.shape[1]):
            word = words[frame, index]
            while word:
                slot = 64 * index + lowest_bit(word)
                word &= word - 1
                value = values[frame, slot] if len(values) else np.float32(1)
                position = slot // pitch
                for run in range(first_run[position], first_run[position + 1]):
                    for total in range(runs[run, 0], runs[run, 0] + runs[run, 2], pitch):
                        totals[frame, total + slot - position * pitch] += value


@kernel
def integrate(
    currents: np.ndarray,
    parameters: np.ndarray,
    voltages: np.ndarray,
    from_rest: bool,
    resolution: float,
    spikes: np.ndarray,
    idle: np.ndarray,
    trace: np.ndarray,
) -> None:
    """Step v = decay * v + gain * current + drift; where v > threshold, fire and reset.

    `currents` is [steps or 1, samples, slots] and `voltages` [samples, slots]. `parameters` [blocks, 6, LANES]
    repeats along the slots. A `resolution` above zero truncates the decayed voltage to its multiples.
    It writes `spikes` [steps, samples, bytes] and, unless they are empty, the voltages to `trace` and the
    neurons with neither a voltage nor an input to `idle`. A current that nothing was added to is still -0.0.
    """
    samples, slots = voltages.shape
    zero, unit, units = splat(0.0), splat(resolution), splat(1 / resolution)
    for sample in range(samples):
        for step in range(len(spikes)):
            source = ((step % len(currents)) * samples + sample) * slots
            resting = from_rest and step == 0
            own = 0
            for block in range(slots // LANES):
                slot = sample * slots + block * LANES
                voltage = load(parameters, own + REST * LANES) if resting else load(voltages, slot)
                current = load(currents, source + block * LANES)
                if len(idle):
                    idle[step, sample, uintp(block)] = equal(voltage, zero) & negative_zero(current)
                voltage = voltage * load(parameters, own + DECAY * LANES)
                if resolution:
                    voltage = truncate(voltage * units) * unit
                voltage = voltage + current * load(parameters, own + GAIN * LANES)
                voltage = voltage + load(parameters, own + DRIFT * LANES)
                fired = greater(voltage, load(parameters, own + THRESHOLD * LANES))
                spikes[step, sample, uintp(block)] = fired
                store(voltages, slot, where(fired, load(parameters, own + RESET * LANES), voltage))
                if len(trace):
                    store(trace, step * samples * slots + slot, voltage)
                own += 6 * LANES
                if own == parameters.size:
                    own = 0
