"""Helper threads that take the parts of a job as they come to them.

The thread with the job takes parts too, and waits only for those that a helper has begun. So a helper whose core
another program holds delays nobody, where OpenMP's threads would all wait a time slice for it at every kernel.
"""

import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count
from numba import int64, njit, typeof, void
from numpy import ndarray

from nmcil.execution.kernels.native import add, call, pack, pause, read, write

SPIN_LIMIT = 50_000  # pauses, about a millisecond, after which a waiting thread gives up its core
SHORT_JOB = 200_000  # values in its largest array
BUSY_SHARE = 0.75  # of a core: a thread that gets less is sharing it
MEASURE_SECONDS, ALONE_SECONDS = 0.1, 1.0  # over which that is measured, and for which it then holds
LEFT, DONE, FAILED, PARTS, ENTRY, ARGUMENTS, SLEEP, DISMISSED = range(8)  # the cells of the board

usable_cores = functools.cache(cpu_count)


def shared_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compiles function(*arguments, part, parts). The result takes (parts, *arguments), and runs each part."""
    options: Any = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    kernel, addresses = njit(cache=True, **options)(function), {}

    def run(parts: int, *arguments: Any) -> None:
        # All that numba's types depend on, found far quicker than those.
        key = tuple((a.dtype, a.ndim, a.flags.num) if type(a) is ndarray else type(a) for a in arguments)
        if key not in addresses:
            compiled = kernel.get_compile_result(void(*map(typeof, arguments), int64, int64))
            addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        _team(os.getpid()).run(parts, addresses[key], arguments)

    return run


@njit(cache=True, inline="always")
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """Where a part of `count` things starts and stops."""
    return count * part // parts, count * (part + 1) // parts


def in_parts(parts: int, work: Callable[[int, int], None]) -> None:
    """Calls work(part, parts) for each part, from Python. It should be long, and release the GIL."""
    team = _team(os.getpid())
    team.board[DISMISSED] = 1
    offers = {part: team.pool.submit(work, part, parts) for part in range(1, parts)}
    work(0, parts)
    for part in reversed(list(offers)):
        if offers[part].cancel():
            del offers[part]
            work(part, parts)
    for offer in offers.values():
        offer.result()


class _LoadMonitor:
    """Whether other programs have lately taken this thread's core.

    A helper that waits between short jobs then takes more time from this thread than it saves.
    """

    def __init__(self) -> None:
        self.clock, self.used, self.until = time.monotonic(), time.thread_time(), 0.0

    def is_busy(self) -> bool:
        if (clock := time.monotonic()) > self.clock + MEASURE_SECONDS:
            used = time.thread_time()
            if used - self.used < BUSY_SHARE * (clock - self.clock):
                self.until = clock + ALONE_SECONDS
            self.clock, self.used = clock, used
        return clock < self.until


class _Team:
    def __init__(self) -> None:
        self.load = _LoadMonitor()
        self.pool = ThreadPoolExecutor(max(1, usable_cores() - 1), "nmcil")
        self.helpers: list[Future[None]] = []
        self.board, self.in_use = np.zeros(8, np.int64), threading.Lock()
        sleep = ctypes.CDLL("kernel32").Sleep if sys.platform == "win32" else ctypes.CDLL(None).usleep
        self.board[SLEEP] = ctypes.cast(sleep, ctypes.c_void_p).value or 0

    def run(self, parts: int, kernel: int, arguments: tuple[Any, ...]) -> None:
        if parts == 1 or (self.load.is_busy() and max(getattr(a, "size", 0) for a in arguments) < SHORT_JOB):
            failed = _launch(np.zeros(8, np.int64), parts, kernel, *arguments)
        else:
            with self.in_use:
                self.call_helpers(parts - 1)
                failed = _launch(self.board, parts, kernel, *arguments)
        if failed:  # the only error that a kernel can raise
            raise MemoryError

    def call_helpers(self, count: int) -> None:
        self.board[DISMISSED] = 0
        self.helpers = [helper for helper in self.helpers if not helper.done()]
        self.helpers += [self.pool.submit(_help, self.board) for _ in range(count - len(self.helpers))]


@functools.cache
def _team(process: int) -> _Team:
    """A forked process has none of its parent's threads."""
    return _Team()


@njit(cache=True, nogil=True)
def _launch(board: ndarray, parts: int, kernel: int, *arguments: Any) -> int:
    entry, address = pack(kernel, arguments)
    return _lead(board, entry, address, parts)


@njit(cache=True)
def _lead(board: ndarray, entry: int, arguments: int, parts: int) -> int:
    board[DONE], board[FAILED], board[PARTS], board[ENTRY], board[ARGUMENTS] = 0, 0, parts, entry, arguments
    write(board, LEFT, parts)
    _take_parts(board)
    waited = 0
    while read(board, DONE) < parts:
        waited += 1
        pause()
        if waited > SPIN_LIMIT:
            call(board[SLEEP], 1, 0, 0)
    return board[FAILED]


@njit(cache=True, nogil=True)
def _help(board: ndarray) -> None:
    waited = 0
    while waited < SPIN_LIMIT and not read(board, DISMISSED):
        waited = 0 if _take_parts(board) else waited + 1
        pause()


@njit(cache=True)
def _take_parts(board: ndarray) -> int:
    taken = 0
    while read(board, LEFT) > 0:
        left = add(board, LEFT, -1)
        if left > 0:  # the job cannot change now, until this part is done
            add(board, FAILED, call(board[ENTRY], board[ARGUMENTS], board[PARTS] - left, board[PARTS]))
            add(board, DONE, 1)
            taken += 1
    return taken
