"""Arrays [steps, values] are walked in tiles that stay in the cache, shared out among the threads."""

import numpy as np
from numba import njit

TILE = 1024
ZERO, ONE = np.float32(0), np.float32(1)


@njit(cache=True, inline="always")
def tiles(size: int, tile: int, part: int, parts: int) -> range:
    count = -(-size // tile)
    return range(count * part // parts * tile, count * (part + 1) // parts * tile, tile)
