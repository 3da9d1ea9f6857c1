"""Pieces that every display uses. Text from outside is never read as markup or as control codes."""

import math
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from nmcil.training.display import printable

console = Console(markup=False, emoji=False, highlight=False)
MISSING = "-"
_PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}


def say(text: str = "", style: str = "") -> None:
    console.print(Text(printable(text), style))


def say_whole(text: str) -> None:
    """For a line with a path or a command, which must survive being copied."""
    console.print(Text(printable(text)), soft_wrap=True)


def show_table(headings: list[str], rows: Iterable[Iterable[str | Text]], left: Iterable[int] = (0,)) -> None:
    """Columns are set right, as numbers are, except those whose indices are in `left`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        is_text = index in left
        table.add_column(_plain(heading), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    console.print()
    console.print(table)
    console.print()


def show_notes(notes: Iterable[tuple[str, str]]) -> None:
    """Labelled remarks, each with a hanging indent."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True, min_width=12)
    grid.add_column(overflow="fold")
    for note in notes:
        grid.add_row(*map(_plain, note))
    if grid.row_count:
        console.print(Padding.indent(grid, 2))


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1f}%"


def quantity(value: float | None, unit: str = "") -> str:
    """Three significant digits with an SI prefix, as in 73.0 µJ. A count under 1,000 has no prefix."""
    if not value:
        return MISSING if value is None else f"0 {unit}".rstrip()
    rounded = float(f"{value:.3g}")
    power = min(max(math.floor(math.log10(abs(rounded)) / 3), -4 if unit else 0), 4)
    digits = f"{rounded / 1000.0**power:{'#' if power or unit else ''}.3g}".rstrip(".")
    return f"{digits} {_PREFIXES[power]}{unit}".rstrip()


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun if count == 1 else noun + ('es' if noun.endswith('s') else 's')}"


def _plain(cell: str | Text) -> Text:
    return cell if isinstance(cell, Text) else Text(printable(cell))
