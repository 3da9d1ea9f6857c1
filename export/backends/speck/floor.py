"""Choosing how far a membrane may sink on Speck.

The chip never resets, so what a membrane sinks in one recording it must climb in the next. But a floor also
swallows inhibition that, within one step of training, would have cancelled excitation. The more events a step
has, the deeper the best floor lies.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from export.model import Neuron
from export.model.trace import Batch

FLOORS = (0, -0.25, -0.5, -1, -1.5, -2, -3, -4, -8, -16, -32)  # in thresholds
USUAL_FLOOR, DEEPEST_USUAL_FLOOR = -0.5, -2
MOST_RECORDINGS, FEWEST_RECORDINGS, MOST_EVENTS = 200, 32, 2**20  # that a floor is tried on


def usual_floor(neuron: Neuron) -> float:
    """In thresholds, where there are no recordings to try: a little below the floor that it was trained with."""
    if neuron.floor is None:
        return DEEPEST_USUAL_FLOOR
    return max(neuron.floor / float(neuron.threshold) + USUAL_FLOOR, DEEPEST_USUAL_FLOOR)


def best_floor(outputs: Callable[[float, Batch], np.ndarray], examples: Batch) -> float:
    """Goes from the usual floor to its neighbours, as long as the classes stand out more.

    `outputs` gives the counts [samples, classes] of recordings that run back to back under a floor.
    """
    first = examples.first(MOST_RECORDINGS)
    events = np.cumsum(first.values.reshape(len(first.values), -1).sum(1))
    tried = first.first(max(FEWEST_RECORDINGS, int(np.searchsorted(events, MOST_EVENTS))))

    @cache
    def score(index: int) -> float:
        return _lead(outputs(FLOORS[index], tried), tried.labels) if 0 <= index < len(FLOORS) else -np.inf

    index = FLOORS.index(USUAL_FLOOR)
    while (best := max(index, index - 1, index + 1, key=score)) != index:
        index = best
    return FLOORS[index]


def _lead(counts: np.ndarray, labels: np.ndarray | None) -> float:
    """How far the right class is ahead of the best other, from -1 to 1. It is steadier than an accuracy."""
    is_right = np.eye(counts.shape[1], dtype=bool)[labels]
    right, other = counts[is_right], np.where(is_right, 0, counts).max(1)
    return float(np.tanh(5 * (right - other) / (right + other + 1)).mean())
