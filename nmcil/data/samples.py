"""Labelled samples: as a source hands them over, and as the rest of nmcil takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from export.model.format import InputFormat
from nmcil.data.account import Account, Note

if TYPE_CHECKING:
    from nmcil.data.stretches import Stretch


@dataclass(frozen=True, eq=False)
class Samples:
    """Raw, unnormalised samples `x`, and int64 labels `y` [N] that index the class names.

    Analog samples are [N, C, H, W] or [N, features]; events are integer counts [N, T, C, H, W] or, for
    sound and series, [N, T, C]. `names` [N] are the samples' files, if they came from files.
    Related samples share a number in `groups` [N]; without it, each stands alone.
    """

    x: np.ndarray
    y: np.ndarray
    names: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: slice | np.ndarray | list[int]) -> "Samples":
        names, groups = (None if each is None else each[index] for each in (self.names, self.groups))
        return Samples(self.x[index], self.y[index], names, groups)

    def described(self, mask: np.ndarray, noun: str = "sample") -> tuple[str, ...]:
        """The files of these samples, or else their numbers."""
        rows = np.flatnonzero(mask).tolist()
        return tuple(f"{noun} {row}" if self.names is None else str(self.names[row]) for row in rows)


def join(parts: Sequence[Samples]) -> Samples:
    """One part after another. No group reaches from one into the next."""
    starts, names, groups = np.cumsum([0, *map(len, parts)]), None, None
    if any(part.names is not None for part in parts):
        names = np.concatenate([np.full(len(p), None) if p.names is None else p.names for p in parts])
    if any(part.groups is not None for part in parts):
        own = [np.arange(len(p)) if p.groups is None else np.unique_inverse(p.groups)[1] for p in parts]
        groups = np.concatenate([start + each for start, each in zip(starts, own, strict=False)])
    return Samples(np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts]), names, groups)


def effective_count(groups: np.ndarray) -> float:
    """How many independent samples these are worth, if a group's are right or wrong together (Kish, 1965)."""
    return len(groups) ** 2 / max(float(np.square(np.unique_counts(groups)[1]).sum()), 1)


@dataclass(frozen=True, eq=False)
class Data:
    """A data set. Every class has a training sample."""

    train: Samples
    test: Samples
    class_names: list[str]
    input: InputFormat
    name: str = "the data"
    split: str = "its own split"  # how the test samples were chosen
    notes: tuple[Note, ...] = ()
    background: np.ndarray | None = None  # raw samples of no class, from between the gestures of a log
    stretches: tuple["Stretch", ...] = ()  # the logs that the samples were cut from

    @property
    def account(self) -> Account:
        """How the data was understood."""
        parts, count = (self.train, self.test), len(self.class_names)
        train_counts, test_counts = (np.bincount(part.y, minlength=count).tolist() for part in parts)
        arrays, shape = [part.x for part in parts if part], self.train.x.shape[1:]
        if (
            sensors := self.input.sensors
        ) and self.stretches:  # rows say more than the frames that they become
            arrays = [one.values for one in self.stretches]
            shape = (self.input.channel_count, 1, shape[0] * sensors.rows)
        return Account(
            source=self.name,
            kind=self.input.noun,
            classes=self.class_names,
            train_counts=train_counts,
            test_counts=test_counts,
            split=self.split,
            shape=shape,
            range=(min(float(x.min()) for x in arrays), max(float(x.max()) for x in arrays)),
            notes=self.notes,
        )


class Converted(NamedTuple):
    """Raw samples, their format, and what was lost or doubtful on the way."""

    x: np.ndarray
    input: InputFormat
    notes: list[Note]


@dataclass(frozen=True, eq=False)
class Source:
    """What a reader found, not yet converted: `x` is a numeric array in any layout, or an object array of
    files, Pillow images or stretches of logs. A part is None if the source lacks it or it was not asked for.
    Windows of logs are in the order of time, with their recording as their group.
    """

    name: str  # for messages
    class_names: list[str]
    train: Samples | None
    test: Samples | None
    scale: float | None = None  # the value of white, where the source states it
    sensor_size: tuple[int, int] | None = None
    notes: tuple[Note, ...] = ()
    input: InputFormat | None = None  # where the reader has converted the samples itself
    background: tuple["Stretch", ...] = ()
    stretches: tuple["Stretch", ...] = ()


def object_array(items: list) -> np.ndarray:
    """A list as a 1-D array, whatever its items are, so that it can be masked and split."""
    return np.fromiter(items, dtype=object, count=len(items))


def compact(x: np.ndarray) -> np.ndarray:
    """The same values in the smallest type that torch computes with."""
    if x.dtype != np.uint8 and is_whole(x):
        low, high = x.min(initial=0).item(), x.max(initial=0).item()
        for dtype in (np.uint8, np.int16, np.int32, np.int64):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return np.ascontiguousarray(x, dtype=dtype)
    return np.ascontiguousarray(x, dtype=np.uint8 if x.dtype == np.uint8 else np.float32)


def is_whole(x: np.ndarray) -> bool:
    return x.dtype.kind != "f" or all((block == np.rint(block)).all() for block in blocks(x))


def blocks(x: np.ndarray) -> list[np.ndarray]:
    """Views of about a million values each, which keep temporary arrays small."""
    return np.array_split(x, max(1, min(len(x), x.size >> 20)))
