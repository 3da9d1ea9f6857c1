"""`evaluate` and `predict`, from a run or from an exported file alone."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from export.formats.metadata import Metadata
from export.stimuli import as_stimuli, choose_stimuli, logits_of, run_of
from export.subjects import Source, Subject, open_subject
from nmcil.data import read_inputs
from nmcil.errors import InputError

CONFUSIONS = 10


def evaluate(source: Source = None, data: Any = None, *, task: int | None = None) -> dict[str, Any]:
    """Accuracy in percent, in all and by class, and the commonest confusions.

    Without `data`, the run's test samples are used. Samples of classes that the network lacks are `skipped`.
    """
    subject = open_subject(source, task)
    metadata = _metadata(subject)
    stimuli = choose_stimuli(subject, run_of(subject), data)
    logits, labels, names = logits_of(subject, stimuli), stimuli.labels, metadata.class_names
    assert labels is not None
    pairs = Counter(zip(labels.tolist(), logits.argmax(1).tolist(), strict=True))
    return {
        "source": str(subject.path),
        "task": metadata.task,
        "data": stimuli.origin,
        "samples": len(stimuli),
        "skipped": stimuli.skipped,
        "accuracy": stimuli.accuracy(logits),
        "classes": [
            {"name": names[label], "samples": count, "accuracy": 100 * pairs[label, label] / count}
            for label, count in sorted(Counter(labels.tolist()).items())
        ],
        "confusions": [
            {"actual": names[actual], "predicted": names[predicted], "samples": count}
            for (actual, predicted), count in pairs.most_common()
            if actual != predicted
        ][:CONFUSIONS],
    }


def predict(
    source: Source, inputs: str | Path | Iterable[str | Path], *, task: int | None = None
) -> dict[str, Any]:
    """The class of each image, recording or array in these files and folders, and its probability."""
    subject = open_subject(source, task)
    metadata = _metadata(subject)
    names, raw = read_inputs(inputs, metadata.input)
    logits = logits_of(subject, as_stimuli("inputs", raw, None, metadata.input, metadata.time_steps))
    probabilities = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
    predictions = [
        {"input": name, "class": metadata.class_names[row.argmax()], "probability": float(probability)}
        for name, row, probability in zip(names, logits, probabilities, strict=True)
    ]
    return {"source": str(subject.path), "task": metadata.task, "predictions": predictions}


def _metadata(subject: Subject) -> Metadata:
    if subject.metadata is None:
        raise InputError(
            f"{subject.path} has no nmcil metadata, so its classes and its input are unknown. "
            "`nmcil profile` measures such a graph, given --dt and --data."
        )
    return subject.metadata
