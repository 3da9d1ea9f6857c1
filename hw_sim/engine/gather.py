"""Events into a convolution of many channels, whose weights do not fit the cache.

A tile of them does fit: a band of output channels, a band of input channels and one row of the kernel. It stays
there while every output adds up the events in its window's row, which lie side by side in the list of events.
"""

import numpy as np

from hw_sim.engine.kernels import kernel, list_events
from hw_sim.engine.lanes import bit_count, load_four, prefetch, store, unsigned
from hw_sim.engine.weights import arrange
from hw_sim.graph.geometry import LANES, aligned
from hw_sim.graph.nodes import CONVOLUTIONS, Node

HALF = 4 * LANES
BAND = 2 * HALF  # channels, and the bits of a word
FEWEST_CHANNELS = 32  # below which too many windows are empty
OUTPUTS_AT_ONCE = 512  # positions, whose totals stay in the cache from tile to tile
CACHE_LINE = 16  # values


def suits(node: Node) -> bool:
    is_wide = node.grid.pitch % BAND == 0 and node.input_grid.pitch >= FEWEST_CHANNELS
    return isinstance(node.op, CONVOLUTIONS) and is_wide and node.windows[1].dilation == 1


def tiled(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """The weights [output bands, input bands, row taps, column taps, BAND inputs, BAND outputs].

    With them comes how many weights are not zero, for each [input channel, row tap, column tap].
    """
    source, (rows, columns) = node.input_grid, node.windows
    tiles = aligned((node.grid.pitch // BAND, -(-source.pitch // BAND), rows.taps, columns.taps, BAND, BAND))
    starts = np.arange(0, tiles[0].size, BAND).reshape(tiles.shape[1:-1]).transpose(0, 3, 1, 2)
    starts = starts.reshape(-1, rows.taps, columns.taps)[: source.channels]
    band, lane = np.divmod(np.arange(0, node.grid.pitch, LANES), BAND)
    return tiles, arrange(node, tiles, starts, band * tiles[0].size + lane)


@kernel
def index(words: np.ndarray, positions: int, pitch: int, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """The events as indices into [input bands, frames, positions, BAND], and where those of each position start.

    The list ends with an index beyond all others.
    """
    bands, last = -(-pitch // BAND), words.shape[1] - 1
    banded = np.empty(bands * len(words) * positions, np.int64)
    firsts, at = np.zeros(len(banded) + 1, np.int64), 0
    for band in range(bands):
        mask = ~np.uint64(0) >> np.uint64(max((band + 1) * BAND - channels, 0))
        for frame in words.view(np.uint64):
            for slot in range(band * BAND, positions * pitch, pitch):
                word, shift = slot >> 6, np.uint64(slot & 63)
                rest = frame[unsigned(min(word + 1, last))] << np.uint64(1) << np.uint64(63) - shift
                banded[at] = (frame[unsigned(word)] >> shift | rest) & mask
                firsts[at + 1] = firsts[at] + bit_count(banded[at])
                at += 1
    events = np.empty(firsts[-1] + 8, np.int64)
    events[list_events(banded, banded, events)] = len(banded) * BAND
    return events, firsts


@kernel
def count(
    events: np.ndarray, firsts: np.ndarray, values: np.ndarray, fan_out: np.ndarray, frames: int, pitch: int
) -> tuple[np.ndarray, tuple[int, int, int]]:
    """The events' amounts, unless `values` is empty, and their `OperationCounts`."""
    positions, amounts = len(fan_out) // pitch, np.empty(firsts[-1] if len(values) else 0, np.float32)
    met = multiplied = repeats = 0
    for start in range(0, len(firsts) - 1, positions):
        band, frame = divmod(start // positions, frames)
        origin = band * BAND - start * pitch
        for event in range(firsts[start], firsts[start + positions]):
            place = events[unsigned(event)]
            slot = unsigned(origin + (place >> 6) * pitch + (place & 63))
            met += fan_out[slot]
            if len(values):
                amounts[event] = amount = values[frame, slot]
                multiplied += fan_out[slot] * (abs(amount) > 1)
                repeats += fan_out[slot] * (int(abs(amount)) - 1)
    return amounts, (met, multiplied, repeats)


@kernel
def gather(
    events: np.ndarray,
    firsts: np.ndarray,
    amounts: np.ndarray | None,
    shape: tuple[int, int],
    ys: np.ndarray,
    xs: np.ndarray,
    tiles: np.ndarray,
    bias: np.ndarray,
    totals: np.ndarray,
    overwrite: bool,
) -> None:
    """`amounts` is None for spikes, `shape` has the input's rows and columns, and `ys` and `xs` are reaches."""
    (rows, columns), (bands, input_bands, row_taps, taps) = shape, tiles.shape[:4]
    frames, at_once = len(totals), max(OUTPUTS_AT_ONCE // (len(ys) * len(xs)), 1)
    lefts, tile_size = xs[:, 0].copy(), tiles[0, 0, 0].size
    starts, stops = lefts.clip(0, columns), (lefts + taps).clip(0, columns)
    for first_frame in range(0, frames, at_once):
        for tile, (band, input_band, tap) in enumerate(np.ndindex(bands, input_bands, row_taps)):
            at, next_weight = first_frame * totals.shape[1] + band * BAND, (tile + 1) * tile_size
            for frame in range(first_frame, min(first_frame + at_once, frames)):
                for y in ys[:, tap]:
                    inside = 0 <= y < rows
                    line = ((input_band * frames + frame) * rows + y * inside) * columns
                    for x in range(len(lefts)):
                        if input_band or tap:
                            low, high = load_four(totals, at), load_four(totals, at + HALF)
                        else:
                            low, high = load_four(bias, band * BAND), load_four(bias, band * BAND + HALF)
                            if not overwrite:
                                low, high = low + load_four(totals, at), high + load_four(totals, at + HALF)
                        _prefetch_band(totals, at + 8 * len(bias))
                        if next_weight < (tile + 2) * tile_size:  # the next tile, a row at a time
                            _prefetch_band(tiles, next_weight)
                            next_weight += BAND
                        event, stop = firsts[unsigned(line + starts[x])], (line + stops[x]) * BAND * inside
                        origin = (tile * taps - line - lefts[x]) * BAND
                        # It ends on a test, since LLVM would unroll a count into more mispredicted branches.
                        while events[unsigned(event)] < stop:
                            row = (origin + events[unsigned(event)]) * BAND
                            first, second = load_four(tiles, row), load_four(tiles, row + HALF)
                            if amounts is not None:
                                amount = amounts[unsigned(event)]
                                first, second = first * amount, second * amount
                            low, high, event = low + first, high + second, event + 1
                        store(totals, at, low)
                        store(totals, at + HALF, high)
                        at += len(bias)


@kernel
def _prefetch_band(array: np.ndarray, offset: int) -> None:
    for line in range(0, BAND, CACHE_LINE):
        prefetch(array, offset + line)
