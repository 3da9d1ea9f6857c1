"""Overwriting a run. The new one is trained in a folder inside it, and takes its place only when it is complete."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from export.atomic import remove
from hw_sim.errors import InputError
from nmcil.store.files import copy_tensors, read_manifest
from nmcil.store.writer import Writer, checkpoints, tensor_files, writing

REPLACEMENT = ".replacement"


@contextlib.contextmanager
def replacing(path: Path, resume: bool) -> Iterator[Path]:
    """Gives the folder to train in. With `resume`, that holds what an earlier try has left.

    Only the old run's manifest, metrics and tensors are replaced. Any other file in its folder stays.
    """
    draft = path / REPLACEMENT
    with writing(path, reads=False) as writer:
        if not resume:
            remove(draft)
        try:
            yield draft
        except BaseException:
            if not _holds_work(draft):
                remove(draft)
            raise
        _move_in(draft, writer)


def _holds_work(draft: Path) -> bool:
    with contextlib.suppress(InputError):
        return bool(checkpoints(draft) or read_manifest(draft)["tasks"])
    return False


def _move_in(draft: Path, writer: Writer) -> None:
    """The draft stays whole until the manifest has been replaced, so a kill here loses neither run."""
    manifest = read_manifest(draft)
    for name in tensor_files(manifest):
        copy_tensors(draft, name, writer.path)
    writer.drop_checkpoints()
    writer.commit(manifest)
    remove(draft)
