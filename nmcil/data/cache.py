"""Binned recordings on disk, keyed by the files' content and the settings."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from nmcil.data.binning import convert_recordings
from nmcil.data.format import InputFormat
from nmcil.data.limits import MAX_EVENTS
from nmcil.data.npz import ArrayFile
from nmcil.data.options import DataOptions

_VERSION = 1  # raise it when a reader or the binning gives other frames
_SETTINGS = {"image_size", "frames", "binning", "bin_width", "binary_events", "sensor_size"}


def cached_recordings(
    where: str, paths: Sequence[Path], options: DataOptions, like: InputFormat | None
) -> tuple[np.ndarray, InputFormat]:
    """`convert_recordings`, from the cache if it is there. A damaged or unwritable cache costs only time."""
    if any(path.stat().st_size > 5 * MAX_EVENTS for path in paths):  # may be past the limit: do not hash it
        return convert_recordings(where, paths, options, like)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "nmcil" / "frames"
    entry = folder / f"{_key(paths, options, like)}.npz"
    with suppress(ValueError, KeyError):
        stored = ArrayFile(entry)
        return stored["x"], InputFormat.model_validate_json(stored["input"].item())
    x, input_format = convert_recordings(where, paths, options, like)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, entry.name)
            np.savez(draft, x=x, input=input_format.model_dump_json())
            draft.replace(entry)
    return x, input_format


def _key(paths: Sequence[Path], options: DataOptions, like: InputFormat | None) -> str:
    settings = (_VERSION, options.model_dump_json(include=_SETTINGS), like and like.model_dump_json())
    key = hashlib.sha256(repr(settings).encode())
    for path in paths:
        with path.open("rb") as file:
            key.update(path.suffix.lower().encode() + hashlib.file_digest(file, "sha256").digest())
    return key.hexdigest()
