"""The nodes with state: neurons and delays."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd

import numpy as np

from hw_sim.engine import integration
from hw_sim.engine.rules import NeuronRule, required_step
from hw_sim.engine.signals import Signal, blank_marks, scratch
from hw_sim.errors import InputError
from hw_sim.graph.geometry import LANES, Grid, aligned
from hw_sim.graph.limits import MAX_DELAY_STEPS, MAX_NEURONS, check_limit
from hw_sim.graph.nodes import Node

_NO_MARKS = np.empty((0, 0, 0), np.uint8)
_NO_TRACE = np.empty((0, 0, 0), np.float32)
Past = tuple[np.ndarray, ...]  # what went into a delay, [samples, slots] in each step, the oldest first


@dataclass
class Response:
    signal: Signal
    idle: np.ndarray  # marks of the neurons that had neither a voltage nor an input; empty unless asked for
    state: np.ndarray  # [1 or 2, samples, slots]: the voltages, and the synaptic currents if they last


class NeuronGroup:
    def __init__(self, node: Node, rule: NeuronRule, resolution: float) -> None:
        self.grid, self.most, self.rule = node.grid, node.max_spikes, rule
        self.manner, self.filtered = (rule.subtract, self.most, resolution), bool(np.any(rule.synaptic_decay))
        has_extras = self.filtered or np.any(rule.drift) or np.isfinite(rule.floor)
        self.is_plain = (
            self.manner == (False, 1, 0) and not has_extras and node.grid.slots % integration.WIDE == 0
        )
        rows = [getattr(rule, name) for name in integration.CONSTANTS]
        if not self.filtered:
            rows[integration.GAIN] = rule.gain * rule.synaptic_gain
        rows = [row.reshape(node.grid.channels if row.size > 1 else 1, -1) for row in map(np.asarray, rows)]
        self.varied = any(row.size > 1 and (row != row[:, :1]).any() for row in rows)  # within a channel
        grid = node.grid if self.varied else Grid(1, 1, node.grid.channels)
        packed = np.zeros((len(rows), grid.positions, grid.pitch), np.float32)  # padding stays 0, not above 0
        for row, values in zip(packed, rows, strict=True):
            row[:, : grid.channels] = values[:, : grid.positions].T
        width = integration.WIDE if self.is_plain else LANES
        packed = (
            np.tile(packed, (width // gcd(width, grid.slots), 1)).reshape(len(rows), -1, width).swapaxes(0, 1)
        )
        self.constants = aligned(packed.shape)
        self.constants[:] = packed

    @cached_property
    def decays(self) -> list[float]:
        """Each that occurs, of voltages and of synaptic currents."""
        return np.union1d(self.rule.decay, self.rule.synaptic_decay if self.filtered else []).tolist()

    def __call__(
        self, currents: np.ndarray, steps: int, state: np.ndarray | None, keep: bool, find_idle: bool
    ) -> Response:
        """Step through currents [steps or 1, samples, slots], from rest or from `state`, which it changes.

        The state that it returns outlives the next call only if `keep` is set.
        """
        shape, from_rest = (1 + self.filtered, *currents.shape[1:]), state is None
        if state is None:
            state = aligned(shape) if keep else scratch("state", shape)
        spikes = blank_marks(steps, shape[1], self.grid)
        idle = np.zeros_like(spikes) if find_idle else _NO_MARKS
        trace = _NO_TRACE if self.most == 1 else aligned((steps, *shape[1:]))
        arrays = currents, self.constants, state, spikes, idle, trace
        if self.is_plain:
            integration.integrate_plain(arrays, from_rest)
        else:
            integration.integrate(self.manner, arrays, from_rest)
        if self.rule.ceiling is not None:
            np.minimum(np.floor(trace) if self.rule.whole else trace, self.rule.ceiling, out=trace)
        signal = Signal(self.grid, spikes if self.most else None, trace if len(trace) else None)
        return Response(signal, idle, state)


class DelayLine:
    """y(t) = x(t - delay), with a whole number of steps for each element."""

    def __init__(self, node: Node, dt: float | None) -> None:
        steps = node.values("delay").astype(np.float64)
        if steps.any():
            steps /= required_step(node, dt)
        check_limit(f"the delay of {node.name!r} in steps", int(steps.max()), MAX_DELAY_STEPS)
        check_limit(f"the history of {node.name!r}", int(steps.max()) * node.size, MAX_NEURONS)
        self.steps = np.rint(steps).astype(int)
        if not np.allclose(steps, self.steps, rtol=1e-4, atol=0):
            uneven = steps[np.argmax(abs(steps - self.steps))]
            cause = node.error(f"has a delay of {uneven:.4g} steps").args[0]
            raise InputError(f"{cause} Pass a --dt that divides every delay.")
        lags = self.steps - bool(
            node.late_sources and not node.sources
        )  # all its input is a step late already
        self.grid, self.longest = node.grid, int(lags.max())
        self.slots = {
            lag: np.flatnonzero(node.grid.pack(lags == lag)) if np.ptp(lags) else slice(None)
            for lag in np.unique(lags).tolist()
        }

    def __call__(self, values: np.ndarray, past: Past | None) -> tuple[Signal, Past]:
        """Delay values [steps, samples, slots]."""
        line = (*(past or [np.zeros_like(values[0])] * self.longest), *values)
        delayed = np.zeros(values.shape, np.float32)
        for lag, slots in self.slots.items():
            for step in range(len(values)):
                delayed[step][:, slots] = line[self.longest - lag + step][:, slots]
        return Signal(self.grid, values=delayed), line[len(values) :]
