"""Pieces that every display uses. Text from outside is never read as markup or as control codes."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from export.text import printable

Result = Mapping[str, Any]
console = Console(markup=False, emoji=False, highlight=False)


def say(text: str = "", style: str = "") -> None:
    console.print(Text(printable(text), style))


def say_whole(text: str) -> None:
    """For a line with a path or a command, which must survive being copied."""
    console.print(Text(printable(text)), soft_wrap=True)


def short_path(path: str) -> str:
    """From the working folder, where it lies under that."""
    return path.removeprefix(f"{Path.cwd()}{os.sep}")


def warn(text: str) -> None:
    say(f"Warning: {text}", "yellow")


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


def _plain(cell: str | Text) -> Text:
    return cell if isinstance(cell, Text) else Text(printable(cell))
