"""The three ways in which counts become energy. Every amount is for one sample."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from hw_sim.chip.target import Arithmetic, Mesh, Operations, Processor
from hw_sim.engine.plan import RunPlan
from hw_sim.graph.nodes import Node

PICO = 1e-12
PerSample = dict[tuple[Node, str], float]


class Baseline(TypedDict):
    """What the same network would cost without spikes."""

    name: str
    energy_j: float
    arithmetic_j: float
    break_even_firing_rate: float | None


@dataclass
class Bill:
    """Joules by node and by purpose, and what the non-spiking baseline would pay."""

    items: PerSample = field(default_factory=lambda: defaultdict(float))
    baselines: list[Baseline] = field(default_factory=list)

    def add(self, node: Node, purpose: str, picojoules: float) -> None:
        self.items[node, purpose] += picojoules * PICO

    @property
    def total(self) -> float:
        return sum(self.items.values())

    def by_purpose(self) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for (_, purpose), joules in self.items.items():
            totals[purpose] += joules
        return dict(sorted(totals.items()))

    def by_layer(self, nodes: list[Node]) -> dict[str, float]:
        totals = dict.fromkeys(nodes, 0.0)
        for (node, _), joules in self.items.items():
            totals[node] += joules
        return {node.name: joules for node, joules in totals.items() if joules}


def price_mesh(mesh: Mesh, events: PerSample) -> Bill:
    prices = {
        "conv_synapse": ("synapses", mesh.conv_synapse.pj),
        "dense_synapse": ("synapses", mesh.dense_synapse.pj),
        "sparse_synapse": ("synapses", mesh.sparse_synapse.pj),
        "idle_neuron": ("idle_neurons", mesh.idle_neuron.pj),
        "active_neuron": ("active_neurons", mesh.active_neuron.pj),
        "firing_neuron": ("firing", mesh.firing_neuron.pj),
        "packet": ("packets", mesh.packet_out.pj + mesh.packet_in.pj),
        "east_west_hop": ("hops", mesh.east_west_hop_pj),
        "north_south_hop": ("hops", mesh.north_south_hop_pj),
    }
    bill = Bill()
    for (node, event), amount in events.items():
        purpose, price = prices[event]
        bill.add(node, purpose, amount * price)
    return bill


def price_operations(prices: Operations, plan: RunPlan, counts: PerSample) -> Bill:
    bill = Bill()
    for node in plan.nodes:
        bill.add(node, "synapses", counts[node, "synaptic_ops"] * prices.synaptic_op_pj)
        if prices.neuron_update_pj is not None:
            bill.add(node, "neurons", counts[node, "neuron_updates"] * prices.neuron_update_pj)
    if prices.twin_mac_pj is not None:
        baseline = baseline_macs(plan) * prices.twin_mac_pj * PICO
        varying = bill.by_purpose()["synapses"]
        bill.baselines.append(
            _baseline("flat", baseline, baseline, _break_even(baseline, bill.total, varying, counts))
        )
    return bill


def price_processor(processor: Processor, plan: RunPlan, counts: PerSample) -> Bill:
    """In float32, with nothing in registers but a MAC's running sum. docs/targets.md has the formulas."""
    bill, varying = Bill(), 0.0
    add, multiply = processor.fp32.add_pj, processor.fp32.multiply_pj
    for node in plan.nodes:
        weight, given, own = _accesses(processor, node, value_bytes=4)
        operations, macs, updates = (counts[node, name] for name in ("graded_ops", "macs", "neuron_updates"))
        event_arithmetic = operations * add + counts[node, "multiplied_ops"] * multiply
        event_memory = operations * (weight + 2 * own) + counts[node, "graded_spikes"] * 2 * own
        leaky = node in plan.neurons and bool(set(plan.neurons[node].decays) - {0, 1})
        bill.add(node, "synapses", event_arithmetic)
        bill.add(node, "macs", macs * (add + multiply))
        bill.add(node, "neurons", updates * (add + multiply if leaky else add))
        bill.add(node, "memory", event_memory + macs * (weight + given) + updates * 2 * own)
        varying += (event_arithmetic + event_memory) * PICO
    for name, arithmetic, value_bytes in (("fp32", processor.fp32, 4), ("int8", processor.int8, 1)):
        computing, memory = _baseline_joules(processor, arithmetic, value_bytes, plan)
        rate = _break_even(computing + memory, bill.total, varying, counts)
        bill.baselines.append(_baseline(name, computing + memory, computing, rate))
    return bill


def price_baseline(baselines: list[Baseline], plan: RunPlan, counts: PerSample) -> Bill:
    """For a graph that is a non-spiking baseline itself: each MAC at the mean price of the first of these."""
    dense = max(baseline_macs(plan), 1)
    whole, arithmetic = baselines[0]["energy_j"] / dense / PICO, baselines[0]["arithmetic_j"] / dense / PICO
    bill = Bill(baselines=baselines)
    for node in plan.nodes:
        bill.add(node, "macs", counts[node, "macs"] * arithmetic)
        bill.add(node, "memory", counts[node, "macs"] * (whole - arithmetic))
    return bill


def baseline_macs(plan: RunPlan) -> int:
    """One step of the same graph, with no input skipped for being zero."""
    return sum(plan.dense_operations(node) for node in plan.nodes)


def _baseline_joules(
    processor: Processor, arithmetic: Arithmetic, value_bytes: int, plan: RunPlan
) -> tuple[float, float]:
    memory = 0.0
    for node in plan.nodes:
        weight, given, own = _accesses(processor, node, value_bytes)
        memory += plan.dense_operations(node) * (weight + given) + node.neurons * own
    return baseline_macs(plan) * (arithmetic.add_pj + arithmetic.multiply_pj) * PICO, memory * PICO


def _accesses(processor: Processor, node: Node, value_bytes: int) -> list[float]:
    """Picojoules to reach one of a node's weights, inputs and own values, each in a memory of its size."""
    sizes, prices = zip(*sorted(processor.memory_pj), strict=True)
    return [
        float(np.interp(values * value_bytes / 1024, sizes, prices)) * value_bytes / 4 if values else 0.0
        for values in (node.weights, node.input_grid.size, node.size)
    ]


def _break_even(baseline: float, total: float, varying: float, counts: PerSample) -> float | None:
    """The mean firing rate that would cost as much as the baseline, if all events scaled alike."""
    spikes = sum(amount for (_, name), amount in counts.items() if name == "spikes")
    chances = sum(
        amount for (node, name), amount in counts.items() if name == "neuron_updates" and node.spiking
    )
    if not (spikes and varying):
        return None
    most = max(node.max_spikes for node, _ in counts)
    return min(max(spikes / chances * (baseline - (total - varying)) / varying, 0.0), float(most))


def _baseline(name: str, energy: float, arithmetic: float, rate: float | None) -> Baseline:
    return {"name": name, "energy_j": energy, "arithmetic_j": arithmetic, "break_even_firing_rate": rate}
