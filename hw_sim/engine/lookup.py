"""Spikes into a convolution of few channels, a byte at a time.

With few channels a position has one spike or two, and finding them costs more than adding their weights. So a table
holds the summed weights for each value of each byte in a window, and every output looks its bytes up.
"""

import numpy as np

from hw_sim.engine.kernels import kernel
from hw_sim.engine.lanes import bit_count, load_two, store, unsigned
from hw_sim.graph.geometry import LANES, aligned
from hw_sim.graph.nodes import CONVOLUTIONS, Node

WIDTH = 2 * LANES  # the outputs of one entry
MOST_CHANNELS, MOST_ENTRIES = 16, 2**14  # beyond which the entries that are used leave the cache


def suits(node: Node) -> bool:
    if not isinstance(node.op, CONVOLUTIONS) or len(node.sources) != 1 or node.late_sources:
        return False
    (sender,), source, pitch, (rows, columns) = node.sources, node.input_grid, node.grid.pitch, node.windows
    entries = rows.taps * columns.taps * source.pitch // LANES * 256 * pitch // WIDTH
    few = source.pitch <= MOST_CHANNELS and entries <= MOST_ENTRIES
    return sender.max_spikes == 1 and sender.grid == source and pitch % WIDTH == 0 and few


def summed(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """The table [value, term, output], and how many of a channel's taps are not zero.

    With the terms first, all their zeros would compete for one set of the cache.
    """
    source, pitch, weight = node.input_grid, node.grid.pitch, node.kernel().transpose(2, 3, 1, 0)
    weights = np.full((*weight.shape[:2], source.pitch, pitch), -0.0, np.float32)
    weights[..., : source.channels, : node.grid.channels] = np.where(weight == 0, -0.0, weight)
    table = aligned((256, weights.size // (LANES * pitch), pitch))
    table[0] = -0.0
    for bit, row in enumerate(weights.reshape(-1, LANES, pitch).swapaxes(0, 1)):
        np.add(table[: 1 << bit], row, out=table[1 << bit : 2 << bit])
    return table, np.count_nonzero(weights, axis=-1).transpose(2, 0, 1)


def sources(node: Node) -> np.ndarray:
    """[positions, terms]: the byte that each output reads. Padding reads a zero after the last."""
    source, size = node.input_grid, node.input_grid.slots // LANES
    places = np.full((source.rows + 1, source.columns + 1, source.pitch // LANES), size, np.int32)
    places[:-1, :-1] = np.arange(size).reshape(source.rows, source.columns, -1)
    y, x = (window.reach().clip(-1, window.inputs) for window in node.windows)
    return places.take(y, 0).take(x, 2).swapaxes(1, 2).reshape(node.grid.positions, -1)


@kernel
def look_up(
    marks: np.ndarray,
    size: int,
    sources: np.ndarray,
    table: np.ndarray,
    bias: np.ndarray,
    totals: np.ndarray,
    overwrite: bool,
) -> None:
    """Four frames share each read of `sources`, and their sums do not wait for each other."""
    (frames, slots), pitch, joint = totals.shape, len(bias), np.zeros(size + 1, np.int64)
    entries = table[0].size // WIDTH  # of one value
    for first in range(0, frames, 4):
        last = frames - 1  # which stands in for those that are missing
        p, q, r, s = (
            marks[first],
            marks[min(first + 1, last)],
            marks[min(first + 2, last)],
            marks[min(first + 3, last)],
        )
        for byte in range(size):
            joint[byte] = entries * (
                np.int64(p[byte])
                + (np.int64(q[byte]) << 16)
                + (np.int64(r[byte]) << 32)
                + (np.int64(s[byte]) << 48)
            )
        for position in range(len(sources)):
            for lane in range(0, pitch, WIDTH):
                a = b = c = d = load_two(bias, lane)
                for term in range(sources.shape[1]):
                    four, at = joint[unsigned(sources[position, term])], term * pitch + lane
                    a = a + load_two(table, at + (four & 0xFFFF) * WIDTH)
                    b = b + load_two(table, at + (four >> 16 & 0xFFFF) * WIDTH)
                    c = c + load_two(table, at + (four >> 32 & 0xFFFF) * WIDTH)
                    d = d + load_two(table, at + (four >> 48) * WIDTH)
                for frame, total in enumerate((a, b, c, d)):
                    if first + frame < frames:
                        at = (first + frame) * slots + position * pitch + lane
                        store(totals, at, total if overwrite else load_two(totals, at) + total)


@kernel
def count(words: np.ndarray, fan_out_bits: np.ndarray) -> int:
    """The sum of the spikes' fan-outs, a binary digit at a time."""
    operations = 0
    for frame in range(len(words)):
        for bit in range(len(fan_out_bits)):
            spikes = 0
            for index in range(words.shape[1]):
                spikes += bit_count(words[frame, index] & fan_out_bits[bit, index])
            operations += spikes << bit
    return operations
