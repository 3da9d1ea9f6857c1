"""A memory with an equal share for each class, as ALADE-SNN and iCaRL keep it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from hw_sim.errors import InputError
from nmcil.config.settings import Settings

FEWEST_BALANCED = 50  # samples a class, where the old classes have that many


def herd(features: Tensor, count: int) -> Tensor:
    """Indices of `count` rows, best first. Each keeps the mean of those chosen closest to the mean of all.

    Rows are normalised first, and none is taken twice (iCaRL, Algorithm 4).
    """
    features = functional.normalize(features, dim=1).cpu()
    mean, cost = features.mean(0), features.square().sum(1)
    missing, chosen = torch.zeros_like(mean), []
    for _ in range(min(count, len(features))):
        missing += mean
        distances = torch.addmv(cost, features, missing, alpha=-2)  # |missing - row|^2, less a constant
        best = int(distances.argmin())
        chosen.append(best)
        cost[best] = torch.inf
        missing -= features[best]
    return torch.tensor(chosen)


def class_quota(settings: Settings, classes: int) -> int:
    return settings.memory_per_class or settings.memory // classes


def check_memory(settings: Settings, classes: int) -> None:
    if not class_quota(settings, classes):
        raise InputError(
            f"A memory of {settings.memory} cannot hold an exemplar of each of {classes} classes. "
            "Train with a larger --memory."
        )


def choose_exemplars(
    labels: Tensor, first_new: int, quota: int, features: Callable[[Tensor], Tensor] | None
) -> Tensor:
    """Indices of the next memory, in a pool of the present one and, from `first_new` on, the task's samples.

    Exemplars are stored best first, so an old class keeps its first ones. A class of the task is herded on
    `features(indices)`, or drawn at random without them.
    """
    chosen = []
    for members in members_by_class(labels):
        if members[-1] >= first_new:
            members = members[
                torch.randperm(len(members)) if features is None else herd(features(members), quota)
            ]
        chosen.append(members[:quota])
    return torch.cat(chosen)


def balanced_subset(labels: Tensor, known: int) -> Tensor:
    """Random indices, as many of each class. The classes before `known` are the old ones.

    The paper cuts every class to the smallest. That is the size here too when classes are even, but a class of
    a few photos is repeated instead of starving all the others.
    """
    counts = labels.bincount().tolist()
    size = min(max(counts[:known] or counts), max([*counts[known:], FEWEST_BALANCED]))
    shuffled = (members[torch.randperm(len(members))] for members in members_by_class(labels))
    return torch.cat([members[torch.arange(size) % len(members)] for members in shuffled])


def members_by_class(labels: Tensor) -> list[Tensor]:
    labels = labels.cpu()
    return [(labels == label).nonzero()[:, 0] for label in labels.unique()]
