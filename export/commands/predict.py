"""`predict`, from a run or from an export alone."""

from typing import Any, TypedDict

import numpy as np

from export.backends.bundle import Bundle
from export.models import Model, Source, metadata_of, open_model
from export.samples import logits_of, run_of, sample_set
from export.trained import Trained
from nmcil.data import read_inputs
from nmcil.metrics import known_threshold
from nmcil.store.run import Run, join

Prediction = TypedDict(
    "Prediction",
    {"input": str, "class": str, "probability": float, "familiarity": float, "known": bool | None},
)


class PredictResult(TypedDict):
    source: str
    task: int
    predictions: list[Prediction]


def predict(source: Source, inputs: Any, *, task: int | None = None) -> PredictResult:
    """The nearest class of each input: files, folders, Pillow images or arrays, alone or in a list.

    `familiarity` is the largest logit. An input is `known` if that reaches the threshold that was set on
    held-out samples, and None where the run had none.
    """
    model = open_model(source, task)
    metadata = metadata_of(model)
    names, raw = read_inputs(inputs, metadata.input)
    logits, threshold = (
        _logits(model, raw),
        (model if isinstance(model, Bundle) else metadata).known_threshold,
    )
    if threshold is None and isinstance(model, Trained | Bundle) and (run := run_of(model)):
        threshold = own_threshold(model, run)  # an earlier release stored none, or none that suits the chip
    predictions: list[Prediction] = [
        {
            "input": name,
            "class": metadata.class_names[row.argmax()],
            "probability": float(1 / np.exp(row - row.max()).sum()),
            "familiarity": float(row.max()),
            "known": None if threshold is None else bool(row.max() >= threshold),
        }
        for name, row in zip(names, logits, strict=True)
    ]
    return {"source": str(model.path), "task": metadata.task, "predictions": predictions}


def own_threshold(model: Model, run: Run) -> float | None:
    """The threshold for `known`, from this model's own logits on the run's validation samples."""
    held_out = join(run._samples("validation", metadata_of(model).task)).x
    return known_threshold(_logits(model, held_out).max(1).tolist()) if len(held_out) else None


def _logits(model: Model, raw: np.ndarray) -> np.ndarray:
    metadata = metadata_of(model)
    return logits_of(model, sample_set("inputs", raw, None, metadata.input, metadata.time_steps))
