"""Running a graph for its outputs and spikes."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, partial

import nir
import numpy as np

from hw_sim.counts import Counts, LayerCounts, list_layers
from hw_sim.engine.plan import RunPlan
from hw_sim.engine.run import Execution, SimulatorState
from hw_sim.engine.signals import Signal
from hw_sim.engine.stream import InputBatch, check_batch, in_pieces
from hw_sim.errors import InputError
from hw_sim.graph.flat import flatten_graph
from hw_sim.graph.nodes import Node


@dataclass(frozen=True)
class Simulation:
    outputs: np.ndarray  # float32 [samples, steps, *shape]
    spikes: dict[str, np.ndarray]  # [samples, steps, *shape] for each spiking node, if recorded
    layers: list[LayerCounts]  # every node, in the order in which they run


def simulate(
    graph: nir.NIRGraph,
    inputs: np.ndarray,
    *,
    dt: float | None,
    steps: int | None = None,
    record: bool = False,
) -> Simulation:
    """Run a graph from rest on each sample, in steps of length `dt`.

    `inputs` is [samples, steps, ...]: events if integer or boolean, analog if float. With `steps` given it is
    [samples, ...], and is fed in each of that many steps. `dt` may be None if no node depends on it.
    """
    network = flatten_graph(graph)
    batch = check_batch(network, inputs, steps)
    plan = RunPlan(network, dt, batch.analog)
    recorded = [network.output, *(node for node in network.nodes if record and node.spiking)]

    def work(piece: InputBatch) -> tuple[Counts, _Recorder]:
        recorder = _Recorder(recorded, len(piece.inputs), piece.steps)
        execution = Execution(plan, [recorder])
        execution.play(piece.inputs, piece.steps)
        return execution.counts, recorder

    whole = _Recorder(recorded, len(batch.inputs), batch.steps).traces
    counts: Counts = Counter()
    done = 0
    for piece_counts, recorder in in_pieces(plan, [batch], work):
        counts.update(piece_counts)
        for node, trace in recorder.traces.items():
            whole[node][done : done + len(trace)] = trace
        done += len(recorder.traces[network.output])
    outputs = whole.pop(network.output)
    return Simulation(
        outputs, {node.name: trace for node, trace in whole.items()}, list_layers(network, counts)
    )


class Simulator:
    """A graph that is run one step at a time, for as long as its input lasts."""

    def __init__(self, graph: nir.NIRGraph, *, dt: float | None) -> None:
        self._network = flatten_graph(graph)
        self._plan = cache(partial(RunPlan, self._network, dt))

    def step(
        self, input: np.ndarray, state: SimulatorState | None = None
    ) -> tuple[np.ndarray, SimulatorState]:
        """The output for one step's input [samples, ...], and the state to pass with the next. None is rest.

        The state that it is given stays as it is.
        """
        batch, output = check_batch(self._network, input, steps=1), self._network.output
        plan, samples = self._plan(batch.analog), len(batch.inputs)
        layout = samples, *((node.name, node.grid) for node in plan.nodes)
        if state and state.layout != layout:
            raise InputError("The state is that of another graph or number of samples. Start from None.")
        after, recorder = state.copy() if state else SimulatorState(layout), _Recorder([output], samples, 1)
        Execution(plan, [recorder], after).play(batch.inputs, 1)
        return recorder.traces[output][:, 0], after


class _Recorder:
    needs_idle = False

    def __init__(self, nodes: list[Node], samples: int, steps: int) -> None:
        types = {0: np.float32, 1: np.bool_}  # by the most spikes in a step
        self.traces: dict[Node, np.ndarray] = {
            n: np.empty((samples, steps, *n.shape), types.get(n.max_spikes, np.int32)) for n in nodes
        }

    def see(self, node: Node, steps: range, signal: Signal, idle: np.ndarray | None) -> None:
        if node in self.traces:
            values = signal.unpacked().swapaxes(0, 1)
            self.traces[node][:, steps.start : steps.stop] = values.reshape(*values.shape[:2], *node.shape)
