"""`train`: `nmcil.train` with what needs the simulator, and over several seeds."""

import os
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, TypedDict

import nir

import nmcil
from export.backends.replacing import remove_unchanged
from export.budget import keep_target, keep_within_budget
from export.converted import register_backbone
from nmcil.config.resolve import is_nir_file, resolve_settings
from nmcil.errors import InputError, Interrupted
from nmcil.loop.processes import join_processes
from nmcil.metrics import Metrics
from nmcil.store.atomic import write_atomically
from nmcil.store.files import MANIFEST, json_bytes, remove_reports
from nmcil.store.writer import is_vacant
from nmcil.training.commands import choose_preset, default_name, free_folder


class TrainResult(Metrics):
    run: str


class Spread(TypedDict):
    mean: float
    std: float | None  # the sample deviation
    values: list[float]


class SeedsResult(TypedDict):
    runs: list[str]
    seeds: list[int]
    average_incremental_accuracy: Spread
    last_accuracy: Spread
    average_accuracy: Spread
    average_forgetting: Spread


def train(
    preset: str | Path | None = None,
    *,
    data: Any = None,
    out: str | Path | None = None,
    seeds: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    quiet: bool = False,
    **settings: Any,
) -> TrainResult | SeedsResult:
    """As `nmcil.train`, within the budget that `target` sets, and with a NIR file or graph as `backbone`.

    Gives the `run`'s folder and its metrics. With `seeds`, it trains that many runs into OUT/seed-N, from the
    settings' seed upward, and gives their summary, which is also OUT/summary.json.
    """
    if is_graph := isinstance(settings.get("backbone"), nir.NIRGraph):
        settings["backbone"] = register_backbone(settings["backbone"])
    chosen = preset or choose_preset(data, settings, out, resume and not overwrite)
    resolved = resolve_settings(chosen, settings, data)
    if is_nir_file(resolved.backbone) and not is_graph:
        register_backbone(resolved.backbone)
    options: dict[str, Any] = {"data": data, "resume": resume, "device": device, "quiet": quiet, **settings}
    options |= {"overwrite": overwrite, "after_task": keep_within_budget(resolved)}

    def train_one(folder: str | Path | None, **seed: Any) -> nmcil.Run:
        run = nmcil.train(preset, out=folder, **options | seed)
        if os.environ.get("RANK", "0") == "0":
            keep_target(run.path, resolved.target, replace=overwrite)
            if overwrite:
                remove_outdated(run)
        return run

    if seeds is None:
        run = train_one(out)
        return {"run": str(run.path), **run.metrics}
    if seeds < 1:
        raise InputError("The number of seeds must be at least 1.")
    numbers = list(range(resolved.seed, resolved.seed + seeds))
    with join_processes(device) as processes:
        folder = processes.once(
            lambda: _seeds_folder(out, default_name(preset, resolved), resume or overwrite)
        )
        try:
            runs = [train_one(folder / f"seed-{n}", seed=n) for n in numbers]
        except KeyboardInterrupt:
            raise Interrupted(f"To go on, repeat the command with --out {folder} --resume.") from None
        summary = _summary(runs, numbers)
        processes.once(lambda: write_atomically(folder / "summary.json", json_bytes(summary)))
    return summary


def remove_outdated(run: nmcil.Run) -> None:
    """Removes the reports and the unchanged exports of the run that this one has replaced."""
    remove_reports(run.path)
    for path in sorted((run.path / "exports").glob("*")):
        remove_unchanged(path)


def _seeds_folder(out: str | Path | None, name: str, resume: bool) -> Path:
    folder = free_folder(f"{name}-seeds", resume) if out is None else Path(out)
    if (folder / MANIFEST).exists() or not (resume or is_vacant(folder)):
        raise InputError(f"{folder} already exists. Choose another folder, or resume a set of seeds.")
    return folder


def _summary(runs: list[nmcil.Run], seeds: list[int]) -> SeedsResult:
    def spread(values: list[float]) -> Spread:
        return {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else None, "values": values}

    metrics = [run.metrics for run in runs]
    return {
        "runs": [str(run.path) for run in runs],
        "seeds": seeds,
        "average_incremental_accuracy": spread([each["average_incremental_accuracy"] for each in metrics]),
        "last_accuracy": spread([each["last_accuracy"] for each in metrics]),
        "average_accuracy": spread([each["average_accuracy"] for each in metrics]),
        "average_forgetting": spread([each["average_forgetting"] for each in metrics]),
    }
