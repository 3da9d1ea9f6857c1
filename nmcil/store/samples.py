"""Samples as the tensors of a run's file."""

import json

import numpy as np
import torch

from nmcil.data import Samples, sample_fingerprints
from nmcil.store.files import Tensors

NO_CLASS, UNRECORDED = -1, -2  # a fingerprint's label once its class is forgotten, and in format 2


def fingerprinted(samples: Samples) -> Samples:
    """With an int64 fingerprint in the place of each sample."""
    return Samples(sample_fingerprints(samples.x).view(np.int64), samples.y)


def to_tensors(samples: Samples, trained: Samples | None = None) -> Tensors:
    """A task's test file also holds the fingerprints of the samples that it `trained` on."""
    arrays = {"x": samples.x, "y": samples.y}
    if samples.names is not None:
        arrays["names"] = np.frombuffer(json.dumps(list(map(str, samples.names))).encode(), np.uint8)
    if samples.groups is not None and len(np.unique(samples.groups)) < len(samples):
        arrays["groups"] = np.unique_inverse(samples.groups)[1]
    if trained is not None:
        arrays |= {"trained": trained.x, "trained_labels": trained.y}
    return {name: torch.tensor(array) for name, array in arrays.items()}


def samples_in(tensors: Tensors) -> Samples:
    names = np.array(json.loads(tensors["names"].numpy().tobytes()), object) if "names" in tensors else None
    groups = tensors["groups"].numpy() if "groups" in tensors else None
    return Samples(tensors["x"].numpy(), tensors["y"].numpy(), names, groups)


def trained_in(tensors: Tensors) -> Samples | None:
    """None if the task did not record them, as in format 1."""
    if "trained" not in tensors:
        return None
    labels = tensors.get("trained_labels", torch.full_like(tensors["trained"], UNRECORDED))
    return Samples(tensors["trained"].numpy(), labels.numpy())


def exemplars_in(state: Tensors) -> Samples:
    """Only the method prototypes records their groups, which it numbers within each class."""
    x, y = (state[f"memory.{name}"].cpu().numpy() for name in "xy")
    groups = (
        state["memory.groups"].cpu().numpy() * (y.max(initial=0) + 1) + y
        if "memory.groups" in state
        else None
    )
    return Samples(x, y, None, groups)[y >= 0]
