"""`forget`, `rename` and `undo`."""

from pathlib import Path

from export.text import some_of
from nmcil.api.run_result import RunResult
from nmcil.measuring.trained import open_run
from nmcil.store.run import Run
from nmcil.training.editing import forget_classes, last_rename, rename_class, undo_last


def forget(run: str | Path | Run, *classes: str) -> RunResult:
    """Takes the classes out of the network, and erases their samples from the run. This cannot be undone.

    The result's `traces` say whether weights were "trained", "calibrated" or "summed" on those samples.
    """
    run = forget_classes(run, *classes)
    last = run.metrics["tasks"][-1]
    return _result(run, "forget", f"Forgot {some_of(last['forgotten'])}", traces=last["traces"])


def rename(run: str | Path | Run, old: str, new: str) -> RunResult:
    """Gives a class another name, in every task. Exports that were written before keep the old one."""
    return _result(rename_class(run, old, new), "rename", f"Renamed {old} to {new}")


def undo(run: str | Path | Run) -> RunResult:
    """Takes back the last `learn` or `rename`. What a `learn` had added is deleted."""
    run = Run(open_run(run).path)
    last, renamed = run.metrics["tasks"][-1], last_rename(run)
    if renamed:
        change = f"the renaming of {renamed['from']} to {renamed['to']}"
    elif "forgotten" in last:
        change = f"the forgetting of {some_of(last['forgotten'])}"
    else:
        change = f"the learning of {some_of(last['new_classes']) or 'more samples'}"
    return _result(undo_last(run), "undo", f"Took back {change}")


def _result(run: Run, command: str, change: str, **more: list[str]) -> RunResult:
    facts = {"run": str(run.path), "change": change, "task": run.tasks, "classes": run.class_names()}
    return RunResult(run.path, command, facts | {"accuracy": run.metrics["last_accuracy"]} | more)
