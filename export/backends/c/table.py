"""Reads the classes that a device has learnt. templates/table.c and templates/saving.c define the bytes."""

import re
import struct
import zlib

import numpy as np

from export.backends.c.migration import Examples, fit_migration
from export.model import Model
from export.model.prototypes import Table
from hw_sim.errors import InputError

NAME_BYTES, BLOCK = 32, 32
FNV_PRIME, LARGEST_CAPACITY = 16_777_619, 1024
_HEAD = struct.Struct("<Ii")  # the checksum and the count
_LABEL = struct.Struct("<4sIII12xI")  # "nmcl", the sequence, the id, the size and the CRC


def read_table(data: bytes, model: Model, examples: Examples | None = None) -> tuple[list[str], Table]:
    """The names and rows in a copy of `nmcil_learnt`, or in any dump of flash that `nmcil_save_table` has written to.

    With the `examples` that its export had, a table from firmware of nmcil 0.1 is migrated just as on a device.
    """
    assert model.metadata and model.metadata.prototypes
    space = model.metadata.prototypes.space
    try:
        if (saved := _in_flash(data, space.id)) is not None:
            rows = np.frombuffer(saved, _row(space.dimensions))
            return _names(rows), Table(sums=rows["sums"], counts=rows["samples"])
        if (rows := _copied(data, space.id, space.dimensions)).size:
            return _names(rows), Table(sums=rows["sums"], counts=rows["samples"])
        if (old := fit_migration(model, examples)) and (rows := _copied(data, old.id, old.dimensions)).size:
            return _names(rows), old.table(rows["sums"], rows["samples"])
    except UnicodeDecodeError:
        raise InputError("A name in the table is not UTF-8. Teach the class under one that is.") from None
    except ValueError:
        pass  # the checksum is right, but no device can have learnt such rows
    raise InputError(
        "These bytes hold no table of this backbone: they are blank, damaged, or another network's. "
        "Give a copy of the firmware's nmcil_learnt, or a dump of the flash that it was saved to."
    )


def _row(dimensions: int) -> np.dtype:
    return np.dtype([("name", f"S{NAME_BYTES}"), ("samples", "<i4"), ("sums", "<i4", (dimensions,))])


def _names(rows: np.ndarray) -> list[str]:
    names = [name.decode() for name in rows["name"]]
    if not all(names) or len(set(names)) < len(names) or (rows["samples"] < 1).any():
        raise ValueError("not a table")
    return names


def _in_flash(data: bytes, backbone: int) -> bytes | None:
    """The rows of the save that `nmcil_load_table` would take."""
    saves = []
    for found in re.finditer(rb"(?=nmcl.{28})", data, re.DOTALL):
        start = found.start()
        label = data[start : start + BLOCK]
        _, sequence, owner, size, crc = _LABEL.unpack(label)
        if owner == backbone and zlib.crc32(label[:-4] + (rows := data[start + BLOCK :][:size])) == crc:
            saves.append((data[start - BLOCK : start] == label, sequence, rows))
    return max(saves)[2] if saves else None


def _copied(data: bytes, backbone: int, dimensions: int) -> np.ndarray:
    """The rows in use, or none if the checksum is wrong for every capacity."""
    row = _row(dimensions)
    expected, count = _HEAD.unpack(data[: _HEAD.size].ljust(_HEAD.size, b"\0"))
    end = _HEAD.size + count * row.itemsize
    if 0 < count <= LARGEST_CAPACITY and end <= len(data):
        hashed = backbone
        for byte in data[4:end]:
            hashed = (hashed ^ byte) * FNV_PRIME % 2**32
        empty_rows = range(LARGEST_CAPACITY - count + 1)
        if any(hashed * pow(FNV_PRIME, n * row.itemsize, 2**32) % 2**32 == expected for n in empty_rows):
            return np.frombuffer(data[_HEAD.size : end], row)
    return np.empty(0, row)
