"""Opening what a command is pointed at: a run, an export, or another framework's NIR file or graph."""

import os
from pathlib import Path
from typing import TypeAlias, TypeVar

import nir

from export.backends import Backend, NirFile, backend_of_path
from export.model import Model
from hw_sim.errors import InputError
from nmcil.measuring.trained import Trained, chosen_tasks, open_run
from nmcil.store.run import Run

Opened = TypeVar("Opened", bound=Model)
Source: TypeAlias = str | Path | Run | nir.NIRGraph | None


def is_run(source: Source) -> bool:
    if source is None or isinstance(source, Run):
        return True
    if not isinstance(source, str | os.PathLike):
        return False
    return not (backend_of_path(Path(source)) or Path(source).is_file())


def open_export(source: Source, dt: float | None = None, reset: str | None = None) -> Backend:
    """`dt` and `reset` are what another framework's NIR graph does not say."""
    if isinstance(source, nir.NIRGraph):
        return _check_dt(NirFile(source, dt, reset), dt)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A {type(source).__name__} cannot be used here. Give the path of an export, or a nir.NIRGraph; "
            "a torch module's own framework writes one."
        )
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a .nir or .onnx file; `nmcil export` writes one.")
    if not (backend := backend_of_path(path)):
        cause = "is a folder that holds no export" if path.is_dir() else "is not a .nir or .onnx file"
        raise InputError(f"{path} {cause}. Give what `nmcil export` wrote.")
    if backend is NirFile:
        return _check_dt(NirFile(path, dt, reset), dt)
    check_no_reset(path, reset)
    return _check_dt(backend(path), dt)


def open_model(
    source: Source, task: int | str | None = None, dt: float | None = None, reset: str | None = None
) -> Model:
    if is_run(source):
        run = open_run(source)
        check_no_reset(run.path, reset)
        return _check_dt(Trained(run, chosen_tasks(run, task)[-1]), dt)
    file = open_export(source, dt, reset)
    if task is not None and str(task) != str(file.task):
        raise InputError(f"{file.path} holds one network. Leave the task out, or give the run's folder.")
    return file


def check_no_reset(path: Path, reset: str | None) -> None:
    if reset is not None:
        raise InputError(
            f"{path} says how its neurons reset. Leave --reset out: it is for others' NIR files."
        )


def _check_dt(model: Opened, dt: float | None) -> Opened:
    if dt not in (None, model.dt):
        raise InputError(f"{model.path} is stepped by dt = {model.dt}, not {dt}. Leave dt out.")
    return model
