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
    """From the graph's `logits` and, if any class was learnt as a prototype, its features summed over `steps`."""
    if not (metadata and (prototypes := metadata.prototypes) and prototypes.learnt):
        return Answers(logits, logits.max(1), logits.max(1).astype(np.float64) - logit_threshold(metadata))
    assert totals is not None
    return decide(metadata, logits, *prototypes.match(totals, steps or metadata.steps, metadata.sensitivity))


def decide(
    metadata: Metadata, logits: np.ndarray, similarities: np.ndarray, thresholds: np.ndarray
) -> Answers:
    """From the graph's `logits`, and what `Prototypes.match` gives."""
    prototypes = metadata.prototypes
    assert prototypes
    shown = prototypes.logits(similarities, logits)
    winners = np.arange(len(shown)), shown.argmax(1)
    is_learnt = winners[1] >= prototypes.trained
    familiarity = np.where(is_learnt, similarities[winners] / LOGIT, shown[winners])
    needed = np.where(is_learnt, thresholds[winners] / LOGIT, logit_threshold(metadata))
    return Answers(shown, familiarity, familiarity - needed)
