"""Reading a run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import Tensor

from export.model.prototypes import Prototypes, Space, Table
from hw_sim.errors import InputError
from nmcil.config.validation import validate
from nmcil.data import InputFormat, Samples, sample_fingerprints
from nmcil.data.samples import join
from nmcil.execution.network import Network
from nmcil.execution.trunk import Trunk
from nmcil.metrics import Metrics, summarise
from nmcil.store.files import MANIFEST, Tensors, curves, read_manifest, read_tensors
from nmcil.store.manifest import StoredPrototypes, TaskRecord
from nmcil.store.networks import load_graph, load_network
from nmcil.store.samples import NO_CLASS, exemplars_in, samples_in, trained_in
from nmcil.store.state import read_state

RUNS = Path("runs")


class Run:
    """A run folder, as it was when opened. With no path, the newest run under ./runs.

    Tasks count from 1, and `task=None` is the last one learnt. Labels are indices into `class_names`.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = _newest() if path is None else Path(path)
        self.manifest = read_manifest(self.path)
        self.settings = validate(self.manifest["settings"])
        self.input = InputFormat.model_validate(self.manifest["input"])

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def tasks(self) -> int:
        """The number of tasks learnt so far."""
        return len(self.manifest["tasks"])

    @property
    def metrics(self) -> Metrics:
        """What metrics.json holds."""
        return summarise([record["results"] for record in self.records()])

    def curves(self) -> list[dict[str, Any]]:
        """What curves.csv holds: a row for each epoch of training."""
        return curves(self.manifest)

    def class_names(self, task: int | None = None) -> list[str]:
        """The classes known after the task, in output order."""
        records = self.manifest["tasks"]
        return [records[index]["results"]["new_classes"][place] for index, place in self.origins(task)]

    def network(self, task: int | None = None) -> Network:
        """The network after the task, on the CPU and in eval mode. It takes `input.preprocess(samples)`."""
        record = self.records(task)[-1]
        trunk = (
            Trunk(load_graph(self.path, record["trunk"]), self.settings.cache_mb)
            if "trunk" in record
            else None
        )
        return load_network(self.path, record, trunk)

    def test_samples(self, task: int | None = None) -> Samples:
        """The raw test samples of every task up to this one."""
        return join(self.held_out("test", task))

    def prototypes(self, task: int | None = None) -> Prototypes | None:
        """The table of all classes, if the task has any that were learnt from a few samples."""
        stored = self.records(task)[-1].get("prototypes")
        if not (
            stored and (table := Table(**self._integers(stored["table"]))).counts[stored["trained"] :].size
        ):
            return None
        return Prototypes(space=self._space(stored), table=table, trained=stored["trained"])

    def space(self, task: int | None = None) -> Space | None:
        """That of the task's backbone, if any task has fixed one."""
        records = [self.records(each)[-1] for each in self.backbone_tasks(task)]
        return next((self._space(each["prototypes"]) for each in records[::-1] if "prototypes" in each), None)

    def backbone_tasks(self, task: int | None = None) -> list[int]:
        """The tasks up to this one that have its backbone."""
        backbones = [record["extractors"] for record in self.records(task)]
        return [number for number, each in enumerate(backbones, 1) if each == backbones[-1]]

    def _space(self, stored: StoredPrototypes) -> Space:
        return Space(**stored["constants"], **self._integers(stored["space"]))

    def _integers(self, file: str) -> dict[str, Any]:
        return {name: tensor.long().numpy() for name, tensor in read_tensors(self.path, file).items()}

    def require_finished(self) -> None:
        if self.tasks < self.manifest["planned_tasks"]:
            raise InputError(
                f"{self.path} is not finished. Repeat its `nmcil train` command with --resume first."
            )

    def origins(self, task: int | None = None) -> list[tuple[int, int]]:
        """For each output, the index of the task that added its class, and its place among that task's."""
        origins: list[tuple[int, int]] = []
        for index, record in enumerate(self.records(task)):
            origins = [each for output, each in enumerate(origins) if output not in record.get("dropped", [])]
            origins += [(index, place) for place in range(len(record["results"]["new_classes"]))]
        return origins

    def held_out(self, split: Literal["test", "validation"], task: int | None = None) -> list[Samples]:
        """One part for each task, without the classes that were forgotten since."""
        parts: list[Samples] = []
        for record in self.records(task):
            parts = [without_outputs(part, record.get("dropped", [])) for part in parts]
            parts.append(samples_in(read_tensors(self.path, record[split])))
        return parts

    def trained_on(self, task: int | None = None) -> list[Samples | None]:
        """For each task, the fingerprints of the samples that it trained on. Format 1 did not record them."""
        parts: list[Samples | None] = []
        for record in self.records(task):
            dropped = record.get("dropped", [])
            parts = [part and replace(part, y=renumbered(part.y, dropped)) for part in parts]
            parts.append(trained_in(read_tensors(self.path, record["test"])))
        return parts

    def was_trained_on(self, raw: np.ndarray, task: int | None = None) -> np.ndarray:
        """For each raw sample, whether any task up to this one trained on it."""
        return np.isin(sample_fingerprints(raw).view(np.int64), self._trained_fingerprints(task))

    def _trained_fingerprints(self, task: int | None = None) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.int64), *(part.x for part in self.trained_on(task) if part)])

    def test_features(self) -> list[list[Tensor]]:
        files = self.records()[-1].get("features", [])
        return [[read_tensors(self.path, name)["features"].float() for name in parts] for parts in files]

    def kept_samples(self, task: int | None = None) -> Samples:
        """The raw samples that it keeps and that are not for testing: validation samples, then exemplars."""
        return join([*self.held_out("validation", task), *self.exemplars(task)])

    def typical_samples(self, task: int | None = None) -> Samples:
        """For costs and ranges: the task's test samples or, if it has none, any that the run holds."""
        return self.test_samples(task) or self.test_samples() or self.kept_samples()

    def background(self, task: int | None = None) -> np.ndarray:
        """The raw samples of no class that the user has given."""
        files = [record["background"] for record in self.records(task) if "background" in record]
        return np.concatenate([read_tensors(self.path, file)["x"].numpy() for file in files] or [np.zeros(0)])

    def exemplars(self, task: int | None = None) -> list[Samples]:
        """One part, or none if the method keeps no memory."""
        if "memory.y" not in (state := self.state(task)):
            return []
        return [exemplars_in(state)]

    def state(self, task: int | None = None) -> Tensors:
        return read_state(self.path, [record["state"] for record in self.records(task)])

    def records(self, task: int | None = None) -> list[TaskRecord]:
        """What the manifest says of each task up to this one."""
        if not self.tasks:
            raise InputError(
                f"{self.path} has no finished task. Repeat its `nmcil train` command with --resume."
            )
        if task is not None and not 1 <= task <= self.tasks:
            raise InputError(f"{self.path} has no task {task}. Choose from 1 to {self.tasks}.")
        return self.manifest["tasks"][:task]


def without_outputs(samples: Samples, dropped: Sequence[int]) -> Samples:
    """The samples of the other classes, numbered as they are once these outputs are gone."""
    if not dropped:
        return samples
    kept = samples[~np.isin(samples.y, dropped)]
    return replace(kept, y=renumbered(kept.y, dropped))


def renumbered(labels: np.ndarray, dropped: Sequence[int]) -> np.ndarray:
    return np.where(np.isin(labels, dropped), NO_CLASS, labels - np.searchsorted(dropped, labels))


def _newest() -> Path:
    manifests = [*RUNS.glob(f"*/{MANIFEST}"), *RUNS.glob(f"*/seed-*/{MANIFEST}")]
    if not manifests:
        raise InputError(
            f"There is no run under ./{RUNS}. Name a run folder, or make one with `nmcil train`."
        )
    return max(manifests, key=lambda path: path.stat().st_mtime_ns).parent
