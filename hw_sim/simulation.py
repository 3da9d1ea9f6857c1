"""Running a graph for its outputs and spikes."""

from collections import Counter
from dataclasses import dataclass

import nir
import numpy as np

from hw_sim.counts import Counts, LayerCounts, list_layers
from hw_sim.engine.program import Program
from hw_sim.engine.run import Execution
from hw_sim.engine.signals import Signal
from hw_sim.engine.stream import InputBatch, check_batch, in_pieces
from hw_sim.graph.network import build_network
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
    network = build_network(graph)
    batch = check_batch(network, inputs, steps)
    program = Program(network, dt, batch.analog)
    recorded = [network.output, *(node for node in network.nodes if record and node.spiking)]

    def work(piece: InputBatch) -> tuple[Counts, _Recorder]:
        recorder = _Recorder(recorded, len(piece.inputs), piece.steps)
        execution = Execution(program, [recorder])
        execution.play(piece.inputs, piece.steps)
        return execution.counts, recorder

    whole = _Recorder(recorded, len(batch.inputs), batch.steps).traces
    counts: Counts = Counter()
    done = 0
    for piece_counts, recorder in in_pieces(program, [batch], work):
        counts.update(piece_counts)
        for node, trace in recorder.traces.items():
            whole[node][done : done + len(trace)] = trace
        done += len(recorder.traces[network.output])
    outputs = whole.pop(network.output)
    return Simulation(
        outputs, {node.name: trace for node, trace in whole.items()}, list_layers(network, counts)
    )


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
