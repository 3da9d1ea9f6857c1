"""`export_run`: a run's networks as NIR or ONNX files."""

import filecmp
import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from export.formats import FORMATS
from export.stimuli import choose_stimuli, logits_of
from export.trained import Trained, chosen_tasks, open_run
from nmcil.errors import InputError, unknown
from nmcil.store.run import Run


def export_run(
    run: str | Path | Run | None = None,
    format: str | None = None,
    *,
    task: int | str | None = None,
    out: str | Path | None = None,
    bits: int | None = None,
    plain: bool = False,
    streaming: bool = False,
) -> dict[str, Any]:
    """Writes a task's network (by default the last; "all" for each) to RUN/exports/task-N.nir or .onnx.

    `out` names the file or a folder. Without a `format`, its suffix decides, or else NIR is written.
    `bits` rounds the weights, `plain` leaves out NIR's ordering links, and `streaming` gives one ONNX step.
    """
    run = open_run(run)
    tasks = chosen_tasks(run, task)
    place = run.path / "exports" if out is None else Path(out)
    suffix = place.suffix.lower().removeprefix(".")
    format = (format or (suffix if suffix in FORMATS else "nir")).lower()
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if (plain and format != "nir") or (streaming and format != "onnx"):
        raise InputError("--plain is for --format nir, and --streaming for --format onnx. Leave one out.")
    names_file = bool(suffix) and not place.is_dir() and not str(out).endswith(("/", os.sep))
    if names_file and len(tasks) > 1:
        raise InputError(f"{len(tasks)} tasks cannot go into the one file {place}. Give a folder as --out.")
    if names_file and suffix != format:
        raise InputError(
            f"{place} does not end in .{format}. Rename it, or end a folder's name with a slash."
        )

    variant = f"-{bits}bit" * (bits is not None) + "-plain" * plain + "-streaming" * streaming
    files = []
    for number in tasks:
        path = place if names_file else place / f"task-{number}{variant}.{format}"
        files.append(_export(Trained(run, number, bits), format, path, plain=plain, streaming=streaming))
    return {"run": str(run.path), "format": format, "files": files}


def _export(trained: Trained, format: str, path: Path, **variant: bool) -> dict[str, Any]:
    metadata = trained.metadata.model_copy(update=variant)
    size = _publish(path, lambda draft: FORMATS[format].write(trained.lowered, metadata, draft))
    result = {"path": str(path), "task": metadata.task, "classes": trained.outputs, "bytes": size}
    if metadata.bits is None:
        return result
    stimuli = choose_stimuli(trained, trained.run)
    return result | {
        "bits": metadata.bits,
        "exact": metadata.exact,
        "input_step": metadata.input.step,
        "accuracy_before": trained.run.metrics["tasks"][metadata.task - 1]["accuracy"],
        "accuracy_after": stimuli.accuracy(logits_of(trained, stimuli)),
    }


def _publish(path: Path, write: Callable[[Path], None]) -> int:
    """Writes the file and its side files whole or not at all, never over other content. Gives the size."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            write(Path(folder, path.name))
            # The main file goes last, so that it is never there without its side file.
            moves = {
                draft: path.with_name(draft.name) for draft in sorted(Path(folder).iterdir(), reverse=True)
            }
            for draft, final in moves.items():
                if final.exists() and not filecmp.cmp(draft, final, shallow=False):
                    raise InputError(
                        f"{final} already exists, and differs. Remove it, or choose another --out."
                    )
            for draft, final in moves.items():
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
                draft.replace(final)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {path}: {cause}. Choose another --out.") from None
    return sum(final.stat().st_size for final in moves.values())
