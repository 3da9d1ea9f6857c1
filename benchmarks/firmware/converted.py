"""How often the C of another framework's network gives the class that NIR's equations give.

It takes its networks from the tests, so run it with PYTHONPATH=tests.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from support.random_graphs import by_the_equations
from support.theirs import NAMES, theirs

import nmcil
from benchmarks.measure import print_table
from export.backends.c.folder import CFolder
from export.backends.c.running import Board, Host

EMULATED = 100


def agreement(logits, outputs):
    return f"{(logits.argmax(1) == np.float32(outputs.mean(1)).argmax(1)).mean():.1%}"


def rows(name, place):
    network = theirs(name, Path(os.environ["NMCIL_DATA"]))
    file, expected = network.write(place / f"{name}.nir"), network.by_the_equations()[0]
    for bits in (None, 8):
        nmcil.export(file, "c", out=(folder := place / f"{name}-{bits}"), bits=bits, **network.options)
        written, logits = CFolder(folder), Host(folder).run(network.x).logits
        emulated = Board(folder).run(network.x[:EMULATED])
        yield [
            name,
            written.header.bits,
            agreement(logits, expected),
            agreement(logits, by_the_equations(written.graph, network.x)[0]),  # so only the decays differ
            np.array_equal(emulated.logits, logits[:EMULATED]),
            f"{emulated.instructions.sum(1).mean() / network.x.shape[1]:,.0f}",
        ]


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        print_table(
            [
                "Network",
                "Bits",
                "Same class",
                "With the same weights",
                "QEMU identical",
                "Instructions a step",
            ],
            [row for name in NAMES for row in rows(name, Path(folder))],
        )
