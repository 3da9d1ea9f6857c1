"""Reruns the tables of docs/results.md. It is resumable: finished runs are kept under --out and not repeated."""

import argparse
from pathlib import Path

import nmcil
from benchmarks.measure import print_table, spread

# A table is its columns, and rows of (label, preset, seeds, settings, the paper's figure).
LAST = {"Accuracy at the end": "average_accuracy", "Forgetting": "average_forgetting"}
INCREMENTAL = {"Average incremental": "average_incremental_accuracy", "Last": "last_accuracy"}
S_MNIST = {
    "bdt-smt": 89.99,
    "cls-er": 89.54,
    "smt-mean": 89.33,
    "mean-er": 88.32,
    "derpp": 85.61,
    "er": 80.43,
    "icarl": 70.51,
    "finetune": 19.60,
    "joint": 95.57,
}
BDT_ABLATION = {
    "cls-er": ({"method": "cls-er"}, "35.39 / 35.58"),
    "cls-er with BDT": ({"method": "bdt-smt", "transported_share": 1}, "36.89 / 30.84"),
    "bdt-smt": ({"method": "bdt-smt"}, "38.05 / 33.08"),
}
TABLES = {
    "s-mnist": (
        LAST,
        [(m, "bdt-smt-mnist", 10 if m == "bdt-smt" else 3, {"method": m}, S_MNIST[m]) for m in S_MNIST],
    ),
    "domains": (
        LAST,
        [
            ("R-MNIST", "bdt-smt-rotated-mnist", 3, {}, 92.83),
            ("P-MNIST", "bdt-smt-permuted-mnist", 3, {}, 87.13),
        ],
    ),
    "alade": (INCREMENTAL, [("CIFAR-100", "alade-cifar100-cpu", 1, {}, "75.42 / 63.13")]),
    "bdt-ablation": (LAST, [(k, "cifar100-small", 3, *v) for k, v in BDT_ABLATION.items()]),
}


def train(out, label, preset, seeds, settings):
    folder = out / preset / label.lower().replace(" ", "-")
    return nmcil.train(preset, out=folder, seeds=seeds, resume=True, quiet=True, **settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--out", type=Path, default=Path("runs/results"))
    parser.add_argument("--row", action="append", help="only the rows with this label")
    options = parser.parse_args()
    for name in options.tables:
        columns, rows = TABLES[name]
        lines = []
        for label, preset, seeds, settings, paper in rows:
            if label in (options.row or [label]):
                summary = train(options.out, label, preset, seeds, settings)
                lines.append(
                    [label, paper, *(spread(summary[key]["values"]) for key in columns.values()), seeds]
                )
        print_table([name, "Paper", *columns, "Seeds"], lines)


if __name__ == "__main__":
    main()
