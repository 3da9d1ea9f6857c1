"""Reading .npy and .npz files: the header first, and never a pickle."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from hw_sim.errors import InputError
from nmcil.data.limits import check_memory

_DAMAGE = (
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class ArrayFile(Mapping[str, np.ndarray]):
    """The arrays of an .npz, each read when it is asked for. An .npy holds one, under the key ""."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._keys = [""]
        if path.suffix.lower() != ".npy":
            with self._naming_damage(), zipfile.ZipFile(path) as archive:
                for member in archive.infolist():  # a damaged directory could hide an array without a word
                    archive.open(member).close()
                    if member.comment:
                        raise ValueError("its directory is malformed")
                self._keys = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> np.ndarray:
        shape, dtype = self.header(key)
        check_memory(self.describe(key), shape, dtype.itemsize)
        with self._open(key) as (stream, _):
            return npy.read_array(stream, allow_pickle=False)

    def header(self, key: str) -> tuple[tuple[int, ...], np.dtype]:
        """An array's shape and type, without its values."""
        with self._open(key) as (stream, size):
            is_first_version = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
            if dtype.hasobject:
                raise InputError(
                    f"{self.describe(key)} holds Python objects, and loading those could run code. Save "
                    "labels with .astype(str), and samples as one numeric array."
                )
            if math.prod(shape) * dtype.itemsize != size - stream.tell():
                raise ValueError(f"its length does not fit an array of shape {list(shape)}")
            return shape, dtype

    def describe(self, key: str) -> str:
        return f"{key} of {self.path}" if key else str(self.path)

    @contextmanager
    def _open(self, key: str) -> Iterator[tuple[IO[bytes], int]]:
        if key not in self._keys:
            raise KeyError(key)
        with self._naming_damage():
            if key:
                with zipfile.ZipFile(self.path) as archive, archive.open(f"{key}.npy") as member:
                    yield member, archive.getinfo(f"{key}.npy").file_size
            else:
                with self.path.open("rb") as file:
                    yield file, self.path.stat().st_size

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, *_DAMAGE) as error:
            raise InputError(
                f"{self.path} is damaged or is not a NumPy file ({error}). Copy or save it again."
            ) from error
