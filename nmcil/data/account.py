"""Saying how data was understood, and what was left out on the way."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from export.text import counted

_NAMES_SHOWN = 10
_SERIOUS_SHARE = 0.1  # of all; the loss of half of any one sample is serious too


@dataclass(frozen=True)
class Note:
    """Something that was passed over, cut or found doubtful, and every file, key or sample it concerns."""

    text: str
    is_warning: bool = False
    items: tuple[str, ...] = ()


@dataclass(frozen=True)
class Account:
    """`shape` is that of one raw sample, and `range` spans the raw values of all of them."""

    source: str
    kind: str
    classes: list[str]
    train_counts: list[int]
    test_counts: list[int]
    split: str
    shape: tuple[int, ...]
    range: tuple[float, float]
    notes: tuple[Note, ...]

    @property
    def warnings(self) -> list[str]:
        return [note.text for note in self.notes if note.is_warning]

    def short(self) -> list[str]:
        """Two or three lines of plain text. Warnings are not repeated: loading has logged them."""
        names = [name if name.isprintable() else repr(name) for name in self.classes[:_NAMES_SHOWN]]
        more = len(self.classes) - len(names)
        remarks = [note.text for note in self.notes if not note.is_warning]
        tested = f" and {sum(self.test_counts):,} to test" if any(self.test_counts) else ""
        return [
            f"Read {self.kind} as {'x'.join(map(str, self.shape))}, from {self.range[0]:.5g} to "
            f"{self.range[1]:.5g}: {sum(self.train_counts):,} to train{tested} ({self.split}).",
            f"{counted(len(self.classes), 'class')}: {', '.join(names)}"
            + (f" and {more:,} more." if more else "."),
            *([" ".join(remarks)] if remarks else []),
        ]


def passing_over(
    items: Sequence[object], reason: str, is_warning: bool, root: Path | None = None
) -> list[Note]:
    """One note for all the items, or none if there are none. Its text leaves `root` out of paths."""
    names = tuple(map(str, items))
    if not names:
        return []
    shown = ", ".join(repr(name.removeprefix(f"{root}{os.sep}")) for name in names[:2])
    shown += f" and {len(names) - 2:,} more" if names[2:] else ""
    return [Note(f"Passing over {shown}: {reason}.", is_warning, names)]


def cutting(
    what: str, lost: Sequence[int], totals: Sequence[int], names: Sequence[object], fix: str
) -> list[Note]:
    """A note of how many of its `totals` each sample has `lost`, which warns if that is much."""
    shares = np.divide(lost, np.maximum(totals, 1))
    if not shares.any():
        return []
    is_serious = bool(sum(lost) > _SERIOUS_SHARE * sum(totals) or shares.max() > 0.5)
    text = f"Cut {sum(lost):,} of {sum(totals):,} {what}."
    if is_serious:
        text += f" {str(names[int(shares.argmax())])!r} loses {shares.max():.0%}. {fix}"
    return [Note(text, is_serious, tuple(str(names[i]) for i in np.flatnonzero(shares).tolist()))]


def log_warnings(notes: Iterable[Note]) -> None:
    for note in notes:
        if note.is_warning:
            logging.getLogger("nmcil").warning("%s", note.text)
