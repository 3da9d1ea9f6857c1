"""The nodes with state: neurons and delays. NIR's equations are stepped by forward Euler, in float32."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import nir
import numpy as np

from hw_sim.engine import kernels
from hw_sim.engine.signals import Signal, blank_marks, scratch
from hw_sim.errors import InputError
from hw_sim.graph.extensions import Neuron, subtracts
from hw_sim.graph.geometry import LANES, Grid, aligned
from hw_sim.graph.limits import MAX_DELAY_STEPS, MAX_NEURONS, check_limit
from hw_sim.graph.nodes import Node

_NO_MARKS = np.empty((0, 0, 0), np.uint8)
_NO_STATE = np.empty((0, 0), np.float32)
_NO_TRACE = np.empty((0, 0, 0), np.float32)
Values = np.ndarray | float
Reset = Literal["zero", "subtract", "other"]


class StepError(InputError):
    """The length of a step is missing, or does not suit a node."""


@dataclass(frozen=True)
class Traits:
    """What a node's neurons ask of a chip, at the given length of step."""

    decays: list[float]  # each that occurs, of voltages and of synaptic currents
    reset: Reset | None = None
    filtered: bool = False
    floored: bool = False
    varied: bool = False  # within a channel

    @property
    def leaky(self) -> bool:
        """Whether an update takes a multiplication."""
        return any(decay not in (0, 1) for decay in self.decays)


@dataclass
class Response:
    signal: Signal
    idle: np.ndarray  # marks of the neurons that had neither a voltage nor an input; empty unless asked for
    voltages: list[np.ndarray]


def make_neurons(node: Node, dt: float | None, resolution: float) -> "StagedNeurons | RuleNeurons":
    op = node.op
    if isinstance(op, Neuron):
        plain = node.max_spikes == 1 and op.reset == "zero" and not op.synaptic_decay and op.floor is None
        if not plain:
            return RuleNeurons(node, op)
    return StagedNeurons(node, dt, resolution)


class StagedNeurons:
    """NIR's neurons and the plainest of ours, as one or two stages of v = decay * v + gain * input + drift.

    A current-based neuron's first stage is its synaptic current.
    """

    def __init__(self, node: Node, dt: float | None, resolution: float) -> None:
        self.grid, self.spiking, self.resolution = node.grid, node.spiking, resolution
        op, values = node.op, node.values
        self.subtract = subtracts(op)
        if isinstance(op, Neuron):
            just_under = np.nextafter(np.float32(op.threshold), np.float32(0))  # turns > into >=
            self.stages = [_stage(node.grid, op.decay, 1, threshold=float(just_under))]
            return
        if isinstance(op, nir.Threshold):
            self.stages = [_stage(node.grid, 0, 1, threshold=values("threshold"))]
            return
        step = _require_dt(node, dt)
        self.stages = []
        if isinstance(op, (nir.I, nir.IF)):
            self.stages.append(_stage(node.grid, 1, step * values("r"), **_firing(node, 1)))
            return
        current_based = isinstance(op, (nir.CubaLI, nir.CubaLIF))
        if current_based:
            rate = _rate(node, "tau_syn", step)
            self.stages.append(_stage(node.grid, 1 - rate, rate * values("w_in")))
        rate, rest = _rate(node, "tau_mem" if current_based else "tau", step), values("v_leak")
        firing = _firing(node, 1 - rate)
        self.stages.append(_stage(node.grid, 1 - rate, rate * values("r"), rate * rest, rest=rest, **firing))

    @cached_property
    def traits(self) -> Traits:
        rows = [stage.swapaxes(0, 1).reshape(len(stage[0]), -1, self.grid.pitch) for stage in self.stages]
        rows = [row[..., : self.grid.channels] for row in rows]  # [parameter, position, channel]
        to_rest = np.array_equal(rows[-1][kernels.RESET], rows[-1][kernels.REST])
        reset: Reset = "subtract" if self.subtract else "zero" if to_rest else "other"
        return Traits(
            np.unique(np.concatenate([row[kernels.DECAY].ravel() for row in rows])).tolist(),
            reset if self.spiking else None,
            filtered=len(rows) > 1,
            varied=any(row.shape[1] > 1 for row in rows),
        )

    def __call__(
        self, currents: np.ndarray, steps: int, voltages: list[np.ndarray] | None, keep: bool, find_idle: bool
    ) -> Response:
        """Step through currents [steps or 1, samples, slots], from `voltages` or from rest.

        The voltages that it returns outlive the next call only if `keep` is set.
        """
        shape = currents.shape[1:]
        from_rest = voltages is None
        if voltages is None:
            voltages = [aligned(shape) if keep else scratch("voltages", shape) for _ in self.stages]
        spikes = blank_marks(steps, shape[0], self.grid)
        idle = np.zeros_like(spikes) if find_idle else _NO_MARKS
        for parameters, voltage in zip(self.stages, voltages, strict=True):
            fires = self.spiking and parameters is self.stages[-1]
            trace = _NO_TRACE if fires else aligned((steps, *shape))
            kernels.integrate(
                currents, parameters, voltage, from_rest, self.subtract, self.resolution, spikes, idle, trace
            )
            currents = trace
        signal = Signal(self.grid, marks=spikes) if self.spiking else Signal(self.grid, values=currents)
        return Response(signal, idle, voltages)


class RuleNeurons:
    """Any `extensions.Neuron`. A ReLU is an integrator with a decay of 0 and a floor of 0."""

    def __init__(self, node: Node, op: Neuron) -> None:
        self.grid, self.max_spikes = node.grid, node.max_spikes
        reset: Reset = "zero" if op.reset == "zero" else "subtract"
        self.drop = 0.0 if reset == "zero" else op.threshold / (op.decay if op.reset == "delayed" else 1)
        if op.kind == "relu":
            op = replace(op, decay=0, synaptic_decay=0, floor=0)
        filtered = bool(op.synaptic_decay)
        decays = np.array([op.decay, op.synaptic_decay] if filtered else [op.decay], np.float32).tolist()
        self.traits = Traits(decays, reset if node.spiking else None, filtered, op.floor is not None)
        self.rule = float(op.decay), float(op.synaptic_decay), float(op.threshold), float(self.max_spikes)
        floors = np.full(self.grid.channels, -np.inf if op.floor is None else op.floor)
        self.floors = Grid(1, 1, self.grid.channels).pack(floors)  # padding stays at 0, and never fires

    def __call__(
        self, currents: np.ndarray, steps: int, voltages: list[np.ndarray] | None, keep: bool, find_idle: bool
    ) -> Response:
        shape = currents.shape[1:]
        if voltages is None:
            voltages = [
                np.zeros(shape, np.float32) if self.traits.filtered else _NO_STATE,
                np.zeros(shape, np.float32),
            ]
        spikes = blank_marks(steps, shape[0], self.grid)
        idle = np.zeros_like(spikes) if find_idle else _NO_MARKS
        trace = _NO_TRACE if self.max_spikes == 1 else aligned((steps, *shape))
        synaptic, voltage = voltages
        kernels.follow_rule(
            currents, self.rule, self.floors, self.drop, synaptic, voltage, spikes, idle, trace
        )
        signal = Signal(self.grid, spikes if self.max_spikes else None, trace if len(trace) else None)
        return Response(signal, idle, voltages)


class Delay:
    """y(t) = x(t - delay), with a whole number of steps for each element."""

    def __init__(self, node: Node, dt: float | None) -> None:
        steps = node.values("delay").astype(np.float64)
        if steps.any():
            steps /= _require_dt(node, dt)
        check_limit(f"the delay of {node.name!r} in steps", int(steps.max()), MAX_DELAY_STEPS)
        check_limit(f"the history of {node.name!r}", int(steps.max()) * node.size, MAX_NEURONS)
        whole = np.rint(steps)
        if not np.allclose(steps, whole, rtol=1e-4, atol=0):
            uneven = steps[np.argmax(abs(steps - whole))]
            cause = node.error(f"has a delay of {uneven:.4g} steps").args[0]
            raise InputError(f"{cause} Pass a --dt that divides every delay.")
        self.grid = node.grid
        self.lags = node.grid.pack(whole - bool(node.late_sources), dtype=np.int64)
        self.longest = int(self.lags.max())

    def __call__(self, values: np.ndarray, start: int, ring: np.ndarray | None) -> tuple[Signal, np.ndarray]:
        """Delay values [steps, samples, slots], which begin at step `start`. `ring` holds the past."""
        if ring is None:
            ring = np.zeros((self.longest + len(values), *values.shape[1:]), np.float32)
        now = start + np.arange(len(values))
        ring[now % len(ring)] = values
        delayed = np.take_along_axis(ring, (now[:, None, None] - self.lags) % len(ring), axis=0)
        return Signal(self.grid, values=np.ascontiguousarray(delayed)), ring


def _require_dt(node: Node, dt: float | None) -> np.float32:
    if dt is None:
        raise StepError(
            f"Node {node.name!r} ({node.type}) depends on the length of a step, which NIR does not store. "
            "Pass --dt, in the graph's unit of time.",
        )
    return np.float32(dt)


def _rate(node: Node, tau: str, step: np.float32) -> np.ndarray:
    """dt / tau. Both are float32, so that a tau written as twice dt gives exactly one half."""
    shortest = node.values(tau).min()
    if step > shortest * 1.0001:
        raise StepError(
            f"Node {node.name!r} ({node.type}) has a {tau} of {shortest:g}, shorter than the step of {step:g}, "
            "so it would oscillate. "
            "Pass the --dt that the graph was written for.",
        )
    return step / node.values(tau)


def _firing(node: Node, decay: Values) -> dict[str, Values]:
    """The threshold and the reset. What is due after the next leak is subtracted at once, divided by the decay."""
    if not node.spiking:
        return {}
    threshold, reset = node.values("v_threshold"), node.values("v_reset")
    if not subtracts(node.op):
        return {"threshold": threshold, "reset": reset}
    if np.min(decay) <= 0:
        raise node.error(
            "keeps no voltage from step to step, so there is none to subtract from. Reset to zero"
        )
    return {"threshold": threshold, "reset": (threshold - reset) / decay}


def _stage(
    grid: Grid,
    decay: Values,
    gain: Values,
    drift: Values = 0,
    threshold: Values = np.inf,
    reset: Values = 0,
    rest: Values = 0,
) -> np.ndarray:
    """Parameters as `kernels.integrate` reads them: those of one position, if all positions agree."""
    rows = [
        np.broadcast_to(row, grid.size).reshape(grid.channels, grid.positions)
        for row in (decay, gain, drift, threshold, reset, rest)
    ]
    if all((row == row[:, :1]).all() for row in rows):
        rows, grid = [row[:, :1] for row in rows], Grid(1, 1, grid.channels)
    packed = grid.pack(np.stack(rows).reshape(len(rows), -1))  # padding stays at 0, which is not above 0
    blocks = aligned((grid.slots // LANES, len(rows), LANES))
    blocks[:] = packed.reshape(len(rows), -1, LANES).swapaxes(0, 1)
    return blocks
