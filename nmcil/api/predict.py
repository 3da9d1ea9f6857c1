"""`predict`, from a run or from an export alone."""

from typing import Any, TypedDict

import numpy as np

from export.backends.bundle import Bundle
from nmcil.data import read_inputs
from nmcil.measuring.models import Source, metadata_of, open_model
from nmcil.measuring.samples import own_threshold, raw_logits, run_of
from nmcil.measuring.trained import Trained
from nmcil.show.notebook import displayed

Prediction = TypedDict(
    "Prediction",
    {"input": str, "class": str, "probability": float, "familiarity": float, "known": bool | None},
)


class PredictResult(TypedDict):
    source: str
    task: int
    predictions: list[Prediction]


@displayed
def predict(source: Source, inputs: Any, *, task: int | None = None) -> PredictResult:
    """The nearest class of each input: files, folders, Pillow images or arrays, alone or in a list.

    `familiarity` is the largest logit. An input is `known` if that reaches the threshold that was set on
    held-out samples, and None where the run had none.
    """
    model = open_model(source, task)
    metadata = metadata_of(model)
    names, raw = read_inputs(inputs, metadata.input)
    logits, threshold = (
        raw_logits(model, raw),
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
