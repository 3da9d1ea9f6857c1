"""What training shows. It goes to standard error, which leaves standard output to results."""

from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

console = Console(stderr=True, markup=False, emoji=False, highlight=False)
NAMES_SHOWN = 6


def progress_bars(quiet: bool) -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    hidden = quiet or not console.is_terminal
    return Progress(*columns, TextColumn("left"), console=console, transient=True, disable=hidden)


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def show_task(results: dict[str, Any]) -> None:
    names = results["new_classes"]
    shown = ", ".join(names[:NAMES_SHOWN]) + (
        f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
    )
    cells = {"Task": str(results["task"]), "New classes": printable(shown) or "-"}
    for heading, key in {"Accuracy": "accuracy", "Old": "old_accuracy", "New": "new_accuracy"}.items():
        cells[heading] = "-" if results[key] is None else f"{results[key]:.1f}%"
    cells |= {"Weights": f"{results['weights']:,}", "Time": f"{results['seconds']:.0f} s"}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for heading, width in zip(cells, (4, 16, 8, 6, 6, 11, 7), strict=True):
        table.add_column(heading, justify="left" if heading == "New classes" else "right", width=width)
    table.add_row(*map(Text, cells.values()))
    console.print(table, "")
