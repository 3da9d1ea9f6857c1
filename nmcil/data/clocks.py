"""Telling a table's clock by its values, and reading it as seconds."""

import math
import re
from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from hw_sim.errors import InputError
from nmcil.data.tables import Table

DATE = r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}"
_STAMP = (
    r"(?i)(?P<date>\d[ T,_]+)?(?P<a>\d\d?):(?P<b>\d\d?)(?::(?P<c>\d\d?))?(?:[.,:](?P<fraction>\d+))?"
    r"\W?(?P<half>[ap]m)?"
)
_TIME = r"(unix|epoch|elapsed)?[\W_]*(time|time[\W_]?stamp|date[\W_]?time|seconds|millis|micros|elapsed)"
_UNIT = r"(?:^|[\W_])(s|secs?|seconds|[munµμ]s|[mun]sec|(?:milli|micro|nano)(?:s|seconds))(?:\W|$|_elapsed)"
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_PREFIXES = {"mic": "us", "m": "ms", "u": "us", "µ": "us", "μ": "us", "n": "ns", "s": "s"}
_DAY = 86_400
_FEWEST_ROWS = 12  # fewer may rise steadily by chance
_LOOKED_AT = slice(4096)


def is_stamp(table: Table, column: int) -> bool:
    """Whether it holds times of day, with or without dates."""
    cells = table.some(column)
    return 2 * sum(re.search(r"\d:\d\d", cell) is not None for cell in cells) > len(cells)


def is_clock(table: Table, column: int) -> bool:
    """Whether it holds stamps, or numbers that move at a steady pace. A name helps where the rows are uneven."""
    name = table.names[column] if table.names else "?"
    if is_stamp(table, column) or re.fullmatch(_TIME, re.sub(_UNIT, "", name).strip(" _") or name):
        return True
    values = table.floats(column, _LOOKED_AT)
    values = values[np.isfinite(values)]
    if len(values) < _FEWEST_ROWS:
        return bool(re.fullmatch(r"(ts?|index|sample|)(\W.*)?", name) and (np.diff(values) > 0).all())
    ticks = np.flatnonzero(np.diff(values)) + 1
    if len(ticks) < 3 or ticks[-1] - ticks[0] < len(values) / 4:
        return False
    if np.mean(np.diff(values) == 1) > 0.8:  # a counter, which may wrap round
        return True
    paces = _paces(values)
    pace = np.median(paces)
    is_one_way = np.mean(np.diff(values[ticks]) * pace > 0) > 0.9
    return bool(is_one_way and np.mean(abs(paces - pace) <= abs(pace) / 4) > 0.7)


def period(times: np.ndarray) -> float:
    """The usual time from row to row, whatever the jitter, the rounding and the holes. 0 if time stands still."""
    gaps = np.diff(times[: 2**16])
    if not gaps.any():
        return 0
    if len(gaps) < _FEWEST_ROWS:
        return float(gaps.mean())
    usual = np.median(gaps)
    even = gaps[abs(gaps - usual) <= abs(usual) / 10]
    if len(even) > 0.9 * len(gaps) and abs(even.sum()) > abs(gaps).sum() / 2:
        return float(even.mean())
    usual = np.quantile(paces := _paces(times[: 2**16]), 0.5, method="lower")
    return float(paces[abs(paces - usual) <= abs(usual) * 0.6].mean())


def _paces(values: np.ndarray) -> np.ndarray:
    """The rise a row, over each run of some ticks. A coarse clock ticks only every few rows."""
    ticks = np.flatnonzero(np.diff(values)) + 1
    ticks = ticks if len(ticks) > 1 else np.array([0, len(values) - 1])
    span = min(max(len(ticks) // 4, 1), 60)
    return (values[ticks[span:]] - values[ticks[:-span]]) / (ticks[span:] - ticks[:-span])


def read_times(
    table: Table, clocks: Collection[int], unit: str | None, rate: float | None
) -> np.ndarray | None:
    """Each row's time in seconds, by the finest of the `clocks`. None if they only count the rows.

    A clock of unknown unit is taken in the one that comes nearest to `rate`, or else to tens of rows a second.
    """
    found, errors = [], []
    for column in clocks:
        try:
            found.append(_seconds(table, column, unit, rate))
        except InputError as error:  # which matters only if no other clock will do
            errors.append(error)
    usable = [(counts, times) for counts, times in found if times is not None and period(times)]
    if errors and not usable:
        raise errors[0]
    usable.sort(key=lambda each: (each[0], -np.count_nonzero(np.diff(each[1][_LOOKED_AT]))))
    times = usable[0][1] if usable else None
    if times is not None:
        is_back = np.diff(times) * period(times) < 0
        if (
            is_back.mean() > 0.2
            and np.mean((times[8:] - times[:-8]) * period(times) < 0 if times[8:].size else 1) > 0.1
        ):
            line = table.lines[is_back.argmax() + 1]
            raise InputError(
                f"Time runs backwards at line {line} of {table.path}. Sort the rows, oldest first."
            )
    return times


def _seconds(
    table: Table, column: int, unit: str | None, rate: float | None
) -> tuple[bool, np.ndarray | None]:
    """Whether the column merely counts, and its times if it has a unit."""
    if is_stamp(table, column):
        return False, _stamps(table, column)
    values = table.numbers(column)
    start, step = values[_LOOKED_AT], abs(period(values))
    counts = not (start % 1).any() and (np.diff(start) > 1).sum() <= len(start) / 10
    known = _SECONDS.get(unit or "") or _unit(table.names[column] if table.names else "", values, step)
    if known or counts or not step:
        return counts, values * known if known else None
    return False, values / 1000 ** max(round(math.log(step * (rate or 30), 1000)), 0)


def _unit(name: str, values: np.ndarray, step: float) -> float | None:
    """In seconds, as the name or a date of this century shows it."""
    if found := re.search(_UNIT, name):
        return _SECONDS[next(unit for start, unit in _PREFIXES.items() if found[1].startswith(start))]
    if 36_526 < values[0] < 73_000 and step < 1e-4:  # a spreadsheet's days
        return _DAY
    return next(
        (unit for unit in _SECONDS.values() if 1e9 < values[0] * unit < 4e9 and step * unit > 1e-4), None
    )


def _stamps(table: Table, column: int) -> np.ndarray:
    """Only the time of day is read, so the order of day and month does not matter."""
    parts = pc.extract_regex(table.columns[column], _STAMP)
    if parts.null_count:
        raise table.odd_cell(column, pc.index(parts.is_null(), True).as_py(), "a time such as 12:00:00.05")

    def number(name: str, start: str = "0") -> np.ndarray:
        return pc.binary_join_element_wise(start, pc.struct_field(parts, name), "").cast("float64").to_numpy()

    first = {name: text.casefold() for name, text in parts[0].as_py().items()}
    if not (first["c"] or first["date"] or first["half"]):  # minutes and seconds, as Excel leaves them
        return np.unwrap(60 * number("a") + number("b") + number("fraction", "0."), period=3600)
    seconds = 3600 * number("a") + 60 * number("b") + number("c") + number("fraction", "0.")
    return np.unwrap(seconds, period=_DAY / 2 if first["half"] else _DAY)
