"""Tables of text, read a block at a time, and their columns as numbers."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hw_sim.errors import InputError
from nmcil.data.dialect import BLANKS, HEAD, Dialect, EmptyTable, is_numeric
from nmcil.data.limits import MAX_TABLE_BYTES, check_limit

TABLE_SUFFIXES = frozenset({".csv", ".tsv"})
LOG_SUFFIXES = frozenset({".txt", ".log"})  # tables, if they hold one
_BLOCK = 2**20  # characters
_NUMBER = r"(?i)^[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_POINTED = r"(?i)^[-+]?[\d,]*(\d\.|\.\d)\d*(e[-+]?\d+)?$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of text. `names` are in lower case, and None if the file has no header."""

    path: Path
    names: list[str] | None
    columns: list[pa.ChunkedArray]
    lines: np.ndarray  # of each row in the file

    def some(self, column: int) -> list[str]:
        """A few cells from all over the column, none of them blank."""
        cells = self.columns[column].filter(pc.invert(_are_blank(self.columns[column])))
        return cells.take(np.arange(0, len(cells), 1 + len(cells) // 32)).to_pylist()

    def is_all_numbers(self) -> bool:
        """Whether a text file is a log: many rows, in which all columns but a label's hold numbers."""
        numeric = [all(map(is_numeric, self.some(column))) for column in range(len(self.columns))]
        return len(self.lines) >= 10 and numeric.count(False) <= min(1, len(numeric) - 1)

    def floats(self, column: int, rows: slice = slice(None)) -> np.ndarray:
        """float64, with NaN for what is no number."""
        cells = self.columns[column][rows]
        cells = pc.replace_substring(cells, ",", ".") if self._has_decimal_commas else cells
        try:
            return _floats(cells)
        except pa.ArrowInvalid:
            cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
            return _floats(
                pc.if_else(pc.match_substring_regex(cells, _NUMBER.replace(",", "")), cells, "nan")
            )

    def numbers(self, column: int, allow_blanks: bool = False) -> np.ndarray:
        """float64, or a refusal that names the first cell that is no finite number. A blank is NaN."""
        values = self.floats(column)
        odd = np.flatnonzero(~np.isfinite(values))
        if allow_blanks and len(odd):
            odd = odd[~_are_blank(self.columns[column].take(odd)).to_numpy()]
        if len(odd):
            raise self.odd_cell(column, int(odd[0]), "a plain, finite number. Write numbers as in -1234.5")
        return values

    def odd_cell(self, column: int, row: int, wanted: str) -> InputError:
        name, cell = repr(self.names[column]) if self.names else column + 1, self.columns[column][row].as_py()
        return InputError(
            f"{self.path}, line {self.lines[row]}, has {cell[:40]!r} in column {name}, which is not {wanted}."
        )

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Only if some number shows it, as 12,5 does and 1,234 does not, and no number has a point."""

        def shows_it(cells: pa.ChunkedArray) -> bool:
            cells = cells.filter(pc.match_substring(cells, ","))
            numbers = cells.filter(pc.match_substring_regex(cells, _NUMBER))
            return _any(pc.invert(pc.match_substring_regex(numbers, _THOUSANDS)))

        pointed = (_any(pc.match_substring_regex(cells, _POINTED)) for cells in self.columns)
        return any(map(shows_it, self.columns)) and not any(pointed)


def read_table(path: Path, only_start: bool = False) -> Table:
    """Titles, remarks, messages between the rows and a last line that was cut short are left out."""
    check_limit(path, path.stat().st_size, MAX_TABLE_BYTES, "bytes", "Cut it into shorter files.")
    dialect, parts = None, []
    try:
        for text, before in _blocks(path, HEAD if only_start else _BLOCK):
            dialect = dialect or Dialect(path, text)
            parts += dialect.parse(text, before)
            if only_start:
                break
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not a table in UTF-8 ({error}). Save it as 'CSV UTF-8'.") from error
    if not (dialect and parts):
        raise EmptyTable.at(path)
    *every, lines = pa.concat_tables(parts).columns
    names = dialect.names or [""] * len(every)
    kept = [i for i, cells in enumerate(every) if names[i] or _any(pc.not_equal(cells, ""))]
    return Table(path, dialect.names and [names[i] for i in kept], [every[i] for i in kept], lines.to_numpy())


def table_start(path: Path) -> Table | None:
    """The first rows, if the file is a table."""
    try:
        return read_table(path, only_start=True)
    except InputError:
        return None


def _blocks(path: Path, size: int) -> Iterator[tuple[str, int]]:
    """Whole lines, and how many come before them."""
    before = 0
    with path.open(encoding="utf-8-sig") as file:
        while text := file.read(size) + file.readline(2 * _BLOCK):
            if not text.endswith("\n") and file.read(1):
                raise InputError(f"{path} has a line of over {2 * _BLOCK:,} characters. Give a row a step.")
            # A terminal leaves colour codes, and a memory card zeros.
            yield re.sub("\0|\x1b\\[[0-9;]*m", "", text) if "\0" in text or "\x1b" in text else text, before
            before += text.count("\n")


def _are_blank(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.is_in(pc.ascii_lower(cells), pa.array(BLANKS))


def _floats(cells: pa.ChunkedArray) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy()


def _any(flags: pa.ChunkedArray) -> bool:
    return bool(pc.any(flags).as_py())
