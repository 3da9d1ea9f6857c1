"""What a report measures of a run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from export.model.answers import Answers
from nmcil.measuring.samples import SampleSet
from nmcil.show.report.recording import Recording
from nmcil.store.run import Run

SAMPLES = 64  # that costs and verification are taken on


class ClassScore(NamedTuple):
    accuracy: float
    samples: int
    independent: float
    name: str
    taken_for: str | None  # most often, when it is wrong


class Mistake(NamedTuple):
    sample: np.ndarray
    file: str
    actual: str
    predicted: str


@dataclass(frozen=True)
class Findings:
    run: Run
    title: str  # a report is passed on, so it holds no path above the run or its data
    tested: SampleSet
    answers: Answers
    backgrounds: dict[str, np.ndarray]  # the margins of samples of no class, by their kind
    device: str  # the target that it is meant for
    target: str  # the one that energy is plotted on: the device, if that has a model of it
    profiles: Sequence[Mapping[str, Any]]  # after each task
    verifications: Sequence[Mapping[str, Any]]
    spikes: dict[str, np.ndarray]  # [steps, neurons] by node, of one sample; none if it has one step
    recording: Recording | None  # for a network that streams

    @cached_property
    def names(self) -> list[str]:
        return self.run.class_names()

    @property
    def logits(self) -> np.ndarray:
        return self.answers.logits

    @cached_property
    def labels(self) -> np.ndarray:
        assert self.tested.labels is not None
        return self.tested.labels

    @cached_property
    def tasks(self) -> list[dict[str, Any]]:
        return self.run.metrics["tasks"]

    @cached_property
    def confusion(self) -> np.ndarray:
        """Samples by [actual, predicted] class."""
        matrix = np.zeros((len(self.names),) * 2, int)
        np.add.at(matrix, (self.labels, self.logits.argmax(1)), 1)
        return matrix

    @property
    def independent(self) -> float:
        """The test samples' worth for an interval, which is less than their number if some are related."""
        return self.tasks[-1].get("independent_samples", len(self.tested))

    @property
    def wrong(self) -> int:
        return len(self.tested) - int(self.confusion.trace())

    @property
    def accuracy(self) -> float:
        return 100 * (len(self.tested) - self.wrong) / len(self.tested)

    @cached_property
    def classes(self) -> list[ClassScore]:
        """Those that have test samples, the weakest first."""
        errors = self.confusion - np.diag(self.confusion.diagonal())
        scores = [
            ClassScore(
                100 * (1 - row.sum() / count),
                count,
                self.tested.independent_in(label),
                name,
                self.names[row.argmax()] if row.any() else None,
            )
            for label, (name, row, count) in enumerate(
                zip(self.names, errors, self.confusion.sum(1).tolist(), strict=True)
            )
            if count
        ]
        return sorted(scores, key=lambda score: score.accuracy)

    @property
    def untested(self) -> list[str]:
        return [name for name, row in zip(self.names, self.confusion, strict=True) if not row.any()]

    @cached_property
    def files(self) -> list[str]:
        """Each test sample's path from the folder of its task's classes, or else its number."""
        files: list[str] = []
        for part in self.run.held_out("test"):
            if part.names is None or not part:
                files += [f"sample {len(files) + row}" for row in range(len(part))]
            else:
                root = os.path.commonpath([PurePath(name).parent for name in part.names])
                files += [os.path.relpath(name, root) for name in part.names]
        return files + [f"sample {row}" for row in range(len(files), len(self.tested))]

    def mistakes(self, most: int) -> list[Mistake]:
        """Those that it is surest of, among which wrong labels are found."""
        predicted = self.logits.argmax(1)
        margins = self.logits.max(1) - self.logits[np.arange(len(predicted)), self.labels]
        wrong = np.flatnonzero(predicted != self.labels)
        return [
            Mistake(self.tested.raw[i], self.files[i], self.names[self.labels[i]], self.names[predicted[i]])
            for i in wrong[np.argsort(-margins[wrong], kind="stable")][:most]
        ]

    @property
    def estimates(self) -> dict[str, dict[str, Any]]:
        return self.profiles[-1]["targets"]

    @property
    def estimate(self) -> dict[str, Any]:
        return self.estimates[self.target]

    @property
    def compression(self) -> list[dict[str, Any]]:
        """The curve of the search that made the last network, if one did."""
        return self.tasks[-1].get("compression", [])
