"""The plot of accuracy against cost that `fit` leaves in its run."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from export.atomic import write_atomically

# The scale and label of each cost. The first that is capped is drawn, or else the first that the target has.
_AXES = {
    "energy_j": (1e6, "Estimated µJ a sample"),
    "instructions": (1e-6, "Millions of instructions a sample"),
    "flash_bytes": (1e-3, "kB of flash"),
    "ram_bytes": (1e-3, "kB of RAM"),
    "cores": (1, "Cores"),
    "weights": (1, "Weights"),
}


Curve = Sequence[Mapping[str, Any]]


def save_curve(result: Mapping[str, Any], path: Path) -> Path:
    curve, budget = result["curve"], result["budget"]
    key, figure = cost_of(curve, budget), Figure(figsize=(7.5, 4.2), layout="constrained")
    axes, (scale, unit) = figure.subplots(), _AXES[key]
    draw_curve(axes, curve, key)
    if budget["max_drop"] is not None:
        lowest = curve[0]["validation_accuracy"] - budget["max_drop"]
        axes.axhline(lowest, linestyle="--", color="grey", label="Largest drop allowed")
    if budget.get(key):
        axes.axvline(budget[key] * scale, linestyle=":", color="grey", label="Budget")
    axes.set_xlabel(f"{unit} on {result['target']}", parse_math=False)
    judges = result["validation_samples"] + result["held_back_samples"]
    axes.set_ylabel(f"Accuracy on {judges:,} held-out samples (%)")
    axes.legend(frameon=False, loc="lower right")
    picture = BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    write_atomically(path, picture.getvalue())
    return path


def cost_of(curve: Curve, budget: Mapping[str, Any] | None = None) -> str:
    """The key of the cost to draw."""
    known = [key for key in _AXES if all(point.get(key) for point in curve)]
    return next((key for key in known if budget and budget.get(key)), known[0])


def draw_curve(axes: Axes, curve: Curve, key: str, labels: bool = True) -> None:
    scale, unit = _AXES[key]
    costs = [point[key] * scale for point in curve]
    accuracies = [point["validation_accuracy"] for point in curve]
    errors = [1.96 * point["drop_error"] for point in curve]
    axes.errorbar(costs, accuracies, errors, fmt="o", capsize=3, label="With the drop's 95% interval")
    kept = sorted(
        (costs[i], accuracies[i]) for i, point in enumerate(curve) if point.get("within_drop", True)
    )
    axes.plot(*zip(*kept, strict=True), color="C0")
    for cost, accuracy, point in zip(costs, accuracies, curve, strict=True):
        if labels:
            place: Any = {"xytext": (4, -6), "textcoords": "offset points", "rotation": -60, "va": "top"}
            axes.annotate(point["change"], (cost, accuracy), fontsize=7, color="dimgrey", **place)
        if point.get("chosen"):
            axes.plot(cost, accuracy, "*", markersize=16, color="tab:orange", label="Chosen", zorder=3)
    axes.set(xscale="log", xlabel=unit)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(costs) < 100 * min(costs) else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.1, 0.15)
