"""Opening what a command is pointed at: a run, a NIR file or an ONNX file."""

from pathlib import Path

from export.formats import FORMATS, NirFile, OnnxFile
from export.trained import Trained, chosen_tasks, open_run
from nmcil.errors import InputError
from nmcil.store.run import Run

Subject = Trained | NirFile | OnnxFile
Source = str | Path | Run | None


def is_run(source: Source) -> bool:
    if source is None or isinstance(source, Run):
        return True
    path = Path(source)
    return path.is_dir() or not (path.exists() or _format(path) in FORMATS)


def open_file(path: str | Path, dt: float | None = None) -> NirFile | OnnxFile:
    path = Path(path)
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}. Give a .nir or .onnx file; `nmcil export` writes one.")
    if _format(path) not in FORMATS:
        raise InputError(f"{path} is not a .nir or .onnx file. Give such a file, or a run's folder.")
    file = FORMATS[_format(path)](path, dt)
    check_dt(file, dt)
    return file


def open_subject(source: Source, task: int | str | None = None, dt: float | None = None) -> Subject:
    if is_run(source):
        run = open_run(source)
        subject = Trained(run, chosen_tasks(run, task)[-1])
        check_dt(subject, dt)
        return subject
    assert isinstance(source, str | Path)
    file = open_file(source, dt)
    if task is not None and str(task) != str(file.metadata and file.metadata.task):
        raise InputError(f"{source} holds one network. Leave --task out, or give the run's folder.")
    return file


def check_dt(subject: Subject, dt: float | None) -> None:
    if subject.metadata and dt not in (None, subject.dt):
        raise InputError(f"{subject.path} is stepped by dt = {subject.dt}, not {dt}. Leave --dt out.")


def _format(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")
