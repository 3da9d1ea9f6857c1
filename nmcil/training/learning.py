"""Adding a task to a finished run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from export.text import some_of
from hw_sim.errors import InputError
from nmcil.config.few import are_few, without_hold_out
from nmcil.config.registry import METHODS, methods
from nmcil.config.resolve import canonical
from nmcil.config.settings import NetworkSettings, Settings, TaskSettings, names_in
from nmcil.config.validation import BUILT_IN, check_names, plug_in_settings, setting_names, validate
from nmcil.data import Data, DataOptions
from nmcil.data.account import log_warnings
from nmcil.data.labels import match_classes
from nmcil.data.load import HELD_OUT
from nmcil.errors import Interrupted, OutOfMemory, UnreachableBudget
from nmcil.loop.processes import join_processes
from nmcil.loop.tasks import make_task
from nmcil.methods.matching import MOST_FEATURES
from nmcil.methods.ridge_model import PREFIX
from nmcil.store.run import Run
from nmcil.training.display import show_data
from nmcil.training.shared import check_classes, leader_writing, load, source_of
from nmcil.training.sides import keep_sides
from nmcil.training.trainer import AfterTask, Trainer

# These say how to read one source. The other options make the run's input format.
_READING = {
    *("test_fraction", "test_pattern", "class_folders", "channel_axis"),
    *("time_unit", "event_columns", "event_chip", "series", "label_column"),
}
# `learn` cannot change these, nor a setting that is marked as frozen.
_FIXED = names_in(TaskSettings, NetworkSettings, DataOptions) - _READING


def learn_task(
    run: str | Path | Run,
    data: Any,
    *,
    update: bool = False,
    device: str = "auto",
    quiet: bool = False,
    after_task: AfterTask | None = None,
    **settings: Any,
) -> Run:
    """The work of `nmcil.learn`. `after_task` keeps the run within its budget."""
    path = run.path if isinstance(run, Run) else Run(run).path
    with (
        join_processes(device) as processes,
        processes.own_random_numbers(),
        leader_writing(path, processes) as writer,
    ):
        run = Run(path)
        resolved = settings_for_task(run, settings)
        run.require_finished()
        loaded, known = load(data, resolved, run.input, processes), run.class_names()
        matches = match_classes(loaded.class_names, known)
        updated = {label: output for label, output in enumerate(matches) if output >= 0}
        if updated and not update:
            raise InputError(
                f"{path} already knows {some_of([repr(loaded.class_names[label]) for label in updated], 8)}. "
                "If these are more samples of those classes, learn with update (--update). If they are other "
                "classes, rename them."
            )
        if is_learnt := takes_prototypes(run, loaded, resolved, settings):
            resolved = settings_for_task(run, settings | {"method": "prototypes"})
            loaded = without_hold_out(loaded)
        task = make_task(loaded, resolved, list(range(len(matches))), run.tasks + 1, len(known), updated)
        keeps_all = is_learnt or (resolved.method == "ridge" and _has_sums(run))
        task, notes = keep_sides(task, run, not loaded.split.endswith(HELD_OUT), keeps_all)
        log_warnings(notes)
        check_classes(resolved, loaded, task.classes)
        if processes.leads and not quiet:
            show_data(replace(loaded, notes=(*loaded.notes, *notes)), resolved, is_first=False)
        # An update's labels cannot be told from its data alone, so `fit` should not look for that again.
        source = source_of(None if updated else data, loaded)
        if changes := resolved.changes_from(run.settings):
            source["settings"] = changes
        try:
            Trainer(run, writer, processes, quiet, resolved).learn(task, task.classes, source, after_task)
        except KeyboardInterrupt:
            raise Interrupted("The run keeps its earlier tasks. To go on, repeat the command.") from None
        except Exception as error:
            if writer and not isinstance(error, OutOfMemory | UnreachableBudget):
                writer.drop_checkpoints()
            raise
        return Run(processes.once(lambda: path))


def _has_sums(run: Run) -> bool:
    return f"{PREFIX}counts" in run.state()


def takes_prototypes(run: Run, data: Data, settings: Settings, asked: Mapping[str, Any]) -> bool:
    outputs = match_classes(data.class_names, run.class_names())
    is_open = not {"method", "epochs"} & canonical(asked).keys()
    return settings.method == "prototypes" or (
        is_open and _suits_prototypes(run, outputs, are_few(data, settings))
    )


def _suits_prototypes(run: Run, outputs: list[int], is_few: bool) -> bool:
    """Training on a few samples teaches a class little, and costs the old ones much. New classes' outputs are -1."""
    method, stored = run.settings.method, run.prototypes()
    kept = np.unique(run.kept_samples().y)
    if stored and not np.isin(range(stored.trained, len(stored.table.counts)), np.r_[kept, outputs]).all():
        return True  # a device's class came without samples, so any other method would lose it
    if (
        not is_few or method == "joint" or method not in METHODS or run.settings.chip
    ):  # a chip gives only its outputs
        return False
    trained = stored.trained if stored else len(run.class_names())
    has_rows = stored or len(kept) == trained
    fits = run.network().classifier.in_features <= MOST_FEATURES
    return bool(has_rows and fits and not all(0 <= output < trained for output in outputs))


def settings_for_task(run: Run, changes: dict[str, Any]) -> Settings:
    """The run's settings with those that one `learn` changes."""
    changes, method = (
        {"background": None} | canonical(changes),
        run.settings.method,
    )  # the run has kept its own
    if "method" in changes:
        changes["method"] = method = methods.name_of(changes["method"])
    if method in METHODS and method != run.settings.method:
        defaults = dict(validate({}))
        switches = {name: defaults[name] for _, each in METHODS.values() for name in each}
        changes = switches | METHODS[method][1] | changes
    plug_in = plug_in_settings(method)
    check_names(changes, setting_names(plug_in))
    resolved = validate(dict(run.settings) | changes, plug_in)
    changed = resolved.changes_from(run.settings).keys() & dict(run.settings).keys()
    frozen = {
        name
        for each in (*BUILT_IN.values(), plug_in)
        for name, field in each.model_fields.items()
        if field.frozen
    }
    if fixed := changed & (_FIXED | frozen):
        raise InputError(
            f"A run's {min(fixed)} is set when it is first trained, and `learn` cannot change it."
        )
    if "background_samples" in changed and (method == "prototypes" or (method == "ridge" and _has_sums(run))):
        raise InputError(f"The method {method} has learnt its background_samples already. Leave that out.")
    return resolved
