"""Running a few samples through a graph, node by node and several steps at a time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from hw_sim.engine.neurons import Past
from hw_sim.engine.plan import RunPlan
from hw_sim.engine.signals import Signal, scratch
from hw_sim.engine.synapses import OperationCounts
from hw_sim.graph.geometry import aligned
from hw_sim.graph.nodes import Node


class Watcher(Protocol):
    """Sees what the input, each neuron node and the output send."""

    needs_idle: bool

    def see(self, node: Node, steps: range, signal: Signal, idle: np.ndarray | None) -> None: ...


@dataclass
class _Deferred:
    """The input of fused synapses, kept until their receiver has an array to add their output to."""

    node: Node
    signal: Signal

    @property
    def steps(self) -> int:
        return self.signal.steps


@dataclass
class SimulatorState:
    """All that some samples carry from one step to the next, by the names of the nodes. Empty, it is rest."""

    layout: tuple = ()  # by which a caller's state is checked, since the kernels trust its shapes
    neurons: dict[str, np.ndarray] = field(default_factory=dict)
    delays: dict[str, Past] = field(default_factory=dict)
    sent: dict[str, Signal] = field(default_factory=dict)  # in the stretch before

    def copy(self) -> "SimulatorState":
        neurons = {name: state.copy() for name, state in self.neurons.items()}  # only these change in place
        return SimulatorState(self.layout, neurons, dict(self.delays), dict(self.sent))


class Execution:
    """A few samples on their way. `counts` is keyed by (node, name of the count).

    Beside the four public counts it holds what a target pays that takes n events as one graded spike:
    `graded_spikes`, `graded_ops`, and the `multiplied_ops` among those, where n is above one.
    """

    def __init__(
        self, plan: RunPlan, watchers: Sequence[Watcher], state: SimulatorState | None = None
    ) -> None:
        """A `state` is started from and carried on. Without one, it starts from rest and keeps none."""
        self.plan, self.watchers = plan, watchers
        self._state, self._keeps_state = state or SimulatorState(), state is not None
        self.counts: Counter[tuple[Node, str]] = Counter()
        self._find_idle = any(watcher.needs_idle for watcher in watchers)
        self._signals: dict[Node, Signal | _Deferred] = {}

    def play(self, inputs: np.ndarray, steps: int) -> None:
        """Run inputs [samples, steps, size]. One step of input stands for all of them."""
        self._samples = len(inputs)
        stretch = self.plan.piece(steps)[1]
        first = self.plan.network.input
        for start in range(0, steps, stretch):
            self._steps = range(start, min(start + stretch, steps))
            self._has_next = self._keeps_state or self._steps.stop < steps
            given = inputs if inputs.shape[1] == 1 else inputs[:, start : start + stretch]
            self._send(first, Signal(first.grid, values=first.grid.pack(given.swapaxes(0, 1))))
            for node in self.plan.nodes:
                if node is not first:
                    self._advance(node)
            self._state.sent |= {
                node.name: self._computed(self._signals[node]) for node in self.plan.recurrent_sources
            }

    def _advance(self, node: Node) -> None:
        plan = self.plan
        if node in plan.neurons:
            self._integrate(node)
        elif node in plan.synapses:
            deferred = _Deferred(node, self._input(node))
            self._signals[node] = deferred if node in plan.fused else self._computed(deferred)
        elif node in plan.pools:
            self._signals[node] = plan.pools[node](self._input(node))
        elif node in plan.scales:
            self._scale(node, self._input(node).dense(), plan.scales[node])
        elif node in plan.delays:
            values = self._input(node).dense()
            values = np.broadcast_to(values, (len(self._steps), *values.shape[1:]))
            pasts = self._state.delays
            self._signals[node], pasts[node.name] = plan.delays[node](values, pasts.get(node.name))
        else:
            self._send(node, self._input(node))

    def _integrate(self, node: Node) -> None:
        arriving = self._arriving(node)
        for source, signal in arriving:
            if isinstance(signal, Signal) and source not in self.plan.analog:  # an identity shortcut
                operations = (
                    OperationCounts(signal.count(), 0, 0)
                    if signal.values is None
                    else OperationCounts.of(signal.values)
                )
                self._count_events(node, operations, signal.steps)
        currents = self._sum(node, [signal for _, signal in arriving], reuse=True)
        response = self.plan.neurons[node](
            currents, len(self._steps), self._state.neurons.get(node.name), self._has_next, self._find_idle
        )
        self._state.neurons[node.name] = response.state
        self._count(node, "neuron_updates", node.neurons * self._samples, 1)
        if node.spiking:
            spikes = response.signal.count()
            self.counts[node, "spikes"] += spikes
            self.counts[node, "graded_spikes"] += response.signal.senders() if node.max_spikes > 1 else spikes
        self._send(node, response.signal, response.idle)

    def _scale(self, node: Node, values: np.ndarray, scale: np.ndarray) -> None:
        met = values[..., scale != 0]
        if self.plan.takes_analog(node):
            self._count(node, "macs", int(np.count_nonzero(met)), len(values))
        else:
            self._count_events(node, OperationCounts.of(met.astype(np.float32)), len(values))
        self._signals[node] = Signal(node.grid, values=values * scale)

    def _send(self, node: Node, signal: Signal, idle: np.ndarray | None = None) -> None:
        for watcher in self.watchers:
            watcher.see(node, self._steps, signal, idle)
        self._signals[node] = signal
        if self.plan.sanafe_rules:
            sent = self._state.sent
            self._signals[node], sent[node.name] = signal.shifted(sent.get(node.name)), signal

    def _count(self, node: Node, name: str, amount: int, steps: int) -> None:
        """Count work that was done for `steps` steps: for all, or once for a signal that never changes."""
        self.counts[node, name] += amount * len(self._steps) // steps

    def _count_events(self, node: Node, operations: OperationCounts, steps: int) -> None:
        self._count(node, "synaptic_ops", operations.met + operations.repeats, steps)
        self._count(node, "graded_ops", operations.met, steps)
        self._count(node, "multiplied_ops", operations.multiplied, steps)

    def _arriving(self, node: Node) -> list[tuple[Node, Signal | _Deferred]]:
        sent = self._state.sent
        late = [(source, sent[source.name]) for source in node.late_sources if source.name in sent]
        return [(source, self._signals[source]) for source in node.sources] + late

    def _input(self, node: Node) -> Signal:
        parts = [signal for _, signal in self._arriving(node)]
        if len(parts) == 1 and isinstance(parts[0], Signal):
            return parts[0].on(node.input_grid)
        return Signal(node.input_grid, values=self._sum(node, parts))

    def _sum(self, node: Node, parts: list[Signal | _Deferred], reuse: bool = False) -> np.ndarray:
        """A node's summed input, as [steps or 1, samples, slots]."""
        steps = max((part.steps for part in parts), default=1)
        shape = steps, self._samples, node.input_grid.slots
        totals = scratch("currents", shape) if reuse else aligned(shape)
        blank = True
        for part in sorted(parts, key=lambda part: isinstance(part, Signal)):
            if isinstance(part, _Deferred) and part.steps == steps:
                self._transmit(part, totals, overwrite=blank)
            else:
                if blank:
                    totals.fill(-0.0)
                self._computed(part).on(node.input_grid).add_to(totals)
            blank = False
        if blank:
            totals.fill(-0.0)
        return totals

    def _computed(self, part: Signal | _Deferred) -> Signal:
        if isinstance(part, Signal):
            return part
        totals = aligned((part.steps, self._samples, part.node.grid.slots))
        self._transmit(part, totals, overwrite=True)
        return Signal(part.node.grid, values=totals)

    def _transmit(self, part: _Deferred, totals: np.ndarray, overwrite: bool) -> None:
        analog = self.plan.takes_analog(part.node)
        operations = self.plan.synapses[part.node].add_to(totals, part.signal, overwrite, analog)
        if analog:
            self._count(part.node, "macs", operations.met, part.steps)
        else:
            self._count_events(part.node, operations, part.steps)
