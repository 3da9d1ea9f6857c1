"""Files that are written whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from hw_sim.errors import InputError


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Gives a place to write the file or folder `path`. Files written beside that place move in with it.

    Nothing moves until all is on the disk, and `path` moves last.
    """
    with staging(path) as drafts:
        yield drafts / path.name
        move_files(drafts, path.parent, last=path.name)


@contextlib.contextmanager
def staging(path: Path, inside: bool = False) -> Iterator[Path]:
    """Gives an empty folder beside or `inside` the path, and then removes it. Writers of one path take turns."""
    place = path / ".nmcil.partial" if inside else path.with_name(f".{path.name}.partial")
    try:
        with _holding(place):
            (drafts := place / "drafts").mkdir()
            yield drafts
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {path}: {cause}. What was saved before is intact.") from None


def move_files(drafts: Path, folder: Path, last: str) -> None:
    """Moves all files under `drafts` into the folder once they are on the disk, ending with the name `last`."""
    files = sorted(filter(Path.is_file, drafts.rglob("*")), key=lambda file: file.name == last)
    for draft in files:
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
    for draft in files:
        final = folder / draft.relative_to(drafts)
        final.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(final)


def write_atomically(path: Path, content: bytes) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def _holding(place: Path) -> Iterator[None]:
    """Makes a folder and locks it. The system frees the lock of a process that is killed."""
    lock_file = place / "lock"

    def clear() -> None:
        for entry in set(place.iterdir()) - {lock_file}:
            remove(entry)

    if place.is_file() or place.is_symlink():
        place.unlink()
    lock = FileLock(lock_file)
    while not lock.is_locked:
        place.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            place.mkdir()
        with contextlib.suppress(FileExistsError, FileNotFoundError):  # the last holder has just removed it
            lock.acquire()
    try:
        clear()  # what a killed process left
        yield
    finally:
        with contextlib.suppress(OSError):
            clear()
            lock_file.unlink()
        lock.release()
        with contextlib.suppress(OSError):  # the next holder may be in it by now
            place.rmdir()
