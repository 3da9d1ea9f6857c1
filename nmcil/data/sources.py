"""Finding the reader for whatever the user gave as data."""

import logging
import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from export.model.format import InputFormat
from hw_sim.errors import InputError, unknown
from nmcil.data.arrays import read_arrays
from nmcil.data.convert import common_family
from nmcil.data.datasets import is_dataset, read_datasets
from nmcil.data.files import has_samples
from nmcil.data.folders import labelled, read_folder
from nmcil.data.heidelberg import find_splits, read_heidelberg
from nmcil.data.named import (
    HEIDELBERG_SETS,
    NAMED_SETS,
    READERS,
    data_home,
    find_at_home,
    heidelberg_file,
    plain,
)
from nmcil.data.npz import ArrayFile
from nmcil.data.options import DataOptions
from nmcil.data.samples import Data, Source
from nmcil.data.tables import LOG_SUFFIXES, TABLE_SUFFIXES
from nmcil.data.windows import is_stream, read_series


def locate(source: str | os.PathLike[str]) -> str:
    """A data set's proper name, or the absolute path of a file or folder: valid from any working folder."""
    text = os.fspath(source)
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own fails on a name like "~draft")
    name = next((name for name in NAMED_SETS if plain(name) == plain(text)), None)
    is_own_folder = name and path.is_dir() and data_home().resolve() != Path.cwd() and has_samples(path)
    if name == "digits" and is_own_folder and isinstance(source, str):
        logging.getLogger("nmcil").warning("Using the embedded digits. For the folder, write ./%s", text)
        return name
    if name and not is_own_folder:
        return name
    for candidate in (path, data_home() / path):
        if text and candidate.exists():
            return str(candidate.resolve())
    if re.fullmatch(r"[\w -]*", text):
        own = get_close_matches(text, [folder.name for folder in Path().glob("*/")], n=1)
        hint = unknown("data set", text, [*NAMED_SETS, *own])
        raise InputError(f"{hint} There is no file or folder of that name here or in {data_home()}.")
    raise InputError(f"{text} does not exist. Give a folder, an .npz file or the name of a data set.")


def is_published(source: Any) -> bool:
    """Whether it is a named set. Its split is kept as it is, so that results compare with others'."""
    return isinstance(source, str | os.PathLike) and locate(source) in NAMED_SETS


def read_source(source: Any, test_only: bool, options: DataOptions, like: InputFormat | None) -> Source:
    """With `test_only`, the training part is read only if it is called that and there is no test part."""
    if isinstance(source, str | os.PathLike):
        found = _read_location(locate(source), test_only, options, like)
        files = [
            file for part in (found.train, found.test) if part and part.x.dtype == object for file in part.x
        ]
        are_logs = files and common_family(found.name, files, options, like) == "tables"
        return read_series(found, options, like) if are_logs else found
    if isinstance(source, Data):
        scale = source.input.scale if source.input.color_mode else None
        return Source("the data", source.class_names, source.train, source.test, scale)
    if isinstance(source, Mapping):
        return read_arrays("the data", source, test_only)
    if is_dataset(source):
        return read_datasets({"test" if test_only else "train": source})
    if isinstance(source, tuple | list) and len(source) == 2:
        first, second = source
        if is_dataset(first) and is_dataset(second):
            return read_datasets({"test": second} if test_only else {"train": first, "test": second})
        return read_arrays("the data", {"x": first, "y": second}, test_only)
    raise InputError(
        f"Cannot read data from a {type(source).__name__}. Give a name, a path, a pair (x, y), a dict with "
        "x_train, y_train, x_test and y_test, a torch Dataset, or a pair of those (train, test)."
    )


def _read_location(location: str, test_only: bool, options: DataOptions, like: InputFormat | None) -> Source:
    path = Path(location)
    if location in HEIDELBERG_SETS:
        path = heidelberg_file(location)
    elif location in NAMED_SETS:
        saved = None if location == "digits" else find_at_home(f"{location}.npz")
        if saved is None:
            return READERS[location](test_only)
        path = saved
    if files := find_splits(path):
        return read_heidelberg(files, test_only, options, like)
    if path.is_dir():
        return read_folder(path, test_only, options.class_folders, like, is_stream(options, like))
    if path.suffix.lower() in TABLE_SUFFIXES | LOG_SUFFIXES and is_stream(options, like):
        log = labelled({path.stem: [path]}, [path.stem])
        return Source(location, [path.stem], None if test_only else log, log if test_only else None)
    if path.suffix.lower() != ".npz" or not path.is_file():
        raise InputError(
            f"{path} is neither a folder nor an .npz file. Unpack an archive first, and save arrays with "
            "their labels: numpy.savez(file, x_train=..., y_train=..., x_test=..., y_test=...)."
        )
    return read_arrays(str(path), ArrayFile(path), test_only)
