"""Speck, event by event. The chip has no time step: each weight is added, and tested, on its own.

This follows the maker's description. It has not been compared with a chip, or with the maker's simulator.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import nir
import numpy as np

from hw_sim.devices.speck_core import Events, SimulatedCore
from hw_sim.errors import InputError
from hw_sim.graph.extensions import Neuron
from hw_sim.graph.flat import flatten_graph
from hw_sim.graph.geometry import Grid
from hw_sim.graph.nodes import Node


@dataclass(frozen=True)
class EventSimulation:
    outputs: np.ndarray  # int64 [samples, outputs]: the spikes that reached each
    spikes: dict[str, int]  # by neuron node, summed over the samples
    synaptic_ops: dict[str, int]  # by node of weights, likewise
    loads: dict[str, np.ndarray]  # by neuron node, int64 [samples]: the weights that its core read, zeros too


def spread_frames(frames: np.ndarray, seed: int = 0) -> np.ndarray:
    """One sample's event counts [steps, *shape] -> [events, axes of shape], shuffled within each step."""
    frames = np.asarray(frames)
    if frames.dtype.kind not in "biu" or frames.ndim < 2 or frames.min(initial=0) < 0:
        raise InputError("Frames must be counts of events, as integers from 0, of shape [steps, ...].")
    busy = np.flatnonzero(frames)
    step, slot = np.divmod(np.repeat(busy, frames.ravel()[busy].astype(np.int64)), frames[0].size)
    order = np.lexsort((np.random.default_rng(seed).random(len(step)), step))
    return np.column_stack(np.unravel_index(slot[order], frames.shape[1:]))


def simulate_events(
    graph: nir.NIRGraph, recordings: Iterable[np.ndarray], *, reset: bool = False
) -> EventSimulation:
    """Run recordings back to back: integers [events, 3] of channel, row and column, in order of time.

    As on the chip, each finds the membranes as the last one left them. With `reset`, each starts from rest.

    An event's spikes cross the whole network before the next event enters. Where branches merge, the spikes
    that one input event caused arrive branch by branch.
    """
    network = flatten_graph(graph)
    if network.recurrent:
        raise InputError("The network has a loop, which can stall Speck. Use a feed-forward one.")
    layers = [node for node in network.nodes if node.neurons]
    for node in layers:
        if not isinstance(node.op, Neuron):
            raise node.error("does not state its reset and floor. Use hw_sim.graph.extensions.Neuron")
    cores = {node: SimulatedCore(node) for node in layers}
    routes = {node: _routes(core.branches, network.input) for node, core in cores.items()}
    leaving = _routes([network.output], network.input)

    grid, outputs = network.input.grid, []
    slot_of = _slots(grid).reshape(network.input.shape)
    spikes: Counter[str] = Counter()
    operations: Counter[str] = Counter()
    voltages = {node: core.at_rest() for node, core in cores.items()}
    loads: dict[Node, list[int]] = {node: [] for node in cores}
    for recording in recordings:
        slots = slot_of[tuple(_checked(recording, network.input.shape).T)]
        sent = {network.input: Events(slots, np.arange(len(slots), dtype=np.int32))}
        for node, core in cores.items():
            arriving = _gather(routes[node], sent)
            sent[node], by_branch = core.run(arriving, core.at_rest() if reset else voltages[node])
            loads[node].append(core.reach[arriving.slots].sum())
            spikes[node.name] += len(sent[node].slots)
            operations.update(by_branch)
        last = network.output.input_grid
        outputs.append(last.unpack(np.bincount(_gather(leaving, sent).slots, minlength=last.slots)))
    if not outputs:
        raise InputError("There are no recordings to simulate. Give at least one.")
    by_name = {node.name: np.array(load) for node, load in loads.items()}
    return EventSimulation(np.stack(outputs), dict(spikes), dict(operations), by_name)


def _checked(recording: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    events = np.asarray(recording)
    if events.dtype.kind not in "iu" or events.shape[1:] != (len(shape),):
        raise InputError(
            f"A recording must be integers [events, {len(shape)}], not {events.dtype} {list(events.shape)}. "
            "Turn frames into events with spread_frames."
        )
    if len(outside := events[((events < 0) | (events >= shape)).any(axis=1)]):
        raise InputError(f"The event {outside[0].tolist()} lies outside the graph's input {list(shape)}.")
    return events


class _Route(NamedTuple):
    sender: Node
    slots: np.ndarray  # where each of the sender's slots arrives, or -1 beyond the last whole pool


def _routes(receivers: list[Node], first: Node) -> list[_Route]:
    """Each way into some nodes, whose input slots are numbered one node after the other."""
    routes, offset = [], 0
    for receiver in receivers:
        waiting = [(receiver, _slots(receiver.input_grid) + offset)]
        offset += receiver.input_grid.slots
        for node, arrivals in waiting:  # `arrivals` is by the node's input, in NIR's order
            for source in node.sources:
                if source.neurons or source is first:
                    routes.append(_Route(source, source.grid.pack(arrivals, fill=-1, dtype=np.int32)))
                elif isinstance(source.op, nir.SumPool2d):
                    waiting.append((source, _unpooled(source, arrivals)))
                else:
                    raise source.error(
                        "is out of place on Speck, whose layers are weights, neurons and a sum pool"
                    )
    return routes


def _slots(grid: Grid) -> np.ndarray:
    """The slot of each value in NIR's order."""
    return grid.unpack(np.arange(grid.slots, dtype=np.int32))


def _unpooled(pool: Node, arrivals: np.ndarray) -> np.ndarray:
    (y, v, _), (x, u, _) = (window.links().T for window in pool.windows)
    if len(set(y)) < len(y) or len(set(x)) < len(x):
        raise pool.error("has windows that overlap, and Speck's do not. Make its stride its size")
    rows, columns, channels = pool.input_grid
    before = np.full((channels, rows, columns), -1)
    before[:, y[:, None], x] = arrivals.reshape(channels, *pool.grid[:2])[:, v[:, None], u]
    return before.ravel()


def _gather(routes: list[_Route], sent: dict[Node, Events]) -> Events:
    nothing = np.empty(0, np.int32)
    slots = np.concatenate([nothing, *(route.slots[sent[route.sender].slots] for route in routes)])
    origins = np.concatenate([nothing, *(sent[route.sender].origins for route in routes)])
    order = np.argsort(origins, kind="stable") if len(routes) > 1 else np.arange(len(slots))
    order = order[slots[order] >= 0]
    return Events(slots[order], origins[order])
