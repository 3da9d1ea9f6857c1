"""Placing every neuron on one of a target's identical cores."""

from dataclasses import dataclass

import numpy as np

from hw_sim.chip.fit import BrokenLimit, Fit
from hw_sim.chip.target import CoreLimits, Target
from hw_sim.chip.tiling import Block, Tiler, Tiling
from hw_sim.chip.wiring import Connection, Population, Wiring
from hw_sim.graph.flat import FlatGraph
from hw_sim.graph.nodes import CONVOLUTIONS

_OPEN_CORES = 4  # the latest cores, which may still take a small block


@dataclass(frozen=True)
class Mapping:
    fit: Fit
    blocks: dict[Population, Block]
    block_cores: dict[Population, np.ndarray]  # the core of each [row block, column block, channel block]
    synapse_kinds: dict[Connection, str]  # conv, dense or sparse

    def cores_of(self, population: Population) -> np.ndarray:
        """The core of each neuron, in NIR's order."""
        blocks = (
            np.arange(n) // size for n, size in zip(population.grid, self.blocks[population], strict=True)
        )
        return self.block_cores[population][np.ix_(*blocks)].transpose(2, 0, 1).ravel()


def map_network(network: FlatGraph, wiring: Wiring, target: Target) -> Mapping:
    """Use as many cores as it takes. A limit that a lone neuron breaks is reported and set aside."""
    assert target.cores
    tiler = Tiler(target.cores, target.weight_bits)
    tilings = tiler.tile(wiring)
    block_cores, layers, taken = _pack(tilings, tiler.limits)
    broken = [*_broken_by_ports(network, target.cores), *_broken_by_neurons(tilings, target.cores)]
    if len(layers) > target.cores.per_chip:
        broken.append(
            too_many_cores({p: len(np.unique(c)) for p, c in block_cores.items()}, len(layers), target)
        )
    fill = {name: taken[:, index] / limit for index, (name, limit) in enumerate(tiler.limits.items())}
    kinds = {link: _synapse_kind(link, tiler) for population in tilings for link in population.incoming}
    fit = Fit(np.arange(len(layers)), layers, taken[:, 0], fill, broken)
    return Mapping(
        fit, {population: tiling.block for population, tiling in tilings.items()}, block_cores, kinds
    )


def too_many_cores(by_layer: dict[Population, int], needed: int, target: Target) -> BrokenLimit:
    largest, available = max(by_layer, key=by_layer.__getitem__), target.cores_per_chip or 0
    remark = (
        f"The network needs {needed:,} cores, and a chip has {available:,}. Layer {largest.node.name!r} "
        f"takes the most: {by_layer[largest]:,}, for {largest.grid.size:,} neurons."
    )
    return BrokenLimit(largest.node.name, "cores", needed, available, remark)


def _pack(
    tilings: dict[Population, Tiling], limits: dict[str, int]
) -> tuple[dict[Population, np.ndarray], list[list[str]], np.ndarray]:
    """Put each block on the first recent core with room, so that small neighbouring layers share one."""
    capacity = list(limits.values())
    block_cores: dict[Population, np.ndarray] = {}
    layers: list[list[str]] = []
    taken: list[list[int]] = []
    for population, tiling in tilings.items():
        chosen = []
        for need in np.stack([tiling.needs[name].ravel() for name in limits], axis=1).tolist():
            for core in range(max(len(taken) - _OPEN_CORES, 0), len(taken)):
                if all(a + b <= limit for a, b, limit in zip(taken[core], need, capacity, strict=True)):
                    taken[core] = [a + b for a, b in zip(taken[core], need, strict=True)]
                    break
            else:
                core = len(taken)
                taken.append(need)
                layers.append([])
            if population.node.name not in layers[core]:
                layers[core].append(population.node.name)
            chosen.append(core)
        block_cores[population] = np.array(chosen, np.int32).reshape(tiling.needs["neurons"].shape)
    return block_cores, layers, np.array(taken, np.int64).reshape(-1, len(limits))


def _broken_by_ports(network: FlatGraph, cores: CoreLimits) -> list[BrokenLimit]:
    ports = (
        (network.input, "chip_inputs", cores.chip_inputs),
        (network.output, "chip_outputs", cores.chip_outputs),
    )
    return [
        BrokenLimit(node.name, name, node.size, most)
        for node, name, most in ports
        if most and node.size > most
    ]


def _broken_by_neurons(tilings: dict[Population, Tiling], cores: CoreLimits) -> list[BrokenLimit]:
    broken = []
    for population, tiling in tilings.items():
        fan_in = sum(link.fan_in for link in population.incoming)
        for name, needed in ({"fan_in": fan_in} | tiling.least).items():
            if (limit := getattr(cores, name)) and needed > limit:
                remark = (
                    f"One neuron of layer {population.node.name!r} needs {needed:,} for "
                    f"{name.replace('_', ' ')}, and the limit is {limit:,}."
                )
                broken.append(BrokenLimit(population.node.name, name, needed, limit, remark))
    return broken


def _synapse_kind(link: Connection, tiler: Tiler) -> str:
    if isinstance(link.node.op, CONVOLUTIONS) and tiler.shares(link):
        return "conv"
    return "sparse" if link.present is None or tiler.is_sparse(link) else "dense"
