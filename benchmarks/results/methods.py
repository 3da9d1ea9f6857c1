"""All spiking methods on the same data and memory: accuracy, forgetting, weights, operations and energy."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import nmcil
from benchmarks.measure import print_table
from nmcil.config.registry import METHODS
from nmcil.metrics import average_forgetting

SAMPLES = 128


def measure(out, method):
    """Each quantity after each task, for seed 0."""
    run = out / "cifar100-small" / method / "seed-0"  # shared with the ablations of results.py
    metrics = nmcil.train("cifar100-small", out=run, resume=True, quiet=True, method=method)
    profiles = nmcil.profile(run, task="all", targets=["loihi"], samples=SAMPLES)["tasks"]
    return {
        "Accuracy (%)": [task["accuracy"] for task in metrics["tasks"]],
        "Forgetting (points)": [
            average_forgetting(metrics["accuracy_matrix"][: t["task"]]) for t in metrics["tasks"]
        ],
        "Weights (k)": [task["weights"] / 1e3 for task in metrics["tasks"]],
        "Synaptic operations (M)": [each["per_sample"]["synaptic_ops"] / 1e6 for each in profiles],
        "Loihi energy (µJ)": [each["targets"]["loihi"]["energy_j"] * 1e6 for each in profiles],
    }


def plot(measured, path):
    figure = Figure(figsize=(11, 6), layout="constrained")
    *by_task, trade_off = figure.subplots(2, 3).flat
    for index, (method, series) in enumerate(measured.items()):
        style = {"marker": "o", "markersize": 3, "color": "black" if index == 10 else f"C{index}"}
        for axes, (quantity, values) in zip(by_task, series.items(), strict=True):
            axes.plot(range(1, len(values) + 1), values, **style)
            axes.set(xlabel="Task", ylabel=quantity, xticks=range(1, len(values) + 1))
        trade_off.scatter(
            series["Loihi energy (µJ)"][-1], series["Accuracy (%)"][-1], c=style["color"], label=method
        )
    trade_off.set(xlabel="Loihi energy after the last task (µJ)", ylabel="Last accuracy (%)", xlim=0)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/results"))
    parser.add_argument("--plot", type=Path, default=Path("docs/images/methods.png"))
    options = parser.parse_args()
    measured = {method: measure(options.out, method) for method in METHODS}
    digits = [1, 1, 0, 2, 1]
    rows = [
        [
            method,
            *(
                " / ".join(f"{v:.{d}f}" for v in values)
                for values, d in zip(series.values(), digits, strict=True)
            ),
        ]
        for method, series in measured.items()
    ]
    print_table(["Method", *measured["alade"]], rows)
    plot(measured, options.plot)
