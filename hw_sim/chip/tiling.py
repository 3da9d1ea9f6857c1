"""Cutting each population into blocks of rows, columns and channels that fit a core.

A block's needs are upper bounds: every neuron is taken to have as many synapses as its layer's busiest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil, log2

import numpy as np

from hw_sim.chip.target import CoreLimits
from hw_sim.chip.wiring import Connection, Population, Wiring

LIMITS = ("neurons", "synapses", "synapse_bits", "input_axons", "output_axons")
_PACKET_EXPONENT = 0.1  # halving a layer's packets is worth 7% more cores
_BLOCK_EXPONENT = 0.01  # of two equal cuts, prefer the one with fewer blocks
Block = tuple[int, int, int]  # rows, columns, channels
Needs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Tiling:
    block: Block
    needs: Needs  # of each block, as [row block, column block, channel block]
    least: dict[str, int]  # what a single neuron needs of each limit that even it breaks


class Tiler:
    def __init__(self, cores: CoreLimits, weight_bits: int | None) -> None:
        self.cores = cores
        self.limits = {name: limit for name in LIMITS if (limit := getattr(cores, name))}
        self._weight_bits = weight_bits or 1
        self._sparse_bits = self._weight_bits + ceil(log2(cores.neurons))  # with the address of its neuron
        self._blocks: dict[Population, Block] = {}

    def tile(self, wiring: Wiring) -> dict[Population, Tiling]:
        """Targets go first, since their blocks decide how many output axons their sources need."""
        populations = [p for p in wiring.populations if self.cores.hold_input or not p.is_input]
        self._blocks = {population: population.grid for population in populations}
        tilings: dict[Population, Tiling] = {}
        waiting = list(populations)
        while waiting:
            population = waiting.pop()
            tilings[population] = self._choose(population)
            if tilings[population].block != self._blocks[population]:
                self._blocks[population] = tilings[population].block
                # Within a loop a source has gone first, and must go again. Blocks only shrink, so this ends.
                sources = dict.fromkeys(link.source for link in population.incoming)
                waiting += [source for source in sources if source in tilings and source not in waiting]
        return {population: tilings[population] for population in populations}

    def shares(self, link: Connection) -> bool:
        """Whether a core stores its kernel once, and the channels of a position share an axon."""
        return self.cores.shared_kernels and link.regular and link.source.grid.positions > 1

    def is_sparse(self, link: Connection) -> bool:
        """Whether its weights take less room as a list than as a table with the zeros."""
        present, dense = self._stored(link)
        return present * self._sparse_bits < dense * self._weight_bits

    def _stored(self, link: Connection) -> tuple[int, int]:
        """The weights of one channel if shared, else of one neuron: those that are not zero, and all."""
        if not self.shares(link):
            return link.fan_in, link.dense_fan_in
        return int(link.per_tap.sum(axis=(1, 2)).max()), 1 if link.present is None else link.present[0].size

    def _choose(self, population: Population) -> Tiling:
        """Try every even height and width, each with as many channels as it has room for."""
        grid, largest = population.grid, self._blocks[population]
        heights, widths = (_even_sizes(grid[axis], min(largest[axis], self.cores.neurons)) for axis in (0, 1))
        row_cuts = [self._cut(population, 0, size) for size in heights]
        column_cuts = [self._cut(population, 1, size) for size in widths]
        worst = partial(self._needs, population, *_across(np.max, row_cuts, column_cuts))

        lone = worst(np.ones((len(heights), len(widths)), np.int64))
        least = {name: need for name, limit in self.limits.items() if (need := int(lone[name][0, 0])) > limit}
        limits = {name: limit for name, limit in self.limits.items() if name not in least}
        room = np.zeros_like(lone["neurons"])
        for bit in reversed(range(largest[2].bit_length())):  # a binary search for all shapes at once
            trial = room + 2**bit
            room = np.where((_fullness(worst(trial), limits) <= 1) & (trial <= largest[2]), trial, room)

        groups = -(-grid.channels // np.maximum(room, 1))
        depths = -(-grid.channels // groups)
        blocks = np.outer([cut.shape[1] for cut in row_cuts], [cut.shape[1] for cut in column_cuts]) * groups
        cores = blocks / np.maximum(1 // _fullness(worst(depths), self.limits), 1)  # small blocks share one
        _, *inputs = np.multiply(*_across(np.sum, row_cuts, column_cuts))
        packets = 1 + sum(
            positions * link.source.grid.channels * (1 if link.present is None else groups)
            for link, positions in zip(population.incoming, inputs, strict=False)
        )
        score = np.where(room > 0, cores * packets**_PACKET_EXPONENT * blocks**_BLOCK_EXPONENT, np.inf)
        row, column = np.unravel_index(np.argmin(score), score.shape)

        block = heights[row], widths[column], int(depths[row, column])
        rows, columns = row_cuts[row][:, :, None, None], column_cuts[column][:, None, :, None]
        return Tiling(block, self._needs(population, rows, columns, _lengths(grid.channels, block[2])), least)

    def _cut(self, population: Population, axis: int, size: int) -> np.ndarray:
        """Cut one axis into pieces of `size`, giving a column for each piece.

        The rows are: its length; for each incoming link, the positions that it takes input from; for each outgoing
        link, the pairs of one of its positions and a piece of the target.
        """
        lengths = _lengths(population.grid[axis], size)
        table = [lengths]
        for link in population.incoming:
            source, own, _ = (link.rows, link.columns)[axis].T
            pairs = np.unique(source * len(lengths) + own // size)
            table.append(np.bincount(pairs % len(lengths), minlength=len(lengths)))
        for link in population.outgoing:
            own, target, _ = (link.rows, link.columns)[axis].T
            pieces = link.target.grid[axis]
            pairs = np.unique(own * pieces + target // self._blocks[link.target][axis])
            table.append(np.bincount(pairs // pieces // size, minlength=len(lengths)))
        return np.stack(table)

    def _needs(
        self, population: Population, rows: np.ndarray, columns: np.ndarray, channels: np.ndarray
    ) -> Needs:
        """What blocks need of each limit. `rows` and `columns` come from `_cut`; all three broadcast."""
        positions, *reached = rows * columns
        neurons = positions * channels
        needs = {name: np.zeros_like(neurons) for name in LIMITS} | {"neurons": neurons}
        for link, inputs in zip(population.incoming, reached, strict=False):
            present, dense = self._stored(link)
            copies = channels if self.shares(link) else neurons
            needs["synapses"] += copies * present
            needs["synapse_bits"] += copies * min(present * self._sparse_bits, dense * self._weight_bits)
            senders = inputs * (channels if link.present is None else link.source.grid.channels)
            needs["input_axons"] += (
                inputs if self.shares(link) else np.minimum(senders, neurons * link.fan_in)
            )
        for link, pairs in zip(population.outgoing, reached[len(population.incoming) :], strict=True):
            depth = self._blocks[link.target][2]
            groups = -(-link.target.grid.channels // depth)
            if self.shares(link):
                spanned = np.minimum(groups, (channels + depth - 2) // depth + 1)
                needs["output_axons"] += pairs * (spanned if link.present is None else groups)
            else:
                axons = pairs * channels * (1 if link.present is None else groups)
                needs["output_axons"] += np.minimum(axons, neurons * link.fan_out)
        return needs


def _across(
    reduce: Callable, row_cuts: list[np.ndarray], column_cuts: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce each cut over its pieces. The two results broadcast to [row of the cut, height, width]."""
    rows, columns = (np.stack([reduce(cut, axis=1) for cut in cuts], 1) for cuts in (row_cuts, column_cuts))
    return rows[:, :, None], columns[:, None, :]


def _fullness(needs: Needs, limits: dict[str, int]) -> np.ndarray:
    return np.max([needs[name] / limit for name, limit in limits.items()], axis=0)


def _even_sizes(length: int, largest: int) -> list[int]:
    """The sizes, from 1 up, that cut a length into pieces as even as they can be."""
    return [size for size in np.unique(-(-length // np.arange(1, length + 1))).tolist() if size <= largest]


def _lengths(length: int, size: int) -> np.ndarray:
    return np.minimum(size, length - np.arange(0, length, size))
