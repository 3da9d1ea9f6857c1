"""One task's network of a run, as it is exported."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from export.model import OUTPUT, Model
from export.model.detector import listening_for
from export.model.metadata import NEWEST_FORMAT, Metadata, digest
from export.model.trace import Batch, Trace
from export.passes import lower
from export.passes.rounding import is_exact, round_weights
from hw_sim.errors import InputError
from nmcil.data import InputFormat
from nmcil.execution.extractor import Extractor
from nmcil.methods.matching import rounded_input
from nmcil.store.files import MANIFEST
from nmcil.store.run import RUNS, Run


class Trained(Model):
    """The network after `task`, by default the last, as a lowered `graph`. With `bits`, its weights are integers.

    Its input is then rounded too: as `form` says, or else to a step that suits the run's samples.
    """

    metadata: Metadata
    task: int
    input: InputFormat

    def __init__(
        self, run: Run, task: int | None = None, bits: int | None = None, form: InputFormat | None = None
    ) -> None:
        self.run, self.path = run, run.path
        network = run.network(task)
        self._reference = network.graph()
        self.graph, steps, exact = lower(self._reference), run.input.frames or network.time_steps, False
        if bits is None:
            form = run.input
        else:
            self._reference = self.graph = round_weights(self.graph, bits)
            form = form or rounded_input(run, task)
            exact = is_exact(self.graph, steps, _largest_input(run, task, form), form.step or 1)
        self.header = Metadata(
            format_version=NEWEST_FORMAT,
            task=task or run.tasks,
            time_steps=steps,
            class_names=run.class_names(task),
            input=form,
            neurons=self.graph.neuron_count,
            bits=bits,
            exact=exact,
            network_id=network_id(run, task),
            known_threshold=run.records(task)[-1]["results"].get("known_threshold"),
            prototypes=(prototypes := run.prototypes(task)),
            listening=listening_for(form, prototypes),
        )

    def trace(self, batch: Batch, record: bool = False) -> Trace:
        """Runs it in torch. Unless it is rounded, that is the network as trained, not the lowered one."""
        return trace_in_torch(self._module, batch, record)

    @cached_property
    def _module(self) -> Extractor:
        return Extractor(self._reference, self.metadata.time_steps)


@torch.no_grad()
def trace_in_torch(module: Extractor, batch: Batch, record: bool = False) -> Trace:
    """With `record`, the trace has the spikes of each spiking node."""
    spikes = {}
    for name, values in module.eval().activity(torch.from_numpy(batch.values.astype(np.float32))):
        if record and name != OUTPUT and module.neurons[name].spiking:
            spikes[name] = values.to(torch.uint8).movedim(-1, 2).transpose(0, 1).numpy()
    return Trace(values.transpose(0, 1).numpy(), spikes)


def _largest_input(run: Run, task: int | None, form: InputFormat) -> float:
    raw = run.typical_samples(task).x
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
    record = run.records(task)[-1]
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
