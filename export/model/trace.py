"""What goes into a network, and what it did with that, in one form for every framework."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Batch:
    """`values` is [batch, steps, ...], or a static input [batch, ...] that is shown for `steps` steps."""

    values: np.ndarray
    steps: int | None = None
    raw: np.ndarray | None = None  # the same samples before preprocessing, for a device that does its own
    labels: np.ndarray | None = None

    def first(self, count: int) -> "Batch":
        raw, labels = (None if each is None else each[:count] for each in (self.raw, self.labels))
        return Batch(self.values[:count], self.steps, raw, labels)

    def frames(self) -> list[np.ndarray]:
        """float32 [batch, ...], step by step."""
        x = self.values.astype(np.float32)
        return [x] * self.steps if self.steps else [np.ascontiguousarray(frame) for frame in x.swapaxes(0, 1)]


@dataclass(frozen=True, eq=False)
class Trace:
    """Arrays are [batch, steps, ...]. What shows only the mean over the steps gives that as a single step."""

    outputs: np.ndarray
    spikes: dict[str, np.ndarray] = field(default_factory=dict)

    def first(self, count: int) -> "Trace":
        return Trace(self.outputs[:count], {name: spikes[:count] for name, spikes in self.spikes.items()})

    @property
    def logits(self) -> np.ndarray:
        """The mean over the steps, [batch, outputs]."""
        total = self.outputs.reshape(*self.outputs.shape[:2], -1).sum(1)
        return total / np.float32(self.outputs.shape[1])


Runner = Callable[[Batch], Trace]
