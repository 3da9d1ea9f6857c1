"""How many threads the engine may use."""

import functools
import os

import numba
from joblib import cpu_count


def thread_count() -> int:
    """Numba's, within OMP_NUM_THREADS and a container's limit on processor time."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    most = min(vars(numba.config)["NUMBA_NUM_THREADS"], _usable_cores())
    return min(most, int(asked)) if asked.isdecimal() and int(asked) else most


_usable_cores = functools.cache(cpu_count)
