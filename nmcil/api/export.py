"""`export`: a run's networks, or another framework's, in one of our formats."""

import contextlib
import logging
import os
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from export.atomic import staging
from export.backends import BACKENDS, Backend
from export.backends.bundle import Bundle
from export.backends.c.naming import check_name
from export.backends.nir.writer import simulate
from export.backends.replacing import Occupied, put_in_place
from export.model import Model
from export.model.checks import MAX_SPIKES
from export.model.trace import Trace
from export.text import some_of
from hw_sim.errors import InputError, unknown
from nmcil.measuring.answering import answers, checked_sensitivity, rule_of
from nmcil.measuring.chip_trial import try_on_chip
from nmcil.measuring.comparison import Comparison
from nmcil.measuring.conversion import ConversionCost, conversion_cost
from nmcil.measuring.imported import Imported
from nmcil.measuring.models import Source, check_no_reset, is_run, open_export
from nmcil.measuring.samples import choose_samples, probes
from nmcil.measuring.trained import Trained, chosen_tasks, open_run
from nmcil.methods.matching import prototypes_of
from nmcil.show.notebook import displayed
from nmcil.store.run import Run


class ExportedFile(TypedDict):
    path: str
    task: int | None
    classes: int
    bytes: int
    approximations: NotRequired[list[str]]
    # A folder of C
    name: NotRequired[str | None]
    learns: NotRequired[bool]
    cannot_learn: NotRequired[str | None]  # the reason
    # A run's network, rounded
    bits: NotRequired[int]
    exact: NotRequired[bool]
    input_step: NotRequired[float | None]
    accuracy_before: NotRequired[float]
    accuracy_after: NotRequired[float | None]  # of what was written; None if that cannot be run here
    samples: NotRequired[int]
    independent_samples: NotRequired[float]  # fewer, if some are related
    chip: NotRequired[str]  # that `accuracy_after` was simulated on, with no reset between the samples
    # A converted file, beside the original on random input
    agreement: NotRequired[float | None]
    largest_error: NotRequired[float | None]
    conversion: NotRequired[ConversionCost]  # of an ordinary network into spikes
    warnings: NotRequired[list[str]]  # reasons why the file may not be the network that was trained


class ExportResult(TypedDict):
    run: str
    format: str
    files: list[ExportedFile]


@dataclass(frozen=True)
class _Request:
    """How each file is to be written."""

    backend: type[Backend]
    variants: dict[str, Any]  # changes to the header
    options: dict[str, Any]  # of the back end's `write`
    overwrite: bool


@displayed
def export(
    run: Source = None,
    format: str | None = None,
    *,
    task: int | str | None = None,
    out: str | Path | None = None,
    data: Any = None,
    max_spikes: int | None = None,
    image_size: int | None = None,
    name: str | None = None,
    bits: int | None = None,
    plain: bool = False,
    sinabs: bool = False,
    streaming: bool = False,
    known: bool = False,
    sensitivity: float | None = None,
    dt: float | None = None,
    reset: str | None = None,
    overwrite: bool = False,
) -> ExportResult:
    """Writes a task's network (by default the last; "all" for each) into RUN/exports.

    `out` names the file or a folder. Without a `format`, its suffix decides, or else the run's chip, or else NIR.
    A run that NIR cannot hold gets ONNX, as does a network that is or was an ordinary one.
    `bits` rounds the weights, `plain` leaves out what only serves importers' faults, `sinabs` writes NIR as Sinabs
    reads it, and `streaming` gives one ONNX step. `known` adds that output to ONNX. `name` starts the symbols of C,
    and `sensitivity` is as in `predict`.
    In place of a run, it converts an export, or another framework's NIR file or graph. That is stepped by `dt`;
    with the `reset` "subtract", its neurons reset as snnTorch's do by default.
    It also takes an ONNX file or a torch module. With `data`, an ordinary one is turned into neurons that fire up to
    `max_spikes` spikes in one step, and the result has the `conversion`'s cost. Without, it stays in floats.
    `overwrite` replaces another export at the same path, but never a file that someone has changed.
    """
    opened = open_run(run) if is_run(run) else None
    file = None if opened else open_export(run, dt, reset, data, image_size=image_size)
    is_ordinary = isinstance(file, Imported) and file.input is not None
    if opened and not format:
        default = opened.settings.chip or ("nir" if sinabs or plain or _suits_nir(opened, task) else "onnx")
    else:
        default = "onnx" if is_ordinary and not sinabs else "nir"
    format, backend = _backend(format, out, default)
    flags = {"plain": plain, "sinabs": sinabs, "streaming": streaming, "known": known}
    variants = {flag: True for flag, given in flags.items() if given}
    if variants.keys() - set(backend.variants):
        raise InputError(
            "`plain` and `sinabs` are for the format nir, and `streaming` and `known` for onnx. Leave it out."
        )
    if name is not None:
        if not backend.named:
            raise InputError("--name is for the format c. Leave it out.")
        check_name(name)
    naming = {"name": name} if name else {}
    request = _Request(backend, variants | checked_sensitivity(sensitivity), naming, overwrite)
    words = [*variants, *naming.values()]
    ending = "".join(f"-{word}" for word in (words if bits is None else [f"{bits}bit", *words]))
    ending += backend.suffix or f"-{format}"
    if (data is not None and not isinstance(file, Imported)) or (max_spikes is not None and not is_ordinary):
        raise InputError("--data and --max-spikes are for converting an ordinary network. Leave them out.")
    if image_size is not None and not (is_ordinary and file and file.input_shape[1:] == (image_size,) * 2):
        raise InputError(
            "--image-size is for the pictures in --data, if the network takes that size. Leave it out."
        )
    if file:
        if task is not None:
            raise InputError(f"{file.path} holds one network. Leave the task out, or give the run's folder.")
        (path,) = _paths(out, file.path.parent, [f"{file.path.stem}-nmcil{ending}"], backend)
        stays = format == "onnx" and data is None and bits is None and max_spikes is None
        if isinstance(file, Imported) and is_ordinary and not stays:
            spikes = file.in_spikes(MAX_SPIKES if max_spikes is None else max_spikes)
            written = _spiking(file, spikes, bits, path, request)
        else:
            written = _convert(file, bits, path, request)
        return {"run": str(file.path), "format": format, "files": [written]}
    assert opened is not None
    if dt is not None:
        raise InputError("dt is for another framework's NIR file. Leave it out for a run.")
    run, bits = opened, backend.bits if bits is None else bits
    check_no_reset(run.path, reset)
    tasks = chosen_tasks(run, task)
    paths = _paths(out, run.path / "exports", [f"task-{number}{ending}" for number in tasks], backend)
    files, refusals = [], []
    for number, path in zip(tasks, paths, strict=True):
        try:
            files.append(_export(Trained(run, number, bits), path, request))
        except Occupied as refusal:  # so that one message names all that is in the way
            refusals.append(refusal.args[0])
    if refusals:
        raise Occupied(" ".join(refusals))
    return {"run": str(run.path), "format": format, "files": files}


def _suits_nir(run: Run, task: int | str | None) -> bool:
    last = chosen_tasks(run, task)[-1]
    return run.settings.max_spikes < MAX_SPIKES and not BACKENDS["nir"].obstacles(Trained(run, last))


def _backend(format: str | None, out: str | Path | None, default: str) -> tuple[str, type[Backend]]:
    suffix = Path(out).suffix.lower().removeprefix(".") if out and _is_file(out) else ""
    if format is None and suffix and suffix not in BACKENDS:
        raise InputError(
            f"nmcil does not write .{suffix} files. Its formats are {', '.join(BACKENDS)}. "
            "If this is to be a folder, end its name with a slash."
        )
    format = (format or suffix or default).lower()
    if format not in BACKENDS:
        raise unknown("format", format, BACKENDS)
    return format, BACKENDS[format]


def _is_file(out: str | Path) -> bool:
    return bool(Path(out).suffix) and not Path(out).is_dir() and not str(out).endswith(("/", os.sep))


def _paths(out: str | Path | None, default: Path, names: list[str], backend: type[Backend]) -> list[Path]:
    """`out` is the export itself if it can be, and otherwise the folder around it."""
    if out is not None and not backend.suffix and len(names) == 1:
        return [Path(out)]
    if out is None or not _is_file(out):
        return [Path(out or default) / name for name in names]
    if len(names) > 1:
        raise InputError(f"{len(names)} tasks cannot go into the one file {out}. Give a folder.")
    if Path(out).suffix.lower() != backend.suffix:
        raise InputError(
            f"{out} does not end in {backend.suffix}. Rename it, or end a folder's name with a slash."
        )
    return [Path(out)]


def _export(trained: Trained, path: Path, request: _Request) -> ExportedFile:
    backend, model, accuracy = request.backend, trained.with_header(**request.variants), None
    extras: dict[str, Any] = {}
    if issubclass(backend, Bundle) and not backend.obstacles(model):
        trial = try_on_chip(trained, backend)
        model = model.with_header(known_threshold=trial.known_threshold)
        accuracy, extras = trial.accuracy, dict(trial.tuning)
    elif rule := rule_of(trained):  # which gives a run of nmcil 0.1 the threshold that it may lack
        model = model.with_header(known_threshold=rule.known_threshold)
    metadata = trained.metadata
    if backend.learns:
        kept = trained.run.kept_samples(metadata.task)
        extras["examples"] = kept.x, kept.y
        model = model.with_header(prototypes=prototypes_of(trained.run, metadata.task))
    with _writing(model, path, request, **extras) as size:
        result: Any = {"path": str(path), "task": metadata.task, "classes": trained.outputs, "bytes": size}
        if metadata.bits is None:
            return result
        written, tested = backend(path), choose_samples(trained, trained.run)
        if accuracy is None:
            with _measuring():
                traces = map(written.as_written(trained.trace), tested.batches("Running", trained.neurons))
                found = answers(trained, tested, metadata, np.concatenate([trace.logits for trace in traces]))
                accuracy = replace(tested, in_table=None).accuracy(found.logits)
        return result | {
            "bits": metadata.bits,
            "exact": metadata.exact,
            "input_step": metadata.input.step,
            "accuracy_before": trained.run.metrics["tasks"][metadata.task - 1]["accuracy"],
            "accuracy_after": accuracy,
            "samples": len(tested),
            "independent_samples": tested.independent,
            "approximations": backend.approximations(model),
            **written.facts(),
        }


def _spiking(
    original: Imported, spikes: Imported, bits: int | None, path: Path, request: _Request
) -> ExportedFile:
    backend = request.backend
    model = backend.converted(spikes, bits).with_header(**request.variants)
    with _writing(model, path, request) as size:
        written, rounded = backend(path), copy(spikes)
        rounded.graph = model.graph
        result: Any = {"path": str(path), "task": None, "classes": model.outputs, "bytes": size}
        with _measuring():
            result["conversion"] = conversion_cost(original, spikes, written.as_written(rounded.trace))
        notes: Any = {"warnings": list(spikes.warnings), "approximations": backend.approximations(model)}
        if backend.learns:
            notes["cannot_learn"] = "it has no run. To get one, train with the network as the backbone"
        return result | written.facts() | notes


def _convert(file: Backend | Imported, bits: int | None, path: Path, request: _Request) -> ExportedFile:
    if file.metadata and not file.matches_checksum():  # a new checksum would hide that
        raise InputError(f"{file.path} was changed after it was exported. Export its run instead.")
    backend, notes = request.backend, []
    model = backend.converted(file, bits).with_header(**request.variants)
    if file.header.steps is None:  # so a format that would unroll the steps gets one
        model = model.with_header(streaming="streaming" in backend.variants)
    if issubclass(backend, Bundle):
        if file.metadata:  # the chip's logits are on another scale
            model = model.with_header(known_threshold=None)
        notes = [
            f"Its accuracy there is unknown until `nmcil profile FILE --data SRC --target {backend.chip}` "
            "measures it"
        ]
    with _writing(model, path, request) as size:
        written, figures = backend(path), {}
        with _measuring():
            comparison, runner = Comparison(), written.as_written(partial(simulate, model.graph))
            for batch in probes(file).batches("Comparing", file.neurons):
                got, expected = runner(batch), file.trace(batch).outputs
                if expected.shape[1] == 1:
                    got = Trace(got.logits[:, None])
                comparison.add(got, Trace(expected.reshape(*expected.shape[:2], -1)))
            figures = comparison.to_json()
        result: Any = {"path": str(path), "task": file.task, "classes": file.outputs, "bytes": size}
        return result | {
            "agreement": figures.get("agreement"),
            "largest_error": figures.get("largest_error"),
            "warnings": list(file.warnings),
            "approximations": backend.approximations(model) + notes,
            **written.facts(),
        }


@contextlib.contextmanager
def _measuring() -> Iterator[None]:
    """An export that cannot be run here, as C without a compiler, is still of use elsewhere."""
    try:
        yield
    except InputError as error:
        logging.getLogger("nmcil").warning(f"The export was written, but not measured. {error.args[0]}")


@contextlib.contextmanager
def _writing(model: Model, path: Path, request: _Request, **extras: Any) -> Iterator[int]:
    """Writes whole or not at all, and gives the size in bytes. Other exports to the path wait for the block."""
    backend = request.backend
    if obstacles := backend.obstacles(model):
        others = [name for name in ("nir", "onnx", "c") if not BACKENDS[name].obstacles(model)]
        raise InputError(
            f"This format cannot hold the network exactly: {some_of(list(map(str, obstacles)), 2)}. "
            f"{backend.advice} Export it as {' or '.join(others)} instead.".replace("  ", " ")
        )
    # A folder's draft lies inside it, since the folder may be a mount point or the only one open to the user.
    with staging(path, inside=not backend.suffix) as drafts:
        draft = drafts / (path.name if backend.suffix else "folder")
        backend.write(model, draft, **request.options, **extras)
        size = sum(file.stat().st_size for file in drafts.rglob("*") if file.is_file())
        put_in_place(backend, draft, path, request.overwrite)
        yield size
