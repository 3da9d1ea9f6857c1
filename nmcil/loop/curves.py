"""Training curves: the mean loss, accuracy and firing rate of each epoch."""

import math
from typing import Any

import torch
from torch import Tensor

from nmcil.store.files import Tensors

MEASURES = ("loss", "accuracy", "firing_rate")


class EpochMeter:
    """Collects an epoch's values where they are, so that a GPU is waited for only when it ends."""

    def __init__(self) -> None:
        self._values: dict[str, list[Tensor]] = {measure: [] for measure in MEASURES}

    def add(self, measure: str, value: Tensor) -> None:
        self._values[measure].append(value.detach().float())

    def scored(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Notes the accuracy of logits [steps, batch, classes], and hands them back."""
        self.add("accuracy", (logits.detach().sum(0).argmax(1) == labels).mean(dtype=torch.float32) * 100)
        return logits

    def take(self) -> Tensor:
        """The mean of each measure since the last call, or NaN where there was none."""
        means = [float(torch.stack(each).mean()) if each else math.nan for each in self._values.values()]
        self._values = {measure: [] for measure in MEASURES}
        return torch.tensor(means)


def curve_rows(checkpoint: Tensors) -> list[dict[str, Any]]:
    """A row for each epoch that a task's checkpoint has counted."""
    return [
        {"stage": key.removesuffix("/curve"), "epoch": epoch}
        | {
            name: None if math.isnan(value) else round(value, 5)
            for name, value in zip(MEASURES, row, strict=True)
        }
        for key in sorted(key for key in checkpoint if key.endswith("/curve"))
        for epoch, row in enumerate(checkpoint[key].tolist(), 1)
    ]
