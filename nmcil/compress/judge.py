"""How much accuracy a network has lost, on samples that it was not trained on. Never on test samples."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hw_sim.errors import InputError
from nmcil.data import Samples
from nmcil.data.splitting import MAX_VALIDATION_SHARE, draw
from nmcil.execution.network import Network
from nmcil.loop.session import Session
from nmcil.training.evaluation import HeldOut

ENOUGH = 2000  # samples: they put a drop's standard error at 0.3 points near 98%, and at 0.7 near 90%
NEGLIGIBLE_ERROR = 0.5  # points


class Judge:
    def __init__(self, original: Network, validation: HeldOut, session: Session) -> None:
        if not len(validation.labels()):
            raise InputError(
                "A budget is judged on validation samples, and these classes are too small to spare any. "
                "Give at least five training samples a class."
            )
        self.original, self.session, self.splits = original, session, [validation]
        self.correct, self.held_back = self._correct(original), 0

    @property
    def labels(self) -> Tensor:
        return torch.cat([split.labels() for split in self.splits])

    def hold_back(self, spare: Samples) -> Samples:
        """Takes some of these training samples to fill up too few validation samples, and returns the others.

        The original was trained on them, so a drop measured there errs on the large side. They are not taken if
        it does clearly better on them than on the validation samples.
        """
        quota = math.ceil(max(ENOUGH - len(self.correct), 0) / self.original.classifier.out_features)
        taken, random = np.zeros(len(spare), bool), np.random.default_rng(0)
        for label in np.unique(spare.y):
            members = random.permutation(np.flatnonzero(spare.y == label))
            count = min(quota, int(MAX_VALIDATION_SHARE * len(members)))
            taken[members] = draw(spare, members, count, largest_share=0)
        if not taken.any():
            return spare
        self.splits.append(HeldOut([spare[taken]]))
        correct = self._correct(self.original)
        unseen, seen = correct.split([len(self.correct), int(taken.sum())])
        if seen.mean() - unseen.mean() > 2 * correct.std() * math.sqrt(1 / len(seen) + 1 / len(unseen)):
            self.splits.pop()
            return spare
        self.correct, self.held_back = correct, len(seen)
        return spare[~taken]

    def score(self, network: Network) -> tuple[float, float, float]:
        return paired(self.correct, self._correct(network))

    def loss(self, network: Network) -> float:
        return functional.cross_entropy(*self._logits_and_labels(network)).item()

    def _correct(self, network: Network) -> Tensor:
        logits, labels = self._logits_and_labels(network)
        return 100.0 * (logits.argmax(1) == labels).double()

    def _logits_and_labels(self, network: Network) -> tuple[Tensor, Tensor]:
        logits = [split.logits(network, self.session) for split in self.splits]
        return torch.cat(logits), self.labels


def paired(before: Tensor, after: Tensor) -> tuple[float, float, float]:
    """The accuracy, the drop, and the drop's standard error in points, from 100 or 0 for each sample."""
    lost = before - after
    return after.mean().item(), lost.mean().item(), lost.std(correction=0).item() / math.sqrt(len(lost))


def guessing(labels: Tensor) -> float:
    """The accuracy of always answering the largest class, and one standard error more."""
    share = int(labels.bincount().max()) / len(labels)
    return 100 * (share + math.sqrt(share * (1 - share) / len(labels)))


def sample_size_warnings(
    correct: Tensor, max_drop: float | None, setting: str = "validation_per_class"
) -> list[str]:
    """A warning if chance alone could cost or hide the whole of `max_drop`. `setting` gives more samples."""
    count = len(correct)
    # Two networks that are equally good disagree on about as many samples as each gets wrong.
    error = 100 * math.sqrt(max(1 - correct.mean().item() / 100, 1 / count) / count)
    if max_drop is None or error <= max(max_drop, NEGLIGIBLE_ERROR):
        return []
    return [
        f"{count:,} samples are too few to judge a drop of {max_drop:g} points: chance alone moves it by about "
        f"{error:.1f}. Allow a larger drop, cap the cost instead, or train with more data and a larger {setting}."
    ]
