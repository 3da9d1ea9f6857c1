"""Writing a run. Tensor files come first and the manifest last, so a change lands whole or not at all."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from nmcil.data import Samples
from nmcil.errors import InputError
from nmcil.metrics import summarise
from nmcil.models.network import Network
from nmcil.store.files import (
    MANIFEST,
    TENSORS,
    Tensors,
    read_manifest,
    write_json,
    write_manifest,
    write_tensors,
)

LOCK = ".lock"
_OUR_FILE = re.compile(r"\.?[a-z]+-[0-9a-f]{24}\.safetensors(\.partial)?")


class Writer:
    """The one process's hold on a run folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = read_manifest(path) if (path / MANIFEST).exists() else {}

    def update(self, **changes: Any) -> None:
        manifest = self.manifest | changes
        write_manifest(self.path, manifest)
        self.manifest = manifest
        self.tidy()

    def save_checkpoint(self, key: str, tensors: Tensors) -> None:
        """The state inside a task. `key` says which task and data it belongs to."""
        self.update(checkpoint={"key": key, "file": write_tensors(self.path, "checkpoint", tensors)})

    def save_task(self, network: Network, state: Tensors, record: dict[str, Any], **changes: Any) -> None:
        """Appends a task. `record` holds its results and the names of its sample files."""
        extractors = [
            {
                "stages": [asdict(stage) for stage in extractor.layout.stages],
                "batch_norm": extractor.layout.batch_norm,
                "file": write_tensors(self.path, "extractor", extractor.state_dict()),
            }
            for extractor in network.extractors
        ]
        record = record | {
            "time_steps": network.time_steps,
            "extractors": extractors,
            "classifier": write_tensors(self.path, "classifier", network.classifier.state_dict()),
            "state": write_tensors(self.path, "state", state),
        }
        before, tasks = self.manifest, [*self.manifest["tasks"], record]
        # metrics.json goes first: if it cannot be written, the run is still as it was.
        write_json(self.path / "metrics.json", summarise([task["results"] for task in tasks]))
        try:
            self.update(tasks=tasks, checkpoint=None, **changes)
        except BaseException:
            if self.manifest is before:
                with contextlib.suppress(InputError):
                    self.write_metrics()
            raise

    def save_samples(self, split: str, samples: Samples) -> str:
        return write_tensors(self.path, split, {"x": torch.tensor(samples.x), "y": torch.tensor(samples.y)})

    def write_metrics(self) -> None:
        results = [task["results"] for task in self.manifest["tasks"]]
        if results:
            write_json(self.path / "metrics.json", summarise(results))
        else:
            (self.path / "metrics.json").unlink(missing_ok=True)

    def tidy(self) -> None:
        """Removes the tensor files that the manifest does not name: old checkpoints, and those of a failure."""
        named = tensor_files(self.manifest)
        for file in (self.path / TENSORS).glob("*"):
            if _OUR_FILE.fullmatch(file.name) and file.name not in named:
                file.unlink()


def tensor_files(manifest: dict[str, Any]) -> set[str]:
    names = {manifest["checkpoint"]["file"]} if manifest.get("checkpoint") else set()
    for task in manifest.get("tasks", []):
        names |= {task[part] for part in ("classifier", "state", "test", "validation")}
        names |= {extractor["file"] for extractor in task["extractors"]}
    return names


def is_vacant(path: Path) -> bool:
    """Whether a new run may go here: nothing is there, or only what a run killed at birth leaves."""
    leftovers = {LOCK, f".{MANIFEST}.partial"}
    return not path.exists() or (path.is_dir() and {entry.name for entry in path.iterdir()} <= leftovers)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Writer]:
    """Locks the folder. The system frees the lock if the process dies."""
    lock = FileLock(path / LOCK, timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is writing to {path}. Wait for it, or stop it first.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
    try:
        yield Writer(path)
    finally:
        with contextlib.suppress(InputError, OSError):
            # From the manifest on disk: an interrupt may fall between writing it and remembering it.
            if (path / MANIFEST).exists():
                Writer(path).tidy()
        lock.release()
