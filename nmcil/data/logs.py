"""Sensor logs: from the files of a take to readings with their times and labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from export.model.format import InputFormat
from export.text import counted
from hw_sim.errors import InputError
from nmcil.data.account import Note, passing_over
from nmcil.data.clocks import is_stamp, period, read_times
from nmcil.data.columns import Column, Labels, channel_names, find_channels, sort_columns
from nmcil.data.dialect import EmptyTable
from nmcil.data.layout import check_values
from nmcil.data.npz import ArrayFile
from nmcil.data.options import DataOptions
from nmcil.data.tables import Table, read_table
from nmcil.data.takes import Take, take_name
from nmcil.progress import track

_SURVEYED = 24  # takes whose headers choose the channels
_SLOWEST = 12  # times the period of the fastest sensor. A phone's position comes only once a second.
_CHANNELS_FIX = "list the channels in series_channels"


class Channel(NamedTuple):
    """Readings, and their times in seconds. Without a clock, those are the numbers of their rows."""

    times: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Log:
    """A take. `labelled` has the codes of `labels`, and their times."""

    name: str
    names: tuple[str, ...] | None
    channels: list[Channel]
    rate: float | None = None  # of its fastest channel, in rows a second. None without a clock.
    labels: Labels | None = None
    labelled: Channel | None = None
    blanks: int = 0  # in channels that have a reading in nearly every row


def array_log(name: str, values: np.ndarray) -> Log:
    """From [T, C], or [T] for one channel."""
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"{name} has shape {list(values.shape)}. Give one series a file, as [T, C].")
    check_values(name, values)
    rows = np.arange(len(values), dtype=float)
    return Log(name, None, [Channel(rows, column) for column in values.reshape(len(values), -1).T])


def read_logs(
    takes: Sequence[Take], options: DataOptions, like: InputFormat | None
) -> tuple[list[Log], list[Note]]:
    """With the channels of `like` or of the settings, or else with those that most takes have."""
    if all(take[0].suffix.lower() == ".npy" for take in takes):
        return [array_log(str(path), ArrayFile(path)[""]) for take in takes for path in take], []
    chosen = options.series_channels and tuple(name.strip().casefold() for name in options.series_channels)
    names, notes = (like.channels, []) if like else (chosen, []) if chosen else _survey(takes, options)
    logs = [_read(take, names, options, like) for take in track(takes, "Reading logs")]
    pa.default_memory_pool().release_unused()  # the text
    if not (like or chosen or options.encoding == "events"):
        logs, more = _without_labels(logs)
        notes += more
    if gappy := tuple(log.name for log in logs if log.blanks):
        text = f"{counted(sum(log.blanks for log in logs), 'reading')} left blank, as in {gappy[0]!r}"
        notes.append(Note(f"{text}. Short gaps are bridged, and long ones break the log.", True, gappy))
    return logs, notes


def _tables(take: Take, only_start: bool = False) -> list[Table]:
    tables = []
    for path in take:
        with suppress(EmptyTable):
            tables.append(read_table(path, only_start))
    if not tables:
        raise EmptyTable.at(take[0])
    return tables


def _survey(takes: Sequence[Take], options: DataOptions) -> tuple[tuple[str, ...] | None, list[Note]]:
    """The channels of the commonest header, or None if most files have none, and what is passed over."""
    headers: Counter[tuple[str, ...]] = Counter()
    others: dict[str, str] = {}
    for take in takes[:: -(-len(takes) // _SURVEYED)]:
        columns = []
        for table in _tables(take, only_start=True):
            found, labels = sort_columns(table, options.label_column)
            columns += found
            known = {column.name for column in found} | {labels.column if labels else ""}
            others |= {name: "not numbers" for name in table.names or [] if name not in known}
        measured = [column for column in columns if not column.is_clock]
        others |= {column.name: "a clock or a counter" for column in columns if column.is_clock}
        channels, _ = _channels(measured, columns, options, None)
        periods = [period(channel.times) if len(channel.times) > 1 else np.inf for channel in channels]
        slowest = _SLOWEST * min(periods, default=0)
        fast = [column for column, own in zip(measured, periods, strict=True) if abs(own) <= abs(slowest)]
        others |= {column.name: "seldom measured" for column in measured if column not in fast}
        headers[channel_names(fast)] += 1
    names = headers.most_common(1)[0][0]
    others |= {name: "not in most files" for header in headers for name in header}
    reasons: dict[str, list[str]] = defaultdict(list)
    for name, reason in others.items():
        reasons[reason] += [name] if name and name not in names else []
    notes = [
        note
        for reason, unused in reasons.items()
        for note in passing_over(unused, reason, is_warning=reason == "not in most files")
    ]
    return names if any(names) else None, notes


def _read(take: Take, names: tuple[str, ...] | None, options: DataOptions, like: InputFormat | None) -> Log:
    where, found = (
        take_name(take),
        [sort_columns(table, options.label_column, names or ()) for table in _tables(take)],
    )
    columns = [column for own, _ in found for column in own]
    if names:
        chosen = find_channels(where, columns, names)
    else:
        chosen = [column for column in columns if not is_stamp(column.table, column.index)]
        # A network may have been trained with a clock among its unnamed channels.
        if not like or like.sensors or len(chosen) != like.channel_count or chosen[0].name:
            chosen = [column for column in chosen if not column.is_clock]
    if not chosen:
        raise InputError(f"{where} has no column of measurements. Replace it, or {_CHANNELS_FIX}.")
    channels, clocks = _channels(
        chosen, columns, options, like.sensors.rate if like and like.sensors else None
    )
    for column, channel in zip(chosen, channels, strict=True):
        if not len(channel.values):
            raise InputError(
                f"Column {column.name!r} of {column.table.path} is empty. Replace or remove the file."
            )
    timed = [times is not None for times in clocks.values()]
    if not all(timed) and (any(timed) or len({len(table.lines) for table in clocks}) > 1):
        raise InputError(f"The files of {where} cannot be joined. Give each a column with the time.")
    rate = 1 / min(abs(period(channel.times)) or np.inf for channel in channels) if all(timed) else None
    filled = [
        (len(channel.values), len(column.table.lines))
        for column, channel in zip(chosen, channels, strict=True)
    ]
    blanks = sum(rows - count for count, rows in filled if count > 0.6 * rows)
    log = Log(where, names, channels, rate or None, blanks=blanks)
    for own, labels in found:
        if labels and own and own[0].table in clocks:
            times = clocks[own[0].table]
            times = np.arange(len(labels.codes), dtype=float) if times is None else times
            return replace(log, labels=labels, labelled=Channel(times, labels.codes))
    return log


def _channels(
    chosen: Sequence[Column], columns: Sequence[Column], options: DataOptions, rate: float | None
) -> tuple[list[Channel], dict[Table, np.ndarray | None]]:
    """The chosen columns without their blanks, and the times of each of their tables."""
    clocks, rows = {}, {}
    for table in dict.fromkeys(column.table for column in chosen):
        own = [
            column.index
            for column in columns
            if column.table is table and column.is_clock and column not in chosen
        ]
        clocks[table] = times = read_times(table, own, options.time_unit, rate)
        rows[table] = np.arange(len(table.lines), dtype=float) if times is None else times
    channels = []
    for column in chosen:
        values, times = column.values(), rows[column.table]
        is_there = ~np.isnan(values)
        channels.append(
            Channel(times, values) if is_there.all() else Channel(times[is_there], values[is_there])
        )
    return channels, clocks


def _without_labels(logs: list[Log]) -> tuple[list[Log], list[Note]]:
    """A number that stands for a class or a person would be learnt in place of the signal, and score 100%."""
    if len({len(log.channels) for log in logs}) > 1:
        return logs, []
    is_label = np.array(
        [_is_like_a_label([(log, log.channels[i]) for log in logs]) for i in range(len(logs[0].channels))]
    )
    if is_label.all() or not is_label.any():
        return logs, []
    names, kept = logs[0].names, np.flatnonzero(~is_label).tolist()
    if not names:
        raise InputError(
            f"Column {is_label.argmax() + 1} of the channels in {logs[0].name} hardly ever changes, like a label. "
            "Remove it, or give the files a row of names."
        )
    reason = f"like a label, it hardly ever changes. If it is one, set label_column; if not, {_CHANNELS_FIX}"
    notes = passing_over([name for i, name in enumerate(names) if i not in kept], reason, is_warning=True)
    names = tuple(names[i] for i in kept)
    return [replace(log, names=names, channels=[log.channels[i] for i in kept]) for log in logs], notes


def _is_like_a_label(channels: list[tuple[Log, Channel]]) -> bool:
    """Whether it differs from place to place, but changes only where the file or the label does."""
    for log, (times, values) in channels:
        changes = times[1:][values[1:] != values[:-1]]
        labelled = log.labelled
        if len(changes) and not (
            labelled and np.isin(changes, labelled.times[1:][np.diff(labelled.values) != 0]).all()
        ):
            return False
    return (
        len({value for _, channel in channels for value in (channel.values.min(), channel.values.max())}) > 1
    )
