"""Writing, opening and running a folder for Xylo."""

import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from export.backends.backend import Consumer, Obstacle
from export.backends.bundle import Bundle, event_counts
from export.backends.chain import misfits, read_chain
from export.backends.nir.writer import simulated
from export.backends.stream import Stream, chip_figures, mixed_order
from export.backends.xylo.peer import HIDDEN, in_xylosim
from export.backends.xylo.specification import (
    MAX_TRAILING_STEPS,
    logit_scale,
    specify,
    trailing_steps,
    unsuited,
)
from export.model import Model
from export.model.metadata import DT
from export.model.trace import Batch, Runner, Trace
from hw_sim.devices.placing import place
from hw_sim.devices.xylo import MOST_INPUT_SPIKES, XyloSimulation, simulate_xylo

_SATURATION = "could pass the 16 bits of a neuron's state, where the chip clips them in its own order"


class XyloFolder(Bundle):
    chip, target = "xylo", "xylo-audio3"
    manner, key = "in the chip's integers", "in_integers"
    advice = "Xylo needs a network that was trained for it: use the preset xylo, as in `nmcil train xylo`."

    def open(self) -> None:
        self.trailing_steps, self.saturated = int(self.description["trailing_steps"]), 0
        if not 0 <= self.trailing_steps <= MAX_TRAILING_STEPS:
            raise ValueError("its trailing steps are out of range")

    @classmethod
    def obstacles(cls, model: Model) -> list[Obstacle]:
        links, obstacles = read_chain(model)
        if not obstacles and (len(links) < 2 or links[-1].neuron):
            obstacles.append(Obstacle(model.graph.last, "is not a classifier behind hidden neurons"))
        obstacles += [each for link in links for each in unsuited(link)]
        return obstacles or misfits(place(simulated(model.graph), "xylo-audio3", DT))

    @classmethod
    def write(cls, model: Model, path: Path) -> None:
        links, _ = read_chain(model)
        description = {"trailing_steps": trailing_steps(links), "logit_scale": logit_scale(links)}
        cls.save(path, model.header, description, specify(links))

    @classmethod
    def approximations(cls, model: Model) -> list[str]:
        notes = ["Xylo rounds each leak to an integer, and takes a step for each layer"]
        if model.input and model.input.front_end:
            notes.append(
                "Its input is the spikes of nmcil's front end, and not of the chip's microphone path"
            )
        return notes

    def stream(self, samples: Batch, seconds: np.ndarray | None = None) -> Stream:
        order = mixed_order(len(samples.values))
        run = self._simulate(Batch(samples.values[order]), reset=False)
        logits = self._logits(run, samples)[order.argsort()]
        figures = chip_figures(logits, samples.labels, int(run.spikes.sum()), int(run.synaptic_ops.sum()))
        figures["saturated"] = int(run.saturated.sum())
        return Stream(logits, figures)

    def trace(self, batch: Batch, record: bool = False) -> Trace:
        return Trace(self._logits(self._simulate(batch), batch)[:, None])

    def consumers(self, has_run: bool) -> list[Consumer]:
        def load() -> Runner:
            run = in_xylosim(self.arrays)
            return lambda batch: run(_fed(batch, self.trailing_steps))

        def causes() -> list[str]:
            return [f"The sums of {self.saturated} samples {_SATURATION}."] if self.saturated else []

        missing = None if find_spec("xylosim") else "xylosim is not installed: pip install xylosim"
        return [Consumer("xylosim", load, "xylosim", missing, causes)]

    def reference(self) -> tuple[str, Runner]:
        def integers(batch: Batch) -> Trace:
            run = self._simulate(batch)
            return Trace(run.output_voltages.astype(np.float32), {HIDDEN: run.spikes})

        return "hw_sim, in the chip's integers", integers

    def _logits(self, run: XyloSimulation, batch: Batch) -> np.ndarray:
        return (run.output_voltages.sum(1) * self.logit_scale / batch.values.shape[1]).astype(np.float32)

    def _simulate(self, batch: Batch, reset: bool = True) -> XyloSimulation:
        run = simulate_xylo(self.arrays, _fed(batch, self.trailing_steps), reset=reset)
        if count := int(run.saturated.sum()):
            self.saturated += count
            logging.getLogger("nmcil").warning(
                f"The sums of {count} of {len(run.peak)} samples {_SATURATION}. Train with a higher weight_decay."
            )
        return run


def _fed(batch: Batch, trailing: int) -> np.ndarray:
    """What the chip gets: [samples, steps + trailing, inputs], with counts cut as it cuts them."""
    counts = event_counts(batch).reshape(*batch.values.shape[:2], -1)
    return np.pad(np.minimum(counts, MOST_INPUT_SPIKES), ((0, 0), (0, trailing), (0, 0)))
