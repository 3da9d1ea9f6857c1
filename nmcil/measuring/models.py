"""Opening what a command is pointed at: a run, an export, or another framework's network."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard, TypeVar

import nir
from torch import nn

from export.backends import Backend, NirFile, backend_of_path
from export.model import Model
from hw_sim.errors import InputError
from nmcil.config.validation import validate
from nmcil.measuring.given import Given
from nmcil.measuring.imported import Imported
from nmcil.measuring.originals import Original, original_of
from nmcil.measuring.trained import Trained, chosen_tasks, open_run
from nmcil.store.run import Run

Opened = TypeVar("Opened", bound=Model)
Source: TypeAlias = str | Path | Run | nir.NIRGraph | nn.Module | None


def is_run(source: Source) -> TypeGuard[str | Path | Run | None]:
    if source is None or isinstance(source, Run):
        return True
    if not isinstance(source, str | os.PathLike):
        return False
    return not (backend_of_path(Path(source)) or Path(source).is_file())


def open_export(
    source: Source,
    dt: float | None = None,
    reset: str | None = None,
    data: Any = None,
    inputs: Any = None,
    image_size: int | None = None,
) -> Backend | Imported:
    """`dt` and `reset` are what another framework's NIR graph does not say.

    An ONNX file or a module does not say what it takes. That is told from `data`, or else from unlabelled `inputs`.
    """
    if original := original_of(source):
        if dt is not None or reset is not None:
            raise InputError(
                f"--dt and --reset are for others' NIR files. Leave them out for {original.path}."
            )
        if data is not None:
            return imported_with(original, data, image_size)
        return Imported(
            original, None if inputs is None else replace(Given.unlabelled(inputs), side=original.side)
        )
    if isinstance(source, nir.NIRGraph):
        return _check_dt(NirFile(source, dt, reset), dt)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A {type(source).__name__} cannot be used here. Give a path, a torch module or a nir.NIRGraph."
        )
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a .nir or .onnx file; `nmcil export` writes one.")
    if not (backend := backend_of_path(path)):
        if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".pkl"):
            raise InputError(
                f"Loading {path} could run code, so nmcil does not. Write the network with torch.onnx.export, "
                "or give the module itself in Python."
            )
        cause = "is a folder that holds no export" if path.is_dir() else "is not a .nir or .onnx file"
        raise InputError(f"{path} {cause}. Name the network first: a run, or what `nmcil export` wrote.")
    if backend is NirFile:
        return _check_dt(NirFile(path, dt, reset), dt)
    check_no_reset(path, reset)
    return _check_dt(backend(path), dt)


def imported_with(original: Original, data: Any, image_size: int | None = None) -> Imported:
    """A network of timm or torchvision may have been trained on small pictures as they are, or on enlarged ones."""
    given = replace(Given.read(data), side=validate({"image_size": image_size}).image_size)
    usual = replace(given, side=original.side if given.are_bytes and not original.is_spiking else None)
    model = Imported(original, usual if usual.side and given.shape is None else given)
    is_open = usual.side and not image_size and usual.side not in model.input_shape
    if is_open and given.orders(model.outputs):
        model = max(model, Imported(original, usual), key=lambda each: each.accuracy)
    for warning in model.warnings:
        logging.getLogger("nmcil").warning(warning)
    return model


def open_model(
    source: Source,
    task: int | str | None = None,
    dt: float | None = None,
    reset: str | None = None,
    data: Any = None,
    inputs: Any = None,
) -> Model:
    if is_run(source):
        run = open_run(source)
        check_no_reset(run.path, reset)
        return _check_dt(Trained(run, chosen_tasks(run, task)[-1]), dt)
    file = open_export(source, dt, reset, data, inputs)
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
