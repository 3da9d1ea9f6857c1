"""The figures of docs/speck.md: the preset `speck` on N-MNIST under NMCIL_DATA, with no reset between recordings.

`frames` learns the 7,000 recordings of nmnist_frames.npz in five tasks, and `raw` the 1,100 files of NMNIST/
in two. With --validation, the last 1,000 of the 5,000 training recordings stand in for the test recordings.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import nmcil
from benchmarks.measure import print_table
from export.backends import SpeckFolder
from export.backends.stream import mixed_order
from hw_sim.devices.speck import simulate_events
from nmcil.config.resolve import parse_assignments
from nmcil.data.recordings import read_recording
from nmcil.measuring.pricing import on_chip
from nmcil.measuring.samples import choose_samples, logits_of
from nmcil.measuring.trained import Trained

DATA = Path(os.environ["NMCIL_DATA"])
SHORT_STREAM = 200


def arrays(trained=5000):
    stored = dict(np.load(DATA / "nmnist_frames.npz"))
    for kind in "xy" * options.validation:
        whole = stored[f"{kind}_train"]
        stored |= {f"{kind}_train": whole[: min(trained, 4000)], f"{kind}_test": whole[4000:]}
    return stored


def train(data, out, **settings):
    settings |= parse_assignments(options.set)
    return nmcil.train("speck", data=data, out=out, resume=True, quiet=True, **settings)


def on_speck(run, **choice):
    return nmcil.profile(run, targets=["speck"], **choice)["targets"]["speck"]


def percents(*values):
    return [f"{value:.1f}" for value in values]


def frames(folder):
    run, rows = train(arrays(), folder / "frames"), []
    for task in range(run.tasks if options.validation else 1, run.tasks + 1):
        (file,) = nmcil.export(run, "speck", task=task, overwrite=True)["files"]
        sinabs = nmcil.verify(file["path"], run, samples=100)["consumers"]["sinabs"]
        estimate = on_speck(run, task=task)
        chip = estimate["per_event"]
        accuracies = percents(file["accuracy_before"], chip["accuracy"], *chip["halves"])
        costs = f"{chip['synaptic_ops'] / 1e6:.2f}", estimate["cores"]
        rows.append([task, *accuracies, *costs, sinabs["status"], sinabs["identical"]])
    headings = [
        "As trained",
        "On Speck",
        "First half",
        "Second half",
        "Million operations",
        "Cores",
        "Sinabs",
    ]
    print_table(["Task", *headings, "Identical"], rows)
    short_streams(run, SpeckFolder(Path(file["path"])))


def short_streams(run, folder):
    """Halves of 100 differ by chance. The same recordings from rest show by how much, and so do more streams."""
    trained = Trained(run)
    drawn = choose_samples(trained, run, samples=SHORT_STREAM)
    right = (logits_of(folder, drawn).argmax(1) == drawn.labels)[mixed_order(SHORT_STREAM)]
    tested = choose_samples(trained, run)
    parts = np.split(mixed_order(len(tested)), len(tested) // SHORT_STREAM)
    halves = np.array([on_chip(folder, tested[part]).figures["halves"] for part in parts])
    rows = {
        f"profile --samples {SHORT_STREAM}": on_speck(run, samples=SHORT_STREAM)["per_event"]["halves"],
        "The same, each from rest": 100 * right.reshape(2, -1).mean(1),
        f"The mean of {len(parts)} streams": halves.mean(0),
        "The worst of them": min(halves, key=sum),
    }
    table = [[name, *percents(np.mean(each), *each)] for name, each in rows.items()]
    print_table([f"{SHORT_STREAM} recordings", "All", "First half", "Second half"], table)
    print("Second half less first:", *percents(*np.diff(halves).ravel()), end="\n\n")


def raw(folder):
    """The files are the first 1,000 training recordings, so the 2,000 test recordings of the frames are new too."""
    run = train(arrays(1000) if options.validation else DATA / "NMNIST", folder / "raw", tasks=2)
    chip = on_speck(run)["per_event"]
    figures = {"As trained": run.metrics["last_accuracy"], "On Speck": chip["accuracy"]}
    if not options.validation:
        (file,) = nmcil.export(run, "speck", overwrite=True)["files"]
        figures |= {
            "Events in their recorded order": as_recorded(SpeckFolder(Path(file["path"]))),
            "2,000 recordings": nmcil.evaluate(run, DATA / "nmnist_frames.npz")["on_chip"]["accuracy"],
            "Million operations a second": chip["operations_per_second"] / 1e6,
        }
    print_table(list(figures), [percents(*figures.values())])


def as_recorded(folder):
    """The commands have only frames, and shuffle the events within each."""
    files = np.array(sorted(DATA.glob("NMNIST/Test/*/*.bin")))
    files = files[mixed_order(len(files))]
    recordings = (np.column_stack([each.on, each.y, each.x]) for each in map(read_recording, files))
    classes = np.array(folder.metadata.class_names)[
        simulate_events(folder.nir_graph, recordings).outputs.argmax(1)
    ]
    return 100 * np.mean(classes == [file.parent.name for file in files])


if __name__ == "__main__":
    tables = {table.__name__: table for table in (frames, raw)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="frames or raw; by default both")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", help="a folder to keep the runs in")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for name in options.tables or tables:
            tables[name](Path(options.out or scratch))
