"""Which columns of a log are its channels, and which its labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from hw_sim.errors import InputError
from nmcil.data.clocks import DATE, is_clock, is_stamp
from nmcil.data.dialect import BLANKS, is_numeric
from nmcil.data.labels import class_key, clean_name
from nmcil.data.tables import Table
from nmcil.data.takes import names_a_sensor, sensor_name

_LABEL = r"(.*[\W_])?(label|class|activity|gesture|annotation|target|action)s?([\W_]?(name|id))?"
_NUMBERED_LABEL = r"(label|class|activity|gesture)([\W_]?id)?"


class Labels(NamedTuple):
    """`codes` has an index into `names` for each row, or -1 for a row without a label."""

    column: str
    names: list[str]
    codes: np.ndarray
    is_sure: bool  # by the column's name


@dataclass(frozen=True, eq=False)
class Column:
    """A column of numbers. Where the sensors take turns in one table, each has some of its `rows`."""

    table: Table
    index: int
    name: str
    sensor: str
    is_clock: bool
    rows: np.ndarray | None = None

    @property
    def full_name(self) -> str:
        return f"{self.sensor} {self.name or self.index}"

    def values(self) -> np.ndarray:
        """One for each row of the table, and NaN where there is none."""
        values = self.table.numbers(self.index, allow_blanks=True)
        return values if self.rows is None else np.where(self.rows, values, np.nan)


def sort_columns(
    table: Table, label_column: str | None, channels: Sequence[str] = ()
) -> tuple[list[Column], Labels | None]:
    """`label_column` is the setting: a name, "" for none, or None to look for one. `channels` are no labels."""
    names = table.names or [""] * len(table.columns)
    columns, labels, sensors = [], list[Labels](), None
    for index, name in enumerate(names):
        cells = table.some(index)
        is_date = bool(cells and re.fullmatch(DATE, cells[0]))
        is_text = 2 * sum(map(_has_reading, cells)) <= len(cells) and not is_stamp(table, index)
        is_chosen = bool(label_column) and name == str(label_column).strip().casefold()
        is_named = bool(re.fullmatch(_LABEL if is_text else _NUMBERED_LABEL, name))
        is_named &= label_column is None and name not in channels
        is_named &= is_text or all(re.fullmatch(r"-?\d+([.,]0+)?", cell) for cell in cells)
        if is_chosen or is_text or is_named:
            found = _labels(table, index, name, is_chosen or is_named)
            if _are_sensors(found):
                sensors = found
            elif (
                is_chosen
                or np.mean(found.codes != np.roll(found.codes, 1)) < 0.2
                or (is_named and len(found.codes) < 20)
            ):
                labels += [found] if is_chosen or label_column is None else []
                continue
        if not (is_text or is_date):
            columns.append(Column(table, index, name, sensor_name(table.path), is_clock(table, index)))
    if sensors:
        columns = [column for column in columns if column.is_clock] + [
            replace(column, sensor=sensor.casefold(), rows=sensors.codes == sensors.names.index(sensor))
            for sensor in sorted(sensors.names)
            for column in columns
            if not column.is_clock
        ]
    return columns, max(labels, key=_likelihood, default=None)


def _are_sensors(column: Labels) -> bool:
    """Whether it says which sensor each row is from: by such names, or by a few that keep taking turns."""
    if (
        column.is_sure
        or not 1 < len(column.names) <= min(12, len(column.codes) / 8)
        or column.codes.min() < 0
    ):
        return False
    return (
        column.column == "sensor"
        or all(map(names_a_sensor, column.names))
        or np.mean(np.diff(column.codes) != 0) >= 0.2
    )


def _has_reading(cell: str) -> bool:
    """Also in a form that will be refused, or the channel would be passed over as text."""
    return is_numeric(cell) or re.search(r"\d[.,]\d", cell) is not None


def _labels(table: Table, index: int, name: str, is_sure: bool) -> Labels:
    encoded = pc.dictionary_encode(table.columns[index].combine_chunks())
    texts = [clean_name(re.sub(r"^(\d+)\.0+$", r"\1", text)) for text in encoded.dictionary.to_pylist()]
    indices, spelled = encoded.indices.to_numpy(), dict[str, str]()
    for text in (texts[i] for i in np.argsort(-np.bincount(indices), kind="stable")):
        if text.casefold() not in BLANKS:
            spelled.setdefault(label_key(text), text)
    numbers = {key: number for number, key in enumerate(spelled)}
    codes = np.array([numbers.get(label_key(text), -1) for text in texts], np.int32)[indices]
    return Labels(name or f"column {index + 1}", list(spelled.values()), codes, is_sure)


def label_key(label: str) -> str:
    """The same for the ways in which one label is typed. "A" and "a" are two letters."""
    return class_key(label.rstrip(".")) if len(label) > 1 else label


def _likelihood(labels: Labels) -> tuple[bool, bool, bool]:
    """Words beside their numbers are the better names, and a person's name does not change within a file."""
    return labels.is_sure, not all(map(is_numeric, labels.names)), bool(np.ptp(labels.codes))


def channel_names(columns: Sequence[Column]) -> tuple[str, ...]:
    """With the sensors' names in front, if that is needed to tell them apart."""
    names = tuple(column.name for column in columns)
    is_one_sensor = len({column.sensor for column in columns}) == 1
    return names if is_one_sensor or len(set(names)) == len(names) else tuple(c.full_name for c in columns)


def find_channels(where: str, columns: Sequence[Column], channels: Sequence[str]) -> list[Column]:
    """By name, in any order. Spelling may differ, as in "Acc X (g)" and "acc_x", but a stated unit may not."""
    found = []
    for wanted in channels:
        exact = [column for column in columns if wanted in (column.name, column.full_name)]
        matches = exact or [
            c for c in columns if _reads_alike(wanted, c.name) or _reads_alike(wanted, c.full_name)
        ]
        if len(matches) != 1:
            names = ", ".join(repr(name) for name in channel_names(columns) if name)
            raise InputError(
                f"{where} needs one column of numbers called {wanted!r}, and has {names or 'no row of names'}. "
                f"Make its first row the names, with {', '.join(channels)} among them. If each sensor has a "
                "file of its own, give their folder."
            )
        found += matches
    return found


def _reads_alike(a: str, b: str) -> bool:
    (name, *unit), (other, *other_unit) = (
        [re.sub(r"[\W_]", "", part.replace("²", "2")) for part in re.split(r"[(\[]", each, maxsplit=1)]
        for each in (a, b)
    )
    return name == other and (unit == other_unit or not (unit and other_unit))
