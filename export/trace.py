"""What a network did with a batch, in one form for every framework."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Trace:
    """Arrays are [batch, steps, ...]. What shows only the mean over the steps gives that as a single step."""

    outputs: np.ndarray
    spikes: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def logits(self) -> np.ndarray:
        """The mean over the steps, [batch, outputs]."""
        total = self.outputs.reshape(*self.outputs.shape[:2], -1).sum(1)
        return total / np.float32(self.outputs.shape[1])


# Takes input [batch, steps, ...] and None, or a static input [batch, ...] and the number of steps.
Runner = Callable[[np.ndarray, int | None], Trace]


def frames(x: np.ndarray, steps: int | None) -> list[np.ndarray]:
    """A runner's input as float32 [batch, ...], step by step."""
    x = x.astype(np.float32)
    return [x] * steps if steps else [np.ascontiguousarray(frame) for frame in x.swapaxes(0, 1)]
