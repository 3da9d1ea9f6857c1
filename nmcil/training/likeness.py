"""Doubts about a task's files: two classes that are too alike, and a sample that is unlike its class."""

import numpy as np

from export.text import some_of
from nmcil.data import Samples

APART = 0.2  # deviations, by which two classes' samples must on average lead the other class
FEWEST_CONFUSED = 3
FEWEST_ALIKE = 4  # the samples of a class, for one to stand out
ODD, DEVIATIONS = 0.1, 7  # an odd sample has at most that share of its class's lead, and lacks so many


def doubts(logits: np.ndarray, samples: Samples, names: list[str], was_trained: bool) -> list[str]:
    """From the logits [samples, classes] of samples that were held out, or left out in turn."""
    if samples.names is None:
        return []
    usable = np.isfinite(logits).all(1) & np.not_equal(samples.names, np.array(None))
    logits, samples, found = logits[usable], samples[usable], []
    if pairs := [f"{names[a]!r} and {names[b]!r}" for a, b in _alike(logits, samples.y)]:
        cure = "Train for more epochs, give" if was_trained else "Give"
        found.append(
            f"The network confuses {some_of(pairs, 3)}. {cure} them more samples, or merge them if they are alike."
        )
    if files := samples.described(_odd(logits, samples.y)):
        found.append(
            f"These samples do not resemble the rest of their class: {some_of(files, 3)}. Check that they belong there."
        )
    return found


def _alike(logits: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    confusion = np.zeros((logits.shape[1],) * 2, int)
    np.add.at(confusion, (labels, logits.argmax(1)), 1)
    alike = []
    for a, b in np.argwhere(np.triu(confusion + confusion.T, 1) >= FEWEST_CONFUSED).tolist():
        leads = (logits[:, a] - logits[:, b])[labels == a], (logits[:, b] - logits[:, a])[labels == b]
        if (
            all(map(len, leads))
            and np.mean([each.mean() for each in leads]) < APART * np.concatenate(leads).std()
        ):
            alike.append((a, b))
    return alike


def _odd(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where the rest of its class lead every other class by much, it leads by hardly anything, or trails one.

    The deviation is that of all classes together, since a few samples are often very alike by chance.
    """
    is_own = labels[:, None] == np.arange(logits.shape[1])
    leads = logits[is_own] - (np.where(is_own, -np.inf, logits).max(1) if logits.shape[1] > 1 else 0)
    usual, squares, freedom = np.full(len(labels), np.nan), 0.0, 0
    for label in np.flatnonzero(np.bincount(labels, minlength=1) >= FEWEST_ALIKE):
        own = np.sort(leads[labels == label])
        rest = own[max(len(own) // 10, 1) :]  # without those that may be odd
        usual[labels == label] = np.median(rest)
        squares, freedom = squares + len(rest) * rest.var(), freedom + len(rest) - 1
    return (leads < ODD * usual) & (usual - leads > DEVIATIONS * np.sqrt(squares / max(freedom, 1)))
