"""Running a graph on a stream of samples, for its counts and its cost on each target."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import nir
import numpy as np

from hw_sim.chip.estimate import Estimate
from hw_sim.chip.target import Target, load_target
from hw_sim.chip.traffic import MeshLayout, Reading, TrafficMeter
from hw_sim.chip.wiring import build_wiring
from hw_sim.counts import COUNTS, Counts, list_layers
from hw_sim.engine.plan import RunPlan
from hw_sim.engine.run import Execution, SimulatorState
from hw_sim.engine.signals import Signal
from hw_sim.engine.stream import InputBatch, check_batch, in_pieces
from hw_sim.errors import InputError
from hw_sim.graph.flat import FlatGraph, flatten_graph
from hw_sim.graph.nodes import Node
from hw_sim.graph.step_hint import suggest_step


@dataclass(frozen=True)
class Profile:
    """All counts and costs are means for one sample. docs/targets.md lists the keys."""

    mean_outputs: np.ndarray  # float32 [samples, outputs], averaged over the steps
    samples: int
    steps: float
    per_sample: dict[str, float]
    layers: list[dict[str, Any]]
    targets: dict[str, dict[str, Any]]
    warnings: list[str] = field(default_factory=list)  # reasons to distrust the figures
    per_second: dict[str, float] | None = None  # the counts of a stream

    def to_json(self) -> dict[str, Any]:
        return deepcopy({key: value for key, value in vars(self).items() if key != "mean_outputs"})


def profile(
    graph: nir.NIRGraph,
    batches: Iterable[np.ndarray],
    *,
    dt: float | None,
    steps: int | None = None,
    targets: Iterable[str | Path | Target] = (),
    step_rules: Literal["nir", "sanafe"] = "nir",
    step_seconds: float | None = None,
) -> Profile:
    """Run each batch as `simulate` would, keeping only the mean outputs, and price the counts on each target.

    With `step_rules="sanafe"` the graph is stepped as SANA-FE steps it, which changes its spikes and outputs.
    With `step_seconds`, the samples are parts of a stream whose steps last that long. Each is then counted from the
    state that another one left, and the figures are given by the second too.
    """
    if step_rules not in ("nir", "sanafe"):
        raise InputError(f"Unknown step rules {step_rules!r}. Choose 'nir' or 'sanafe'.")
    if step_seconds is not None and not step_seconds > 0:
        raise InputError(f"`step_seconds` must be above 0, not {step_seconds!r}.")
    if isinstance(batches, np.ndarray):
        raise InputError("`batches` must hold arrays of samples. Pass [inputs] for one batch.")
    chosen = _load_targets(targets)
    network = flatten_graph(graph)
    checked = (check_batch(network, inputs, steps) for inputs in batches)
    if (first := next(checked, None)) is None:
        raise InputError("There are no samples to profile. Give at least one.")
    plan = RunPlan(network, dt, first.analog, sanafe_rules=step_rules == "sanafe")
    wiring = cache(partial(build_wiring, plan))
    estimates = [
        Estimate(t, plan, wiring(t.graded_spikes) if t.cores_per_chip and not network.baseline else None)
        for t in chosen
    ]
    metered = {estimate: estimate.layout for estimate in estimates if estimate.layout}

    counts: Counts = Counter()
    outputs, all_steps = [], 0
    work = partial(_measure, plan, list(metered.values()), bool(step_seconds))
    for piece_counts, average, readings in in_pieces(plan, chain([first], checked), work):
        counts.update(piece_counts)
        outputs.append(average.means())
        all_steps += average.steps * len(outputs[-1])
        for estimate, reading in zip(metered, readings, strict=True):
            estimate.add(reading)

    samples = sum(map(len, outputs))
    means = defaultdict(float, {key: amount / samples for key, amount in counts.items()})
    layers = [vars(layer) for layer in list_layers(network, counts)]
    chip_steps = all_steps / samples + plan.lag
    mean_outputs = np.concatenate(outputs)
    per_sample = {name: sum(layer[name] for layer in layers) / samples for name in COUNTS}
    seconds = step_seconds and step_seconds * all_steps / samples
    return Profile(
        mean_outputs,
        samples,
        all_steps / samples,
        per_sample,
        [layer | {name: layer[name] / samples for name in COUNTS} for layer in layers],
        {each.target.name: each.to_json(means, samples, chip_steps, seconds) for each in estimates},
        _warnings(network, counts, mean_outputs, dt),
        {name: count / seconds for name, count in per_sample.items()} if seconds else None,
    )


def _warnings(network: FlatGraph, counts: Counts, outputs: np.ndarray, dt: float | None) -> list[str]:
    spiking = [node for node in network.nodes if node.spiking]
    silent = [node for node in spiking if not counts[node, "spikes"]]
    constant = (outputs == outputs[0]).all() if len(outputs) > 1 else not outputs.any()
    if not silent or (silent != spiking and not constant):
        return []
    who = "No neuron fired" if silent == spiking else f"Layer {silent[0].name!r} never fired"
    advice = "Check the scale of the input"
    if hint := suggest_step(network):
        advice += f", and whether the graph was written for a dt of {dt:g}"
    return [f"{who}, so these figures are those of a silent network. {advice}. {hint}".strip()]


def _load_targets(targets: Iterable[str | Path | Target]) -> list[Target]:
    by_name: dict[str, Target] = {}
    for given in [targets] if isinstance(targets, (str, Path, Target)) else targets:
        target = given if isinstance(given, Target) else load_target(given)
        if by_name.setdefault(target.name, target) != target:
            raise InputError(f"Two different targets are called {target.name!r}. Change `name` in one file.")
    return list(by_name.values())


class _Average:
    needs_idle = False

    def __init__(self, output: Node, samples: int, steps: int) -> None:
        self.output, self.steps = output, steps
        self._total = np.zeros((samples, output.size))

    def see(self, node: Node, steps: range, signal: Signal, idle: np.ndarray | None) -> None:
        if node is self.output:
            self._total += signal.unpacked().sum(axis=0, dtype=np.float64) * (len(steps) // signal.steps)

    def means(self) -> np.ndarray:
        return (self._total / self.steps).astype(np.float32)


def _measure(
    plan: RunPlan, layouts: list[MeshLayout], is_stream: bool, piece: InputBatch
) -> tuple[Counts, _Average, list[Reading]]:
    inputs, steps = piece.inputs, piece.steps
    average = _Average(plan.network.output, len(inputs), steps)
    if plan.sanafe_rules:  # go on without input until the last layer has received the last step
        inputs = np.broadcast_to(inputs, (len(inputs), steps, inputs.shape[2]))
        inputs, steps = np.pad(inputs, ((0, 0), (0, plan.lag), (0, 0))), steps + plan.lag
    meters = [TrafficMeter(layout, len(inputs), steps, pipelined=not plan.sanafe_rules) for layout in layouts]
    if is_stream:  # the outputs are still those from rest
        Execution(plan, [average], state := SimulatorState()).play(inputs, steps)
        execution, inputs = Execution(plan, meters, state), np.roll(inputs, 1, axis=0)
    else:
        execution = Execution(plan, [average, *meters])
    execution.play(inputs, steps)
    return execution.counts, average, [meter.read() for meter in meters]
