"""Keeps numba on as many threads as torch."""

import numba
import torch


def thread_count() -> int:
    """The number of parts to split a kernel's work into, with numba set to run that many at once."""
    count = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    numba.set_num_threads(count)
    return count
