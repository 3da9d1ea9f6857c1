"""What a report measures of a run."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import hw_sim
from export.exporting import export_run
from export.profiling import profile
from export.stimuli import choose_stimuli
from export.trained import Trained
from export.verification import verify
from nmcil.store.run import Run

SAMPLES = 64
COMPARED_TARGETS = ("loihi", "cmos45", "rolls")


@dataclass(frozen=True)
class Findings:
    run: Run
    target: str  # the one that the plots are about
    profiles: list[dict[str, Any]]  # after each task
    verifications: list[dict[str, Any]]
    spikes: dict[str, np.ndarray]  # [steps, neurons] by population, for one test sample
    raster_class: str

    @property
    def estimate(self) -> dict[str, Any]:
        return self.profiles[-1]["targets"][self.target]

    @property
    def energies(self) -> list[float | None]:
        return [each["targets"][self.target]["energy_j"] for each in self.profiles]


def examine(run: Run, target: str | Path | None, verifications: list[dict[str, Any]] | None) -> Findings:
    spiking = run.settings.neuron == "lif"
    chip = hw_sim.load_target(target or run.settings.target or ("loihi" if spiking else "cmos45"))
    others = [name for name in COMPARED_TARGETS if name != chip.name and spiking]
    profiles = [
        profile(run, task=task, targets=[chip, *(others if task == run.tasks else [])], samples=SAMPLES)
        for task in range(1, run.tasks + 1)
    ]
    if verifications is None:
        with TemporaryDirectory() as folder:
            exports = (
                export_run(run, form, out=Path(folder, f"last.{form}"))
                for form in ["nir"] * spiking + ["onnx"]
            )
            verifications = [verify(export["files"][0]["path"], run, samples=SAMPLES) for export in exports]

    trained = Trained(run)
    sample = choose_stimuli(trained, run, samples=1)
    assert sample.labels is not None
    spikes = trained.trace(next(sample.batches()), sample.steps, record=True).spikes
    flat = {name: trace[0].reshape(trace.shape[1], -1) for name, trace in spikes.items()}
    return Findings(run, chip.name, profiles, verifications, flat, run.class_names()[sample.labels[0]])
