"""Convolutions, matrices and pools, arranged so that an event finds its targets at once."""

from functools import reduce
from math import gcd
from typing import NamedTuple

import nir
import numpy as np

from hw_sim.engine import gather, kernels, lookup
from hw_sim.engine.signals import Signal, as_frames, as_words, blank_marks
from hw_sim.engine.weights import arrange
from hw_sim.graph.geometry import LANES, Grid, Window, aligned
from hw_sim.graph.nodes import Node


class OperationCounts(NamedTuple):
    """What a signal did to some weights. For analog values, only the first is counted."""

    met: int  # a value that is not zero met a weight that is not zero
    multiplied: int  # those of them where the value was a count above one
    repeats: int  # the events in those counts beyond the first

    @classmethod
    def of(cls, counts: np.ndarray) -> "OperationCounts":
        """For event counts that each meet one weight."""
        counts = np.abs(counts)
        met = int(np.count_nonzero(counts))
        return cls(met, int(np.count_nonzero(counts > 1)), int(counts.sum(dtype=np.float64)) - met)


class Synapses:
    """A convolution or a matrix: y = W x + b.

    Zeros are stored as -0.0, which changes no sum and so leaves untouched neurons recognisable.
    """

    def __init__(self, node: Node) -> None:
        source, grid, (rows, columns) = node.input_grid, node.grid, node.windows
        self.weights = aligned((source.channels, rows.taps * columns.taps * grid.pitch))
        starts = np.arange(0, self.weights.size, grid.pitch).reshape(-1, rows.taps, columns.taps)
        starts = starts[..., np.argsort(_tap_order(columns))]
        per_tap = arrange(node, self.weights, starts, np.arange(0, grid.pitch, LANES))
        self.bias, self.fan_out = (
            _padded(getattr(node.op, "bias", None), grid)[0],
            _fan_out(per_tap, rows, columns),
        )
        self.position_of = np.repeat(
            np.arange(source.positions, dtype=np.int32), source.pitch // LANES
        )  # by byte
        self.first_run, self.runs = _runs(node)
        self.useful = as_words(self.fan_out)

    def add_to(self, totals: np.ndarray, signal: Signal, overwrite: bool, analog: bool) -> OperationCounts:
        """Add its output to totals [steps, samples, slots], and return the operations that took."""
        operations = kernels.scatter(
            *signal.events(),
            self.useful,
            signal.grid.pitch,
            self.position_of,
            self.first_run,
            self.runs,
            self.weights,
            self.fan_out,
            self.bias,
            as_frames(totals),
            overwrite,
            analog,
        )
        return OperationCounts(*operations)


class NarrowSynapses:
    """The same for a convolution that `lookup` suits."""

    def __init__(self, node: Node) -> None:
        self.bias, self.sources = _padded(node.op.bias, node.grid)[0], lookup.sources(node)
        self.table, per_tap = lookup.summed(node)
        self.fan_out = _fan_out(per_tap, *node.windows)
        digits = np.arange(int(self.fan_out.max() | 1).bit_length(), dtype=np.int32)
        self.fan_out_bits = as_words(self.fan_out & 1 << digits[:, None])

    def add_to(self, totals: np.ndarray, signal: Signal, overwrite: bool, analog: bool) -> OperationCounts:
        words, size = signal.events()[0], signal.grid.slots // LANES
        tables = self.sources, self.table, self.bias
        lookup.look_up(words.view(np.uint8), size, *tables, as_frames(totals), overwrite)
        return OperationCounts(lookup.count(words, self.fan_out_bits), 0, 0)


class WideSynapses:
    """The same for a convolution that `gather` suits."""

    def __init__(self, node: Node) -> None:
        self.tiles, per_tap = gather.tiled(node)
        self.bias, self.fan_out = _padded(node.op.bias, node.grid)[0], _fan_out(per_tap, *node.windows)
        self.ys, self.xs = (window.reach() for window in node.windows)

    def add_to(self, totals: np.ndarray, signal: Signal, overwrite: bool, analog: bool) -> OperationCounts:
        (words, values), grid = signal.events(), signal.grid
        events, firsts = gather.index(words, grid.positions, grid.pitch, grid.channels)
        amounts, operations = gather.count(events, firsts, values, self.fan_out, len(words), grid.pitch)
        layer = (grid.rows, grid.columns), self.ys, self.xs, self.tiles, self.bias
        gather.gather(events, firsts, amounts if len(values) else None, *layer, as_frames(totals), overwrite)
        return OperationCounts(operations[0], 0, 0) if analog else OperationCounts(*operations)


class DepthwiseSynapses:
    """The same for a depthwise convolution, whose kernel would be nearly all zeros if it were written out."""

    def __init__(self, node: Node) -> None:
        self.grid, (rows, columns) = node.grid, node.windows
        kernel = np.reshape(node.op.weight, (-1, rows.taps, columns.taps))
        self.weights = _padded(kernel[..., _tap_order(columns)].transpose(1, 2, 0), self.grid).ravel()
        self.bias = np.tile(_padded(node.op.bias, self.grid)[0], self.grid.positions)
        self.first_run, self.runs = _runs(node)
        present = np.pad(kernel != 0, ((0, self.grid.pitch - self.grid.channels), (0, 0), (0, 0)))
        self.fan_out = _fan_out(present, rows, columns)

    def add_to(self, totals: np.ndarray, signal: Signal, overwrite: bool, analog: bool) -> OperationCounts:
        totals[:] = self.bias if overwrite else totals + self.bias
        (words, values), routes = signal.events(), (self.grid.pitch, self.first_run, self.runs)
        kernels.by_channel(words, values, *routes, self.weights, as_frames(totals))
        sizes = np.abs(as_frames(signal.dense()))
        met, multiplied, events = (
            int(each.sum(0, dtype=np.float64) @ self.fan_out) for each in (sizes > 0, sizes > 1, sizes)
        )
        return OperationCounts(met, 0, 0) if analog else OperationCounts(met, multiplied, events - met)


class LinearPool:
    """The sum over a window, or that sum divided by the window's size, padding included."""

    def __init__(self, node: Node) -> None:
        self.grid = node.grid
        self.first_run, self.runs = _runs(node)
        rows, columns = node.windows
        self.divisor = rows.taps * columns.taps if isinstance(node.op, nir.AvgPool2d) else 1

    def __call__(self, signal: Signal) -> Signal:
        totals = np.zeros((*signal.stored.shape[:2], self.grid.slots), np.float32)
        (words, values), routes = signal.events(), (self.grid.pitch, self.first_run, self.runs)
        kernels.by_channel(words, values, *routes, np.empty(0, np.float32), as_frames(totals))
        if self.divisor > 1:
            totals /= self.divisor
        return Signal(self.grid, values=totals)


class MaxPool:
    """The largest value in a window. Spikes stay packed: the largest of some bits is their `or`."""

    def __init__(self, node: Node) -> None:
        self.grid = node.grid
        # A tap on the padding moves to the nearest input, which lies in the same window.
        self.taps = [window.reach().T.clip(0, window.inputs - 1) for window in node.windows]

    def __call__(self, signal: Signal) -> Signal:
        frames, packed = signal.stored.shape[:2], signal.values is None
        maps = signal.stored[..., : signal.grid.slots // LANES] if packed else signal.stored
        maps = maps.reshape(*frames, signal.grid.rows, signal.grid.columns, -1)
        for axis, taps in enumerate(self.taps, start=2):
            maps = reduce(np.bitwise_or if packed else np.maximum, (maps.take(tap, axis) for tap in taps))
        maps = maps.reshape(*frames, -1)
        if not packed:
            return Signal(self.grid, values=maps)
        marks = blank_marks(frames[0], frames[1], self.grid)
        marks[..., : maps.shape[-1]] = maps
        return Signal(self.grid, marks=marks)


def synapses_of(node: Node) -> Synapses | NarrowSynapses | WideSynapses | DepthwiseSynapses:
    if node.depthwise:
        return DepthwiseSynapses(node)
    return (WideSynapses if gather.suits(node) else NarrowSynapses if lookup.suits(node) else Synapses)(node)


def _padded(values: np.ndarray | None, grid: Grid) -> np.ndarray:
    """[..., channels] as [n, pitch], with -0.0 for each zero."""
    given = np.reshape(np.zeros(grid.channels) if values is None else values, (-1, grid.channels))
    rows = np.zeros((len(given), grid.pitch), np.float32)
    rows[:, : grid.channels] = given
    return np.where(rows == 0, np.float32(-0.0), rows)


def _tap_order(window: Window) -> np.ndarray:
    """The order of column taps in which those that one event uses lie side by side, like their outputs."""
    taps = np.arange(window.taps)
    return np.lexsort((-taps, taps % (window.stride // gcd(window.stride, window.dilation))))


def _runs(node: Node) -> tuple[np.ndarray, np.ndarray]:
    """For each input position, its stretches of (first total, first weight, length), and where they start."""
    rows, columns = node.windows
    y, output_y, tap_y = rows.links().T[:, :, None]
    x, output_x, tap_x = columns.links().T
    place = np.argsort(_tap_order(columns))[tap_x]
    starts = np.ones(len(x), bool)
    starts[1:] = (np.diff(x) != 0) | (np.diff(output_x) != 1) | (np.diff(place) != 1)
    lengths = np.diff(np.flatnonzero(starts), append=len(x))

    position = (y * columns.inputs + x[starts]).ravel()
    parts = output_y * columns.outputs + output_x[starts], tap_y * columns.taps + place[starts], lengths
    runs = np.stack(np.broadcast_arrays(*parts), axis=-1).reshape(-1, 3) * node.grid.pitch
    order = np.argsort(position, kind="stable")
    return np.searchsorted(position[order], np.arange(node.input_grid.positions + 1)), runs[order]


def _fan_out(per_tap: np.ndarray, rows: Window, columns: Window) -> np.ndarray:
    """The non-zero weights that each input slot meets, from those of each [channel, row tap, column tap]."""
    counts = per_tap.transpose(1, 2, 0).astype(np.int32)
    for window in (rows, columns):
        summed = np.zeros((len(counts[0]), window.inputs, counts.shape[-1]), np.int32)
        for tap in range(window.taps):
            summed[:, window.under(tap)] += counts[tap, :, None]
        counts = summed
    return counts.ravel()
