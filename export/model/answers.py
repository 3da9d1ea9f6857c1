"""The one rule for an input's class, and for whether it is known at all."""

from dataclasses import dataclass

import numpy as np

from export.model.metadata import Metadata
from export.model.prototypes import LOGIT, threshold_offset


@dataclass(frozen=True, eq=False)
class Answers:
    """For each sample. All are in logits, and a similarity counts as so many `LOGIT`s."""

    logits: np.ndarray  # [samples, classes]
    familiarity: np.ndarray  # the winner's logit if it was trained, and its similarity if it was learnt
    margin: np.ndarray  # by which that passes its threshold

    @property
    def labels(self) -> np.ndarray:
        return self.logits.argmax(1)

    @property
    def known(self) -> np.ndarray:
        return self.margin >= 0


def logit_threshold(metadata: Metadata | None) -> float:
    """What the logit of a trained class has to reach. Another framework's network knows every input."""
    if metadata is None or metadata.known_threshold is None:
        return -np.inf
    return metadata.known_threshold + threshold_offset(metadata.sensitivity) / LOGIT


def answer(
    metadata: Metadata | None, logits: np.ndarray, totals: np.ndarray | None = None, steps: int | None = None
) -> Answers:
    """From the graph's `logits` and, if any class was learnt as a prototype, its features summed over `steps`.

    A learnt class wins where it is the most similar of all. Among the trained ones, the classifier decides.
    """
    if not (metadata and (prototypes := metadata.prototypes) and prototypes.learnt):
        return Answers(logits, logits.max(1), logits.max(1).astype(np.float64) - logit_threshold(metadata))
    assert totals is not None
    similarities, thresholds = prototypes.match(totals, steps or metadata.steps, metadata.sensitivity)
    scores, thresholds, trained = similarities / LOGIT, thresholds / LOGIT, prototypes.trained
    shown = scores.copy()
    if trained:
        shown += (logits[:, :trained].max(1) - scores[:, :trained].max(1))[:, None]
        shown[:, :trained] = scores[:, :trained] = logits[:, :trained]
        thresholds[:, :trained] = logit_threshold(metadata)
    winners = np.arange(len(shown)), shown.argmax(1)
    return Answers(shown, scores[winners], (scores - thresholds)[winners])
