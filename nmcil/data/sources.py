"""Finding the reader for whatever the user gave as data."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmcil.data.arrays import read_arrays
from nmcil.data.named import NAMED_SETS, data_home
from nmcil.data.npz import ArrayFile
from nmcil.data.samples import Source
from nmcil.errors import InputError, unknown


def locate(source: str | os.PathLike[str]) -> str:
    """A data set's proper name, or the absolute path of a file or folder: valid from any working folder."""
    text = os.fspath(source)
    name = next((name for name in NAMED_SETS if _plain(name) == _plain(text)), None)
    if name:
        return name
    path = Path(text).expanduser()
    for candidate in (path, data_home() / path):
        if text and candidate.exists():
            return str(candidate.resolve())
    if re.fullmatch(r"[\w -]*", text):
        hint = unknown("data set", text, NAMED_SETS)
        raise InputError(f"{hint} There is no file or folder of that name here or in {data_home()}.")
    raise InputError(f"{text} does not exist. Give a folder, an .npz file or the name of a data set.")


def read_source(source: Any, test_only: bool) -> Source:
    if isinstance(source, str | os.PathLike):
        return _read_location(locate(source), test_only)
    if isinstance(source, Mapping):
        return read_arrays("the data", source, test_only)
    return read_arrays("the data", {"x": source[0], "y": source[1]}, test_only)


def _read_location(location: str, test_only: bool) -> Source:
    path = Path(location)
    if location in NAMED_SETS:
        saved = [file for file in sorted(data_home().glob("*.npz")) if _plain(file.stem) == _plain(location)]
        if location == "digits" or not saved:
            return NAMED_SETS[location](test_only)
        path = saved[0]
    return read_arrays(str(path), ArrayFile(path), test_only)


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
