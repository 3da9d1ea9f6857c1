"""Where each spike goes: to which cores, and to how many synapses on each."""

from dataclasses import dataclass

import numpy as np

from hw_sim.chip.mapping import Mapping
from hw_sim.chip.wiring import Connection, Population, tap_patterns
from hw_sim.graph.geometry import LANES
from hw_sim.graph.limits import check_limit

CORE, COLUMN, LINK = range(3)
_MAX_ENTRIES = 2**28


@dataclass(frozen=True)
class Routes:
    """A population's stops, listed by position and then by core.

    Channel c has `synapses[c, column]` synapses at a stop. Positions that use the same taps share a column,
    which keeps the table far smaller than the layer.
    """

    core_of: np.ndarray  # for each slot
    position_of: np.ndarray  # for each byte of slots
    first_stop: np.ndarray  # for each position
    stops: np.ndarray  # rows of (core, column, index of the outgoing connection)
    synapses: np.ndarray


def find_routes(population: Population, mapping: Mapping) -> Routes:
    grid = population.grid
    positions, stops, tables = [np.empty(0, int)], [np.empty((0, 3), int)], [np.empty((grid.channels, 0))]
    for index, link in enumerate(population.outgoing):
        position, core, column, table = _route(link, mapping)
        column += sum(earlier.shape[1] for earlier in tables)
        positions.append(position)
        stops.append(np.column_stack([core, column, np.full_like(core, index)]))
        tables.append(table)
    position, stop = np.concatenate(positions), np.concatenate(stops)
    order = np.lexsort((stop[:, CORE], position))
    return Routes(
        grid.pack(mapping.cores_of(population), dtype=np.uint32),
        np.repeat(np.arange(grid.positions, dtype=np.uint32), grid.pitch // LANES),
        np.searchsorted(position[order], np.arange(grid.positions + 1)),
        stop[order].astype(np.uint32),
        np.ascontiguousarray(np.concatenate(tables, axis=1, dtype=np.int32, casting="unsafe")),
    )


def _route(link: Connection, mapping: Mapping) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The position, core and column of each stop, and the table of synapses."""
    block, cores = mapping.blocks[link.target], mapping.block_cores[link.target]
    grid, groups = link.source.grid, cores.shape[2]
    (y, row_block, row_pattern, row_taps), (x, column_block, column_pattern, column_taps) = (
        _along(links, block[axis], cores.shape[axis], link.per_tap.shape[axis + 1])
        for axis, links in enumerate((link.rows, link.columns))
    )
    entries = max(len(y) * len(x), grid.channels * len(row_taps) * len(column_taps)) * groups
    check_limit(f"the routing table of {link.source.node.name!r}", entries, _MAX_ENTRIES)

    if link.present is None:
        per_group = (np.arange(grid.channels) // block[2] == np.arange(groups)[:, None])[..., None, None]
    else:
        starts = range(0, len(link.present), block[2])
        per_group = np.stack([link.present[k : k + block[2]].sum(axis=0, dtype=np.int32) for k in starts])
    table = np.einsum("gcij,ri,sj->crsg", per_group.astype(float), row_taps, column_taps, optimize=True)

    core = cores[row_block[:, None], column_block]
    position = np.broadcast_to((y[:, None] * grid.columns + x)[..., None], core.shape)
    column = (row_pattern[:, None] * len(column_taps) + column_pattern)[..., None] * groups + np.arange(
        groups
    )
    return position.ravel(), core.ravel(), column.ravel(), table.reshape(grid.channels, -1)


def _along(links: np.ndarray, size: int, blocks: int, taps: int) -> tuple[np.ndarray, ...]:
    """Along one axis: each pair of a source position and a target block, its pattern, and the patterns."""
    pairs, pattern_of, patterns = tap_patterns(links[:, 0] * blocks + links[:, 1] // size, links[:, 2], taps)
    return pairs // blocks, pairs % blocks, pattern_of, patterns
