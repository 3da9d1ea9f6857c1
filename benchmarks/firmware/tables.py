"""The figures of docs/firmware.md. It is resumable: runs and exports are kept under --out and not repeated."""

import argparse
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

import nmcil
from benchmarks.measure import print_table
from export.backends.c.compiler import compile_graph
from export.backends.c.folder import CFolder
from export.backends.c.learning import Classes
from export.backends.c.running import Board, Host
from export.backends.c.source import render
from export.backends.c.writing import save_texts
from export.model import INPUT, Conv, Dense, Graph, Neuron
from nmcil.data import InputFormat
from nmcil.measuring.samples import choose_samples
from nmcil.measuring.trained import Trained

WIDTHS = {
    "MNIST": ("mnist-mcu", {"spiking": [4, 6], "relu": [3, 4, 6]}),
    "N-MNIST": ("nmnist-mcu", {"spiking": [32, 64], "relu": [16, 32, 64]}),
}
KINDS = {"spiking": {}, "relu": {"neuron": "relu", "max_spikes": 1, "firing_penalty": 0}}
# What CMSIS-NN's int8 kernels take for a MAC on this emulator, by the fan-in at which that was measured.
# A layer gets the figure of the next larger fan-in, which is in its favour.
CMSIS_NN = {27: 4.09, 144: 2.33, 288: 1.93, np.inf: 1.73}
CMSIS_NN_DENSE = 1.97


def train(out, preset, label, **settings):
    return nmcil.Run(
        nmcil.train(preset, out=out / preset / label, resume=True, quiet=True, **settings)["run"]
    )


def train_width(out, preset, kind, width):
    data = {"data": nmnist(out)} if preset == "nmnist-mcu" else {}
    return train(out, preset, f"{kind}-{width}", width=width, **KINDS[kind], **data)


def nmnist(out):
    """The 7,000 recordings of nmnist_frames.npz, each as one frame, as the preset would bin them."""
    if not (path := out / "nmnist-one-frame.npz").exists():
        arrays = dict(np.load(Path(os.environ["NMCIL_DATA"], "nmnist_frames.npz")))
        sums = {key: arrays[key].sum(1, np.uint8, keepdims=True) for key in ("x_train", "x_test")}
        np.savez(path, **arrays | sums)
    return path


def folder_of(run):
    with TemporaryDirectory() as place:  # the kernels may have changed since the last time
        nmcil.export(run, "c", out=Path(place, "c"))
        shutil.copytree(Path(place, "c"), folder := run.path / "c", dirs_exist_ok=True)
    return folder


def costs(trained, measure=True):
    batch = next(choose_samples(trained, trained.run, samples=100).batches())
    return CFolder.costs(trained, batch, measure)


def kernel(_):
    """A 3x3 layer from 32 to 32 channels at 16x16, for four steps of random spikes."""
    random, graph = np.random.default_rng(0), Graph((32, 16, 16))
    weight = np.float32(random.integers(-127, 128, (32, 32, 3, 3)) / 512)
    conv = graph.add("conv", Conv(weight, padding=(1, 1)), graph.add("spikes", Neuron(), INPUT))
    form = InputFormat(kind="events", shape=(32, 16, 16), frames=4)
    program = compile_graph(graph.finish(graph.add("neurons", Neuron(), conv)), form, 4)
    rates, taps = np.array([0.02, 0.05, 0.1, 0.2, 0.5]), np.array([2, *[3] * 14, 2])
    spikes = np.uint8(random.random((len(rates), 4, 32, 16, 16)) < rates.reshape(-1, 1, 1, 1, 1))
    operations = 32 * (spikes * np.outer(taps, taps)).sum((1, 2, 3, 4))
    rows = []
    with TemporaryDirectory() as folder:
        save_texts(render(program, Classes(["-"] * program.output.size)), Path(folder))
        for label, flags in {
            "With DSP instructions": ["-O2"],
            "Portable C": ["-O2", "-DNMCIL_PORTABLE"],
        }.items():
            instructions = Board(Path(folder), flags).run(spikes).instructions[:, 2]
            rows.append([label, *(f"{each:.2f}" for each in instructions / operations)])
    print_table(["Inputs that fire", *(f"{rate:.0%}" for rate in rates)], rows)


def cmsis_nn_instructions(graph, passes):
    total = 0
    for name, node in graph.synapses.items():
        fan_in = node.weight[0].size
        each = (
            CMSIS_NN_DENSE if isinstance(node, Dense) else CMSIS_NN[min(n for n in CMSIS_NN if n >= fan_in)]
        )
        total += each * fan_in * graph.size(name)
    return total * passes


def contender(run, kind):
    """A spiking network is judged as the C program, and one of ReLUs as it was trained, in floating point."""
    trained = Trained(run, bits=8)
    point = {"ours": costs(trained)["instructions"]}
    if kind == "relu":
        priced = cmsis_nn_instructions(trained.graph, trained.metadata.time_steps)
        return point | {"accuracy": run.metrics["last_accuracy"], "instructions": priced}
    tested = choose_samples(trained, run)
    return point | {
        "accuracy": tested.accuracy(Host(folder_of(run)).run(tested.raw).logits),
        "instructions": point["ours"],
    }


def race(out):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (title, (preset, kinds)) in zip(figure.subplots(1, 2), WIDTHS.items(), strict=True):
        points = {
            kind: {width: contender(train_width(out, preset, kind, width), kind) for width in widths}
            for kind, widths in kinds.items()
        }
        rows = [
            [kind, width, f"{each['accuracy']:.2f}", f"{each['instructions']:,.0f}", f"{each['ours']:,}"]
            for kind in points
            for width, each in points[kind].items()
        ]
        print_table([title, "Width", "Accuracy", "Instructions", "With our kernels"], rows)
        draw(axes, title, points)
    figure.axes[0].legend(frameon=False, fontsize=8, loc="lower right")
    figure.savefig(out / "firmware.png", dpi=110)


def draw(axes, title, points):
    lines = [
        ("Spiking, measured", "spiking", "instructions", {"color": "tab:blue", "marker": "o"}),
        ("ReLU, priced as CMSIS-NN", "relu", "instructions", {"color": "tab:orange", "marker": "s"}),
        (
            "ReLU in our kernels, measured",
            "relu",
            "ours",
            {"color": "tab:gray", "marker": "s", "linestyle": ":"},
        ),
    ]
    for label, kind, key, style in lines:
        pairs = {width: (each[key], each["accuracy"]) for width, each in points[kind].items()}
        axes.plot(*zip(*pairs.values(), strict=True), label=label, **style)
        for width, pair in pairs.items():
            axes.annotate(
                width, pair, xytext=(5, -10), textcoords="offset points", fontsize=8, color=style["color"]
            )
    axes.set(
        title=f"{title}, five tasks", xscale="log", xlabel="Instructions a sample", ylabel="Test accuracy (%)"
    )
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=EngFormatter(),
        minor_formatter=NullFormatter(),
    )
    axes.margins(0.1)
    axes.spines[["top", "right"]].set_visible(False)


def mnist(out):
    """Whether the preset is exact, what it costs, and how near the model comes."""
    run = train_width(out, "mnist-mcu", "spiking", 6)
    trained, verified = Trained(run, bits=8), nmcil.verify(folder_of(run), run)
    real, modelled = costs(trained), costs(trained, measure=False)
    keys = "instructions", "flash_bytes", "ram_bytes"
    print_table(["", "Measured", "Modelled"], [[key, f"{real[key]:,}", f"{modelled[key]:,}"] for key in keys])
    print_table(
        ["Build", "Samples", "Identical"],
        [[name, each["samples"], each["identical"]] for name, each in verified["consumers"].items()],
    )
    print(f"Accuracy {run.metrics['last_accuracy']:.2f}%")


TABLES = {table.__name__: table for table in (kernel, race, mnist)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--out", type=Path, default=Path("runs/firmware"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.tables:
        TABLES[name](options.out)


if __name__ == "__main__":
    main()
