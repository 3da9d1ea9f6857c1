"""A take is one recording. A phone app writes it as a file for each sensor."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from nmcil.data.tables import table_start

_SENSOR = re.compile(
    r"acc(el\w*)?|gyro?(scope|meter)?|mag(n|net\w*)?|gravity|orientation|attitude|barometer|pressure|compass"
    r"|linear|total|(un)?calibrated|location|wrist|ankle|chest|waist|thigh"
)

Take = tuple[Path, ...]


def group_takes(paths: Iterable[Path]) -> list[Take]:
    """Files belong together if they are named for sensors and otherwise alike, as run1_acc and run1_gyro are.

    A whole folder does if it has such files as Accelerometer and Gyroscope, or if all its headers differ.
    """
    folders: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    takes: dict[object, list[Path]] = defaultdict(list)
    for folder, files in folders.items():
        rests = [tuple(word for word in _words(file) if not _SENSOR.fullmatch(word)) for file in files]
        is_one = rests.count(()) > 1 or _have_own_columns(files)
        for file, rest in zip(files, rests, strict=True):
            is_named = len(rest) < len(_words(file))
            takes[folder if is_one else (folder, rest) if is_named else file].append(file)
    return [tuple(files) for files in takes.values()]


def take_name(take: Take) -> str:
    """Its folder, if the files' names say nothing but the sensors."""
    is_folder = len(take) > 1 and any(sensor_name(file) == " ".join(_words(file)) for file in take)
    return str(take[0].parent if is_folder else take[0])


def names_a_sensor(text: str) -> bool:
    return any(map(_SENSOR.fullmatch, re.findall(r"[a-z]+", text.casefold())))


def sensor_name(path: Path) -> str:
    return " ".join(list(filter(_SENSOR.fullmatch, _words(path))) or _words(path))


def _words(path: Path) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.stem).casefold())


def _have_own_columns(files: list[Path]) -> bool:
    """Two may share a clock, and no more."""
    if not 1 < len(files) <= 12 or any(re.search(r"\d", file.stem) for file in files):
        return False
    headers = [set(table.names or ()) if (table := table_start(file)) else set() for file in files]
    return all(a - b and b - a and len(a & b) <= 1 for a, b in combinations(headers, 2))
