"""What the benchmarks share: interleaved timing, peak memory and Markdown tables."""

import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def interleaved(contenders, rounds):
    """Seconds of each contender in each round, after one call to warm up. Taking turns evens out drift."""
    for work in contenders.values():
        work()
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            start = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - start)
    return seconds


def ratio(slow, fast):
    """The median of the ratios round by round, with their range."""
    ratios = [a / b for a, b in zip(slow, fast, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def spread(values, digits=2):
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.{digits}f}{deviation}"


def _with_peak(work, arguments):
    start = time.perf_counter()
    result = work(*arguments)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return result, time.perf_counter() - start, int(peak[1]) / 2**20


def in_new_process(work, *arguments):
    """The result, the seconds and the peak resident memory in GB of `work` in a process of its own (Linux)."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, arguments).result()


def print_table(headings, rows):
    for row in [headings, ["---"] * len(headings), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
