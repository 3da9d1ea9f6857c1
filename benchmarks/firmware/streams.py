"""What the presets `words` and `motion` cost on the Cortex-M4, as firmware that listens to real recordings."""

import argparse
import os
import shutil
from pathlib import Path

import numpy as np

import nmcil
from benchmarks.firmware.tables import folder_of, train
from benchmarks.measure import print_table
from export.backends.c.running import Board, Host
from nmcil.data import read_pieces
from nmcil.data.pcm import pcm_pieces

DATA = Path(os.environ["NMCIL_DATA"])
WORDS = "close", "enable", "move", "next", "open"


def sound(files, rate):
    return np.concatenate([piece for file in files for piece in pcm_pieces(file, rate)])


def words(out):
    for word in WORDS:
        (folder := out / "three-takes" / word).mkdir(parents=True, exist_ok=True)
        for file in sorted(DATA.glob(f"words-ar/{word}/s19_*"))[:3]:
            shutil.copy(file, folder)
    run = train(out, "words", "five", data=out / "three-takes")
    rate = run.input.front_end.rate
    hum = sound([DATA / "noises/room/pink_noise.flac"], rate)
    streams = {
        "speech": sound([min(reader.iterdir()) for reader in sorted((DATA / "read/test").iterdir())], rate),
        "washing dishes": sound([DATA / "noises/room/doing_the_dishes.flac"], rate),
        "a quiet room": np.int16(hum / hum.std() * 30),  # 60 dB below full scale
    }
    return run, rate, streams


def motion(out):
    run = train(out, "motion", "all", data=DATA / "motion")
    piece = next(iter(read_pieces([DATA / "motion/person24_take48.csv"], run.input)))
    return run, run.input.sensors.rate, {"a whole recording": piece.readings}


def rows(preset, out):
    run, rate, streams = preset(out)
    board, host = Board(folder := folder_of(run)), Host(folder)
    profiled = nmcil.profile(run, targets=["cortex-m4"])["targets"]["cortex-m4"]["instructions_per_second"]
    for label, stream in streams.items():
        heard = board.listen(stream)
        front_end, detector, *layers = heard.instructions * rate / len(stream)
        figures = front_end + sum(layers) + detector, front_end, sum(layers), detector, profiled
        yield [
            f"`{preset.__name__}`, {label}",
            *(f"{each:,.0f}" for each in figures),
            *(f"{each / 1000:.1f}" for each in (heard.flash_bytes, heard.ram_bytes)),
            heard.detections == host.listen(stream).detections,
        ]


def main():
    presets = {preset.__name__: preset for preset in (words, motion)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="+", choices=presets)
    parser.add_argument("--out", type=Path, default=Path("runs/firmware"))
    options = parser.parse_args()
    parts = "Instructions a second", "Front end", "Network", "Detector", "By `profile`"
    print_table(
        ["Stream", *parts, "Flash (kB)", "RAM (kB)", "As on the host"],
        [row for name in options.presets for row in rows(presets[name], options.out)],
    )


if __name__ == "__main__":
    main()
