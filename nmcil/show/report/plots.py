"""The report's plots, as SVG pictures. Each gives None where the run has nothing to show."""

import base64
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable
from io import BytesIO
from itertools import groupby
from operator import itemgetter
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from export.text import printable
from nmcil.data import InputFormat
from nmcil.data.sheet import draw_sample
from nmcil.show.report.curve import cost_of, draw_curve
from nmcil.show.report.findings import Findings
from nmcil.show.report.recording import Recording, draw_recording

RASTER_NEURONS = 40  # shown of each layer
THUMBNAIL_PIXELS = 160
SHOWN_SHARE = 0.01  # of the energy, for a layer to get a bar of its own
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9.5,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "nmcil",
    "text.parse_math": False,
}


def picture(draw: Callable[[Axes, Any], None]) -> Callable[[Any], str | None]:
    """Turns drawing on axes into making a data address."""

    @functools.wraps(draw)
    def render(model: Any) -> str | None:
        return _as_svg(lambda figure: draw(figure.subplots(), model), (5, 2.7))

    return render


def recording(heard: Recording) -> str | None:
    return _as_svg(lambda figure: draw_recording(figure, heard), (10.5, 4))


def _as_svg(draw: Callable[[Figure], None], inches: tuple[float, float]) -> str | None:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, svg = Figure(figsize=inches, layout="constrained"), BytesIO()
        draw(figure)
        if not any(axes.has_data() for axes in figure.axes):
            return None
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return _address("svg+xml", svg)


def thumbnail(sample: np.ndarray, form: InputFormat) -> str:
    """One raw sample, as a data address."""
    figure, png = Figure(figsize=(1, 1), dpi=THUMBNAIL_PIXELS), BytesIO()
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    draw_sample(axes, sample, form)
    figure.savefig(png, format="png", metadata={"Software": None})
    return _address("png", png)


@picture
def accuracy_of_runs(axes: Axes, runs: list[Findings]) -> None:
    for each in runs:
        _plot_by_task(axes, _by_task(each, "accuracy"))
    axes.set_ylabel("On the classes so far (%)")
    _name_runs(axes, [each.title for each in runs])


@picture
def accuracy_against_energy(axes: Axes, runs: list[Findings]) -> None:
    names = []
    for index, each in enumerate(runs):
        if energy := each.estimate["energy_j"]:
            axes.plot(energy, each.accuracy, "o", markersize=8, color=f"C{index}")
            names.append(f"{each.title} on {each.target}")
    axes.margins(0.2)
    axes.set(xlim=0, xlabel="Estimated energy a sample", ylabel="Test accuracy (%)")
    axes.xaxis.set_major_formatter(EngFormatter("J"))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    _name_runs(axes, names)


@picture
def confusion(axes: Axes, findings: Findings) -> None:
    """For more classes than a table holds."""
    counts = findings.confusion
    shares = np.sqrt(counts / np.maximum(counts.sum(1, keepdims=True), 1))
    signed = np.where(np.eye(len(counts), dtype=bool), shares, -shares)
    axes.imshow(signed, "RdBu", vmin=-1, vmax=1, interpolation="none")
    axes.set(xlabel="Taken for", ylabel="True class")
    axes.figure.set_figheight(4.4)  # type: ignore[union-attr]


@picture
def acceptance(axes: Axes, findings: Findings) -> None:
    """What moving the thresholds trades. The dots are where they stand."""
    margins, right = findings.answers.margin, findings.answers.labels == findings.labels
    for name, false in findings.backgrounds.items() if np.isfinite(margins).all() else []:
        shifts = np.r_[0, np.unique(np.quantile(np.r_[margins, false], np.linspace(0, 1, 200)))][:, None]
        x, y = 100 * (false >= shifts).mean(1), 100 * (right & (margins >= shifts)).mean(1)
        (line,) = axes.plot(x[1:], y[1:], label=name, clip_on=False)
        axes.plot(x[0], y[0], "o", color=line.get_color(), clip_on=False)
        axes.legend(loc="lower right")
    axes.set(xlim=(-1, 100), ylim=(0, 101), xlabel="Falsely accepted (%)", ylabel="Right and accepted (%)")


@picture
def training_loss(axes: Axes, findings: Findings) -> None:
    _plot_curve(axes, findings, "loss")
    _shade_tasks(axes, findings)
    axes.set(ylabel="Loss", ylim=0)


@picture
def training_accuracy(axes: Axes, findings: Findings) -> None:
    _plot_curve(axes, findings, "accuracy")
    _shade_tasks(axes, findings)
    axes.set_ylim(0, 103)
    axes.set_ylabel("Accuracy (%)", color="C0")
    if rates := [row["firing_rate"] for row in findings.run.curves() if row["firing_rate"]]:
        right = axes.twinx()
        _plot_curve(right, findings, "firing_rate", "C1")
        right.set_ylim(0, 2 * max(rates))
        right.set_ylabel("Spikes a neuron and step", color="C1")
        right.spines.right.set_visible(True)


@picture
def accuracy_by_task(axes: Axes, findings: Findings) -> None:
    for key, label in {"old_accuracy": "Old classes", "new_accuracy": "New classes"}.items():
        _plot_by_task(axes, _by_task(findings, key), label=label)
    _plot_by_task(axes, _by_task(findings, "accuracy"), label="All so far", color="black")
    axes.set(ylabel="Accuracy (%)", ylim=(0, 103))
    axes.legend()


@picture
def old_against_new(axes: Axes, findings: Findings) -> None:
    for key, label in {"old_logit": "Old classes", "new_logit": "New classes"}.items():
        _plot_by_task(axes, _by_task(findings, key), label=label)
    axes.axhline(0, visible=False)  # so that a tiny gap does not fill the plot
    axes.set_ylabel("Mean logit of the true class")
    axes.legend()


@picture
def compression(axes: Axes, findings: Findings) -> None:
    if curve := findings.compression:
        draw_curve(axes, curve, cost_of(curve), labels=False)
        axes.set_ylabel("Held-out accuracy (%)")


@picture
def energy_by_task(axes: Axes, findings: Findings) -> None:
    energies = [each["targets"][findings.target]["energy_j"] for each in findings.profiles]
    if len(energies) > 1 and all(energies):
        colours = ["C1" if "compression" in task else "C0" for task in findings.tasks]
        axes.bar(range(1, len(energies) + 1), energies, color=colours)
        axes.set(xlabel="Task (orange: compressed to a budget)" if "C1" in colours else "Task")
        axes.yaxis.set_major_formatter(EngFormatter("J"))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))


@picture
def firing_rates(axes: Axes, findings: Findings) -> None:
    layers = [each for each in findings.profiles[-1]["layers"] if each["firing_rate"] is not None]
    spikes, chances = (
        _by_layer({layer["name"]: layer[key] for layer in layers}) for key in ("spikes", "neuron_updates")
    )
    _plot_layers(axes, {name: spikes[name] / count for name, count in chances.items() if count})
    axes.set_xlabel("Spikes a neuron and step")


@picture
def energy_by_layer(axes: Axes, findings: Findings) -> None:
    energies = _by_layer(findings.estimate["layer_energy_j"] or {})
    shown = {name: each for name, each in energies.items() if each >= SHOWN_SHARE * sum(energies.values())}
    rest = sum(each for name, each in energies.items() if name not in shown)
    _plot_layers(axes, shown | ({"the rest": rest} if rest else {}))
    axes.xaxis.set_major_formatter(EngFormatter("J"))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.set_xlabel("Estimated energy a sample")


@picture
def spike_raster(axes: Axes, findings: Findings) -> None:
    *_, newest = _by_extractor(findings.spikes).values() or [{}]
    for depth, spikes in enumerate(newest.values()):
        shown = np.random.default_rng(0).permutation(spikes.shape[1])[:RASTER_NEURONS]
        steps, neurons = np.nonzero(spikes[:, shown])
        axes.hlines(
            depth + neurons / len(shown) * 0.85, steps + 0.65, steps + 1.35, colors=f"C{depth}", linewidth=0.9
        )
        axes.set(xlim=(0.5, len(spikes) + 0.5), ylim=(len(newest), -0.15), xlabel="Time step")
    axes.set_yticks(np.arange(len(newest)) + 0.42, list(newest))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _by_task(findings: Findings, key: str) -> np.ndarray:
    return np.array([task[key] for task in findings.tasks], float)


def _by_extractor(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Nodes are named like 07_e2_conv3, and populations like e2_lif3."""
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in values.items():
        extractor, _, layer = name.lstrip("0123456789_").partition("_")
        groups[extractor.removeprefix("e")][layer or extractor] = value
    return groups


def _by_layer(values: dict[str, float]) -> dict[str, float]:
    """Summed over the extractors."""
    totals: dict[str, float] = defaultdict(float)
    for layers in _by_extractor(values).values():
        for name, value in layers.items():
            totals[name] += value
    return totals


def _plot_layers(axes: Axes, values: dict[str, float]) -> None:
    if values:
        axes.barh(list(values), list(values.values()))
        axes.set_ylim(len(values) - 0.4, -0.6)
        axes.tick_params("y", labelsize=8, length=0)
        axes.figure.set_figheight(0.8 + 0.14 * max(len(values), 5))  # type: ignore[union-attr]


def _plot_by_task(axes: Axes, values: np.ndarray, **style: Any) -> None:
    axes.plot(range(1, len(values) + 1), values, "o-", markersize=4, **style)
    axes.set_xlabel("Task")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _plot_curve(axes: Axes, findings: Findings, key: str, colour: str = "C0") -> None:
    """All epochs in a row, with a break at each stage."""
    stages = groupby(_epochs(findings), itemgetter("task", "stage"))
    points = [each for _, stage in stages for each in (*map(itemgetter("place", key), stage), (None, None))]
    if any(value is not None for _, value in points):
        axes.plot(*np.array(points, float).T, ".-", markersize=3, color=colour)


def _epochs(findings: Findings) -> list[dict[str, Any]]:
    return [row | {"place": place} for place, row in enumerate(findings.run.curves(), 1)]


def _shade_tasks(axes: Axes, findings: Findings) -> None:
    for task, epochs in groupby(_epochs(findings), itemgetter("task")):
        if task % 2 == 0:
            places = [row["place"] for row in epochs]
            axes.axvspan(places[0] - 0.5, places[-1] + 0.5, color="#eef1f5", linewidth=0, zorder=0)
    axes.set_xlabel("Epoch, with every other task shaded" if axes.patches else "Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _name_runs(axes: Axes, names: list[str]) -> None:
    if names:
        axes.legend(axes.lines, [printable(name)[-48:] for name in names], fontsize=8)


def _address(kind: str, content: BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
