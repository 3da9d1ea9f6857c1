"""Compressing a finished run into a new one."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmcil.compress.budget import Budget, Price
from nmcil.compress.outcome import Outcome
from nmcil.compress.search import Search
from nmcil.config.resolve import validate
from nmcil.data import load_data
from nmcil.errors import InputError
from nmcil.store.files import read_tensors, write_tensors
from nmcil.store.run import Run
from nmcil.store.writer import is_vacant, tensor_files, writing
from nmcil.training.course import Course
from nmcil.training.processes import join_processes
from nmcil.training.tasks import Task, fingerprint, make_task, stream


def refit(
    run: Run, out: Path, price: Price, budget: Budget, settings: dict[str, Any], device: str, quiet: bool
) -> tuple[Outcome, bool]:
    """Searches and, if the budget is met, writes `out`: the run with its last network replaced, and with
    `settings` changed. Also tells whether the newest task's data was still there to recover on."""
    run._require_finished()
    if not is_vacant(out):
        raise InputError(f"{out} already exists. Choose another --out.")
    with join_processes(device) as processes, processes.own_random_numbers():
        changed = validate(run._manifest["settings"] | settings)
        course = Course(run, None, processes, quiet)
        session, task = replace(course.session(run.tasks), settings=changed), _newest_task(run)
        last = run._manifest["tasks"][-1]
        known = len(run.class_names()) - len(last["results"]["new_classes"])
        assert course.knowledge is not None
        with session.progress:
            newest = session.tensors(task.train) if task else None
            outcome = Search(course.knowledge, newest, known, course.validation, session, price, budget).run()
            if outcome.chosen is None:
                return outcome, task is not None
            knowledge = outcome.applied_to(course.knowledge)
            results = {key: last["results"][key] for key in ("task", "new_classes", "seconds")}
            results |= course.measure(knowledge, known, session)

    with writing(out) as writer:
        if writer.manifest:
            raise InputError(f"Another process has just made {out}. Choose another --out.")
        for name in tensor_files(run._manifest):
            write_tensors(out, name.partition("-")[0], read_tensors(run.path, name))
        writer.manifest = run._manifest | {
            "settings": changed.model_dump(mode="json"),
            "tasks": run._manifest["tasks"][:-1],
        }
        writer.save_task(knowledge.network, knowledge.state, last | {"results": results})
    return outcome, task is not None


def _newest_task(run: Run) -> Task | None:
    """The last task again, if its data is still where it was, unchanged."""
    source, settings = run._manifest["tasks"][-1]["source"], run.settings
    added_later = run.tasks > run._manifest["planned_tasks"]
    with contextlib.suppress(InputError):
        data = load_data(
            source["data"], settings, seed=settings.seed, like=run.input if added_later else None
        )
        if fingerprint(data) == source["fingerprint"]:
            if added_later:
                labels = list(range(len(data.class_names)))
                return make_task(data, settings, labels, run.tasks, len(run.class_names(run.tasks - 1)))
            return next(stream(data, settings, skip=run.tasks - 1))
    return None
