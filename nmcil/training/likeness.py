"""Doubts about a task's files: two classes that are too alike, and a sample that is unlike its class."""

from itertools import combinations

import numpy as np

from export.text import some_of
from nmcil.data import Samples

CONFUSED = 0.3  # of two classes' samples, the share that is taken for the other class
FEWEST_CONFUSED = 3
FEWEST_ALIKE = 3  # the samples of a class, for one to stand out
ODD = 0.4  # of the way from what other classes' samples score for a class, to what its own do


def doubts(logits: np.ndarray, samples: Samples, names: list[str]) -> list[str]:
    """From the logits [samples, classes] of samples that were held out, or left out in turn."""
    if samples.names is None:
        return []
    usable = np.isfinite(logits).all(1) & np.not_equal(samples.names, np.array(None))
    logits, samples, found = logits[usable], samples[usable], []
    if pairs := [f"{names[a]!r} and {names[b]!r}" for a, b in _alike(logits, samples.y)]:
        found.append(
            f"These classes are too alike to tell apart: {some_of(pairs, 3)}. Give them more samples, or merge them."
        )
    if files := samples.described(_odd(logits, samples.y)):
        found.append(
            f"These samples do not resemble the rest of their class: {some_of(files, 3)}. Check that they belong there."
        )
    return found


def _alike(logits: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    confusion = np.zeros((logits.shape[1],) * 2, int)
    np.add.at(confusion, (labels, logits.argmax(1)), 1)
    swapped, sizes = confusion + confusion.T, confusion.sum(1)
    return [
        (a, b)
        for a, b in combinations(range(len(sizes)), 2)
        if swapped[a, b] >= max(CONFUSED * (sizes[a] + sizes[b]), FEWEST_CONFUSED)
    ]


def _odd(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Far below the rest of its class, where those are recognised, and hardly above a stranger."""
    is_odd = np.zeros(len(labels), bool)
    for label in np.flatnonzero(np.bincount(labels, minlength=1) >= FEWEST_ALIKE):
        own, others = logits[labels == label], np.delete(logits[labels == label], label, axis=1)
        usual, stranger = np.median(own[:, label]), np.median(others)
        spread = np.median(np.abs(own[:, label] - usual))
        if np.mean(own.argmax(1) == label) > 0.5:
            is_odd[labels == label] = own[:, label] < min(
                stranger + ODD * (usual - stranger), usual - 4 * spread
            )
    return is_odd
