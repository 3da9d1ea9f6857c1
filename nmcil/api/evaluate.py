"""`eval`, from a run or from an export alone."""

from collections import Counter
from typing import Any, NotRequired, TypedDict

import numpy as np

from export.backends import BACKENDS
from export.backends.bundle import Bundle
from export.backends.stream import ChipFigures
from export.model import Model
from export.wording import interval
from hw_sim.errors import InputError
from nmcil.data.inputs import cut_sounds, read_sounds, recording_paths
from nmcil.measuring.answering import answers, background_of, rule_of, unlabelled
from nmcil.measuring.models import Source, open_model
from nmcil.measuring.pricing import on_chip, tuning
from nmcil.measuring.samples import choose_samples, run_of
from nmcil.measuring.streams import cannot_listen, open_listener, read_streams
from nmcil.measuring.trained import Trained
from nmcil.show.notebook import displayed

CONFUSIONS = 10


class ClassAccuracy(TypedDict):
    name: str
    samples: int
    independent_samples: float
    accuracy: float


class Confusion(TypedDict):
    actual: str
    predicted: str
    samples: int


class Mistake(TypedDict):
    input: str  # its file, or else its number among the samples
    actual: str
    predicted: str


class EvalResult(TypedDict):
    source: str
    task: int | None  # None for another framework's network
    data: str
    samples: int
    independent_samples: float  # fewer, if some are related
    skipped: int
    seen_in_training: int
    accuracy: float | None
    interval: tuple[float, float]  # that holds the true accuracy with 95% confidence
    known: float  # the percentage that reaches its threshold
    right_and_known: float
    background_samples: NotRequired[int]
    background_known: NotRequired[float]
    false_alarms_per_hour: NotRequired[float]  # of a network that streams
    classes: list[ClassAccuracy]
    confusions: list[Confusion]
    class_names: list[str]
    confusion_matrix: list[list[int]]  # [actual][predicted]
    mistakes: list[Mistake]
    chip: str | None  # of a folder for a chip, or of a run that was trained for one
    on_chip: ChipFigures | None  # simulated on that chip, with no reset between the samples


@displayed
def evaluate(
    source: Source = None,
    data: Any = None,
    *,
    background: Any = None,
    sensitivity: float | None = None,
    task: int | None = None,
    dt: float | None = None,
    reset: str | None = None,
    bin_width: str | None = None,
) -> EvalResult:
    """Accuracy in percent, in all and by class, the confusion matrix, and the samples that were wrong.

    Without `data`, the run's test samples are used. Samples of classes that the network lacks are `skipped`,
    and those that the run was trained on are left out too. A folder for a chip takes them back to back.
    `background` holds none of the classes, and `background_known` is the percentage of it that is taken for one.
    Another framework's network, converted or not, takes arrays [samples, steps, ...] or recordings, and its
    classes are the indices of its outputs. `dt`, `reset` and `bin_width` are as in `profile`.
    """
    model = open_model(source, task, dt, reset, data)
    chosen = choose_samples(model, run_of(model), data, bin_width=bin_width)
    labels, names = chosen.labels, model.class_names
    if labels is None:
        raise InputError(
            f"Task {model.task} has no test samples, or `forget` has erased them. Give some with --data."
            if data is None
            else f"The labels do not name outputs of {model.path}. Number them from 0 to {model.outputs - 1}."
        )
    folder = _for_chip(model)
    stream = on_chip(folder, chosen, timed=False) if folder else None
    rule = rule_of(model, sensitivity)
    found = answers(model, chosen, rule, stream.logits if stream and folder is model else None)
    pairs = Counter(zip(labels.tolist(), found.labels.tolist(), strict=True))
    is_right = found.labels == labels
    accuracy = _percent(is_right)
    confusions: list[Confusion] = [
        {"actual": names[actual], "predicted": names[predicted], "samples": count}
        for (actual, predicted), count in pairs.most_common()
        if actual != predicted
    ]
    result: EvalResult = {
        "source": str(model.path),
        "task": model.task,
        "data": chosen.origin,
        "samples": len(chosen),
        "independent_samples": chosen.independent,
        "skipped": chosen.skipped,
        "seen_in_training": chosen.seen,
        "accuracy": accuracy,
        "known": _percent(found.known),
        "right_and_known": _percent(found.known & is_right),
        "interval": interval(accuracy, chosen.independent),
        "classes": [
            {
                "name": names[label],
                "samples": count,
                "independent_samples": chosen.independent_in(label),
                "accuracy": 100 * pairs[label, label] / count,
            }
            for label, count in sorted(Counter(labels.tolist()).items())
        ],
        "confusions": confusions[:CONFUSIONS],
        "class_names": names,
        "confusion_matrix": [
            [pairs[row, column] for column in range(len(names))] for row in range(len(names))
        ],
        "mistakes": [
            {"input": chosen.name(index), "actual": names[actual], "predicted": names[predicted]}
            for index, (actual, predicted) in enumerate(zip(labels, found.labels, strict=True))
            if actual != predicted
        ],
        "chip": folder.chip if folder else None,
        "on_chip": stream.figures if stream else None,
    }
    if background is not None:
        sounds = read_sounds(background, model.input) if model.input else []
        if sounds and model.input:  # which are decoded once, for both figures
            others = unlabelled(model, cut_sounds(sounds, model.input))
        else:
            others = background_of(model, background)
        known = answers(model, others, rule).known
        result |= {"background_samples": len(known), "background_known": _percent(known)}
        if recording_paths(background) and not cannot_listen(model):
            listener = open_listener(model, sensitivity)
            logs = (stream.frames for stream in read_streams(background, listener.form))
            count = sum(
                1 for pieces in [[frames] for _, frames in sounds] or logs for _ in listener.detect(pieces)
            )
            result["false_alarms_per_hour"] = 3600 * count / (max(listener.steps, 1) * listener.step_seconds)
    return result


def _percent(mask: np.ndarray) -> float:
    return float((100.0 * mask).mean())  # rounded once, as in training


def _for_chip(model: Model) -> Bundle | None:
    """The folder itself, or the one that a run would give for its chip."""
    if not isinstance(model, Trained):
        return model if isinstance(model, Bundle) else None
    backend = BACKENDS.get(model.run.settings.chip or "")
    if backend and issubclass(backend, Bundle) and not backend.obstacles(model):
        return backend.holding(model, **tuning(backend, model))
    return None
