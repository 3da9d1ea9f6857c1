"""Training beside one busy process a core, and the demo on a machine that has compiled nothing yet (Linux)."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from benchmarks.measure import print_table, ratio, spread

CASES = {
    "`digits`": {"classes": 4, "tasks": 2},
    "`resnet8` on 32x32 photos": {
        "data": "cifar100",
        "classes": 4,
        "tasks": 2,
        "epochs": 2,
        "samples_per_class": 150,
    },
}
TRAIN = """
import json, sys, tempfile, time
import nmcil
def train(**changes):
    with tempfile.TemporaryDirectory() as out:
        return nmcil.train(out=out, quiet=True, **json.loads(sys.argv[1]) | changes).records(None)[-1]
train(epochs=1, samples_per_class=40, stage2_epochs=1)
print(flush=True)
for _ in sys.stdin:
    start = time.perf_counter()
    weights = train()["classifier"]
    print(time.perf_counter() - start, weights, flush=True)
"""
ONE_THREAD = {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
DEFAULT = {name: value for name, value in os.environ.items() if name not in ONE_THREAD}


@contextlib.contextmanager
def busy():
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def once(worker):
    print(file=worker.stdin, flush=True)
    seconds, weights = worker.stdout.readline().split()
    return float(seconds), weights


def load(rounds):
    rows, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    for name, settings in CASES.items():
        command = [sys.executable, "-c", TRAIN, json.dumps(settings)]
        with (
            subprocess.Popen(command, env=DEFAULT, **pipes) as default,
            subprocess.Popen(command, env=DEFAULT | ONE_THREAD, **pipes) as single,
        ):
            for worker in (default, single):
                worker.stdout.readline()
            quiet, weights = once(default)
            with busy():
                ours, theirs = zip(*((once(default), once(single)) for _ in range(rounds)), strict=True)
        seconds = [[each for each, _ in side] for side in (ours, theirs)]
        same = all(each == weights for _, each in ours)
        rows.append([name, f"{quiet:.1f}", *(spread(each, 1) for each in seconds), ratio(*seconds), same])
    print_table(["Run", "Quiet, s", "Busy, s", "Busy, one thread, s", "Ratio", "Same weights"], rows)


def demo_twice():
    """The seconds of a first demo and of a second, and the lines that it prints."""
    seconds = []
    with TemporaryDirectory() as home:
        caches = {name: f"{home}/{name}" for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "MPLCONFIGDIR")}
        for _ in range(2):
            start, command = time.perf_counter(), [sys.executable, "-m", "nmcil", "demo"]
            printed = subprocess.check_output(command, cwd=home, env=DEFAULT | caches)
            seconds.append(time.perf_counter() - start)
    return *seconds, len(printed.splitlines())


def cold(rounds):
    first, second, lines = zip(*(demo_twice() for _ in range(rounds)), strict=True)
    figures = spread(first, 1), spread(second, 1), ratio(first, second), lines[0]
    print_table(["First demo, s", "Second, s", "Ratio", "Lines"], [figures])


if __name__ == "__main__":
    tables = {"load": load, "cold": cold}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", action="append", choices=tables)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in options.table or tables:
        tables[name](options.rounds)
