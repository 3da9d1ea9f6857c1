"""Writing a run. Tensor files come first and the manifest last, so a change lands whole or not at all."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from export.atomic import drafting, remove
from export.model.prototypes import Prototypes
from hw_sim.errors import InputError
from nmcil.data import Samples
from nmcil.data.samples import compact
from nmcil.execution.network import Network
from nmcil.metrics import summarise
from nmcil.store import files
from nmcil.store.files import CURVES, MANIFEST, METRICS, TENSORS, Tensors, write_tensors
from nmcil.store.manifest import Manifest, StoredPrototypes, TaskRecord
from nmcil.store.networks import save_graph, save_network
from nmcil.store.samples import to_tensors
from nmcil.store.state import difference, read_state

LOCK = ".lock"
OUR_FILE = re.compile(r"\.?[a-z]+-[0-9a-f]{24}\.safetensors(\.partial)?")


class Writer:
    """The one process's hold on a run folder.

    A task in progress has one checkpoint, which the manifest does not name: saving and dropping it never
    changes what the run holds.
    """

    def __init__(self, path: Path, reads: bool = True) -> None:
        self.path = path
        self.manifest: Manifest = files.read_manifest(path) if reads and (path / MANIFEST).exists() else {}

    def commit(self, manifest: Manifest) -> None:
        results = [task["results"] for task in manifest["tasks"]]
        # The manifest moves in last. A kill between the two leaves a task to be done again, with the same result.
        with drafting(self.path / MANIFEST) as draft:
            draft.write_bytes(files.manifest_bytes(manifest))
            if results:
                draft.with_name(METRICS).write_bytes(files.json_bytes(summarise(results)))
                draft.with_name(CURVES).write_text(_as_csv(files.curves(manifest)), newline="")
        self.manifest = manifest

    def save_checkpoint(self, key: str, tensors: Tensors) -> None:
        """`key` says which task and data the state belongs to."""
        kept = write_tensors(
            self.path, "checkpoint", {f"{key}/{name}": value for name, value in tensors.items()}
        )
        self.drop_checkpoints(but=kept)

    def drop_checkpoints(self, but: str = "") -> None:
        for file in checkpoints(self.path):
            if file.name != but:
                file.unlink()

    def save_task(
        self,
        network: Network,
        state: Tensors,
        record: TaskRecord,
        features: Sequence[Sequence[Tensor]] = (),
        prototypes: Prototypes | None = None,
    ) -> None:
        """Appends a task. `record` holds its results and the names of its sample files.

        `features` are those of the test samples, by extractor and task, for the next task to reuse.
        """
        record = record.copy()
        record.pop("trunk", None)
        record.pop("features", None)
        record.pop("prototypes", None)
        if prototypes:
            record["prototypes"] = self._save_prototypes(prototypes)
        if network.trunk:
            record["trunk"] = save_graph(self.path, network.trunk.graph)
        if features:
            record["features"] = [[self._save_features(part) for part in parts] for parts in features]
        earlier = read_state(self.path, [task["state"] for task in self.manifest["tasks"]])
        record |= save_network(self.path, network)
        record["state"] = write_tensors(self.path, "state", difference(state, earlier))
        self.commit(self.manifest | {"tasks": [*self.manifest["tasks"], record]})
        self.drop_checkpoints()

    def save_samples(self, split: str, samples: Samples, trained: Samples | None = None) -> str:
        return write_tensors(self.path, split, to_tensors(samples, trained))

    def _save_features(self, features: Tensor) -> str:
        return write_tensors(
            self.path, "features", {"features": torch.from_numpy(compact(features.cpu().numpy()))}
        )

    def _save_prototypes(self, prototypes: Prototypes) -> StoredPrototypes:
        def save(kind: str, arrays: dict[str, np.ndarray]) -> str:
            return write_tensors(
                self.path, kind, {name: torch.from_numpy(compact(each)) for name, each in arrays.items()}
            )

        arrays = {name: value for name, value in prototypes.space if isinstance(value, np.ndarray)}
        return {
            "constants": prototypes.space.model_dump(exclude=set(arrays)),
            "space": save("space", arrays),
            "table": save("table", dict(prototypes.table)),
            "trained": prototypes.trained,
        }

    def tidy(self) -> None:
        """Removes the tensor files that a failure or a replaced network has left unnamed."""
        named = tensor_files(self.manifest) | {file.name for file in checkpoints(self.path)}
        for file in (self.path / TENSORS).glob("*"):
            if OUR_FILE.fullmatch(file.name) and file.name not in named:
                remove(file)
        if not self.manifest:
            with contextlib.suppress(OSError):
                (self.path / TENSORS).rmdir()


def _as_csv(curves: list[dict[str, Any]]) -> str:
    writer = csv.DictWriter(
        text := io.StringIO(), ["task", "stage", "epoch", "loss", "accuracy", "firing_rate"]
    )
    writer.writeheader()
    writer.writerows(curves)
    return text.getvalue()


def checkpoints(folder: Path) -> list[Path]:
    """One or none; two if a kill fell between writing the new one and dropping the old. Either will do."""
    return sorted((folder / TENSORS).glob("checkpoint-*.safetensors"))


def tensor_files(manifest: Manifest) -> set[str]:
    names = set()
    for task in manifest.get("tasks", []):
        names |= {task["classifier"], task["state"], task["test"], task["validation"]}
        names |= {extractor["file"] for extractor in [*task["extractors"], task.get("trunk")] if extractor}
        names |= {name for parts in task.get("features", []) for name in parts}
        names |= {task["background"]} if "background" in task else set()
        if prototypes := task.get("prototypes"):
            names |= {prototypes["space"], prototypes["table"]}
    return names


def is_vacant(path: Path) -> bool:
    """Whether a new run may go here: nothing is there, or only what a run killed at birth leaves."""
    leftovers = {LOCK, f".{MANIFEST}.partial"}
    return not path.exists() or (path.is_dir() and {entry.name for entry in path.iterdir()} <= leftovers)


@contextlib.contextmanager
def writing(path: Path, reads: bool = True) -> Iterator[Writer]:
    """Locks the folder. The system frees the lock if the process dies. A damaged run opens without `reads`."""
    lock = FileLock(path / LOCK, timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is writing to {path}. Wait for it, or stop it first.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
    try:
        yield Writer(path, reads)
    finally:
        with contextlib.suppress(InputError, OSError):
            Writer(path).tidy()  # by the manifest on disk: an interrupt may fall just after a commit
        lock.release()
