"""Choosing where on the mesh each core lies, so that packets make few hops."""

from math import ceil, sqrt

import numpy as np

from hw_sim.chip.mapping import Mapping
from hw_sim.chip.routes import CORE, Routes
from hw_sim.chip.target import Mesh
from hw_sim.chip.wiring import Population
from hw_sim.engine.kernels import kernel

_SWEEPS = 4
_NEAREST = 24  # how many places along the snake, each way, a core may move in one swap


def place(mapping: Mapping, routes: dict[Population, Routes], mesh: Mesh, per_chip: int) -> np.ndarray:
    """Lay the cores, in the network's order, along a snake. Then swap any two near ones that save hops."""
    count = len(mapping.fit.places)
    chip, number = np.divmod(np.arange(count), per_chip)
    per_tile = per_chip // (mesh.columns * mesh.rows)
    column, row = np.divmod(number // per_tile, mesh.rows)
    row = np.where(column % 2, mesh.rows - 1 - row, row)
    snake = chip * per_chip + (column * mesh.rows + row) * per_tile + number % per_tile

    pairs, packets = _traffic(mapping, routes, count)
    first = np.searchsorted(pairs // count, np.arange(count + 1))
    spots = tile_coordinates(snake, mesh, per_chip) * [mesh.east_west_hop_pj, mesh.north_south_hop_pj]
    return snake[_swap(spots, first, pairs % count, packets)]


def tile_coordinates(places: np.ndarray, mesh: Mesh, per_chip: int) -> np.ndarray:
    """(x, y) of each core's tile. Tiles count down the columns; chips continue the mesh in a square."""
    chip, number = np.divmod(places, per_chip)
    column, row = np.divmod(number // (per_chip // (mesh.columns * mesh.rows)), mesh.rows)
    side = ceil(sqrt(chip.max(initial=0) + 1))
    chip_row, chip_column = np.divmod(chip, side)
    chip_column = np.where(chip_row % 2, side - 1 - chip_column, chip_column)
    return np.column_stack([chip_column * mesh.columns + column, chip_row * mesh.rows + row])


def _traffic(mapping: Mapping, routes: dict[Population, Routes], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Packets between cores if every neuron fired once: sorted keys `core * count + partner`, and amounts."""
    keys, amounts = [np.empty(0, int)], [np.empty(0, int)]
    for population, route in routes.items():
        grid, depth = population.grid, mapping.blocks[population][2]
        senders = route.core_of.reshape(grid.positions, grid.pitch)[:, : grid.channels : depth].astype(int)
        sender = np.repeat(senders, np.diff(route.first_stop), axis=0)
        pairs, packets = np.unique(sender * count + route.stops[:, CORE, None], return_counts=True)
        keys += [pairs, pairs % count * count + pairs // count]
        amounts += [packets * depth] * 2
    pairs, group = np.unique(np.concatenate(keys), return_inverse=True)
    return pairs, np.bincount(group, np.concatenate(amounts), len(pairs)).astype(float)


@kernel
def _swap(spots: np.ndarray, first: np.ndarray, partners: np.ndarray, packets: np.ndarray) -> np.ndarray:
    """Return the spot of each core. The coordinates of `spots` are scaled by the price of a hop."""
    spot_of, core_at = np.arange(len(spots)), np.arange(len(spots))
    for _ in range(_SWEEPS):
        for here in range(len(spots)):
            for there in range(here + 1, min(here + 1 + _NEAREST, len(spots))):
                saving = 0.0
                for old, new in ((here, there), (there, here)):
                    core = core_at[old]
                    for index in range(first[core], first[core + 1]):
                        spot = spot_of[partners[index]]
                        if spot != old and spot != new:
                            x, y = spots[spot, 0], spots[spot, 1]
                            before = abs(spots[old, 0] - x) + abs(spots[old, 1] - y)
                            after = abs(spots[new, 0] - x) + abs(spots[new, 1] - y)
                            saving += packets[index] * (before - after)
                if saving > 0:
                    core_at[here], core_at[there] = core_at[there], core_at[here]
                    spot_of[core_at[here]], spot_of[core_at[there]] = here, there
    return spot_of
