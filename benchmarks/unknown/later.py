"""A network that knows eight classes learns the last two in C, from ten samples each: Fashion-MNIST and MNIST.

The same samples go to `nmcil learn`, whose table is compared with that of firmware under QEMU.
Fashion-MNIST is Debian's dataset-fashion-mnist.
"""

import gzip
import tempfile
from pathlib import Path

import numpy as np

import nmcil
from benchmarks.measure import print_table, spread
from export.backends.c.running import Board, Host
from export.backends.c.table import read_table
from nmcil.data import load_data
from nmcil.measuring.trained import Trained

FASHION = Path("/usr/share/datasets/fashion-mnist")
DRAWS, SHOTS = 5, 10


def fashion():
    def read(name, offset):
        return np.frombuffer(
            gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset
        )

    parts = [(read(f"{part}-images-idx3", 16), read(f"{part}-labels-idx1", 8)) for part in ("train", "t10k")]
    return [(x.reshape(-1, 1, 28, 28), y.astype(int)) for x, y in parts]


def mnist():
    data = load_data("mnist")
    return [(part.x, part.y) for part in (data.train, data.test)]


def measure(parts, folder):
    (x, y), (test_x, test_y) = parts
    data = nmcil.data.Data(
        *(nmcil.data.Samples(each[labels < 8], labels[labels < 8]) for each, labels in parts),
        list("01234567"),
        load_data((x[:100], y[:100]), nmcil.data.DataOptions(normalize=False)).input,
    )
    run = nmcil.train("mnist-mcu", data=data, out=folder / "run", width=8, tasks=1, quiet=True)
    nmcil.export(run, "c", out=folder / "c")
    host, is_new, rows = Host(folder / "c"), test_y >= 8, []
    before = 100 * (host.run(test_x[~is_new]).logits.argmax(1) == test_y[~is_new]).mean()
    for seed in range(DRAWS):
        random = np.random.default_rng(seed)
        shots = np.stack(
            [random.choice(np.flatnonzero(y == label), SHOTS, replace=False) for label in (8, 9)]
        )
        answers = host.run(test_x, list(x[shots]))
        right = answers.logits.argmax(1) == test_y
        rows.append(
            [100 * each.mean() for each in (right[is_new], (right & answers.known)[is_new], right[~is_new])]
        )
    run = nmcil.learn(run, (x[shots.ravel()], y[shots.ravel()]), quiet=True)
    table = read_table(Board(folder / "c").run(test_x[:1], list(x[shots])).table, Trained(run, bits=8))[1]
    return [
        *(spread(each, 1) for each in np.transpose(rows).tolist()),
        f"{before:.1f}",
        table == run.prototypes().table[8:],
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            [name, *measure(read(), Path(scratch, name))]
            for name, read in [("Fashion-MNIST", fashion), ("MNIST", mnist)]
        ]
    print_table(
        ["", "New classes, %", "Right and known, %", "Old classes, %", "Before, %", "Same table"], rows
    )
