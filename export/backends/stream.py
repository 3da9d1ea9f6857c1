"""How a chip is measured: on samples of all classes that follow each other, with no reset between them."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

import numpy as np

from export.text import counted
from hw_sim.chip.fit import BrokenLimit


class ChipFigures(TypedDict):
    """Accuracies are in percent, and None without labels. Counts are means for one sample."""

    samples: int
    accuracy: float | None
    halves: list[float] | None  # the accuracy in the first half of the stream, and in the second
    spikes: float
    synaptic_ops: float
    saturated: NotRequired[int]  # Xylo: the samples whose sums could leave 16 bits
    most_events_per_second: NotRequired[float | None]  # Speck: the input that its busiest core keeps up with
    operations_per_second: NotRequired[float | None]  # of that core, in the busiest recording of known length


@dataclass(frozen=True, eq=False)
class Stream:
    logits: np.ndarray  # [samples, classes], in the samples' own order
    figures: ChipFigures
    remark: str = ""
    broken: list[BrokenLimit] = field(default_factory=list)

    def in_words(self) -> str:
        figures: Any = self.figures
        accuracy = "" if figures["accuracy"] is None else f"accuracy {figures['accuracy']:.2f}%, with "
        return (
            f"on {counted(figures['samples'], 'sample')} back to back with no reset: {accuracy}"
            f"{figures['spikes']:,.0f} spikes and {figures['synaptic_ops']:,.0f} synaptic operations a sample. "
            f"{self.remark}"
        ).strip()


def mixed_order(count: int) -> np.ndarray:
    """Samples often come class by class, where what the last one left behind would only help."""
    return np.random.default_rng(0).permutation(count)


def chip_figures(
    logits: np.ndarray, labels: np.ndarray | None, spikes: int, synaptic_ops: int
) -> ChipFigures:
    """From logits and labels in the samples' own order, and totals over all samples."""
    count = len(logits)
    right = None if labels is None else (logits.argmax(1) == labels)[mixed_order(count)]
    return {
        "samples": count,
        "accuracy": None if right is None else 100 * float(right.mean()),
        "halves": None
        if right is None or count < 2
        else [100 * float(half.mean()) for half in np.array_split(right, 2)],
        "spikes": spikes / count,
        "synaptic_ops": synaptic_ops / count,
    }
