"""`forget`, `rename` and `undo`."""

from pathlib import Path
from typing import NotRequired, TypedDict

import nmcil
from export.trained import open_run
from nmcil.store.run import Run
from nmcil.text import some_of
from nmcil.training.editing import last_rename


class EditResult(TypedDict):
    run: str
    change: str  # in words
    task: int
    classes: list[str]
    accuracy: float
    traces: NotRequired[list[str]]  # of forgotten samples in the weights: trained, calibrated or summed


def forget(run: str | Path | Run, *classes: str) -> EditResult:
    """As `nmcil.forget`."""
    run = nmcil.forget(run, *classes)
    last = run.metrics["tasks"][-1]
    return _result(run, f"Forgot {some_of(last['forgotten'])}") | {"traces": last["traces"]}


def rename(run: str | Path | Run, old: str, new: str) -> EditResult:
    """As `nmcil.rename`."""
    return _result(nmcil.rename(run, old, new), f"Renamed {old} to {new}")


def undo(run: str | Path | Run) -> EditResult:
    """As `nmcil.undo`."""
    run = Run(open_run(run).path)
    last, renamed = run.metrics["tasks"][-1], last_rename(run)
    if renamed:
        change = f"the renaming of {renamed['from']} to {renamed['to']}"
    elif "forgotten" in last:
        change = f"the forgetting of {some_of(last['forgotten'])}"
    else:
        change = f"the learning of {some_of(last['new_classes']) or 'more samples'}"
    return _result(nmcil.undo(run), f"Took back {change}")


def _result(run: Run, change: str) -> EditResult:
    accuracy = run.metrics["last_accuracy"]
    return {
        "run": str(run.path),
        "change": change,
        "task": run.tasks,
        "classes": run.class_names(),
        "accuracy": accuracy,
    }
