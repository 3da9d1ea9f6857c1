"""Mappings checked and priced synapse by synapse, by code that shares nothing with the mapper."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from math import prod

import nir
import numpy as np
import torch
from scipy import sparse
from support.dense import DenseNetwork, as_module, live_sources
from support.graphs import DT

from hw_sim.chip.estimate import Estimate
from hw_sim.chip.wiring import build_wiring
from hw_sim.engine.plan import RunPlan
from hw_sim.graph.flat import flatten_graph


def our_mapping(graph, target):
    """For event input: the core of each neuron by layer name, and each core's number on the mesh."""
    plan = RunPlan(flatten_graph(graph), DT, analog_input=False)
    layout = Estimate(target, plan, build_wiring(plan, graded_spikes=False)).layout
    return {p.node.name: layout.mapping.cores_of(p) for p in layout.wiring.populations}, layout.places


@dataclass
class Projection:
    source: str
    target: str
    node: nir.NIRNode | None  # None for a shortcut
    source_shape: tuple
    weights: sparse.coo_array  # [source neuron, target neuron]
    synapses: sparse.coo_array  # pools can join a pair more than once


def list_projections(graph):
    """Find every synapse by sending a single spike from each neuron."""
    sources, dead = live_sources(graph)
    network = DenseNetwork(graph)
    network(torch.zeros(1, 1, *graph.nodes["input"].input_type["input"]))

    def paths(name):
        for source in sources[name]:
            if source == "input" or isinstance(graph.nodes[source], nir.LIF):
                yield [source]
            else:
                yield from ([*path, source] for path in paths(source))

    projections = []
    for target in (name for name, node in graph.nodes.items() if isinstance(node, (nir.LIF, nir.Output))):
        for source, *between in paths(target):
            nodes = [graph.nodes[name] for name in between if name not in dead]
            weighted = next((node for node in nodes if hasattr(node, "weight")), None)
            if weighted or target != "output":
                shape = tuple(network.sent[source].shape[1:])
                matrices = (_responses(shape, nodes, counting) for counting in (False, True))
                projections.append(Projection(source, target, weighted, shape, *matrices))
    return projections


def _responses(shape, nodes, counting):
    values = torch.eye(prod(shape)).reshape(-1, *shape)
    for module in map(as_module, nodes):
        if hasattr(module, "weight"):
            module.bias = None
            module.weight.data = (module.weight != 0).float() if counting else module.weight.data
        elif counting and hasattr(module, "divisor_override"):
            module.divisor_override = 1
        values = module(values)
    return sparse.coo_array(values.flatten(1).numpy())


def _distinct(*columns):
    """The columns of a table, with repeated rows dropped."""
    sizes = [column.max(initial=0) + 1 for column in columns]
    return np.unravel_index(np.unique(np.ravel_multi_index(columns, sizes)), sizes)


def core_needs(projections, cores, target):
    """The least that each core must hold, as {limit: {core: amount}}."""
    needs = defaultdict(Counter, neurons=Counter(np.concatenate(list(cores.values())).tolist()))
    for projection in projections:
        (sender, receiver), amounts = projection.synapses.coords, projection.synapses.data
        home, away = cores[projection.source][sender], cores[projection.target][receiver]
        positions = prod(projection.source_shape[1:])
        shared = target.cores.shared_kernels and positions > 1
        axon = sender % positions if shared else sender
        needs["input_axons"].update(_distinct(away, axon)[0].tolist())
        needs["output_axons"].update(_distinct(home, axon, away)[0].tolist())
        if shared:  # a core holds the whole kernel of each channel that it has a neuron of
            node = projection.node
            channels = projection.source_shape[0] if node is None else len(node.weight)
            away, channel = _distinct(away, receiver // (len(cores[projection.target]) // channels))
            amounts = np.ones(len(away)) if node is None else _distinct_weights(node)[channel]
        needs["synapses"].update(dict(enumerate(np.bincount(away, amounts))))
    needs["synapse_bits"] = {core: count * target.weight_bits for core, count in needs["synapses"].items()}
    return needs


def _distinct_weights(node):
    weight = node.weight
    if weight.ndim == 4 and (weight == weight[..., :1, :1]).all():
        weight = weight[..., 0, 0]
    return np.count_nonzero(weight.reshape(len(weight), -1), axis=1)


def broken_limits(projections, cores, target):
    needs = core_needs(projections, cores, target)
    limits = {name: getattr(target.cores, name) for name in needs}
    return {name for name, limit in limits.items() if limit and max(needs[name].values(), default=0) > limit}


def fill_in_order(projections, sizes, target):
    """The obvious mapping: neurons in NIR's order, as many a core as keeps every limit."""
    for per_core in range(target.cores.neurons, 0, -max(target.cores.neurons // 16, 1)):
        numbers = np.split(np.arange(sum(sizes.values())) // per_core, np.cumsum(list(sizes.values()))[:-1])
        cores = dict(zip(sizes, numbers, strict=True))
        if not broken_limits(projections, cores, target):
            return cores, np.arange(numbers[-1][-1] + 1)
    raise AssertionError("No number of neurons a core keeps the limits")


def traffic(projections, cores, places, spikes, target):
    """Packets and hops on one chip, given the number of spikes of each neuron."""
    tile = places // (target.cores.per_chip // (target.mesh.columns * target.mesh.rows))
    x, y = np.divmod(tile, target.mesh.rows)
    totals = Counter()
    for source in {projection.source for projection in projections}:
        own = [(p.synapses.coords, cores[p.target]) for p in projections if p.source == source]
        sender, away = _distinct(*np.hstack([[s, core[r]] for (s, r), core in own]))
        home, sent = cores[source][sender], spikes[source][sender].astype(np.int64)
        totals["packet"] += sent.sum()
        totals["east_west_hop"] += sent @ abs(x[home] - x[away])
        totals["north_south_hop"] += sent @ abs(y[home] - y[away])
    return totals


def traffic_energy(totals, mesh):
    """Joules. Nothing else in the mesh model depends on the mapping."""
    hops = (
        totals["east_west_hop"] * mesh.east_west_hop_pj + totals["north_south_hop"] * mesh.north_south_hop_pj
    )
    return (totals["packet"] * (mesh.packet_out.pj + mesh.packet_in.pj) + hops) * 1e-12


def load_into_sanafe(graph, projections, cores, places, events):
    """SANA-FE's Loihi, loaded with the same neurons on the same cores, and one sample [steps, ...] of spikes."""
    import sanafe

    architecture, network, groups = sanafe.load_loihi(), sanafe.Network(), {}
    tiles = architecture.tiles
    for name, own_cores in cores.items():
        groups[name] = network.create_neuron_group(name, len(own_cores), soma_hw_name="loihi_lif")
    biases = _biases(graph)
    trains, inputs_on = events.reshape(len(events), -1).T.tolist(), Counter()
    for name, group in groups.items():
        for index, core in enumerate(places[cores[name]].tolist()):
            if name == "input":
                unit, settings = f"loihi_inputs[{inputs_on[core]}]", {"spikes": trains[index]}
                inputs_on[core] += 1
            else:
                threshold = float(graph.nodes[name].v_threshold.flat[0])
                unit, settings = (
                    "loihi_lif",
                    {"threshold": threshold, "leak_decay": 0.5, "reset_mode": "hard"},
                )
                settings |= {"reset": 0.0, "bias": float(biases[name][index])}
            group[index].set_attributes(soma_hw_name=unit, model_attributes=settings)
    for projection in projections:
        kind = {nir.Conv2d: "conv", nir.Affine: "dense"}.get(type(projection.node), "sparse")
        for neuron in groups[projection.target]:
            neuron.set_attributes(default_synapse_hw_name=f"loihi_{kind}_synapse")
        pairs = list(zip(*(axis.tolist() for axis in projection.weights.coords), strict=True))
        weights = (projection.weights.data / 2).tolist()  # the neuron's gain, dt / tau
        groups[projection.source].connect_neurons_sparse(
            groups[projection.target], {"weight": weights}, pairs
        )
    for name, group in groups.items():
        for index, core in enumerate(places[cores[name]].tolist()):
            group[index].map_to_core(tiles[core // 4].cores[core % 4])
    chip = sanafe.SpikingChip(architecture)
    chip.load(network)
    return chip


def _biases(graph):
    """What each neuron adds in a step without spikes."""
    sources, _ = live_sources(graph)
    biases = {}
    for name, node in graph.nodes.items():
        if isinstance(node, nir.LIF):
            total = sum(getattr(graph.nodes[source], "bias", 0) for source in sources[name]) / 2
            biases[name] = np.repeat(total, node.tau.size // np.size(total))
    return biases
