"""Sensor series, from CSV files or arrays, as samples [channels, 1, steps] or spikes [steps, channels]."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from export.model.format import MAX_SIDE, InputFormat
from export.text import counted
from hw_sim.errors import InputError
from nmcil.data.account import Note, cutting, passing_over
from nmcil.data.layout import check_values
from nmcil.data.limits import check_limit, check_memory
from nmcil.data.npz import ArrayFile
from nmcil.data.options import DataOptions
from nmcil.data.samples import Converted, compact, is_whole
from nmcil.data.tables import Table, read_table
from nmcil.progress import track

_CLOCK = re.compile(r"(time|timestamp|datetime|date|seconds|millis|elapsed)([\W_].*)?")
_SHORT_CLOCK = re.compile(r"ts?([\W_]+[munµμ]?s\W?)?")  # beside another clock, T is a temperature
_COUNTER = re.compile(r"|index|sample|step|unnamed: 0")
_PERIOD_TOLERANCE = 1.2
_CHANNELS_FIX = "list the real channels in series_channels, by their names in a header"


class _Period(NamedTuple):
    """The time from row to row, in the unit of the file's clock. Jitter and rounding spread it."""

    short: float
    usual: float
    long: float


def convert_series_arrays(
    where: str, parts: list[np.ndarray], options: DataOptions, like: InputFormat | None
) -> tuple[list[np.ndarray], InputFormat, list[Note]]:
    """Each part is [N, T, C], [N, T] for one channel, or samples that were converted before."""
    is_first = (options.channel_axis or (like and like.channel_axis)) == "first"
    arranged = []
    for x in parts:
        if x.ndim == 4 and x.shape[2] == 1:
            x = x[:, :, 0].swapaxes(1, 2)
        elif x.ndim == 3:
            x = x.swapaxes(1, 2) if is_first else x
        elif x.ndim == 2:
            x = x[..., None]
        else:
            raise InputError(f"The samples of {where} have shape {list(x.shape)}. Give series as [N, T, C].")
        arranged.append(x)
    series = [one for x in arranged for one in x]
    names = [f"{where}[{i}]" for x in arranged for i in range(len(x))]
    if like is None:
        like = _format(where, series, max(map(len, series)), options).model_copy(
            update={"channel_axis": "first"} if is_first else {}
        )
    x, notes = _stack(names, series, list(map(len, series)), like)
    return np.split(x, np.cumsum([len(part) for part in parts[:-1]], dtype=int)), like, notes


def convert_series(
    where: str, paths: Sequence[Path], options: DataOptions, like: InputFormat | None
) -> Converted:
    """One file a series: a table with a row a step and a column a channel, or such an array."""
    if all(path.suffix.lower() == ".npy" for path in paths):
        series, channels, periods, notes = [_read_array(path) for path in paths], None, {}, []
        lengths = list(map(len, series))
    else:
        tables = [_read_table(path, options, like) for path in track(paths, "Reading series")]
        lengths = [table.length for table in tables]
        channels = like.channels if like else _choose_channels(tables, options)
        series = [_read_channels(table, channels) for table in tables]
        periods = {table.path: period for table in tables if (period := _period(table, channels))}
        notes = _unused_columns(tables, channels, is_chosen=bool(like or options.series_channels))
    usual = float(f"{np.median([period.usual for period in periods.values()]):.6g}") if periods else None
    form = like or _format(where, series, max(lengths), options).model_copy(
        update={"channels": channels, "period": usual}
    )
    _check_rates(periods, form.period)
    x, cuts = _stack(list(map(str, paths)), series, lengths, form)
    if not (like or options.series_channels):
        _check_no_label(where, series, channels)
        notes += _rising_channels(where, series, channels)
    return Converted(x, form, notes + cuts)


def _read_table(path: Path, options: DataOptions, like: InputFormat | None) -> Table:
    """Only as many rows as the input can take."""
    steps = _steps(like) if like else options.frames
    table = read_table(path, rows=max(steps or 0, MAX_SIDE))
    _check_length(path, steps or table.length)
    return table


def _steps(form: InputFormat) -> int:
    return form.frames or form.shape[-1]


def _check_length(where: object, steps: int) -> None:
    check_limit(where, steps, MAX_SIDE, "steps in a series", "Cut it into shorter ones, or set frames.")


def _format(where: str, series: list[np.ndarray], longest: int, options: DataOptions) -> InputFormat:
    steps = options.frames or longest
    channels = Counter(one.shape[1] for one in series).most_common(1)[0][0]
    _check_length(where, steps)
    if options.encoding == "events":
        form = InputFormat(kind="events", shape=(channels,), frames=steps, signal="series")
    else:
        form = InputFormat(kind="analog", shape=(channels, 1, steps), signal="series")
    return form if options.frames else form.model_copy(update={"measured": ("length",)})


def _stack(
    names: list[str], series: list[np.ndarray], lengths: list[int], form: InputFormat
) -> tuple[np.ndarray, list[Note]]:
    """Long series lose their end. Short ones stay at their last value, or fall silent if they are spikes.

    `lengths` are those in the files, of which `series` may be only the start.
    """
    channels, steps, are_spikes = form.shape[0], _steps(form), form.kind == "events"
    check_memory(names[0], (len(series), steps, channels), 4)
    x = np.zeros((len(series), steps, channels), np.float32)
    for name, one, sample in zip(names, series, x, strict=True):
        if one.shape[1] != channels:
            raise InputError(
                f"{name} has {counted(len(one), 'step')} of {counted(one.shape[1], 'channel')}, but the "
                f"input has {counted(channels, 'channel')}. Give a row a step and a column a channel."
            )
        check_values(name, one)
        sample[: len(one)] = one[:steps]
        sample[len(one) :] = 0 if are_spikes else one[-1]
    if are_spikes and (x.min() < 0 or not is_whole(x)):
        raise InputError(f"The series beside {names[0]} are not counts of spikes. Set encoding to 'analog'.")
    if "length" in form.measured and max(lengths) > 2 * steps:
        raise InputError(
            f"{names[int(np.argmax(lengths))]} has {max(lengths):,} steps, but the network was trained on at "
            f"most {steps:,}, and would see no more. Cut it into series like those."
        )
    lost = [max(0, length - steps) for length in lengths]
    notes = cutting(f"steps after the first {steps:,}", lost, lengths, names, "Cut the series shorter.")
    if short := tuple(name for name, length in zip(names, lengths, strict=True) if length < steps):
        text = f"Padded {len(short):,} series to {steps:,} steps; the shortest has {min(lengths):,}."
        notes.append(Note(text, bool(2 * np.median(lengths) < steps), short))
    return compact(x if are_spikes else x.swapaxes(1, 2)[:, :, None]), notes


def _read_array(path: Path) -> np.ndarray:
    values = ArrayFile(path)[""]
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"{path} has shape {list(values.shape)}. Give one series a file, as [T, C].")
    return values.reshape(len(values), -1)


def _clocks(names: Collection[str]) -> list[str]:
    return list(filter(_CLOCK.fullmatch, names)) or list(filter(_SHORT_CLOCK.fullmatch, names))


def _times(names: Collection[str]) -> set[str]:
    return {*_clocks(names), *filter(_COUNTER.fullmatch, names)}


def _measured(table: Table) -> list[int]:
    """The columns that hold numbers, and are not named as a clock."""
    names = table.names or ["unnamed"] * len(table.columns)
    times = _times(names)
    return [i for i, name in enumerate(names) if name not in times and table.has_numbers(i)]


def _choose_channels(tables: list[Table], options: DataOptions) -> tuple[str, ...] | None:
    """Those of the commonest header, or None if most files have no header."""
    if options.series_channels:
        return tuple(name.strip().casefold() for name in options.series_channels)
    headers = (tuple(table.names[i] for i in _measured(table)) if table.names else () for table in tables)
    return Counter(headers).most_common(1)[0][0] or None


def _read_channels(table: Table, channels: tuple[str, ...] | None) -> np.ndarray:
    columns, names = _measured(table), table.names or []
    if channels:
        if wrong := [name for name in channels if names.count(name) != 1]:
            found = f"the columns {', '.join(map(repr, names))}" if names else "no row of names"
            raise InputError(
                f"{table.path} needs one column called {wrong[0]!r}, and has {found}. Make its first row the "
                f"names, with {', '.join(channels)} among them."
            )
        columns = [names.index(name) for name in channels]
    if not columns:
        raise InputError(f"{table.path} has no column of measurements. Replace or remove it.")
    return np.stack([table.numbers(column) for column in columns], axis=1)


def _period(table: Table, channels: tuple[str, ...] | None) -> _Period | None:
    names = table.names or []
    columns = [names.index(name) for name in _clocks(names) if name not in (channels or ())]
    clocks = list(filter(table.has_numbers, columns))
    if not clocks or table.length < 2:
        return None
    gaps = np.diff(table.numbers(clocks[0]))
    if (gaps < 0).any():
        line = table.lines[int((gaps < 0).argmax()) + 1]
        raise InputError(f"Time runs backwards at line {line} of {table.path}. Sort the rows, oldest first.")
    period = _Period(*np.quantile(gaps, [0.1, 0.5, 0.9]).tolist())
    return period if period.usual else None


def _check_rates(periods: dict[Path, _Period], usual: float | None) -> None:
    """A clock in milliseconds for one in seconds is no other rate."""
    if usual is None:
        return
    for path, own in periods.items():
        wanted = usual * 1000 ** round(math.log(own.usual / usual, 1000))
        if not own.short / _PERIOD_TOLERANCE <= wanted <= own.long * _PERIOD_TOLERANCE:
            raise InputError(
                f"The rows of {path} are {own.usual:g} apart in time, but the input's are {usual:g} apart, so the "
                "network would see it at the wrong speed. Record or resample all series at one rate."
            )


def _unused_columns(tables: list[Table], channels: tuple[str, ...] | None, is_chosen: bool) -> list[Note]:
    names = dict.fromkeys(name for table in tables for name in table.names or [])
    unused = [name for name in names if channels and name not in channels]
    are_clocks = _times(names).issuperset(unused)
    return passing_over(unused, "not a channel", is_warning=not (is_chosen or are_clocks))


def _check_no_label(where: str, series: list[np.ndarray], channels: tuple[str, ...] | None) -> None:
    """A label among the channels would be learnt in place of the signal, and score 100%."""
    moves = np.any([(one != one[0]).any(0) for one in series], axis=0)
    differs = np.any([one[0] != series[0][0] for one in series], axis=0)
    if moves.any() and len(labels := np.flatnonzero(differs & ~moves)):
        raise InputError(
            f"{_column(where, channels, labels[0])} differs between the files but never moves within one, like "
            f"a label. Remove it, or {_CHANNELS_FIX}."
        )


def _rising_channels(where: str, series: list[np.ndarray], channels: tuple[str, ...] | None) -> list[Note]:
    rises = np.all([(one[1:] > one[:-1]).all(0) & (len(one) > 5) for one in series], axis=0)
    text = f"always rises, like a clock, but is read as a channel. If it is none, {_CHANNELS_FIX}."
    return [Note(f"{_column(where, channels, i)} {text}", True) for i in np.flatnonzero(rises).tolist()]


def _column(where: str, channels: tuple[str, ...] | None, index: int) -> str:
    return f"Column {repr(channels[index]) if channels else index + 1} of the series in {where!r}"
