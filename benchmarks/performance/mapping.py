"""How long mapping onto Loihi takes, and what it saves over filling the cores in order.

    python -m benchmarks.performance.mapping

No peer maps a NIR graph, so the first table has none. Its times cover cutting, packing, routing and placing.
"""

import argparse

from support.chips import fill_in_order, list_projections, our_mapping, traffic, traffic_energy
from support.dense import set_firing_rate
from support.graphs import DT, random_events, random_images, resnet

import hw_sim
from benchmarks.measure import interleaved, print_table, spread
from hw_sim.chip.estimate import Estimate
from hw_sim.chip.wiring import build_wiring
from hw_sim.engine.plan import RunPlan
from hw_sim.graph.flat import flatten_graph

LOIHI = hw_sim.load_target("loihi")
NETWORKS = {  # width, blocks, samples
    "resnet8, width 4": (4, (1, 1, 1), 64),
    "resnet8, width 16": (16, (1, 1, 1), 64),
    "resnet8, width 64": (64, (1, 1, 1), 64),
    "resnet19, width 128": (128, (3, 3, 2), 8),
}


def speed(width, blocks, samples, rounds):
    graph = resnet(width, blocks, grid=None)
    images = random_images(graph, samples)
    set_firing_rate(graph, images[:1], 0.1, steps=4)
    plan = RunPlan(flatten_graph(graph), DT, analog_input=True)
    work = {
        "map": lambda: Estimate(LOIHI, plan, build_wiring(plan, graded_spikes=False)),
        "profile": lambda: hw_sim.profile(graph, [images], dt=DT, steps=4, targets=[LOIHI]),
    }
    seconds, fit = interleaved(work, rounds), work["map"]().fit
    neurons = int(fit.neurons.sum())
    least = -(-neurons // LOIHI.cores.neurons)
    return [
        f"{neurons:,}",
        len(fit.places),
        least,
        spread(seconds["map"]),
        samples,
        spread(seconds["profile"]),
    ]


def saving(width, side):
    """Event input, so that every layer is on the chip. The traffic is counted synapse by synapse."""
    graph = resnet(width, shape=(2, side, side), grid=None)
    events = random_events(graph, 4, 8, 0.1)
    set_firing_rate(graph, events, 0.1)
    spikes = hw_sim.simulate(graph, events, dt=DT, record=True).spikes | {"input": events}
    spikes = {name: fired.sum(axis=(0, 1)).ravel() for name, fired in spikes.items()}
    total = hw_sim.profile(graph, [events], dt=DT, targets=[LOIHI]).targets["loihi"]["energy_j"]
    projections, ours = list_projections(graph), our_mapping(graph, LOIHI)
    in_order = fill_in_order(projections, {name: len(cores) for name, cores in ours[0].items()}, LOIHI)
    sent = [traffic(projections, *mapping, spikes, LOIHI) for mapping in (ours, in_order)]
    extra = (traffic_energy(sent[1], LOIHI.mesh) - traffic_energy(sent[0], LOIHI.mesh)) / len(events)
    return [
        f"resnet8, width {width}, {side}x{side}",
        f"{len(ours[1])} / {len(in_order[1])}",
        " / ".join(f"{counts['packet'] / len(events):,.0f}" for counts in sent),
        f"{total * 1e6:.1f} / {(total + extra) * 1e6:.1f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    headings = [
        "FlatGraph",
        "Neurons",
        "Cores",
        "Fewest possible",
        "Mapping, s",
        "Samples",
        "Whole profile, s",
    ]
    print_table(headings, [[name, *speed(*settings, rounds)] for name, settings in NETWORKS.items()])
    print("Pairs are the mapper / filling the cores in order.\n")
    print_table(
        ["FlatGraph", "Cores", "Packets a sample", "Energy, µJ"],
        [saving(8, 16), saving(8, 28), saving(16, 20)],
    )
