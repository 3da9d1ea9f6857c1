"""Measures what one very long file costs `inspect`, `train` and `predict`.

    python -m benchmarks.data.reading [NAME...]

Each command runs on a few short samples, and again with the long file among them. The table has the
difference in seconds of wall clock, in seconds of CPU, and in peak resident memory (Linux). The files are
synthetic, and take up to 700 MB of the temporary folder at a time.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.measure import in_new_process, print_table

ROWS = 5_000_000
QUICK = ["--tasks", "1", "--epochs", "1", "--width", "8", "--overwrite"]
RANDOM = np.random.default_rng(0)


def sound(codec: str, rate: int, path: Path, is_long: bool) -> None:
    """Stereo noise: half a second, or twenty seconds whose packets are repeated for an hour."""
    seconds, repeats = (20, 180) if is_long else (0.5, 1)
    values = RANDOM.normal(0, 0.1, (2, round(seconds * rate))).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(values, "fltp", "stereo")
    frame.rate, frame.pts = rate, 0
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate=rate, layout="stereo")
        packets = [(bytes(each), each.duration) for each in (*stream.encode(frame), *stream.encode())]
        now = 0
        for data, duration in packets * repeats:
            packet = av.Packet(data)
            packet.stream, packet.time_base = stream, stream.codec_context.time_base
            packet.pts, packet.dts, packet.duration = now, now, duration
            file.mux(packet)
            now += duration


def series(path: Path, is_long: bool) -> None:
    rows = ROWS if is_long else 50
    axes = {name: RANDOM.normal(0, 3, rows).round(4) for name in ("ax", "ay", "az")}
    pyarrow.csv.write_csv(pa.table({"time": np.arange(rows) * 20} | axes), path)


def events(path: Path, is_long: bool) -> None:
    rows = ROWS if is_long else 5000
    x, y, p = (RANDOM.integers(top, size=rows) for top in (128, 128, 2))
    t = 1_700_000_000_000_000 + RANDOM.integers(1, 20, rows).cumsum()
    pyarrow.csv.write_csv(pa.table({"x": x, "y": y, "t": t, "p": p}), path)


FILES: dict[str, tuple[str, Callable[[Path, bool], None], list[str]]] = {
    "wav-44k": (".wav", partial(sound, "pcm_s16le", 44_100), ["sounds"]),
    "wav-48k": (".wav", partial(sound, "pcm_s16le", 48_000), ["sounds"]),
    "mp3": (".mp3", partial(sound, "libmp3lame", 44_100), ["sounds"]),
    "m4a": (".m4a", partial(sound, "aac", 48_000), ["sounds"]),
    "series": (".csv", series, ["sounds"]),
    "events": (".csv", events, ["--method", "finetune", "--set", "image_size=32"]),
}


def cost(folder: Path, words: list[str]) -> tuple[int, np.ndarray]:
    """The exit code, and the seconds, CPU seconds and GB of one command, with an empty cache of frames."""
    shutil.rmtree(folder / "cache", ignore_errors=True)
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "nmcil", *words],
        cwd=folder,
        env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(child.pid, 0)
    figures = [time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9]
    return os.waitstatus_to_exitcode(status), np.array(figures)


def write(name: str, path: Path, is_long: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    FILES[name][1](path, is_long)


def measure(name: str, folder: Path) -> list[str]:
    suffix, _, settings = FILES[name]
    for label, take in np.ndindex(2, 5):
        write(name, folder / f"data/{label}/{take}{suffix}", False)
    first = f"data/0/0{suffix}"
    train = ["train", *settings, "--data", "data", *QUICK, "--out"]
    commands = [["inspect", "data"], [*train, "other"], ["predict", "run", first]]
    idle = [cost(folder, words) for words in ([*train, "run"], *commands)]
    assert not any(code for code, _ in idle)
    in_new_process(write, name, folder / first, True)  # a child's peak starts from its parent's
    cells = []
    for words, (_, before) in zip(commands, idle[1:], strict=True):
        code, after = cost(folder, words)
        outcome = {0: "read", 2: "refused"}[code]
        cells.append("{}: {:.1f} s ({:.1f} s of CPU), {:.2f} GB".format(outcome, *(after - before)))
    return [name, f"{(folder / first).stat().st_size / 1e6:.0f} MB", *cells]


def main() -> None:
    def rows() -> Iterator[list[str]]:
        for name in sys.argv[1:] or FILES:
            with tempfile.TemporaryDirectory() as folder:
                yield measure(name, Path(folder))

    print_table(["File", "Size", "inspect", "train", "predict"], rows())


if __name__ == "__main__":
    main()
