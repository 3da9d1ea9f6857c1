"""A network made ready to run."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from math import isfinite
from numbers import Real

import nir
import numpy as np

from hw_sim.engine.neurons import DelayLine, NeuronGroup
from hw_sim.engine.rules import StepError, rule_of
from hw_sim.engine.synapses import LinearPool, MaxPool, synapses_of
from hw_sim.engine.threads import thread_count
from hw_sim.errors import InputError
from hw_sim.graph.extensions import MaxPool2d
from hw_sim.graph.flat import FlatGraph
from hw_sim.graph.nodes import CONVOLUTIONS, MATRICES, POOLS, WIRES, Node
from hw_sim.graph.step_hint import suggest_step

# A piece is large enough to hide Python, unless its widest node would leave the cache.
_OPERATIONS_AT_ONCE, _SLOTS_AT_ONCE = 2**32, 2**21
_WEIGHTS_FOR_THREADS = 2**22  # fewer are arranged mostly in Python, which threads cannot share
_SANAFE_RESOLUTION = 1 / 64


class RunPlan:
    """Each node's arrays, arranged for the kernels. All threads share it and none changes it.

    Under `sanafe_rules` a spike arrives one step after it is sent, and a decayed voltage is truncated.
    """

    def __init__(
        self, network: FlatGraph, dt: float | None, analog_input: bool, sanafe_rules: bool = False
    ) -> None:
        if dt is not None and not (isinstance(dt, Real) and isfinite(dt) and 1e-30 < dt < 1e30):
            raise InputError(f"The length of a step must be a positive number, not {dt!r}. Correct --dt.")
        self.network, self.analog_input, self.sanafe_rules = network, analog_input, sanafe_rules
        self.analog = network.analog_senders(analog_input)
        ends = network.input, network.output
        self.nodes = [n for n in network.nodes if n in ends or not (n.silent or isinstance(n.op, WIRES))]
        if sanafe_rules:
            self._check_sanafe_rules()

        resolution = _SANAFE_RESOLUTION if sanafe_rules else 0.0
        try:
            self.neurons = {n: NeuronGroup(n, rule_of(n, dt), resolution) for n in self.nodes if n.neurons}
            self.delays = {n: DelayLine(n, dt) for n in self.nodes if isinstance(n.op, nir.Delay)}
        except StepError as error:
            raise InputError(f"{error.args[0]} {suggest_step(network)}") from None
        self.pools: dict[Node, LinearPool | MaxPool] = {
            n: MaxPool(n) if isinstance(n.op, MaxPool2d) else LinearPool(n)
            for n in self.nodes
            if isinstance(n.op, POOLS)
        }
        self.scales = {n: n.grid.pack(n.values("scale")) for n in self.nodes if isinstance(n.op, nir.Scale)}
        weighted = [n for n in self.nodes if isinstance(n.op, (*CONVOLUTIONS, *MATRICES))]
        is_large = sum(n.all_weights for n in weighted) > _WEIGHTS_FOR_THREADS
        with ThreadPoolExecutor(thread_count()) as pool:
            arranged = (pool.map if is_large else map)(synapses_of, weighted)
            self.synapses = dict(zip(weighted, arranged, strict=True))

        self.recurrent_sources = {source for node in self.nodes for source in node.late_sources}
        receivers = Counter(source for node in self.nodes for source in node.sources)
        # Synapses with one receiver add straight into its input.
        self.fused = {
            source
            for node in self.nodes
            for source in node.sources
            if source in self.synapses and receivers[source] == 1 and source.grid == node.input_grid
        } - self.recurrent_sources
        self.depths = self._depths()
        # The steps that a chip takes beyond the input's own. Spikes leave it at once.
        self.lag = max((self.depths[node] for node in (*self.neurons, *self.synapses)), default=0)
        widest = max(max(node.grid.slots, node.input_grid.slots) for node in self.nodes)
        operations = sum(np.size(node.op.weight) * node.grid.positions for node in weighted)
        self._frames_at_once = min(_SLOTS_AT_ONCE // widest, _OPERATIONS_AT_ONCE // max(operations, 1))

    def takes_analog(self, node: Node) -> bool:
        return any(source in self.analog for source in (*node.sources, *node.late_sources))

    def dense_operations(self, node: Node) -> int:
        """The operations of one step in which no input is zero."""
        if node in self.synapses:
            return int(self.synapses[node].fan_out.sum(dtype=int))
        return int((self.scales[node] != 0).sum()) if node in self.scales else 0

    def piece(self, steps: int) -> tuple[int, int]:
        """How many samples and steps to take through each node at a time."""
        frames = self._frames_at_once
        stretch = 1 if self.recurrent_sources else min(steps, max(frames, 4))
        return min(max(frames // stretch, 1), 32), stretch

    def _depths(self) -> dict[Node, int]:
        """How many steps after the input each node would run, if a spike took a step to arrive."""
        depths: dict[Node, int] = {}
        for node in self.nodes:
            arrivals = (
                depths[source] + (source.spiking or (source is self.network.input and not self.analog_input))
                for source in node.sources
            )
            depths[node] = max(arrivals, default=0)
        return depths

    def _check_sanafe_rules(self) -> None:
        if self.analog_input or self.network.recurrent:
            raise InputError("SANA-FE's step rules need event input and a graph without loops.")
        for node in self.nodes:
            if node.neurons and not isinstance(node.op, (nir.IF, nir.LIF)):
                raise node.error("has no counterpart under SANA-FE's step rules, which know IF and LIF")
