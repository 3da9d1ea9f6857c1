"""The part of the front end that has a memory: the noise in each band, the recent peak, and the gate."""

import numpy as np
from numba import njit

from export.model.front_end import DEPTH, HEADROOM, NOISE_FRAMES, QUIETEST


@njit(cache=True, nogil=True)
def normalise(levels: np.ndarray, margins: np.ndarray, noise: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Frames from levels [steps, bands]. It updates `noise` [3, bands] and `counters` [5], which start as zeros."""
    steps, bands = levels.shape
    frames, above = np.zeros((steps, bands), np.uint8), np.zeros(bands, np.int64)
    smooth, lowest, earlier = noise[0], noise[1], noise[2]  # in sixteenths of a level
    age, peak, last, before_last, resting = counters  # the peak is in halves of a level
    for step in range(steps):
        peak = max(peak - 1, 2 * QUIETEST)
        if resting:  # After a silent frame the next counts as silent too, so a device may skip its FFT.
            resting = 0
            continue
        age = (age + 1) % NOISE_FRAMES
        total = loudest = 0
        for band in range(bands):
            level = levels[step, band]
            smooth[band] += 4 * level - (smooth[band] >> 2)
            if age == 0:
                earlier[band], lowest[band] = lowest[band], smooth[band]
            lowest[band] = min(lowest[band], smooth[band])
            above[band] = max(level - (min(lowest[band], earlier[band]) >> 4) - margins[band], 0)
            total += above[band]
            if above[band]:
                loudest = max(loudest, level)
        peak = max(peak, 2 * min(loudest, last, before_last))  # a click is too short to count
        last, before_last = loudest, last
        floor = max(peak >> 1, loudest - HEADROOM) - DEPTH
        if 2 * total < bands or loudest <= floor:
            resting = 1
            continue
        for band in range(bands):  # a band fades in as it rises out of its noise
            frames[step, band] = max(min(levels[step, band] - floor, 3 * above[band]), 0)
    for index, value in enumerate((age, peak, last, before_last, resting)):
        counters[index] = value
    return frames
