"""Fitting a chip whose hidden neurons share one sparse recurrent matrix, between two dense ones."""

from collections import Counter
from math import ceil

import numpy as np

from hw_sim.chip.fit import BrokenLimit, Fit
from hw_sim.chip.target import RecurrentCore
from hw_sim.chip.wiring import Population, Wiring
from hw_sim.graph.flat import FlatGraph


def map_recurrent(network: FlatGraph, wiring: Wiring, core: RecurrentCore) -> Fit:
    layers = [population for population in wiring.populations if not population.is_input]
    # An output neuron sends nothing on, and has no synapse from the input.
    hidden = [p for p in layers if p.outgoing or any(link.source.is_input for link in p.incoming)]
    inner = set(hidden)
    recurrent = [link for p in hidden for link in p.outgoing if link.target in inner]

    def sizes(populations: list[Population]) -> Counter[str]:
        return Counter({population.node.name: population.grid.size for population in populations})

    synapses: Counter[str] = Counter()
    fan_outs: Counter[str] = Counter()
    for link in recurrent:
        synapses[link.node.name] += link.synapses
        fan_outs[link.source.node.name] += link.fan_out
    reaching = [p for p in hidden if not p.outgoing or any(link.target not in inner for link in p.outgoing)]
    by_limit = {
        "chip_inputs": Counter({network.input.name: network.input.size}),
        "chip_outputs": Counter({network.output.name: network.output.size}),
        "neurons": sizes(hidden),
        "input_targets": sizes([p for p in hidden if any(link.source.is_input for link in p.incoming)]),
        "output_sources": sizes(reaching),
        "synapses": synapses,
        "fan_out": Counter(dict(fan_outs.most_common(1))),
    }
    shares = {name: needs.total() / getattr(core, name) for name, needs in by_limit.items()}
    broken = [
        _broken(name, needs.most_common(1)[0][0], needs.total(), getattr(core, name))
        for name, needs in by_limit.items()
        if shares[name] > 1
    ]
    # A network that is too large gets as many cores as its neurons or synapses would fill.
    cores = ceil(max(shares["neurons"], shares["synapses"], bool(layers)))
    fill = {name: np.full(cores, shares[name] / max(cores, 1)) for name in ("neurons", "synapses")}
    neurons = np.diff(np.linspace(0, sizes(layers).total(), cores + 1).astype(int))
    return Fit(np.arange(cores), [[p.node.name for p in layers]] * cores, neurons, fill, broken)


def _broken(limit: str, layer: str, needed: int, available: int) -> BrokenLimit:
    needs = {
        "chip_inputs": f"The network has {needed:,} inputs",
        "chip_outputs": f"The network has {needed:,} outputs",
        "neurons": f"The network has {needed:,} hidden neurons",
        "input_targets": f"The input reaches {needed:,} neurons",
        "output_sources": f"{needed:,} neurons reach the output",
        "synapses": f"The network has {needed:,} synapses between hidden neurons",
        "fan_out": f"One neuron of layer {layer!r} reaches {needed:,} hidden neurons",
    }
    return BrokenLimit(layer, limit, needed, available, f"{needs[limit]}, and the limit is {available:,}.")
