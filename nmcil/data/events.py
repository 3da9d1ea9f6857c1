"""One recording of an event camera, and what its readers share."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from hw_sim.errors import InputError
from nmcil.data.limits import MAX_EVENTS, check_limit


@dataclass(frozen=True, eq=False)
class Recording:
    """Events: column `x`, row `y`, time `t` in int64 microseconds, and polarity `on`.

    `sensor_size` is the height and width that the file states, beyond which a few events may stray.
    Where it states none, it is the least that the sensor can be.
    """

    x: np.ndarray
    y: np.ndarray
    t: np.ndarray
    on: np.ndarray
    sensor_size: tuple[int, int] = (1, 1)
    is_stated: bool = False


def unwrapped(t: np.ndarray) -> np.ndarray:
    """The times of a 32-bit clock, which starts again every 72 minutes."""
    return np.unwrap(t.astype(np.int64), period=2**32)


def check_count(path: Path, count: int) -> None:
    check_limit(path, count, MAX_EVENTS, "events", "Cut it into shorter recordings.")


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged or is not a recording: {cause}. Replace or remove it.")


@contextmanager
def decoder(module: str, path: Path) -> Iterator[ModuleType]:
    """A library of the extra `events`, whose complaints then name the file."""
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise InputError(f"Reading {path} needs {module}. Run: pip install 'nmcil[events]'") from None
    try:
        yield library
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        raise damaged(path, str(error)) from error
