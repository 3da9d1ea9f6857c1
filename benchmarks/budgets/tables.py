"""The figures of docs/budgets.md. With --out, runs and fits are kept there, and a second call goes on.

Times are processor seconds. Set OMP_NUM_THREADS=1, so that waiting threads add none.
"""

import argparse
import contextlib
import gzip
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

import nmcil
from benchmarks.measure import print_table

SAMPLES = 500
FASHION = {"tasks": 5, "stem_stride": 2, "epochs": 5}  # and by default 20 validation samples a class
RUNS = {
    "MNIST": ("alade-mnist", "mnist", {}),
    "Fashion-MNIST": (None, "fashion", FASHION),
    "N-MNIST": ("alade-nmnist", "n-mnist", {"data": "nmnist_frames.npz"}),
    "CIFAR-100, 20 classes": ("cifar100-small", "cifar", {}),
}
BDT_SMT = {"method": "bdt-smt", "epochs": 1, "batch_size": 32, "consistency_weight": 0.5}
# What one could train from the start instead: alade-mnist with these changes.
ALTERNATIVES = {
    "ALADE-SNN, narrower and with fewer steps": {
        "narrow-16x1": {"width": 16, "time_steps": 1, "stem_stride": 2},
        "narrow-8x1": {"width": 8, "time_steps": 1, "stem_stride": 2},
    },
    "One small network on all classes at once": {
        f"joint-{width}x1": {"method": "joint", "tasks": 1, "width": width, "time_steps": 1, "stem_stride": 2}
        for width in (8, 12, 16)
    },
    "Spiking BDT-SMT": {
        "bdt-smt-8x2": BDT_SMT | {"width": 8, "time_steps": 2, "stem_stride": 2},
        "bdt-smt-mlp": BDT_SMT | {"backbone": "mlp", "width": 256, "time_steps": 2},
    },
}


@contextlib.contextmanager
def timed(folder):
    """Adds the processor seconds to those of earlier calls."""
    start = time.process_time()
    try:
        yield
    finally:
        note(folder, seconds=notes(folder).get("seconds", 0) + time.process_time() - start)


def notes(folder):
    file = folder.with_suffix(".json")
    return json.loads(file.read_text()) if file.exists() else {}


def note(folder, **more):
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.with_suffix(".json").write_text(json.dumps(notes(folder) | more))


def fashion_mnist(out):
    """The first 1,200 training images of each class, and all test images, from Debian's dataset-fashion-mnist."""

    def read(name, header):
        return np.frombuffer(gzip.decompress((options.fashion / name).read_bytes()), np.uint8, offset=header)

    file, arrays = out / "fashion.npz", {}
    if not file.exists():
        for split, prefix in {"train": "train", "test": "t10k"}.items():
            x = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
            y = read(f"{prefix}-labels-idx1-ubyte.gz", 8)
            kept = np.sort(np.concatenate([np.flatnonzero(y == label)[:1200] for label in range(10)]))
            arrays |= {f"x_{split}": x[kept], f"y_{split}": y[kept]}
        np.savez(file, **arrays)
    return file


def train(out, preset, label, seed=0, **settings):
    folder = out / label / f"seed-{seed}"
    settings |= {"data": fashion_mnist(out)} if label == "fashion" else {}
    with timed(folder):
        return nmcil.train(preset, out=folder, seed=seed, resume=True, quiet=True, **settings)


def cost(source):
    return nmcil.profile(source, targets=["loihi"], samples=SAMPLES)["targets"]["loihi"]


def fit(out, run, label, **budget):
    folder = out / "fits" / label
    if "result" not in notes(folder):
        with timed(folder):
            note(folder, result=nmcil.fit(run, target="loihi", out=folder, resume=True, **budget))
    return notes(folder)["result"]


def fit_row(name, result):
    folders = [Path(result[key]) for key in ("source", "run")]
    costs = [cost(folder) for folder in folders]
    energies = [each["energy_j"] * 1e6 for each in costs]
    return [
        name,
        "{:.1f} → {:.1f}".format(*energies),
        f"{energies[0] / energies[1]:.1f}",
        " → ".join(str(each["cores"]) for each in costs),
        "{:.2f} → {:.2f}".format(*(result[key]["accuracy"] for key in ("before", "after"))),
        f"{result['after']['drop']:.2f} ± {1.96 * result['after']['drop_error']:.2f}",
        "{:.0f}, {:.0f}".format(*(notes(folder)["seconds"] for folder in folders)),
    ]


FIT_HEADINGS = [
    "Run",
    "µJ",
    "Times lower",
    "Cores",
    "Test accuracy",
    "Judged drop",
    "Seconds to train, to fit",
]


def fits(out, names, seeds):
    rows = []
    for name in names:
        preset, label, settings = RUNS[name]
        for seed in seeds:
            run = train(out, preset, label, seed, **settings)["run"]
            rows.append(fit_row(f"{name}, seed {seed}", fit(out, run, f"{label}-{seed}", max_drop=1)))
    print_table(FIT_HEADINGS, rows)


def alternatives(out, plot):
    """All on the same 2,000 validation samples, since those are what fit's curve is measured on."""
    run = train(out, "alade-mnist", "mnist")["run"]
    results = {"nmcil fit": fit(out, run, "mnist-0", max_drop=1)}
    curves = {
        name: [
            (point["energy_j"], point["validation_accuracy"])
            for point in result["curve"]
            if point["within_drop"]
        ]
        for name, result in results.items()
    }
    for name, variants in ALTERNATIVES.items():
        runs = [train(out, "alade-mnist", label, **settings) for label, settings in variants.items()]
        curves[name] = [
            (cost(each["run"])["energy_j"], each["tasks"][-1]["validation_accuracy"]) for each in runs
        ]

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        axes.semilogx(
            [1e6 * e for e, _ in points], [a for _, a in points], "o-" if name in results else "s", label=name
        )
    axes.set(xlabel="Estimated µJ a sample on Loihi", ylabel="Validation accuracy on ten classes (%)")
    axes.legend(loc="center right", bbox_to_anchor=(1, 0.45), fontsize="small")
    figure.savefig(plot, dpi=110)
    rows = [
        [name, "; ".join(f"{a:.1f}% at {1e6 * e:.1f}" for e, a in points)] for name, points in curves.items()
    ]
    print_table(["Way", "Validation accuracy at µJ"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["fits", "alternatives"])
    parser.add_argument("--out", type=Path, help="by default a temporary folder")
    parser.add_argument("--run", action="append", choices=RUNS, help="for fits: only this one")
    parser.add_argument("--seed", action="append", type=int, help="for fits: by default 0, 1 and 2")
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--plot", type=Path, default=Path("docs/images/alternatives.png"))
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        out = options.out or Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        if options.part == "fits":
            fits(out, options.run or RUNS, options.seed or range(3))
        else:
            alternatives(out, options.plot)
