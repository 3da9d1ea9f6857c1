"""Prophesee's .raw files (EVT 2 and EVT 3) and .dat files."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from export.model.format import MAX_SIDE, Binning
from hw_sim.errors import InputError
from nmcil.data.events import Recording, check_count, damaged, decoder, unwrapped
from nmcil.data.limits import MAX_EVENTS

# Older files have no closing line, and their events may begin with "% " too. Those are no text.
_HEADER = rb"(?:% [^\0\n]*\n)*?% end\r?\n|(?:% [ -~]{3}[^\0-\10\n\16-\37]*\n)*"
_NO_EVENT = b"\xe0"  # the top byte of a word that decoders skip, in EVT 2 and in EVT 3


def read_prophesee(path: Path, binning: Binning) -> Recording:
    with path.open("rb") as file:
        lines = re.match(_HEADER, file.read(2**16))
    assert lines is not None
    header, body_bytes = lines[0].decode("latin-1").lower(), path.stat().st_size - len(lines[0])
    if not header:
        raise damaged(path, "it lacks the header of Prophesee's formats")
    if re.search(r"evt ?2\.?1", header):
        raise InputError(f"{path} is in EVT 2.1, which nmcil does not read. Convert it to a .dat file.")
    is_dat = path.suffix.lower() == ".dat"
    word, lead = (8, 2) if is_dat else (2 if re.search(r"evt ?3", header) else 4, 0)
    if (body_bytes - lead) % word:
        raise damaged(path, "it ends within an event")
    check_count(path, body_bytes // (8 if is_dat else 16))  # at the least, if few words are clock ticks
    with decoder("eventcv", path) as eventcv, _unmistakable(path, len(lines[0]), word) as readable:
        # Given the true size, it would drop stray events without counting them.
        events = eventcv.load(str(readable), sensor_size=(MAX_SIDE, MAX_SIDE), max_events=MAX_EVENTS + 1)
        check_count(path, len(events))
        x, y, t, p = events.numpy().view(np.int64).T
    size = _stated_size(header)
    return Recording(x, y, unwrapped(t) if is_dat else t, p > 0, size or (1, 1), is_stated=bool(size))


@contextmanager
def _unmistakable(path: Path, header_bytes: int, word: int) -> Iterator[Path]:
    """eventcv takes events that begin with "%" for a line of the header. It gets a copy with a word between."""
    with path.open("rb") as file:
        header = file.read(header_bytes)
        if not file.peek(1).startswith(b"%"):
            yield path
            return
        with TemporaryDirectory() as folder:
            with Path(folder, path.name).open("wb") as copy:
                copy.write(header + _NO_EVENT.rjust(word, b"\0"))
                shutil.copyfileobj(file, copy)
            yield Path(folder, path.name)


def _stated_size(header: str) -> tuple[int, int] | None:
    if geometry := re.search(r"geometry (\d+)x(\d+)", header):
        return int(geometry[2]), int(geometry[1])
    height, width = (re.search(rf"\b{side}[ =](\d+)", header) for side in ("height", "width"))
    return (int(height[1]), int(width[1])) if height and width else None
