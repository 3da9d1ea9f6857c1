"""From a log to unbroken stretches of evenly spaced rows."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from hw_sim.errors import InputError
from nmcil.data.clocks import period
from nmcil.data.limits import check_memory
from nmcil.data.logs import Channel, Log

_HOLE_SECONDS, _HOLE_ROWS = 0.25, 5  # a gap that is longer than both is not bridged
_SAME_RATE = 0.05  # rows within this share of the rate are taken whole, since interpolation would smooth them


class Span(NamedTuple):
    """The rows from `start` to before `stop` have this label. None is no class."""

    label: str | None
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Stretch:
    """`values` [rows, channels] in the log's units, from `start` seconds after the first row of the log `name`."""

    name: str
    channels: tuple[str, ...] | None
    rate: float | None
    values: np.ndarray
    start: float = 0
    spans: tuple[Span, ...] = ()

    def seconds(self, row: int) -> float:
        return self.start + row / (self.rate or 1)

    def part(self, start: int, stop: int, label: str | None = None) -> "Stretch":
        values = self.values[start:stop]
        return replace(self, values=values, start=self.seconds(start), spans=(Span(label, 0, len(values)),))

    def labelled(self, label: str) -> "Stretch":
        return self.part(0, len(self.values), label)


def stretches(log: Log, rate: float | None) -> list[Stretch]:
    """Where all channels have readings, at `rate` rows a second. A log without a clock is taken to have that rate."""
    own = (rate if log.rate else 1) or log.rate or 1  # rows to a unit of the log's times
    labelled = [log.labelled] if log.labelled else []
    clocks = {id(times): times for times, _ in [*log.channels, *labelled]}
    runs = {key: _runs(times, has_clock=bool(log.rate)) for key, times in clocks.items()}
    common = reduce(_overlaps, ([(run[0][0], run[0][-1]) for run in each] for each in runs.values()))
    if not common:
        raise InputError(
            f"The sensors of {log.name} never ran at the same time. Give each take a folder of its own."
        )
    origin, found = min(each[0][0][0] for each in runs.values()), []
    for start, stop in common:
        count = int((stop - start) * own + 0.5) + 1
        check_memory(log.name, (count, len(log.channels)), 8)
        parts = []
        for times, values in [*log.channels, *labelled]:
            even, rows = next(run for run in runs[id(times)] if run[0][0] <= start <= run[0][-1])
            parts.append(Channel(even, values[rows]))
        values = np.empty((count, len(log.channels)))
        for column, part in zip(values.T, parts, strict=False):
            column[:] = _resampled(part, start, count, own)
        spans = (
            _spans(_nearest(parts[-1], start + np.arange(count) / own), log.labels.names)
            if log.labels
            else ()
        )
        seconds = (start - origin) / (1 if log.rate else rate or 1)
        found.append(Stretch(log.name, log.names, rate or log.rate, values, seconds, spans))
    return found


def _runs(times: np.ndarray, has_clock: bool) -> list[tuple[np.ndarray, np.ndarray | slice]]:
    """The parts between holes and restarts of the clock: rising times, and the rows that they belong to."""
    step = period(times)
    if not step:
        return [(times[:1], slice(1))]
    longest = max(_HOLE_SECONDS * has_clock, _HOLE_ROWS * abs(step))
    gaps = np.diff(times)
    if gaps.min() > step / 4 > 0 and gaps.max() <= longest:
        return [(times, slice(None))]
    order = np.arange(len(times))[:: 1 if step > 0 else -1]  # the newest row may come first
    times, step = times[order], abs(step)
    gaps = np.diff(times)
    times = times + np.r_[0, np.where(gaps < -longest, 2 * longest - gaps, 0).cumsum()]
    by_time = np.argsort(times, kind="stable")
    times, order = times[by_time], order[by_time]

    # Rows that share a stamp, or came in one packet, were measured one after another.
    ticks = np.r_[0, np.flatnonzero(np.diff(times) > step / 4) + 1]
    sizes = np.diff(ticks, append=len(times))
    is_hole = np.diff(times[ticks]) - (np.maximum(sizes[1:], sizes[:-1]) - 1) * step > longest
    runs: list[tuple[np.ndarray, np.ndarray | slice]] = []
    for own, own_sizes in zip(
        *(np.split(each, np.flatnonzero(is_hole) + 1) for each in (ticks, sizes)), strict=True
    ):
        rows = np.arange(own[0], own[-1] + own_sizes[-1])
        own = own[1:] if len(own) > 1 and own_sizes[0] > 1 else own  # the first tick may have begun earlier
        even = np.interp(rows, own, times[own]) + step * (rows - rows.clip(own[0], own[-1]))
        runs.append((even, order[rows]))
    return runs


def _straightened(times: np.ndarray) -> np.ndarray:
    """Stamps that stray by less than a row from an even pace show when rows were written, and not when measured."""
    even = np.linspace(times[0], times[-1], len(times))
    return even if abs(times - even).max() * len(times) < times[-1] - times[0] else times


def _overlaps(
    first: list[tuple[float, float]], second: list[tuple[float, float]]
) -> list[tuple[float, float]]:
    both, i, j = [], 0, 0
    while i < len(first) and j < len(second):
        both.append((max(first[i][0], second[j][0]), min(first[i][1], second[j][1])))
        i, j = (i + 1, j) if first[i][1] < second[j][1] else (i, j + 1)
    return [(start, stop) for start, stop in both if start <= stop]


def _resampled(channel: Channel, start: float, count: int, rate: float) -> np.ndarray:
    """A faster channel is filtered first, as a sensor that ran at `rate` would filter it."""
    ratio = 1 / (rate * period(channel.times) or 1)
    if abs(ratio - 1) < _SAME_RATE:
        return _nearest(channel._replace(times=_straightened(channel.times)), start + np.arange(count) / rate)
    factor = max(round(ratio), 1)
    values = np.interp(start + np.arange((count - 1) * factor + 1) / (rate * factor), *channel)
    if factor == 1 or count == 1:
        return values
    from scipy.signal import resample_poly

    return resample_poly(values - values.mean(), 1, factor, padtype="edge") + values.mean()


def _nearest(channel: Channel, times: np.ndarray) -> np.ndarray:
    return channel.values[np.searchsorted((channel.times[1:] + channel.times[:-1]) / 2, times)]


def _spans(codes: np.ndarray, names: list[str]) -> tuple[Span, ...]:
    edges = [0, *(np.flatnonzero(np.diff(codes)) + 1).tolist(), len(codes)]
    labels = [names[code] if code >= 0 else None for code in codes[edges[:-1]]]
    return tuple(map(Span, labels, edges, edges[1:]))
