"""Events as columns x, y, t and p, in NumPy, HDF5 or CSV files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from export.model.format import Binning
from hw_sim.errors import InputError
from nmcil.data.events import Recording, check_count, damaged
from nmcil.data.npz import ArrayFile
from nmcil.data.samples import is_whole
from nmcil.data.tables import Table, read_table, table_start

_SPELLINGS = {
    "x": r"xs?|x_(pos|coordinates)",
    "y": r"ys?|y_(pos|coordinates)",
    "t": r"ts?|time(stamp)?s?",
    "p": r"ps?|pol|polarity|polarities|on",
}
_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1}
_ORDER_FIX = "If its columns are not x, y, t, p, set event_columns to their order, such as 'txyp'."


def has_event_columns(table: Table) -> bool:
    """Whether the header names them, and the first rows are no sensor's x, y, z and pressure."""
    keys = _find_columns(names := table.names or [])
    if not keys:
        return False
    x, y, _, p = (table.floats(names.index(key)) for key in keys)
    return bool(
        np.mean(np.isin(p, (0, 1, -1))) > 0.5 or (len(names) == 4 and _are_pixels(x) and _are_pixels(y))
    )


def may_be_events(path: Path) -> bool:
    """Whether four columns could be two of pixels, one of times and one of polarities."""
    table = table_start(path)
    if not table or len(table.columns) != 4:
        return False
    columns = [table.floats(column) for column in range(4)]
    signs = [np.isin(column, (0, 1, -1)).all() and np.mean(np.diff(column) != 0) > 0.1 for column in columns]
    return (
        any(signs)
        and sum(_are_pixels(column) for column, sign in zip(columns, signs, strict=True) if not sign) > 1
    )


def _are_pixels(values: np.ndarray) -> bool:
    return is_whole(values) and bool((values >= 0).all() and (values < 2**31).all())


def is_recording(path: Path) -> bool:
    """Whether a NumPy file holds events rather than frames or images."""
    arrays = ArrayFile(path)
    if len(arrays) != 1:
        return {"t", "p"} <= {key.lower() for key in arrays} or _find_columns(arrays) is not None
    shape, dtype = arrays.header(next(iter(arrays)))
    return dtype.names is not None or (len(shape) == 2 and shape[1] == 4)


def read_numpy(path: Path, binning: Binning) -> Recording:
    """Arrays x, y, t and p; one array with those fields; or one array [events, 4] with those columns."""
    arrays = ArrayFile(path)
    if not is_recording(path):
        raise InputError(
            f"{path} is not a recording: arrays or columns x, y, t and p. Put images or frames together in "
            "one .npz, with x_train, y_train, x_test and y_test. For series, set series to true."
        )
    for key in _find_columns(arrays) or list(arrays)[:1]:
        check_count(path, max(arrays.header(key)[0], default=0))
    if len(arrays) > 1:
        return _from_named(path, arrays, binning)
    return _from_array(path, next(iter(arrays.values())), binning)


def read_csv(path: Path, binning: Binning) -> Recording:
    columns, are_named = _csv_columns(path, binning)
    pa.default_memory_pool().release_unused()  # the text, before binning needs as much again
    return (
        _from_columns(path, columns, binning)
        if are_named
        else _from_array(path, np.stack(columns, 1), binning)
    )


def _csv_columns(path: Path, binning: Binning) -> tuple[list[np.ndarray], bool]:
    """Four columns, and whether the header has put them in the order x, y, t, p."""
    table = read_table(path)
    check_count(path, len(table.lines))
    if table.names and (keys := _find_columns(table.names)):
        return [table.numbers(table.names.index(key)) for key in keys], True
    if len(table.columns) != 4 or (table.names and not binning.columns):
        raise InputError(
            f"{path} is not a table of events. Name its columns x, y, t and p, or keep just those four and "
            "set event_columns to their order."
        )
    return [table.numbers(column) for column in range(4)], False


def read_hdf5(path: Path, binning: Binning) -> Recording:
    """The one group, or the one dataset, that holds events, at any depth."""
    import h5py

    groups: dict[str, dict[str, Any]] = defaultdict(dict)

    def visit(name: str, item: Any) -> None:
        # Other kinds of dataset would draw on other files.
        if isinstance(item, h5py.Dataset) and item.shape and not item.external and not item.is_virtual:
            group, _, key = name.rpartition("/")
            groups[group][key] = item

    try:
        with h5py.File(path, "r") as file:
            file.visititems(visit)
            items = [item for group in groups.values() for item in group.values()]
            found = [
                [group[key] for key in keys] for group in groups.values() if (keys := _find_columns(group))
            ]
            found += [[item] for item in items if _find_columns(item.dtype.names or ())]
            found = found or [[item] for item in items if item.shape[1:] == (4,)]
            if len(found) != 1:
                raise InputError(
                    f"{path} has {len(found)} tables of events among {', '.join(i.name for i in items[:8])}. "
                    "Save one recording a file, as datasets or fields x, y, t and p."
                )
            check_count(path, max(item.size // (4 if item.ndim == 2 else 1) for item in found[0]))
            arrays = [item[()] for item in found[0]]
    except (OSError, RuntimeError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is compressed with a plugin that HDF5 lacks ({error}). Save it again with "
            "gzip, or set HDF5_PLUGIN_PATH."
        ) from error
    return _from_array(path, arrays[0], binning) if len(arrays) == 1 else _from_columns(path, arrays, binning)


def _find_columns(names: Iterable[str]) -> list[str] | None:
    """What x, y, t and p are called, with the plainest spelling of each first."""
    ordered = sorted(names, key=len)
    found = [[name for name in ordered if re.fullmatch(way, name.lower())] for way in _SPELLINGS.values()]
    return [matches[0] for matches in found] if all(found) else None


def _from_named(path: Path, columns: Mapping[str, np.ndarray], binning: Binning) -> Recording:
    keys = _find_columns(columns)
    if keys is None:
        raise InputError(f"{path} has {', '.join(columns)}. Name the events' parts x, y, t and p.")
    return _from_columns(path, [columns[key] for key in keys], binning)


def _from_array(path: Path, table: np.ndarray, binning: Binning) -> Recording:
    if table.dtype.names:
        return _from_named(path, {name: table[name] for name in table.dtype.names}, binning)
    order = binning.columns or "xytp"
    events = _from_columns(path, [table[:, order.index(key)] for key in "xytp"], binning, _ORDER_FIX)
    if not binning.columns and (events.t[1:] < events.t[:-1]).any():
        raise InputError(f"The third column of {path} does not rise, as times do. {_ORDER_FIX}")
    return events


def _from_columns(
    path: Path, parts: list[np.ndarray], binning: Binning, fix: str = "Correct or remove it."
) -> Recording:
    x, y, t, p = parts
    if any(part.dtype.kind not in "biuf" or part.shape != (t.size,) for part in parts):
        raise damaged(path, "x, y, t and p are not lists of numbers of one length")
    if not (_are_pixels(x) and _are_pixels(y)):
        raise InputError(f"In {path}, x and y are not pixel positions. {fix}")
    if not ((p == 1) | (p == 0) | (p == -1)).all():
        raise InputError(f"In {path}, p is not a polarity of 0 and 1, or -1 and 1. {fix}")
    times = _microseconds(path, t, binning.time_unit) if t.size else t.astype(np.int64)
    return Recording(x.astype(np.int32), y.astype(np.int32), times, p > 0)


def _microseconds(path: Path, t: np.ndarray, unit: str | None) -> np.ndarray:
    unit = unit or ("us" if is_whole(t) else "s")
    factor = _MICROSECONDS.get(unit, 1)
    if not -(2**62) < float(t.min()) * factor <= float(t.max()) * factor < 2**62:
        raise damaged(path, "some times are not finite")
    scaled = np.rint(t.astype(np.float64) * factor) if t.dtype.kind == "f" else t.astype(np.int64) * factor
    t = scaled.astype(np.int64)
    # From the first event, so that the rounding does not depend on where the clock starts.
    return (t - t.min()) // 1000 + t.min() // 1000 if unit == "ns" else t
