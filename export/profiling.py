"""`profile` and `targets`: what a network does for one sample, and what that would cost on a chip."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nir
import numpy as np

import hw_sim
from export.formats import NirFile
from export.formats.metadata import DT
from export.formats.nir_graph import nir_graph
from export.lowering import lower
from export.stimuli import as_stimuli, choose_stimuli, run_of
from export.subjects import Source, Subject, is_run, open_subject
from export.trained import Trained, chosen_tasks, open_run
from export.twin import profile_twin
from nmcil.data import InputFormat
from nmcil.errors import InputError
from nmcil.models.network import Network

DEFAULT_TARGETS = ("cmos45", "loihi", "rolls")
Targets = Iterable[str | Path | hw_sim.Target]


def profile(
    source: Source = None,
    *,
    task: int | str | None = None,
    targets: Targets = (),
    data: Any = None,
    input: str | Path | np.ndarray | None = None,
    samples: int | None = None,
    dt: float | None = None,
    bin_width: str | None = None,
) -> dict[str, Any]:
    """The counts and costs of a run's network or of a NIR file. With task="all", a list in `tasks`."""
    named = [targets] if isinstance(targets, str | Path) else list(targets) or DEFAULT_TARGETS
    chosen = [each if isinstance(each, hw_sim.Target) else hw_sim.load_target(each) for each in named]

    def measure(subject: Subject) -> dict[str, Any]:
        if not isinstance(subject, Trained | NirFile):
            raise InputError(f"{subject.path} is an ONNX file. Profile its run, or a NIR export of it.")
        stimuli = choose_stimuli(subject, run_of(subject), data, input, samples, bin_width)
        if isinstance(subject, Trained) and subject.network.neuron.kind == "relu":
            measured = profile_twin(subject.network, subject.lowered, stimuli, chosen)
        else:
            batches = stimuli.batches("Profiling")
            measured = hw_sim.profile(
                subject.graph, batches, dt=subject.dt, steps=stimuli.steps, targets=chosen
            )
        return {
            "source": str(subject.path),
            "task": subject.metadata.task if subject.metadata else None,
            "data": stimuli.origin,
            "skipped": stimuli.skipped,
            "accuracy": stimuli.accuracy(measured.mean_outputs),
            **measured.to_json(),
        }

    if is_run(source) and str(task).strip().lower() == "all":
        run = open_run(source)
        each_task = [measure(open_subject(run, number, dt)) for number in chosen_tasks(run, task)]
        return {"source": str(run.path), "tasks": each_task}
    return measure(open_subject(source, task, dt))


def targets() -> dict[str, dict[str, Any]]:
    """Each built-in target's `description`, cost `model`, `cores_per_chip` and `weight_bits`."""
    keys = "description", "model", "has_energy", "cores_per_chip", "weight_bits"
    return {target.name: {key: getattr(target, key) for key in keys} for target in hw_sim.list_targets()}


def network_graph(network: Network, form: InputFormat) -> nir.NIRGraph:
    """A spiking network as the NIR graph that is exported, less its links and its metadata. Step it by DT."""
    return nir_graph(lower(network, form))


def profile_network(
    network: Network, form: InputFormat, raw: np.ndarray, targets: Targets = ()
) -> hw_sim.Profile:
    """What `profile` would measure on these raw samples, for a network in memory, spiking or not."""
    lowered = lower(network, form)
    stimuli = as_stimuli("samples", raw, None, form, lowered.time_steps)
    if network.neuron.kind == "relu":
        return profile_twin(network, lowered, stimuli, targets)
    return hw_sim.profile(nir_graph(lowered), stimuli.batches(), dt=DT, steps=stimuli.steps, targets=targets)
