"""What a network does for one sample and costs on each target, from the simulator and the back ends."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import hw_sim
from export.backends import backend_of_target
from export.backends.bundle import Bundle
from export.backends.nir.writer import simulated
from export.backends.stream import Stream, mixed_order
from export.model import Model
from export.model.format import InputFormat
from export.model.metadata import DT
from export.model.trace import Batch
from hw_sim.errors import InputError
from nmcil.config.settings import Settings
from nmcil.data.recordings import READERS, read_recording
from nmcil.measuring.samples import SampleSet
from nmcil.measuring.trained import Trained

BACKEND_SAMPLES, BACKEND_VALUES = 1000, 2**25
CHIP_TARGETS: dict[str | None, str] = {"speck": "speck", "xylo": "xylo-audio3"}  # by the setting `chip`
Targets = Iterable[str | Path | hw_sim.Target]


def load_targets(targets: Targets) -> list[hw_sim.Target]:
    return [each if isinstance(each, hw_sim.Target) else hw_sim.load_target(each) for each in targets]


def default_target(settings: Settings) -> str:
    """A chip for single spikes, and plain logic for any other network."""
    return "loihi" if settings.neuron == "lif" and settings.max_spikes == 1 else "cmos45"


def price(
    model: Model, samples: SampleSet, targets: Targets, label: str = "", measure: bool = True
) -> hw_sim.Profile:
    """Runs the model's graph in the simulator, and then asks the back ends. Without `measure` they only estimate."""
    batches = (batch.values for batch in samples.batches(label))
    profile = hw_sim.profile(
        simulated(model.graph),
        batches,
        dt=DT,
        steps=samples.steps,
        targets=targets,
        step_seconds=step_seconds(model),
    )
    ask_backends(profile, model, samples, measure)
    return profile


def step_seconds(model: Model) -> float | None:
    return model.input.step_seconds if model.input else None


def ask_backends(profile: hw_sim.Profile, model: Model, samples: SampleSet, measure: bool = True) -> None:
    """Where we write for a target, its back end has the last word on whether it `runs`, and adds its costs."""
    for name, estimate in profile.targets.items():
        if not (backend := backend_of_target(name)):
            continue
        if obstacles := backend.obstacles(model):
            estimate["runs"], first = False, obstacles[0]
            blocking = {"feature": "export", "layers": [first.node], "message": f"{first}.", "blocks": True}
            estimate["unsupported"].append(blocking)
            continue
        for lack in estimate["unsupported"]:  # which the back end approximates
            lack["blocks"] = False
        most = min(BACKEND_SAMPLES, BACKEND_VALUES // samples.raw[0].size + 1)
        estimate |= {"runs": True} | backend.costs(model, samples.whole(most), measure)
        if measure and issubclass(backend, Bundle):
            folder = backend.holding(model, **tuning(backend, model))
            stream = on_chip(folder, samples)
            estimate |= {
                backend.key: stream.figures,
                "note": f"Simulated {backend.manner}, {stream.in_words()}",
            }
            estimate["broken_limits"] += [limit.to_json() for limit in stream.broken]
            estimate["fits"] = not estimate["broken_limits"]


def tuning(backend: type[Bundle], model: Model) -> dict[str, Any]:
    """What a chip's back end chooses on the samples that the run keeps, none of which are for testing."""
    if not isinstance(model, Trained):
        return {}
    kept = model.run.kept_samples(model.task)
    if not len(kept):
        return {}
    kept = kept[mixed_order(len(kept))]
    return backend.tune(model, Batch(kept.x, labels=kept.y))


def on_chip(folder: Bundle, samples: SampleSet, timed: bool = True) -> Stream:
    """All the samples as one stream, so that every command gives the same figure. `timed` checks its rate too."""
    seconds = _seconds(folder.input, samples) if timed else None
    return folder.stream(samples.whole(len(samples)), seconds)


def _seconds(form: InputFormat | None, samples: SampleSet) -> np.ndarray | None:
    """How long each recording lasts. Frames of no fixed width do not say, so its file is read, if it is there."""
    if not form or not (binning := form.binning):
        return None
    if binning.bin_width:
        return binning.bin_width * np.array([_busy_frames(frames) for frames in samples.raw])
    seconds = np.full(len(samples), np.nan)
    for index, file in enumerate(map(Path, map(samples.name, range(len(samples))))):
        if file.suffix.lower() in READERS and file.is_file():
            with suppress(InputError):  # it has been changed since
                seconds[index] = np.ptp(read_recording(file, binning).t) / 1e6
    return seconds


def _busy_frames(frames: np.ndarray) -> int:
    """From the first that has an event to the last."""
    busy = np.flatnonzero(frames.reshape(len(frames), -1).any(1))
    return int(busy[-1] - busy[0]) + 1 if len(busy) else 0
