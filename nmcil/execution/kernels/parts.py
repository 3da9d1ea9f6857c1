"""How many parts the work on a CPU is cut into, for the threads of `team`.

Torch's threads stall for a whole time slice whenever another program has one of their cores, and torch cannot drop
to fewer without rounding differently. So while a network trains, torch keeps to one thread and we cut the work. The
cut depends on the work's size and the number of threads, and never on the load.
"""

import contextlib
import ctypes
import functools
import platform
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from nmcil.execution.kernels.team import usable_cores

SMALLEST_PART = 30_000  # values that a neuron's kernel walks; less is not worth handing over
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h

_taken_threads: ContextVar[int] = ContextVar("threads taken from torch", default=0)


@contextlib.contextmanager
def own_threads() -> Iterator[None]:
    """Torch keeps to one thread, and our kernels get those that it had."""
    token = _taken_threads.set(thread_count())
    try:
        with _torch_on(1):
            yield
    finally:
        _taken_threads.reset(token)


@contextlib.contextmanager
def torch_threads() -> Iterator[None]:
    """Lends the threads back to torch, for a few long operations."""
    with _torch_on(thread_count()):
        yield


def thread_count() -> int:
    """Torch's, which follows OMP_NUM_THREADS, within a container's limit on processor time."""
    return _taken_threads.get() or min(torch.get_num_threads(), usable_cores())


def part_count(values: int) -> int:
    _keep_freed_memory()
    return max(1, min(thread_count(), values // SMALLEST_PART))


@contextlib.contextmanager
def _torch_on(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands a step's memory back to the system, and faulting it in again costs a tenth of the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
