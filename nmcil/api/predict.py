"""`predict`, from a run or from an export alone."""

from typing import Any, TypedDict

import numpy as np

from export.backends.bundle import Bundle
from hw_sim.errors import InputError
from nmcil.data import read_inputs
from nmcil.measuring.foreign import read_steps
from nmcil.measuring.models import Source, open_model
from nmcil.measuring.samples import own_threshold, raw_logits, run_of
from nmcil.measuring.trained import Trained
from nmcil.show.notebook import displayed

Prediction = TypedDict(
    "Prediction",
    {"input": str, "class": str, "probability": float, "familiarity": float, "known": bool | None},
)


class PredictResult(TypedDict):
    source: str
    task: int | None  # None for another framework's network
    predictions: list[Prediction]


@displayed
def predict(
    source: Source,
    inputs: Any,
    *,
    task: int | None = None,
    dt: float | None = None,
    reset: str | None = None,
    bin_width: str | None = None,
) -> PredictResult:
    """The nearest class of each input: files, folders, Pillow images or arrays, alone or in a list.

    `familiarity` is the largest logit. An input is `known` if that reaches the threshold that was set on
    held-out samples, and None where the run had none. Another framework's network takes what it does in
    `evaluate`, and has no threshold.
    """
    model = open_model(source, task, dt, reset)
    if model.input is None:
        names, batches = read_steps(inputs, model, bin_width)
    elif bin_width is not None:
        raise InputError("The network fixes how its input is prepared. Leave --bin-width out.")
    else:
        names, *batches = read_inputs(inputs, model.input)
    logits, threshold = np.concatenate([raw_logits(model, raw) for raw in batches]), model.known_threshold
    if threshold is None and isinstance(model, Trained | Bundle) and (run := run_of(model)):
        threshold = own_threshold(model, run)  # an earlier release stored none, or none that suits the chip
    classes = model.class_names
    predictions: list[Prediction] = [
        {
            "input": name,
            "class": classes[row.argmax()],
            "probability": float(1 / np.exp(row - row.max()).sum()),
            "familiarity": float(row.max()),
            "known": None if threshold is None else bool(row.max() >= threshold),
        }
        for name, row in zip(names, logits, strict=True)
    ]
    return {"source": str(model.path), "task": model.task, "predictions": predictions}
