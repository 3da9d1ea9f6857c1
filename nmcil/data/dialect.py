"""How a logger, a serial monitor or a spreadsheet has written a table. pyarrow parses the rows."""

import csv
import re
from pathlib import Path
from statistics import mode
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hw_sim.errors import InputError
from nmcil.data.limits import MAX_COLUMNS, check_limit

BLANKS = ("", "nan", "null", "none", "na", "n/a", "-", "?")
HEAD = 2**16  # the characters that show a file's dialect
_NO_ROW = r'^([\s,;"]*$|%|#)'
_ERROR_VALUE = r"^#(N/A|[A-Z/0]+[!?])"  # a spreadsheet's #DIV/0! is no remark
_MONITOR_STAMP = r"^\[?((?:[\d./-]{8,10}[ T])?\d\d:\d\d:\d\d(?:[.,:]\d+)?)(?:\]\s*| -?>\s*)"
_KEY = r"(^|[\s,;|])([A-Za-z_]\w*) ?[:=] *"  # as in "ax:0.1,ay:0.2", for Arduino's plotter
_NUMERIC = "[-+\N{MINUS SIGN}]?[.,]?[0-9\uff10-\uff19]"  # how a number, a date or a time starts
_UNIT = r"|[(\[].*|.*[/°%^²].*|[munµμkh]?(s|sec|g|t|v|pa|hz|m)|(milli|micro)?seconds|deg.*|rad|[rd]ps|c|-"


class EmptyTable(InputError):
    """A sensor that was switched off leaves such a file."""

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(f"{path} has no rows of numbers. Replace or remove it.")


class Dialect:
    """The separator, the number of fields and the names, as the start of a file shows them."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, lines = path, _lines(text[: max(HEAD, text.find("\n", HEAD))])[:256]
        # From the bottom up, since titles are at the top and `mode` takes the first on a tie.
        some = lines.filter(pc.and_(_is_row(lines), pc.match_substring_regex(lines, _NUMERIC))).to_pylist()
        if not (some := some[-2:-22:-1] + some[-1:]):
            raise EmptyTable.at(path)
        self._has_stamps = mode(bool(re.match(_MONITOR_STAMP, line)) for line in some)
        some = [re.sub(_MONITOR_STAMP, "", line) for line in some] if self._has_stamps else some
        self._keys = mode(tuple(key.casefold() for _, key in re.findall(_KEY, line)) for line in some)
        some = [re.sub(_KEY, r"\1", line) for line in some] if self._keys else some
        self._has_ends = mode(
            line.endswith(";") and line.count(";") == 1 for line in some
        )  # as WISDM's rows do
        some = [line.removesuffix(";") for line in some] if self._has_ends else some
        self._separator = mode(next((mark for mark in "\t;|," if mark in line), " ") for line in some)
        fix = "Give a row a step and a column a channel."
        check_limit(path, some[0].count(self._separator) + 1, MAX_COLUMNS, "columns", fix)
        self._fields = self._has_stamps + mode(len(self._cells(line)) for line in some)
        self.names, self._body = self._header(lines)

    def _header(self, lines: pa.Array) -> tuple[list[str] | None, int]:
        """The names, with their units if those have a row, and the index of the line below them."""
        is_row, skip = _is_row(lines).to_pylist(), int(self._has_stamps)
        rows = [self._cells(line.lstrip("#%").casefold()) for line in self._plain(lines).to_pylist()]
        full = [i for i, row in enumerate(rows) if is_row[i] and len(row) == self._fields]
        last = [rows[i] for i in full if any(map(is_numeric, rows[i][skip:]))][-9:]
        numeric = [j for j in range(skip, self._fields) if any(is_numeric(row[j]) for row in last)]
        first = next((i for i in full if _is_data([rows[i][j] for j in numeric])), full[-1] if full else 0)
        if self._keys:
            return [""] * (self._fields - len(self._keys)) + list(self._keys), first
        if _is_numbering(rows[first]):
            return rows[first], first + 1

        # Rows often end in a separator where their header does not, and the reverse.
        padded = {i: [*row, ""] for i, row in enumerate(rows[:first]) if is_row[i] or i == first - 1}
        above = {i: row[: self._fields] for i, row in padded.items() if len(row) >= self._fields}
        above = {i: row for i, row in above.items() if any(row) and not any(padded[i][self._fields :])}
        worded = [i for i, row in above.items() if not any(is_numeric(row[j]) for j in numeric)]
        named = [i for i, row in above.items() if all(row[j] for j in numeric if j)]
        named = [i for i in named if i in worded] or [i for i in named if is_row[i]]
        if not named:
            before = rows[first - 1][skip:] if first and is_row[first - 1] and self._separator != " " else []
            if sum(map(bool, before)) > 1 and first - 1 not in above and not any(map(is_numeric, before)):
                raise self._uneven(first + 1, self._fields, f"line {first} has {len(before) + skip}")
            return None, first
        top = named[-1] - (named[-1] - 1 in named and _are_units(above[named[-1]][skip:]))
        names = above[top]
        if has_units := top + 1 in worded and _are_units(above[top + 1][skip:]):
            units = [unit.strip("()[]") for unit in above[top + 1]]
            names = [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=True)]
        return [""] * skip + names[skip:], top + 1 + has_units

    def parse(self, text: str, lines_before: int) -> list[pa.Table]:
        """Each cell as text without the spaces around it, and last a column of line numbers."""
        lines, mark = _lines(text), re.escape(self._separator)
        is_row, lines = _is_row(lines), self._plain(lines)
        cell = mark if self._has_stamps else f"(^|{mark})"
        rows = np.flatnonzero(pc.and_(is_row, pc.match_substring_regex(lines, f'{cell}\\s*"?{_NUMERIC}')))
        rows = rows[rows + lines_before >= self._body]
        if len(lines) - 1 in rows[-1:] and len(self._cells(lines[-1].as_py())) < self._fields:
            rows = rows[:-1]  # the logger lost power
        if not len(rows):
            return []
        lines, numbers = lines.take(rows), (rows + lines_before + 1).astype(np.int32)
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py() + "\n"
        if self._separator == " ":
            text = re.sub("  +", " ", text)
        elif '"' in text:  # pyarrow sees a quote only at the very start of a field
            text = re.sub(f'{mark} +"', f'{self._separator}"', text)
        data, fields = text.encode(), [str(i) for i in range(self._fields)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=fields, use_threads=False, block_size=len(data)),
                pyarrow.csv.ParseOptions(delimiter=self._separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string())),
            )
        except pa.ArrowInvalid as error:
            raise self._broken(lines, numbers) from error
        if len(table) != len(lines):
            raise self._broken(lines, numbers)
        # Trimming also copies each column out of a buffer that has room for the whole block.
        trim = pc.ascii_trim_whitespace if text.isascii() else pc.utf8_trim_whitespace
        return [pa.table([*map(trim, table.columns), numbers], [*fields, "line"])]

    def _plain(self, lines: pa.Array) -> pa.Array:
        """A monitor's stamp becomes a field, and values lose their keys."""
        if self._has_stamps:
            lines = pc.replace_substring_regex(lines, _MONITOR_STAMP, f'"\\1"{self._separator}')
        if self._keys:
            lines = pc.replace_substring_regex(lines, _KEY, r"\1")
        return pc.ascii_trim(pc.ascii_rtrim(lines, ";") if self._has_ends else lines, " ")

    def _cells(self, line: str) -> list[str]:
        row = next(csv.reader([line.strip(" ")], delimiter=self._separator, skipinitialspace=True))
        return [cell.strip() for cell in row]

    def _broken(self, lines: pa.Array, numbers: np.ndarray) -> InputError:
        """Names the first line that pyarrow could not take as one row."""
        for number, line in zip(numbers, lines.to_pylist(), strict=True):
            if line.count('"') % 2:
                return InputError(f"In {self._path}, line {number} opens a quote that it does not close.")
            if (count := len(self._cells(line))) != self._fields:
                return self._uneven(number, count, f"others have {self._fields}")
        return InputError(f"{self._path} is not one table. Save it again as CSV.")

    def _uneven(self, number: int, count: int, others: str) -> InputError:
        return InputError(
            f"In {self._path}, line {number} has {count} fields but {others}. Correct or remove it."
        )


def is_numeric(cell: str) -> bool:
    return re.match(_NUMERIC, cell) is not None


def _lines(text: str) -> pa.Array:
    return pc.split_pattern(pa.array([text]), "\n").flatten()


def _is_row(lines: pa.Array) -> pa.Array:
    is_remark = pc.match_substring_regex(lines, _NO_ROW)
    return pc.or_(pc.invert(is_remark), pc.match_substring_regex(lines, _ERROR_VALUE))


def _is_data(cells: list[str]) -> bool:
    return any(map(is_numeric, cells)) and all(is_numeric(cell) or cell in BLANKS for cell in cells)


def _is_numbering(row: list[str]) -> bool:
    """As pandas names the columns of an array."""
    names = row[row[:1] == [""] :]
    return len(names) > 2 and names == [str(i) for i in range(len(names))]


def _are_units(row: list[str]) -> bool:
    return 2 * sum(re.fullmatch(_UNIT, cell) is not None for cell in row) > len(row)
