"""`train` and `learn`, with what they need from the chip models."""

import os
from pathlib import Path
from typing import Any

import hw_sim
import nmcil
from export.profiling import profile
from export.trained import open_run
from nmcil.config.resolve import parse_assignments, resolve_settings
from nmcil.config.settings import Settings
from nmcil.errors import InputError, unknown
from nmcil.store.run import Run
from nmcil.training.commands import IN_MEMORY
from nmcil.training.course import AfterTask
from nmcil.training.seeds import train_seeds

PRICED_SAMPLES = 128
PRICING_TARGETS = {"lif": "loihi", "relu": "cmos45"}


def train(
    preset: str | Path | None = None,
    *,
    data: Any = None,
    out: str | Path | None = None,
    seeds: int | None = None,
    resume: bool = False,
    device: str = "auto",
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """As `nmcil.train`, and within the budget that `target` with `energy` or `cores` sets.

    Gives the `run`'s folder and its metrics. With `seeds`, trains that many runs and gives their summary.
    """
    source = {} if data is None else {"data": str(data) if isinstance(data, str | Path) else IN_MEMORY}
    after_task = _budget(resolve_settings(preset, settings | source))
    options = {
        "data": data,
        "out": out,
        "resume": resume,
        "device": device,
        "quiet": quiet,
        "after_task": after_task,
    }
    if seeds is not None:
        return train_seeds(nmcil.train, seeds, preset, settings, **options)
    run = nmcil.train(preset, **options, **settings)
    return {"run": str(run.path), **run.metrics}


def learn(run: str | Path | Run, data: Any, *, device: str = "auto", quiet: bool = False) -> dict[str, Any]:
    """Adds the classes in `data` as one more task. Gives the metrics, with `before` and `after`."""
    settings = open_run(run).settings
    learnt = nmcil.learn(run, data, device=device, quiet=quiet, after_task=_budget(settings))
    result = {"run": str(learnt.path), **learnt.metrics}
    if os.environ.get("RANK", "0") != "0":
        return result
    return result | {"before": _standing(learnt, learnt.tasks - 1), "after": _standing(learnt, learnt.tasks)}


def merge_settings(flags: dict[str, Any], assignments: list[str]) -> dict[str, Any]:
    """A command line's settings: the flags that are not None, and each `key=value` of --set."""
    settings = {name: value for name, value in flags.items() if value is not None}
    for key, value in parse_assignments(assignments).items():
        name = key.lower().replace("-", "_")
        if name not in Settings.model_fields:
            raise unknown("setting", key, Settings.model_fields)
        if name in settings:
            raise InputError(f"The setting {name} is given twice. Keep one.")
        settings[name] = str(value) if name == "data" else value
    return settings


def _budget(settings: Settings) -> AfterTask | None:
    if settings.target is None:
        return None
    from export.budget import keep_within_budget

    return keep_within_budget(settings)


def _standing(run: Run, task: int) -> dict[str, Any]:
    """Accuracy over the classes known after the task, and the estimated energy for one sample."""
    target = hw_sim.load_target(run.settings.target or PRICING_TARGETS[run.settings.neuron])
    if not target.has_energy:
        target = hw_sim.load_target(PRICING_TARGETS[run.settings.neuron])
    estimate = profile(run, task=task, targets=[target], samples=PRICED_SAMPLES)["targets"][target.name]
    return {
        "task": task,
        "classes": len(run.class_names(task)),
        "accuracy": run.metrics["tasks"][task - 1]["accuracy"],
        "target": target.name,
        "energy_j": estimate["energy_j"],
    }
