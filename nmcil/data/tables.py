"""CSV files of numbers, as loggers and spreadsheets write them. pyarrow parses them, a block at a time."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hw_sim.errors import InputError
from nmcil.data.limits import MAX_COLUMNS, MAX_TABLE_BYTES, check_limit

TABLE_SUFFIXES = frozenset({".csv", ".tsv"})
_BLOCK = 2**21  # characters
_NO_ROW = r'^([\s,;"]*$|%|#)'
_ERROR_VALUE = r"^#(N/A|[A-Z/0]+[!?])"  # a spreadsheet's #DIV/0! is no remark
_NUMBER = r"(?i)^[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_POINTED = r"(?i)^[-+]?[\d,]*(\d\.|\.\d)\d*(e[-+]?\d+)?$"
_GROUPED = r"^[-+]?\d{1,3}([.,' ]\d{3})+([.,]\d+)?$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text. `names` are in lower case, and None if the file has no header."""

    path: Path
    names: list[str] | None
    columns: list[pa.ChunkedArray]
    lines: np.ndarray  # of each row in the file
    length: int  # counts the rows that were not asked for too
    separator: str

    def has_numbers(self, column: int) -> bool:
        """Also if `numbers` will refuse their form, or the column would be passed over as text."""
        cells = self.columns[column]
        if _is_number(cells[0].as_py()):
            return True
        return _any(pc.match_substring_regex(_in_ascii(cells), f"{_NUMBER}|{_GROUPED}"))

    def numbers(self, column: int) -> np.ndarray:
        """float64, or a refusal that names the first cell that is no finite number."""
        cells = self.columns[column]
        cells = pc.replace_substring(cells, ",", ".") if self._has_decimal_commas else cells
        try:
            values = _floats(cells)
        except pa.ArrowInvalid:
            cells = _in_ascii(cells)
            is_plain = pc.match_substring_regex(cells, _NUMBER.replace(",", ""))
            values = _floats(pc.if_else(is_plain, cells, "nan"))
        if not (is_finite := np.isfinite(values)).all():
            row, name = int(is_finite.argmin()), repr(self.names[column]) if self.names else column + 1
            raise InputError(
                f"{self.path}, line {self.lines[row]}, has {self.columns[column][row].as_py()[:40]!r} in column "
                f"{name}, which is not a plain, finite number. Write numbers as in -1234.5, fill the gaps, "
                "and keep at most one row of names above them."
            )
        return values

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Only if some number shows it, as 12,5 does and 1,234 does not, and no number has a point."""

        def shows_it(cells: pa.ChunkedArray) -> bool:
            cells = cells.filter(pc.match_substring(cells, ","))
            numbers = cells.filter(pc.match_substring_regex(cells, _NUMBER))
            return _any(pc.invert(pc.match_substring_regex(numbers, _THOUSANDS)))

        if self.separator == "," or not any(map(shows_it, self.columns)):
            return False
        pointed = (cells.filter(pc.match_substring(cells, ".")) for cells in self.columns)
        return not any(_any(pc.match_substring_regex(cells, _POINTED)) for cells in pointed)


def read_table(path: Path, rows: int = MAX_TABLE_BYTES) -> Table:
    """The first `rows` rows. The rest are only counted."""
    check_limit(path, path.stat().st_size, MAX_TABLE_BYTES, "bytes", "Cut it into shorter files.")
    layout, parts, numbers, length = None, [], [], 0
    try:
        for lines, block_numbers in _blocks(path):
            layout = layout or _Layout(path, lines[0].as_py(), int(block_numbers[0]))
            if (wanted := rows + 1 - length) > 0:  # the first may be the header
                numbers.append(block_numbers[:wanted].copy())
                parts.append(layout.parse(lines[:wanted], numbers[-1]))
            length += len(lines)
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not a table in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from error
    if layout is None:
        raise InputError(f"{path} is empty. Replace or remove it.")
    every = pa.concat_tables(parts).columns
    has_header = _is_header(*([cells[row].as_py() for cells in every] for row in (0, min(1, length - 1))))
    if length == has_header:
        raise InputError(f"{path} has column names but no rows. Replace or remove it.")
    columns = [cells for cells in every if cells[0].as_py() or _any(pc.not_equal(cells, ""))]
    names = [cells[0].as_py().casefold() for cells in columns] if has_header else None
    body = slice(int(has_header), has_header + rows)
    columns = [cells[body] for cells in columns]
    return Table(path, names, columns, np.concatenate(numbers)[body], length - has_header, layout.separator)


def first_row(path: Path) -> list[str]:
    """In lower case, and without reading the rest."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines, _ = _rows(file.read(2**14))
    line = lines[0].as_py() if len(lines) else ""
    return _cells(line.casefold(), _separator(line))


class _Layout:
    """The separator and the number of fields, which the first row sets for all others."""

    def __init__(self, path: Path, first: str, number: int) -> None:
        self.separator = _separator(first)
        fix = "Give a row a step and a column a channel."
        check_limit(path, first.count(self.separator) + 1, MAX_COLUMNS, "columns", fix)
        self._path, self._first, self._number = path, first, number
        self._fields = [str(i) for i in range(len(_cells(first, self.separator)))]

    def parse(self, lines: pa.Array, numbers: np.ndarray) -> pa.Table:
        """Each cell as text, without the spaces around it."""
        together = pa.ListArray.from_arrays([0, len(lines)], pc.ascii_trim(lines, " "))
        text = pc.binary_join(together, "\n")[0].as_py() + "\n"
        if self.separator == " ":
            text = re.sub("  +", " ", text)
        elif '"' in text:  # pyarrow sees a quote only at the very start of a field
            text = re.sub(f'{self.separator} +"', f'{self.separator}"', text)
        data = text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=self._fields, use_threads=False, block_size=len(data)),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self._fields, pa.string())),
            )
        except pa.ArrowInvalid as error:
            raise self._uneven(lines, numbers) from error
        if len(table) != len(lines):
            raise self._uneven(lines, numbers)
        # Trimming also copies each column out of a buffer that has room for the whole block.
        trim = pc.ascii_trim_whitespace if text.isascii() else pc.utf8_trim_whitespace
        return pa.table([trim(cells) for cells in table.columns], self._fields)

    def _uneven(self, lines: pa.Array, numbers: np.ndarray) -> InputError:
        """Names the first line that pyarrow could not take as one row."""
        for number, line in zip(numbers, lines.to_pylist(), strict=True):
            if (count := len(_cells(line, self.separator))) != len(self._fields):
                return InputError(
                    f"In {self._path}, line {number} has {count} fields but line {self._number} has "
                    f"{len(self._fields)}: {self._first[:40]!r}. Remove titles and remarks, so that the file "
                    "is one table."
                )
        number = numbers[(pc.count_substring(lines, '"').to_numpy() % 2).argmax()]
        return InputError(f"In {self._path}, line {number} opens a quote that it does not close. Remove it.")


def _blocks(path: Path) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """The lines that are rows, and their numbers in the file."""
    before = 0
    with path.open(encoding="utf-8-sig") as file:
        while text := file.read(_BLOCK) + file.readline(_BLOCK):
            if not text.endswith("\n") and file.read(1):
                raise InputError(f"{path} has a line of over {_BLOCK:,} characters. Give a row a step.")
            lines, numbers = _rows(text)
            if len(lines):
                yield lines, before + numbers
            before += text.count("\n")


def _rows(text: str) -> tuple[pa.Array, np.ndarray]:
    """The lines other than blanks and remarks, and their numbers from 1."""
    lines = pc.split_pattern(pa.array([text]), "\n").flatten()
    is_row = pc.invert(pc.match_substring_regex(lines, _NO_ROW))
    if "#" in text:
        is_row = pc.or_(is_row, pc.match_substring_regex(lines, _ERROR_VALUE))
    return lines.filter(is_row), np.flatnonzero(is_row).astype(np.int32) + 1


def _separator(line: str) -> str:
    return next((mark for mark in "\t;," if mark in line), " ")


def _cells(line: str, separator: str) -> list[str]:
    row = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in row]


def _is_header(first: list[str], second: list[str]) -> bool:
    numbered = first[first[0] == "" :]  # as pandas names the columns of an array
    if len(numbered) > 2 and numbered == [str(i) for i in range(len(numbered))]:
        return True
    pairs = zip(first, second, strict=True)
    return not any(map(_is_number, first)) or any(a and not _is_number(a) and _is_number(b) for a, b in pairs)


def _is_number(cell: str) -> bool:
    return re.match(_NUMBER, cell) is not None


def _floats(cells: pa.ChunkedArray) -> np.ndarray:
    return np.concatenate([chunk.cast(pa.float64()).to_numpy() for chunk in cells.chunks])


def _in_ascii(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Digits, spaces and the minus sign, as far as ASCII has them."""
    return pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")


def _any(flags: pa.ChunkedArray) -> bool:
    return bool(pc.any(flags).as_py())
