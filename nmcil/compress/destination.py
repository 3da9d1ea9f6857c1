"""The folder of a new run, from before the search until the run is in it."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from export.atomic import remove
from hw_sim.errors import InputError
from nmcil.compress.journal import Journal
from nmcil.store.files import MANIFEST, METRICS, SEARCH, TENSORS
from nmcil.store.writer import LOCK, OUR_FILE, Writer, is_vacant, writing

TARGET_FOLDER = "target"  # in a run: the copy of a chip file of the user's own
_UNWRITTEN = {LOCK, TENSORS, f".{MANIFEST}.partial"}


@contextlib.contextmanager
def destination(out: Path, question: dict[str, Any], resume: bool) -> Iterator[tuple[Writer, Journal]]:
    """Locks the folder and writes to it at once, so that no search is wasted on a place that cannot take it.

    What a killed search left is taken up with `resume`, and otherwise cleared. A journal without rounds is not
    kept, nor is a folder that was made for nothing.
    """
    _check(out, Journal(out, question, resume))
    is_ours = not out.exists() or (out / SEARCH).exists()
    with writing(out) as writer:
        journal = Journal(out, question, resume)
        _check(out, journal)  # again, now that no other process can change it
        try:
            journal.start()
            yield writer, journal
        finally:
            if not (journal.entries or journal.written):
                journal.discard()
            if not (out / MANIFEST).exists():
                for name in (TENSORS, METRICS, TARGET_FOLDER):
                    remove(out / name)
                if is_ours and is_vacant(out):
                    with contextlib.suppress(OSError):
                        remove(out)


def manifest_digest(folder: Path) -> str:
    return hashlib.sha256((folder / MANIFEST).read_bytes()).hexdigest()


def _check(out: Path, journal: Journal) -> None:
    if is_vacant(out):
        return
    names = {entry.name for entry in out.iterdir()} if out.is_dir() else {out.name, MANIFEST}
    if SEARCH in names and MANIFEST in names and journal.written == manifest_digest(out):
        return  # the best so far of a search that was stopped, and nothing has changed it since
    leftovers = _UNWRITTEN | ({SEARCH, METRICS, TARGET_FOLDER} if SEARCH in names else set())
    if names <= leftovers and all(OUR_FILE.fullmatch(file.name) for file in (out / TENSORS).glob("*")):
        return
    can_resume = SEARCH in names and not journal.written
    hint = "Pass --resume to go on with its search, or choose" if can_resume else "Choose"
    raise InputError(f"{out} already exists. {hint} another --out.")
