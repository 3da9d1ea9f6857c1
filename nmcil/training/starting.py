"""Training a new run, or one that was stopped."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hw_sim.errors import InputError
from nmcil.config.few import are_few, is_method_open, without_hold_out
from nmcil.config.identity import unmarked
from nmcil.config.registry import backbones, is_same_choice
from nmcil.config.resolve import IN_MEMORY, canonical, is_network_file, resolve_settings
from nmcil.config.settings import BudgetSettings, Settings, SpeedSettings, names_in
from nmcil.config.suited import suited_preset
from nmcil.data import Data
from nmcil.errors import Interrupted
from nmcil.loop.processes import Processes, join_processes
from nmcil.loop.tasks import plan_tasks, stream
from nmcil.store.files import MANIFEST
from nmcil.store.manifest import DataSource, Manifest
from nmcil.store.replacing import replacing
from nmcil.store.run import RUNS, Run
from nmcil.store.writer import Writer, checkpoints, is_vacant
from nmcil.training.display import show_data, show_preset
from nmcil.training.shared import check_classes, leader_writing, load, source_of
from nmcil.training.speech import holds_speech
from nmcil.training.trainer import AfterTask, Trainer

# These change where the data is or what work is kept, and a resumed run keeps its own.
_FREE_ON_RESUME = {"data", *names_in(SpeedSettings)}
# These act after a task's training, so an unfinished run can take new ones and lose nothing.
_BUDGET = names_in(BudgetSettings)


def train_run(
    preset: str | Path | None = None,
    *,
    data: Any = None,
    out: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    quiet: bool = False,
    after_task: AfterTask | None = None,
    **settings: Any,
) -> Run:
    """One run of `nmcil.train`. `after_task` keeps it within its budget."""
    chosen = None if preset else choose_preset(data, settings, out, resume and not overwrite)
    resolved = resolve_settings(preset or chosen, settings, data)
    name, given = default_name(preset, resolved), resolved.data if data is None else data
    is_open = is_method_open(resolved, preset, settings)
    out = RUNS / name if overwrite and out is None else out
    with join_processes(device) as processes, processes.own_random_numbers(), contextlib.ExitStack() as stack:
        if replaces := overwrite and processes.once(lambda: Path(out or "", MANIFEST).is_file()):
            path = Path(out or "")
            folder = processes.once(lambda: stack.enter_context(replacing(path, resume)))
        else:
            path = folder = processes.once(lambda: _run_folder(out, name, resume))
        if chosen and processes.leads and not quiet:
            show_preset(chosen)
        try:
            _train_into(folder, given, resolved, processes, quiet, after_task, is_open, canonical(settings))
        except KeyboardInterrupt:
            kept = "The old run is as it was. " if replaces else ""
            raise Interrupted(f"{kept}To go on, repeat the command with --out {path} --resume.") from None
        processes.once(stack.close)
    return Run(path)


def choose_preset(data: Any, settings: Mapping[str, Any], out: str | Path | None, resume: bool) -> str | None:
    """The preset for a user who names none."""
    is_resumed = resume and out is not None and Path(out, MANIFEST).is_file()
    preset = suited_preset(data, settings, Run(out).settings if is_resumed else None)
    if preset == "words" and not (is_resumed or holds_speech(data, resolve_settings(preset, settings, data))):
        return "sounds"
    return preset


def _train_into(
    path: Path,
    given: Any,
    settings: Settings,
    processes: Processes,
    quiet: bool,
    after_task: AfterTask | None,
    is_open: bool,
    asked: Mapping[str, Any],
) -> None:
    """Starts a run in the folder, or goes on with the one that is there."""
    run = Run(path) if processes.once(lambda: (path / MANIFEST).exists()) else None
    if run and settings.class_folders is None:
        settings = settings.model_copy(update={"class_folders": run.settings.class_folders})
    if run and "background_samples" not in asked:  # nmcil 0.1 had other defaults
        settings = settings.model_copy(update={"background_samples": run.settings.background_samples})
    few = settings.model_copy(update={"method": "prototypes"})
    if is_open and run and run.tasks and run.settings.method == few.method:
        settings = few
    changed = _changed_settings(run, settings) if run else set()
    if run and run.tasks >= run.manifest["planned_tasks"] and run.settings.data == settings.data != IN_MEMORY:
        return  # without looking for the data, which may be gone
    goes_on = run is not None and not changed - _BUDGET
    like = run.input if run and goes_on else None
    own = (
        backbones.given[settings.backbone].input_format(settings)
        if is_network_file(settings.backbone)
        else None
    )
    loaded = load(given, settings, like or own, processes)
    if is_open and not (run and run.tasks) and are_few(loaded, settings):
        settings = few
    if settings.method == few.method:
        loaded = without_hold_out(loaded)
    if settings.pretrained and not (like or own):
        loaded = replace(loaded, input=backbones.find(settings.backbone).expected_format(loaded.input))
    plan, source = plan_tasks(loaded, settings), source_of(given, loaded)
    check_classes(settings, loaded, classes := len(set().union(*plan)))
    if run and goes_on and run.manifest["fingerprint"] != source["fingerprint"]:
        if run.tasks:
            raise InputError(
                f"{path} was started on other data. Restore that data, or choose another folder."
            )
        if not settings.pretrained:
            loaded = replace(loaded, input=load(given, settings, own, processes).input)
    if processes.leads and not quiet:
        show_data(loaded, settings)

    with leader_writing(path, processes) as writer:
        processes.once(lambda: _start(writer, run, settings, loaded, len(plan), source, changed))
        trainer = Trainer(Run(path), writer, processes, quiet)
        try:
            for task in stream(loaded, settings, skip=trainer.run.tasks):
                trainer.learn(task, classes, source, after_task)
        except InputError:
            if writer and not run and not writer.manifest["tasks"] and not checkpoints(path):
                (path / MANIFEST).unlink()  # the run holds nothing
            raise


def default_name(preset: str | Path | None, settings: Settings) -> str:
    data = "data" if settings.data == IN_MEMORY else Path(settings.data).stem
    return Path(preset).stem if preset else f"{unmarked(settings.method)}-{data}"


def free_folder(name: str, resume: bool) -> Path:
    """runs/NAME, or NAME-2 and so on: the first that is free or, to resume, the last that is not."""
    folders = (RUNS / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
    taken = list(itertools.takewhile(lambda folder: not is_vacant(folder), folders))
    return taken[-1] if resume and taken else RUNS / (f"{name}-{len(taken) + 1}" if taken else name)


def _run_folder(out: str | Path | None, name: str, resume: bool) -> Path:
    path = free_folder(name, resume) if out is None else Path(out)
    is_run = (path / MANIFEST).exists()
    if not is_vacant(path) and not (is_run and (resume or not Run(path).tasks)):
        hint = (
            "Pass --resume to go on with it or --overwrite to replace it, or choose" if is_run else "Choose"
        )
        raise InputError(f"{path} already exists. {hint} another --out.")
    return path


def _start(
    writer: Writer | None,
    run: Run | None,
    settings: Settings,
    data: Data,
    tasks: int,
    source: DataSource,
    changed: set[str],
) -> None:
    assert writer is not None
    if writer.manifest != (run.manifest if run else {}):
        raise InputError(f"Another process has just written to {writer.path}. Choose another --out.")
    if changed - _BUDGET:
        writer.drop_checkpoints()
    described: Manifest = {"settings": settings.model_dump(mode="json")}
    if not (run and run.tasks):
        described |= {"input": data.input.model_dump(mode="json")}
        writer.commit(described | {"fingerprint": source["fingerprint"], "planned_tasks": tasks, "tasks": []})
    elif changed:
        writer.commit(writer.manifest | described)


def _changed_settings(run: Run, settings: Settings) -> set[str]:
    """A run without a finished task takes any change, and an unfinished one a new budget."""
    changed = settings.changes_from(run.settings).keys() - _FREE_ON_RESUME
    for name in changed & {"method", "backbone"}:
        if is_same_choice(getattr(run.settings, name), getattr(settings, name)):
            changed.remove(name)
    refused = changed - _BUDGET if run.tasks < run.manifest["planned_tasks"] else changed
    if run.tasks and refused:
        differences = "; ".join(
            f"{name} = {getattr(run.settings, name, None)}, not {getattr(settings, name)}"
            for name in sorted(refused)
        )
        raise InputError(
            f"{run.path} was started with {differences}. Give its own settings to resume it, or choose another --out."
        )
    return changed
