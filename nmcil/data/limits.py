"""The stated limits. Each is checked from a header or a file size, before the memory is taken."""

import math
import os
import sys
from collections.abc import Sequence

from hw_sim.errors import InputError

MAX_PHOTO_PIXELS = 150_000_000
MAX_EVENTS = 50_000_000
MAX_TABLE_BYTES = 2**28
MAX_COLUMNS = 2**15
MAX_SOUND_VALUES = 2**26  # as mono at the network's rate: 139 minutes at 8 kHz
MAX_CLASSES = 25_000
MAX_BYTES = 256 * 2**30


def check_limit(where: object, count: int, limit: int, unit: str, fix: str) -> None:
    if count > limit:
        raise InputError(f"{where} has {count:,} {unit}; the limit is {limit:,}. {fix}")


def check_memory(where: object, shape: Sequence[int], itemsize: int = 1) -> None:
    """Refuse an array that would fill over half of the memory: converting or splitting it makes a copy."""
    needed, allowed = math.prod(shape) * itemsize, min(MAX_BYTES, _memory_bytes() // 2)
    if needed > allowed:
        raise InputError(
            f"{where} would take {needed / 2**30:,.1f} GiB as an array of shape {list(shape)}; the limit "
            f"here is {allowed / 2**30:,.1f} GiB. Use fewer or smaller samples, or fewer frames."
        )


def _memory_bytes() -> int:
    """The machine's memory, or this process's cap on it if that is lower."""
    if sys.platform == "win32":
        return 2 * MAX_BYTES
    import resource

    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([physical, *(cap for cap in caps if cap != resource.RLIM_INFINITY)])
