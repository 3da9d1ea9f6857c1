"""Whether Python, the host's C and QEMU detect the same in ten minutes of sound, and learn the same."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import nmcil
from benchmarks.listening.trials import RATE, background, one_voice, stream_of
from export.backends.c.folder import CFolder
from export.backends.c.running import Board, Host, Lesson
from nmcil.measuring.streams import Listener

SECONDS = 600


def compare(folder, stream, lessons):
    frames = CFolder(folder).input.front_end.frames(stream)
    python = list(Listener(CFolder(folder)).detect([frames]))
    host, board = Host(folder), Board(folder)
    same = python == host.listen(stream).detections == board.listen(stream).detections
    print(f"{len(python)} detections, identical in all three: {same}")
    taught, emulated = (each.listen(stream[: len(stream) // 5], lessons) for each in (host, board))
    same = (taught.detections, taught.table) == (emulated.detections, emulated.table)
    print(f"After teaching, a table of {len(taught.table)} bytes, identical in both builds: {same}")


def main():
    """One voice's words in a quiet room, then in noise, and then read sentences."""
    trial = one_voice("test")[0]
    parts = [stream_of(trial.heard, noise).pcm for noise in (None, background("noises", "test"))]
    pcm = np.concatenate([*parts, background("read", "test")])[: SECONDS * RATE]
    with TemporaryDirectory() as place:
        for name, paths in trial.taught.items():
            (folder := Path(place, "words", name)).mkdir(parents=True)
            for path in paths:
                shutil.copy(path, folder)
        run = nmcil.train("words", data=Path(place, "words"), out=Path(place, "run"), quiet=True)
        nmcil.export(run, "c", out=(folder := Path(place, "c")))
        compare(folder, pcm, [Lesson(2 * RATE, "new", 3)])


if __name__ == "__main__":
    main()
