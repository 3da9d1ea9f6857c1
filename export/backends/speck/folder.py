"""Writing, opening and running a folder for Speck."""

import logging
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import hw_sim
from export.backends.backend import Consumer, Obstacle
from export.backends.bundle import Bundle, event_counts
from export.backends.speck.camera import camera_view, differences
from export.backends.speck.chain import read_chain
from export.backends.speck.cores import READOUT_SPACING, Core, Cores, unsuited
from export.backends.speck.floor import best_floor
from export.backends.speck.peer import in_sinabs
from export.backends.speck.rates import Rates
from export.backends.stream import Stream, chip_figures, mixed_order
from export.model import INPUT, Model
from export.model.metadata import DT
from export.model.trace import Batch, Runner, Trace
from hw_sim.devices.speck import simulate_events, spread_frames

INSTALL = "pip install --no-deps sinabs==3.1.3 pbr"


class SpeckFolder(Bundle):
    """It runs event by event, as the chip does. Sinabs steps it, and so does its `reference`."""

    chip = target = "speck"
    manner, key = "event by event", "per_event"
    scripts = (Path(__file__).with_name("load.py"),)
    advice = "Speck needs a network that was trained for it: use the preset speck, as in `nmcil train speck`."

    def open(self) -> None:
        layers = [Core.model_validate(layer) for layer in self.description["layers"]]
        self.cores = Cores(self.input_shape, layers, self.arrays, self.logit_scale)
        self.nir_graph = self.cores.graph()
        self.is_outdated = "camera" not in self.description
        if self.is_outdated:
            logging.getLogger("nmcil").warning(
                f"{self.path} is from an earlier nmcil. On the chip its membranes sink, so that it fails "
                "after the first recording. Export it again."
            )

    @property
    def known_threshold(self) -> float | None:
        """An outdated folder holds its run's, and the chip's logits are on another scale."""
        return None if self.is_outdated else super().known_threshold

    @classmethod
    def obstacles(cls, model: Model) -> list[Obstacle]:
        links, obstacles = read_chain(model)
        if len(model.input_shape) != 3:
            obstacles.append(Obstacle(INPUT, "is not a map of pixels"))
        return obstacles + [each for link in links for each in unsuited(link)] or Cores.of(links).assign()

    @classmethod
    def write(cls, model: Model, path: Path, floor: float | None = None) -> None:
        cores = Cores.of(read_chain(model)[0], floor)
        cores.assign()
        description = {
            "input_shape": list(cores.input_shape),
            "layers": [layer.model_dump(mode="json") for layer in cores.layers],
            "logit_scale": cores.logit_scale,
            "camera": camera_view(model),
            "readout_spacing": READOUT_SPACING if cores.for_readout() else None,
        }
        cls.save(path, model.header, description, cores.weights)

    @classmethod
    def tune(cls, model: Model, examples: Batch) -> dict[str, Any]:
        links = read_chain(model)[0]

        def outputs(floor: float, batch: Batch) -> np.ndarray:
            recordings = map(spread_frames, event_counts(batch))
            return simulate_events(Cores.of(links, floor).graph(), recordings).outputs

        return {"floor": best_floor(outputs, examples)}

    @classmethod
    def approximations(cls, model: Model) -> list[str]:
        notes = ["Speck has no time step, so its spikes differ from the run's, and its outputs count spikes"]
        if any(neuron.floor != 0 for neuron in model.graph.neurons.values()):
            notes.insert(0, "Speck never resets, and this network was not trained for that, with floor = 0")
        return notes + differences(model) + super().approximations(model)

    @classmethod
    def costs(cls, model: Model, samples: Batch, measure: bool = True) -> dict[str, Any]:
        """Of the network as it is written, in which the classifier takes a core too."""
        cores = Cores.of(read_chain(model)[0])
        written, first = (cores.for_readout() or cores).graph(), event_counts(samples.first(1))
        return hw_sim.profile(written, [first], dt=DT, targets=["speck"]).targets["speck"]

    def stream(self, samples: Batch, seconds: np.ndarray | None = None) -> Stream:
        counts, order = event_counts(samples), mixed_order(len(samples.values))
        run = simulate_events(self.nir_graph, (spread_frames(counts[row]) for row in order))
        logits = self._logits(run.outputs[order.argsort()], counts)
        figures = chip_figures(
            logits, samples.labels, sum(run.spikes.values()), sum(run.synaptic_ops.values())
        )
        *_, last = loads = dict(run.loads)
        loads[last] = loads[last] * (self.description.get("readout_spacing") or 1)  # empty channels count too
        rates = Rates.of(loads, int(counts.sum()), None if seconds is None else seconds[order])
        figures["most_events_per_second"], figures["operations_per_second"] = rates.most_events, rates.reached
        return Stream(logits, figures, rates.in_words(), rates.broken())

    def trace(self, batch: Batch, record: bool = False) -> Trace:
        counts = event_counts(batch)
        run = simulate_events(self.nir_graph, map(spread_frames, counts), reset=True)
        return Trace(self._logits(run.outputs, counts)[:, None])

    def consumers(self, has_run: bool) -> list[Consumer]:
        missing = None if find_spec("sinabs") else f"sinabs is not installed: {INSTALL}"
        return [Consumer("sinabs", partial(in_sinabs, self.path, self.cores), "sinabs", missing)]

    def reference(self) -> tuple[str, Runner]:
        def stepped(batch: Batch) -> Trace:
            run = hw_sim.simulate(self.nir_graph, event_counts(batch), dt=DT, record=True)
            return Trace(run.outputs, {name.partition("_")[2]: sent for name, sent in run.spikes.items()})

        return "hw_sim, stepping the chip's integers", stepped

    def _logits(self, spikes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return (spikes * self.logit_scale / counts.shape[1]).astype(np.float32)
