"""Binned recordings on disk, keyed by the files' content and the settings."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from export.model.format import InputFormat
from nmcil.data.account import Note
from nmcil.data.binning import convert_recordings
from nmcil.data.limits import MAX_EVENTS
from nmcil.data.npz import ArrayFile
from nmcil.data.options import DataOptions
from nmcil.data.samples import Converted

_VERSION = 3  # raise it when a reader or the binning gives other frames
_MAX_BYTES = 8 * 2**30  # CIFAR10-DVS at full size takes 3 GiB
_FINDINGS = TypeAdapter(tuple[InputFormat, list[Note]])


def cached_recordings(
    where: str, paths: Sequence[Path], options: DataOptions, like: InputFormat | None
) -> Converted:
    """`convert_recordings`, from the cache if it is there. A damaged or unwritable cache costs only time."""
    if any(path.stat().st_size > 5 * MAX_EVENTS for path in paths):  # may be past the limit: do not hash it
        return convert_recordings(where, paths, options, like)
    folder = _folder()
    entry = folder / f"{_key(paths, options, like)}.npz"
    with suppress(ValueError, KeyError):
        stored = ArrayFile(entry)
        converted = Converted(stored["x"], *_FINDINGS.validate_json(stored["findings"].item()))
        with suppress(OSError):
            entry.touch()
        return converted
    converted = convert_recordings(where, paths, options, like)
    if converted.x.nbytes <= _MAX_BYTES:
        with suppress(OSError, ValueError):
            folder.mkdir(parents=True, exist_ok=True)
            _make_room(folder, converted.x.nbytes)
            findings = _FINDINGS.dump_json((converted.input, converted.notes))
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                draft = Path(scratch, entry.name)
                np.savez(draft, x=converted.x, findings=findings)
                draft.replace(entry)
    return converted


def clear_cache() -> None:
    """All of it, since an entry does not show whose recordings it holds."""
    if _folder().exists():
        shutil.rmtree(_folder())


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "nmcil" / "frames"


def _make_room(folder: Path, needed: int) -> None:
    """Remove the entries that were used longest ago, and the drafts of processes that were killed."""
    entries = [(path.stat(), path) for path in folder.rglob("*.npz")]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        needed += status.st_size
        if needed > _MAX_BYTES:
            path.unlink(missing_ok=True)


def _key(paths: Sequence[Path], options: DataOptions, like: InputFormat | None) -> str:
    """The paths count too, since the notes name them."""
    settings = options.model_dump_json(include=set(DataOptions.model_fields) - {"normalize"})
    key = hashlib.sha256(repr((_VERSION, settings, like and like.model_dump_json())).encode())
    for path in paths:
        with path.open("rb") as file:
            key.update(os.fsencode(path) + hashlib.file_digest(file, "sha256").digest())
    return key.hexdigest()
