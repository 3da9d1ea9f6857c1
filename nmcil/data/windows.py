"""Cutting logs into samples, by their folders or by their labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from export.model.format import InputFormat
from export.text import counted
from hw_sim.errors import InputError
from nmcil.data.account import Note, passing_over
from nmcil.data.columns import label_key
from nmcil.data.labels import clean_name, sorted_classes
from nmcil.data.logs import Log, read_logs
from nmcil.data.options import DataOptions
from nmcil.data.samples import Samples, Source, object_array
from nmcil.data.series import USUAL_RATE, rows_a_step, usual_rate, whole
from nmcil.data.stretches import Span, Stretch, stretches
from nmcil.data.takes import group_takes

_LONGEST_GESTURE = 50  # steps. If no class lasts longer, a window holds all of each.
_SHORTEST_WINDOW, _LONGEST_WINDOW = 16, 32  # steps, where some class goes on and on


def is_stream(options: DataOptions, like: InputFormat | None) -> bool:
    return like.sensors is not None if like else options.encoding == "stream"


def read_series(source: Source, options: DataOptions, like: InputFormat | None) -> Source:
    """A source of files as one of stretches: a stream's windows, or else each take whole."""
    takes, classes, are_tests = [], [], []
    for part in filter(None, (source.train, source.test)):
        class_of = dict(zip(part.x, part.y.tolist(), strict=True))
        takes += (found := group_takes(part.x))
        classes += [source.class_names[class_of[take[0]]] for take in found]
        are_tests += [part is source.test] * len(found)
    logs, notes = read_logs(takes, options, like)
    rate = like.sensors.rate if like and like.sensors else options.series_rate or usual_rate(logs)
    are_gestures = False
    cut: list[list[tuple[Stretch, str | None]]]
    if not is_stream(options, like):
        period = like.period if like else rate and 1 / rate
        recordings = [_named([whole(log, period)], name) for log, name in zip(logs, classes, strict=True)]
        cut = [[(one, name)] for (one,), name in zip(recordings, classes, strict=True)]
    else:
        if not rate:
            text = f"The logs have no clock, and are taken to have {USUAL_RATE:g} rows a second."
            notes.append(Note(f"{text} If they have another rate, set series_rate.", True))
        rate = rate or USUAL_RATE
        recordings = _labelled(logs, [stretches(log, rate) for log in logs], classes, is_new=like is None)
        rows = like.sensors.rows if like and like.sensors else rows_a_step(rate)
        usual = _usual_lengths([one for recording in recordings for one in recording])
        length = rows * ((like.frames if like else options.frames) or _window_steps(usual, rows))
        cut = [
            [each for one in own for each in _labelled_windows(one, length, rows, usual)]
            for own in recordings
        ]
        notes += _hole_notes(recordings)
        # Between gestures there is nothing. Between activities there is often more of the same, or one to learn later.
        are_gestures = max(usual.values(), default=0) <= rows * _LONGEST_GESTURE

    found_names = {label for windows in cut for _, label in windows if label}
    if not found_names:
        raise InputError(
            f"{source.name} has no labelled rows, or too few in a row. Label each row of a movement."
        )
    lost = {span.label for own in recordings for one in own for span in one.spans} - found_names - {None}
    notes += passing_over(sorted(map(str, lost)), "too few rows have that label", is_warning=True)
    names = sorted_classes(
        source.name, found_names | ({*source.class_names} if {*classes} == found_names else set())
    )
    labels = {name: label for label, name in enumerate(names)}

    def samples(is_test: bool, has_class: bool = True) -> Samples | None:
        rows = [
            (window, labels.get(name or "", -1), window.name, number)
            for number, windows in enumerate(cut)
            for window, name in windows
            if are_tests[number] == is_test and bool(name) == has_class
        ]
        if not rows:
            return None
        x, y, files, groups = map(list, zip(*rows, strict=True))
        return Samples(
            object_array(x),
            np.array(y),
            object_array(files),
            np.array(groups) if is_stream(options, like) else None,
        )

    return replace(
        source,
        class_names=names,
        train=samples(False),
        test=samples(True),
        background=samples(False, has_class=False) if are_gestures else None,
        stretches=tuple(one for own in recordings for one in own),
        notes=(*source.notes, *notes),
    )


def _named(recording: list[Stretch], name: str | None) -> list[Stretch]:
    return [replace(one, spans=(Span(name, 0, len(one.values)),)) for one in recording]


def _labelled(
    logs: Sequence[Log], recordings: list[list[Stretch]], folders: list[str], is_new: bool
) -> list[list[Stretch]]:
    """The classes are the logs' own labels, if those say more than the folders do."""
    within: dict[str, set[str]] = defaultdict(set)
    for log, folder in zip(logs, folders, strict=True):
        within[folder].update(log.labels.names if log.labels else ())
    labels = next((log.labels for log in logs if log.labels and log.labels.names), None)
    is_sure, varies = bool(labels and labels.is_sure), any(len(names) > 1 for names in within.values())
    if labels and varies and not is_sure and len(within) > 1:
        raise InputError(
            f"The classes could be the folders, or the words in the column {labels.column!r} of logs such as "
            f"{logs[0].name}. Set label_column to that name, or to '' for the folders."
        )
    if varies or (is_sure and len(within) == 1):
        spelled: dict[str, str] = {}
        for name in (name for log in logs if log.labels for name in log.labels.names):
            spelled.setdefault(label_key(name), name)
        return [_renamed(own, spelled) for own in recordings]
    if len(within) == 1:
        # Edge Impulse names a file "label.id.csv".
        starts = [re.match(r"([^\W\d][^.]*)\..+\.", Path(log.name).name) for log in logs]
        if (
            all(starts)
            and len(names := [clean_name(start[1]) for start in starts if start])
            and len({*names}) > 1
        ):
            folders = names
        elif is_new:
            raise InputError(
                f"{logs[0].name} has no column of labels, and there is no folder for each class. Add either, or "
                "name the column in label_column."
            )
    return [
        _renamed(own, dict.fromkeys(map(label_key, log.labels.names), folder))
        if is_sure and log.labels and log.labels.names
        else _named(own, folder)
        for log, own, folder in zip(logs, recordings, folders, strict=True)
    ]


def _renamed(recording: list[Stretch], names: dict[str, str]) -> list[Stretch]:
    return [
        replace(
            one,
            spans=tuple(
                span._replace(label=span.label and names[label_key(span.label)]) for span in one.spans
            ),
        )
        for one in recording
    ]


def _usual_lengths(found: list[Stretch]) -> dict[str | None, int]:
    """Of each class's spans, in rows."""
    lengths = defaultdict(list)
    for span in (span for one in found for span in one.spans if span.label):
        lengths[span.label].append(span.stop - span.start)
    return {label: int(np.median(own)) for label, own in lengths.items()}


def _window_steps(usual: dict[str | None, int], rows: int) -> int:
    """A short gesture beside lasting activities should fill half of the window."""
    steps = [length // rows for length in usual.values()] or [1]
    if max(steps) <= _LONGEST_GESTURE:
        return max(*steps, 1)
    return int(np.clip(2 * min(steps), _SHORTEST_WINDOW, _LONGEST_WINDOW))


def _labelled_windows(
    one: Stretch, length: int, rows: int, usual: dict[str | None, int]
) -> list[tuple[Stretch, str | None]]:
    """Scraps give none: spans under a step, or under a third of both the window and what their class usually lasts."""
    found = []
    for label, start, stop in one.spans:
        least = max(min(length, usual[label]) / 3, min(rows, len(one.values))) if label else length
        found += [(window, label) for window in windows(one, length, start, stop) if stop - start >= least]
    return found


def windows(one: Stretch, length: int, start: int, stop: int) -> list[Stretch]:
    """Windows of `length` rows that overlap by about half. A shorter span gets one, with the rows around it."""
    spare = stop - start - length
    if (count := 1 + round(2 * spare / length)) > 1:
        firsts = np.linspace(start, stop - length, count, dtype=int).tolist()
    else:
        firsts = [max(min(start + spare // 2, len(one.values) - length), 0)]
    return [one.part(first, first + length) for first in firsts]


def window_names(cut: Collection[Stretch]) -> list[str]:
    """With their times, where a log has several."""
    counts = Counter(one.name for one in cut)
    return [f"{one.name} at {one.start:.1f} s" if counts[one.name] > 1 else one.name for one in cut]


def _hole_notes(recordings: list[list[Stretch]]) -> list[Note]:
    holes = tuple(f"{one.name} before {one.start:.1f} s" for own in recordings for one in own[1:])
    text = f"The logs are broken at {counted(len(holes), 'hole')}, as in {holes[0]}." if holes else ""
    return [Note(text, False, holes)] if holes else []
