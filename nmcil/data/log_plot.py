"""A plot of a few logs as they were read: a line for each channel, over a colour for each class."""

from collections import defaultdict

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from export.text import printable
from nmcil.data.samples import Data
from nmcil.data.stretches import Stretch

_LOGS, _POINTS = 8, 4000


def draw_logs(data: Data) -> Figure:
    logs = _some_logs(data)
    figure = Figure(
        figsize=(11, 0.8 + len(logs) * (0.5 + 0.2 * min(data.input.channel_count, 16))),
        dpi=110,
        layout="constrained",
    )
    colours = {
        name: colormaps["tab20"](2 * i % 20 + i // 10 % 2, 0.3) for i, name in enumerate(data.class_names)
    }
    values = np.concatenate([one.values for log in logs for one in log])
    mean, spread = values.mean(0), values.std(0)
    lanes = -np.arange(len(mean))
    for axes, log in zip(figure.subplots(len(logs), squeeze=False)[:, 0], logs, strict=True):
        for one in log:
            rows = np.arange(0, len(one.values), 1 + len(one.values) // _POINTS)
            lines = (one.values[rows] - mean) / np.where(spread, 7 * spread, 1) + lanes
            axes.plot(one.start + rows / (one.rate or 1), lines, color="0.15", linewidth=0.4)
            for label, start, stop in one.spans:
                axes.axvspan(
                    one.seconds(start), one.seconds(stop), color=colours.get(label or "", "none"), linewidth=0
                )
        names = data.input.channels or [str(number + 1) for number in range(len(lanes))]
        axes.set_yticks(lanes, [printable(name)[:20] for name in names], size=7, parse_math=False)
        axes.set_title(
            printable(log[0].name.removeprefix(data.name))[-70:].lstrip("/\\"),
            loc="left",
            size=8,
            pad=2,
            parse_math=False,
        )
        axes.tick_params("x", labelsize=7)
        axes.margins(x=0)
    axes.set_xlabel("seconds" if log[0].rate else "rows", size=8)
    patches = [
        Patch(color=colour, label=printable(name)[:20].replace("$", r"\$"))
        for name, colour in colours.items()
    ]
    figure.legend(handles=patches[:20], loc="outside lower center", ncols=6, fontsize=7, frameon=False)
    return figure


def _some_logs(data: Data) -> list[list[Stretch]]:
    """Each shows a class that those before it do not."""
    logs, shown, seen = defaultdict(list), [], set[str | None]()
    for one in data.stretches:
        logs[one.name].append(one)
    for log in logs.values():
        if (labels := {span.label for one in log for span in one.spans}) - seen:
            shown.append(log)
            seen |= labels
    return shown[:_LOGS]
