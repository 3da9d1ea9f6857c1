"""The training step, a whole run and the simulator, at this commit and at an earlier one, in turn."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import print_table, ratio

# Each tree runs its own benchmarks' code, once for each line that it is sent.
WORKER = """
import sys, time
import run, simulator, step, torch
layout, data = step.backbone_layout("resnet8", 16, (3, 32, 32)), run.small_cifar100()
if hasattr(step, "TRAINED_RATE"):  # both sides fire as they do when they start
    steps = [step.training_step("nmcil", each, layout, 64, "cpu", None) for each in ("float32", "bfloat16")]
else:
    steps = [step.training_step(name, layout, 64, "cpu") for name in ("nmcil", "nmcil, bf16")]
simulate = simulator.contenders(*simulator.NETWORKS["resnet8, width 16"], 0.1)["hw_sim"]
work = {
    "5 steps, float32": lambda: [steps[0]() for _ in range(5)],
    "5 steps, bfloat16": lambda: [steps[1]() for _ in range(5)],
    "A run of 5 tasks": lambda: run.ours(data, run.SMALL | {"tasks": 5, "epochs": 2}),
    "The default run, shortened": lambda: run.ours("digits", {"epochs": 3}),
    "The simulator, 5 times": lambda: [simulate() for _ in range(5)],
}
if not torch.cpu._is_avx512_bf16_supported():  # emulated, which no run chooses
    del work["5 steps, bfloat16"]
print("|".join(work), flush=True)
for line in sys.stdin:
    start = time.perf_counter()
    work[line.strip()]()
    print(time.perf_counter() - start, flush=True)
"""


def start(tree):
    environment = os.environ | {"PYTHONPATH": f"{tree}{os.pathsep}{tree}/benchmarks"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", WORKER], cwd=tree, env=environment, **pipes)


def seconds(worker, name):
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="1ef0bcd")
    parser.add_argument("--rounds", type=int, default=7)
    options, here = parser.parse_args(), Path(__file__).parent.parent
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.run(
            ["git", "archive", options.commit], cwd=here, capture_output=True, check=True
        )
        subprocess.run(["tar", "-x", "-C", earlier], input=archive.stdout, check=True)
        with start(earlier) as old, start(here) as new:
            names, _ = (worker.stdout.readline().strip().split("|") for worker in (old, new))
            rows = []
            for name in names:
                _, *rounds = (
                    [seconds(worker, name) for worker in (old, new)] for _ in range(options.rounds + 1)
                )
                times = list(zip(*rounds, strict=True))
                rows.append([name, *(f"{statistics.median(each):.2f}" for each in times), ratio(*times)])
    print_table(["Work", f"{options.commit}, s", "Now, s", "Speed-up"], rows)
