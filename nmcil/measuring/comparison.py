"""How far one consumer is from the reference, summed over batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from export.model.trace import Trace

# With float weights, a membrane within rounding of its threshold can go either way, and the change spreads.
MIN_AGREEMENT = 99.5  # percent of the predictions
MAX_ERROR = 0.02  # of the outputs' total size, and of the spikes fired


@dataclass
class Comparison:
    samples: int = 0
    agreeing: int = 0
    largest_error: float = 0
    total_error: float = 0
    total_output: float = 0
    spikes: int = 0
    differing_spikes: int | None = None

    def add(self, got: Trace, expected: Trace) -> None:
        only_mean = got.outputs.shape[1] < expected.outputs.shape[1]
        outputs = expected.logits[:, None] if only_mean else expected.outputs
        if got.outputs.shape != outputs.shape:
            raise ValueError(f"its output has the shape {list(got.outputs.shape)}, not {list(outputs.shape)}")
        errors = np.abs(got.outputs.astype(np.float64) - outputs)
        if not np.isfinite(errors).all():
            raise ValueError("its output is not finite")
        self.samples += len(outputs)
        self.agreeing += int((got.logits.argmax(1) == expected.logits.argmax(1)).sum())
        self.largest_error = max(self.largest_error, float(errors.max()))
        self.total_error += float(errors.sum())
        self.total_output += float(np.abs(outputs).sum())
        for name, spikes in got.spikes.items():
            # A NIR file puts a number before the name that a node has in its run.
            if (wanted := expected.spikes.get(name, expected.spikes.get(name.partition("_")[2]))) is not None:
                differing = int(np.count_nonzero(spikes.reshape(wanted.shape) != wanted))
                self.differing_spikes = (self.differing_spikes or 0) + differing
                self.spikes += int(np.count_nonzero(wanted))

    @property
    def identical(self) -> bool:
        return not self.largest_error and not self.differing_spikes

    @property
    def close(self) -> bool:
        return (
            100 * self.agreeing >= MIN_AGREEMENT * self.samples
            and self.total_error <= MAX_ERROR * self.total_output
            and (self.differing_spikes or 0) <= MAX_ERROR * self.spikes
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "samples": self.samples,
            "agreement": 100 * self.agreeing / self.samples,
            "largest_error": self.largest_error,
            "differing_spikes": self.differing_spikes,
            "spikes": None if self.differing_spikes is None else self.spikes,
            "identical": self.identical,
        }
