"""`learn`, within the run's budget, with what the new task cost."""

import os
from pathlib import Path
from typing import Any, NotRequired, TypedDict, Unpack

import hw_sim
from export.backends.c.precision import BITS
from export.backends.c.table import read_table
from export.model.prototypes import Table
from hw_sim.errors import InputError
from nmcil.api.evaluate import evaluate
from nmcil.api.keywords import SettingKeywords
from nmcil.api.run_result import RunResult
from nmcil.api.train import TrainResult
from nmcil.measuring.budget import keep_within_budget, target_of, target_source
from nmcil.measuring.pricing import default_target, price
from nmcil.measuring.samples import SampleSet, choose_samples
from nmcil.measuring.trained import Trained, open_run
from nmcil.methods.matching import prototypes_of
from nmcil.store.run import Run
from nmcil.training.editing import take_table
from nmcil.training.learning import learn_task, settings_for_task

PRICED_SAMPLES, PRICED_NEURONS = 128, 2**21


class Standing(TypedDict):
    """Accuracy over the classes known after a task, and the estimated energy for one sample."""

    task: int
    classes: int
    accuracy: float | None
    samples: int
    target: str
    energy_j: float | None


class Loss(TypedDict):
    """A class's accuracy before and after the task."""

    name: str
    before: float
    after: float
    samples: int


class LearnResult(TrainResult):
    before: NotRequired[Standing]  # under torchrun, only the first process has these three
    after: NotRequired[Standing]
    worse: NotRequired[list[Loss]]  # the largest fall first


def learn(
    run: str | Path | Run,
    data: Any = None,
    *,
    table: str | Path | bytes | None = None,
    update: bool = False,
    device: str = "auto",
    quiet: bool = False,
    **settings: Unpack[SettingKeywords],
) -> RunResult:
    """Adds the classes in `data` to the run as one more task. It needs none of the earlier data.

    With `update`, classes that the run knows are taken as more samples of those. `settings` hold for this task.
    Unless they name a method or epochs, a class of a few samples becomes a prototype on the frozen network.
    In place of `data`, a `table` that a device has saved gives the classes that it has learnt.
    Gives the run, which also has the keys of a `LearnResult`.
    """
    run = open_run(run)
    if (data is None) == (table is None):
        raise InputError("Give the new classes either as samples (--data), or as a device's table (--table).")
    if table is not None:
        if settings:
            raise InputError(f"A table is taken as it is. Leave {min(settings)} out.")
        run = take_table(run, *_read(table, run))
        return RunResult(run.path, "learn", learn_result(run))
    after_task = keep_within_budget(settings_for_task(run, {"target": target_source(run), **settings}))
    run = learn_task(run, data, update=update, device=device, quiet=quiet, after_task=after_task, **settings)
    return RunResult(run.path, "learn", learn_result(run))


def _read(table: str | Path | bytes, run: Run) -> tuple[list[str], Table]:
    try:
        data = table if isinstance(table, bytes) else Path(table).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the table {table!s}: {error.strerror}.") from None
    if not (prototypes := prototypes_of(run)):
        raise InputError(f"{run.path} gives no firmware that learns, so the table is another run's.")
    kept = run.kept_samples()
    return read_table(data, Trained(run, bits=BITS).with_header(prototypes=prototypes), (kept.x, kept.y))


def learn_result(run: Run) -> LearnResult:
    result: LearnResult = {"run": str(run.path), **run.metrics}
    if os.environ.get("RANK", "0") != "0":
        return result
    models = [Trained(run, task) for task in (run.tasks - 1, run.tasks)]
    # Both are priced on the same samples, so that the difference is the networks'.
    count = min(max(PRICED_NEURONS // models[1].neurons, 2), PRICED_SAMPLES)
    samples = choose_samples(models[0], run, samples=count)
    before, after = (_standing(model, samples) for model in models)
    return result | {"before": before, "after": after, "worse": _worse(run)}


def _standing(model: Trained, samples: SampleSet) -> Standing:
    run, task = model.run, model.metadata.task
    target = target_of(run)
    if not target.has_energy:
        target = hw_sim.load_target(default_target(run.settings))
    return {
        "task": task,
        "classes": model.outputs,
        "accuracy": run.metrics["tasks"][task - 1]["accuracy"],
        "samples": sum(_by_class(run, task)["class_samples"]),
        "target": target.name,
        "energy_j": price(model, samples, [target]).targets[target.name]["energy_j"],
    }


def _worse(run: Run) -> list[Loss]:
    before, after = _by_class(run, run.tasks - 1), _by_class(run, run.tasks)
    rows = zip(
        run.class_names(),
        before["class_accuracy"],
        after["class_accuracy"],
        after["class_samples"],
        strict=False,
    )
    losses: list[Loss] = [
        {"name": name, "before": was, "after": now, "samples": count}
        for name, was, now, count in rows
        if was is not None and now is not None and now < was - 1e-9
    ]
    return sorted(losses, key=lambda loss: loss["after"] - loss["before"])


def _by_class(run: Run, task: int) -> dict[str, Any]:
    """The task's results by class. Those of format 1 were not stored, and are measured now."""
    if "class_accuracy" in (results := run.metrics["tasks"][task - 1]):
        return results
    measured = {each["name"]: each for each in evaluate(run, task=task)["classes"]}
    rows = [measured.get(name) for name in run.class_names(task)]
    return {
        "class_accuracy": [row["accuracy"] if row else None for row in rows],
        "class_samples": [row["samples"] if row else 0 for row in rows],
    }
