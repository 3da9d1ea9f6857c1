"""Scratch arrays that hold a block of pixels in the cache, and the moves between them and a layer's maps."""

import numpy as np
from numba import njit
from numpy import ndarray

from nmcil.execution.kernels.halves import load, store
from nmcil.execution.kernels.rows import LANES, add_rows, copy_row
from nmcil.execution.kernels.team import share, shared_kernel


@njit(cache=True)
def zero_rows(count: int) -> ndarray:
    """Flat rows that each fill one cache line. A row across two takes twice as long to load."""
    spare = np.zeros((count + 1) * LANES, np.float32)
    skipped = -np.intp(spare.ctypes.data) // 4 % LANES
    return spare[skipped : skipped + count * LANES]


@njit(cache=True, inline="always")
def copy_lanes(target: ndarray, to: int, source: ndarray, at: int, count: int) -> None:
    """A row between flat arrays, or its first `count` lanes if those are fewer."""
    if count >= LANES:
        copy_row(target, to, source, at)
    else:
        for lane in range(count):
            store(target, to + lane, load(source, at + lane))


@shared_kernel
def to_tiles(
    weight: ndarray, channels: int, gap: int, places: ndarray, tiles: ndarray, part: int, parts: int
) -> None:
    """tiles[c // LANES, k, c % LANES] = weight[c * gap + places[k]], for each channel c. A place of -1 is skipped."""
    for tile in range(*share(len(tiles), part, parts)):
        for k, place in enumerate(places):
            for lane in range(min(LANES, channels - tile * LANES) * (place >= 0)):
                tiles[tile, k, lane] = weight[np.uint64((tile * LANES + lane) * gap + place)]


@shared_kernel
def from_tiles(totals: ndarray, places: ndarray, weight: ndarray, part: int, parts: int) -> None:
    """`to_tiles` in reverse, for weight [channels, gap] and the sum of totals [parts, tiles, k, LANES]."""
    for tile in range(*share(totals.shape[1], part, parts)):
        for k, place in enumerate(places):
            for other in range(1, len(totals)):
                add_rows(totals[0, tile], k * LANES, k * LANES, totals[other, tile], k * LANES)
            for lane in range(min(LANES, len(weight) - tile * LANES) * (place >= 0)):
                weight[tile * LANES + lane, np.uint64(place)] = totals[0, tile, k, lane]
