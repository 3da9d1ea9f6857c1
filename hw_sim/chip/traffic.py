"""Following spikes across a mesh: the events that cost energy, and the time that each step takes."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from hw_sim.chip.mapping import Mapping
from hw_sim.chip.placement import place, tile_coordinates
from hw_sim.chip.routes import COLUMN, CORE, LINK, find_routes
from hw_sim.chip.target import Mesh
from hw_sim.chip.wiring import Population, Wiring
from hw_sim.engine.kernels import kernel
from hw_sim.engine.lanes import lowest_bit, unsigned
from hw_sim.engine.signals import Signal, as_frames, as_words
from hw_sim.graph.nodes import Node


class MeshLayout:
    """A mapped network with its routes, placed on a mesh. All threads share it."""

    def __init__(self, wiring: Wiring, mapping: Mapping, mesh: Mesh, per_chip: int) -> None:
        self.wiring, self.mapping, self.mesh = wiring, mapping, mesh
        self.populations = {population.node: population for population in wiring.populations}
        self.routes = {population: find_routes(population, mapping) for population in wiring.populations}
        self.places = place(mapping, self.routes, mesh, per_chip)
        self.coordinates = tile_coordinates(self.places, mesh, per_chip)
        tiles = len(np.unique(self.coordinates, axis=0))
        table = sorted(mesh.barrier_ns)
        self.barrier_ns = next((ns for least, ns in reversed(table) if least <= tiles), table[0][1])

        updated = [population for population in wiring.populations if not population.is_input]
        self.neurons = {p: np.unique(mapping.cores_of(p), return_counts=True) for p in updated}
        self.real_slots = {p: as_words(p.grid.pack(np.ones(p.grid.size))) for p in updated}
        times = {link: getattr(mesh, f"{kind}_synapse").ns for link, kind in mapping.synapse_kinds.items()}
        self.synapse_ns = {p: np.array([times[link] for link in p.outgoing], float) for p in self.routes}


class Reading(NamedTuple):
    """Sums over the samples that were watched."""

    events: Counter[tuple[Node, str]]  # by node and name of the event
    seconds: float


class TrafficMeter:
    """Watches the run of a few samples.

    The trained network sends a spike through all layers in one step, and a chip through one layer. So a
    population at depth d does the work of step t in the chip's step t + d, and idles outside those steps.
    With `pipelined` off, the run has those delays already.
    """

    needs_idle = True

    def __init__(self, layout: MeshLayout, samples: int, steps: int, pipelined: bool) -> None:
        self.layout, self._pipelined, mesh = layout, pipelined, layout.mesh
        self.events: Counter[tuple[Node, str]] = Counter()
        chip_steps = steps + layout.wiring.depth if pipelined else steps
        updating = np.zeros((chip_steps, 1, len(layout.places)))
        for population, (cores, neurons) in layout.neurons.items():
            start = self._lag(population)
            updating[:, :, cores] += neurons * mesh.idle_neuron.ns
            updating[start : start + steps, :, cores] += neurons * mesh.active_neuron.ns
            self.events[population.node, "idle_neuron"] = population.grid.size * chip_steps * samples
            self.events[population.node, "active_neuron"] = population.grid.size * steps * samples
        self._sending = np.repeat(updating, samples, axis=1)
        self._receiving = np.zeros_like(self._sending)

    def _lag(self, population: Population) -> int:
        return population.depth if self._pipelined else 0

    def see(self, node: Node, steps: range, signal: Signal, idle: np.ndarray | None) -> None:
        layout, mesh = self.layout, self.layout.mesh
        population = layout.populations.get(node)
        if population is None or not (node.neurons or population.is_input):
            return
        routes, lag = layout.routes[population], self._lag(population)
        during = slice(steps.start + lag, steps.stop + lag)
        sending, receiving = as_frames(self._sending[during]), as_frames(self._receiving[during])
        if idle is not None:
            words = as_frames(idle).view(np.int64) & layout.real_slots[population]
            idle_count = _refund_idle(words, routes.core_of, mesh.active_neuron.ns, sending)
            self.events[node, "active_neuron"] -= idle_count
        if not (node.spiking or population.is_input):
            return
        words, values = signal.events()
        if signal.steps < len(steps):  # a static input is sent again in every step
            words, values = np.tile(words, (len(steps), 1)), np.tile(values, (len(steps), 1))
        operations = np.zeros(len(population.outgoing), np.int64)
        fired, packets, east_west, north_south = _deliver(
            words,
            values,
            population.grid.pitch,
            routes.core_of,
            routes.position_of,
            routes.first_stop,
            routes.stops,
            routes.synapses,
            layout.coordinates,
            (mesh.firing_neuron.ns if node.spiking else 0.0, mesh.packet_out.ns, mesh.packet_in.ns),
            layout.synapse_ns[population],
            sending,
            receiving,
            operations,
        )
        self.events[node, "firing_neuron"] += fired if node.spiking else 0
        self.events[node, "packet"] += packets
        self.events[node, "east_west_hop"] += east_west
        self.events[node, "north_south_hop"] += north_south
        for link, amount in zip(population.outgoing, operations.tolist(), strict=True):
            self.events[link.node, f"{layout.mapping.synapse_kinds[link]}_synapse"] += amount

    def read(self) -> Reading:
        """A step lasts as long as the busiest side of any core, and then the barrier."""
        busiest = np.maximum(self._sending, self._receiving).max(axis=2, initial=0)
        return Reading(self.events, float((busiest + self.layout.barrier_ns).sum()) * 1e-9)


@kernel
def _refund_idle(words: np.ndarray, core_of: np.ndarray, update_ns: float, sending: np.ndarray) -> int:
    """Take back the time of an update for each idle neuron, and return their number."""
    count = 0
    for frame in range(len(words)):
        for index in range(words.shape[1]):
            word = words[frame, index]
            while word:
                sending[frame, core_of[unsigned(64 * index + lowest_bit(word))]] -= update_ns
                word &= word - 1
                count += 1
    return count


@kernel
def _deliver(
    words: np.ndarray,
    values: np.ndarray,
    pitch: int,
    core_of: np.ndarray,
    position_of: np.ndarray,
    first_stop: np.ndarray,
    stops: np.ndarray,
    synapses: np.ndarray,
    coordinates: np.ndarray,
    event_ns: tuple[float, float, float],
    synapse_ns: np.ndarray,
    sending: np.ndarray,
    receiving: np.ndarray,
    operations: np.ndarray,
) -> tuple[int, int, int, int]:
    """Send each event as one packet to every core where it has a synapse, and book the time on both ends."""
    firing_ns, packet_out_ns, packet_in_ns = event_ns
    fired = packets = east_west = north_south = 0
    for frame in range(len(words)):
        for index in range(words.shape[1]):
            word = words[frame, index]
            while word:
                slot = unsigned(64 * index + lowest_bit(word))
                word &= word - 1
                events = int(abs(values[frame, slot])) if len(values) else 1
                home, position = core_of[slot], position_of[slot >> unsigned(3)]
                channel = unsigned(np.int64(slot) - np.int64(position) * pitch)
                x, y = coordinates[home, 0], coordinates[home, 1]
                sent, last_core = 0, -1
                for stop in range(first_stop[position], first_stop[unsigned(position + 1)]):
                    core, link = stops[unsigned(stop), CORE], stops[unsigned(stop), LINK]
                    reached = synapses[channel, stops[unsigned(stop), COLUMN]] * events
                    busy = reached * synapse_ns[link]
                    if reached and core != last_core:
                        last_core = core
                        sent += events
                        busy += events * packet_in_ns
                        east_west += events * abs(coordinates[core, 0] - x)
                        north_south += events * abs(coordinates[core, 1] - y)
                    operations[link] += reached
                    receiving[frame, core] += busy
                sending[frame, home] += events * firing_ns + sent * packet_out_ns
                fired += events
                packets += sent
    return fired, packets, east_west, north_south
