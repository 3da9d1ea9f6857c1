"""Teaches three commands, exports the network as C, and records what the lamp's microphone hears."""

import sys
from pathlib import Path

from voice import in_a_room, train_on

import nmcil

SAID = [
    "illuminate",
    "what a lovely evening it is",
    "night light",
    "remember this",
    *["night light"] * 3,
    "darkness",
    "night light",
]


def main(build: Path) -> None:
    run = train_on(["illuminate", "darkness", "remember this"], build)
    nmcil.export(run, "c", out=build / "network", overwrite=True)
    script = {3 + 3.0 * number: text for number, text in enumerate(SAID)}
    in_a_room(script, max(script) + 3).tofile(build / "microphone.bin")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
