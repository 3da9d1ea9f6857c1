"""One task's network of a run, as it is exported."""

import math
from functools import cached_property
from pathlib import Path

import nir
import numpy as np
import torch

from export.formats.metadata import DT, Metadata, digest
from export.formats.nir_graph import nir_graph
from export.integers import is_exact, round_input, round_network
from export.lowering import lower
from export.trace import Trace
from nmcil.errors import InputError
from nmcil.store.files import MANIFEST
from nmcil.store.run import RUNS, Run

SAMPLES_FOR_STEP = 256


class Trained:
    """The network after `task`, by default the last, with integer weights if `bits` is given."""

    dt = DT

    def __init__(self, run: Run, task: int | None = None, bits: int | None = None) -> None:
        self.run, self.path = run, run.path
        self.network, form = run.network(task), run.input
        if bits is not None:
            form = round_input(form, run.test_samples(1).x[:SAMPLES_FOR_STEP])
            self.network = round_network(self.network, form, bits)
        self.lowered = lower(self.network, form)
        self.input_shape, self.outputs, self.neurons = form.shape, self.lowered.classes, self.lowered.neurons
        self.metadata = Metadata(
            task=task or run.tasks,
            time_steps=self.lowered.time_steps,
            class_names=run.class_names(task),
            input=form,
            neurons=self.neurons,
            bits=bits,
            exact=bits is not None and is_exact(self.lowered, self._largest_input(task)),
            network_id=network_id(run, task),
        )

    @cached_property
    def graph(self) -> nir.NIRGraph:
        return nir_graph(self.lowered)

    @torch.no_grad()
    def trace(self, x: np.ndarray, steps: int | None, record: bool = False) -> Trace:
        """Runs the torch network, not the lowered one. Spikes are named by population."""
        samples, classifier = torch.from_numpy(x.astype(np.float32)), self.network.classifier
        names, spikes = (population.name for population in self.lowered.populations), {}
        logits = classifier.bias.double()
        weights = classifier.weight.split([each.feature_count for each in self.network.extractors], dim=1)
        for extractor, weight in zip(self.network.extractors, weights, strict=True):
            for last in extractor.activity(samples):
                if record and extractor.neuron.kind == "lif":
                    spikes[next(names)] = last.bool().movedim(-1, 2).transpose(0, 1).numpy()
            # Dividing the weights, not the counts, by the map's size keeps integer weights exact.
            counts = last.reshape(*last.shape[:2], -1, last.shape[-1]).sum(2)
            logits = logits + counts.double() @ (weight.double() / math.prod(last.shape[2:-1])).T
        return Trace(logits.float().transpose(0, 1).numpy(), spikes)

    def _largest_input(self, task: int | None) -> float:
        raw, form = self.run.test_samples(task).x, self.lowered.input
        samples = tuple(range(raw.ndim - len(form.shape)))
        return float(np.abs(form.preprocess(np.stack([raw.min(samples), raw.max(samples)]))).max())


def open_run(run: str | Path | Run | None) -> Run:
    return run if isinstance(run, Run) else Run(run)


def chosen_tasks(run: Run, task: int | str | None) -> list[int]:
    """The tasks that a number, "all" or None (the last) stands for."""
    word = str(task).strip().lower()
    if task is not None and word != "all" and not word.removeprefix("-").isdecimal():
        raise InputError(f"Cannot read --task '{task}'. Give a number from 1 to {run.tasks}, or all.")
    number = run.tasks if task is None or word == "all" else int(word)
    run.class_names(number)  # refuses a task that the run lacks
    return list(range(1, number + 1)) if word == "all" else [number]


def network_id(run: Run, task: int | None) -> str:
    """A hash of the task's weights. A run's files are named by their content."""
    record = run._records(task)[-1]
    return digest(record["classifier"], *(extractor["file"] for extractor in record["extractors"]))


def find_run(file: Path, metadata: Metadata) -> Run | None:
    """The run that holds the file's network: the folder around it, or one under ./runs."""
    around = [file.parent, file.parent.parent, *file.resolve().parents[:2]]
    for folder in [*around, *sorted(RUNS.glob("*")), *sorted(RUNS.glob("*/seed-*"))]:
        try:
            if (folder / MANIFEST).is_file() and network_id(
                run := Run(folder), metadata.task
            ) == metadata.network_id:
                return run
        except (InputError, OSError):
            continue  # an unfinished or damaged run that has nothing to do with this file
    return None
