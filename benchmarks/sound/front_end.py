"""Compares front ends for sound on FSDD, with a linear classifier and no clip of the official test split.

    python -m benchmarks.sound.front_end

Takes 5 to 14 are the validation clips. Each front end gives levels every 16 ms, which are then trimmed,
levelled and stretched alike. Instructions are counted where arm-none-eabi-gcc and qemu-system-arm exist.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import get_window, iirpeak, resample
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from export.backends.c.sound import render_sound
from nmcil.data import FrontEnd, load_data, read_pcm

RATE, HOP, BANDS = 8000, 128, 16
POOLED = FrontEnd(frames=8)  # few enough features for a linear classifier
EDGES = 700 * np.expm1(np.linspace(*np.log1p(np.array([100, 3800]) / 700), BANDS + 2))

# A timer of the emulated board ticks 3.2 times an instruction.
HARNESS = """
#include "sound.h"
static const int16_t PCM[] = {%s};
static void ask(int what, const void *argument) {
    register int r0 __asm__("r0") = what;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}
static void print(uint32_t number) {
    char text[12];
    text[10] = ' ', text[11] = 0;
    for (int i = 9; i >= 0; i--, number /= 10) text[i] = (char)('0' + number %% 10);
    ask(4, text);
}
void _start(void) {
    volatile uint32_t *timer = (uint32_t *)0x40000000;
    sound_state state;
    uint8_t sample[SOUND_SAMPLE_BYTES];
    timer[1] = timer[2] = ~0u, timer[0] = 1;
    sound_start(&state);
    sound_push(&state, PCM, sizeof PCM / 2);
    sound_finish(&state, sample);
    print(~timer[1]), print(sizeof state);
    for (int i = 0; i < SOUND_SAMPLE_BYTES; i++) print(sample[i]);
    ask(0x18, (void *)0x20026);
}
__attribute__((section(".vectors"), used)) static void (*const VECTORS[])(void) = {(void *)0x20010000, _start};
"""


def float_log_mel(pcm: np.ndarray) -> np.ndarray:
    mels = np.log1p(np.fft.rfftfreq(2 * HOP, 1 / RATE) / 700)
    triangles = np.array([np.interp(mels, np.log1p(EDGES[i : i + 3] / 700), [0, 1, 0]) for i in range(BANDS)])
    slices = sliding_window_view(np.pad(pcm, (HOP, HOP + -len(pcm) % HOP), "edge"), 2 * HOP)[::HOP]
    power = abs(np.fft.rfft(slices * get_window("hann", 2 * HOP))) ** 2
    return 4 * np.log2(1 + 4096 * power @ triangles.T)


@numba.njit
def band_powers(pcm: np.ndarray, filters: np.ndarray, stages: int) -> np.ndarray:
    """Each band is `stages` equal biquads in a row, with coefficients times 2**14."""
    powers = np.zeros((len(pcm) // HOP + 1, len(filters)), np.int64)
    for band, (gain, first, second) in enumerate(filters):
        signal = (pcm.astype(np.int64) - pcm[0]) << 8
        for _ in range(stages):
            x1 = x2 = y1 = y2 = 0
            for i, x in enumerate(signal):
                signal[i] = (gain * (x - x2) - first * y1 - second * y2) >> 14
                x1, x2, y1, y2 = x, x1, signal[i], y1
        for i, y in enumerate(signal):
            powers[i // HOP, band] += y * y
    return powers


def filter_bank(stages: int) -> Callable[[np.ndarray], np.ndarray]:
    qualities = 2 * EDGES[1:-1] / (EDGES[2:] - EDGES[:-2])
    designs = [iirpeak(centre, quality, RATE) for centre, quality in zip(EDGES[1:-1], qualities, strict=True)]
    filters = np.rint([[b[0] * 2**14, a[1] * 2**14, a[2] * 2**14] for b, a in designs]).astype(np.int64)
    return lambda pcm: np.floor(4 * np.log2(1 + band_powers(pcm, filters, stages)))


def accuracy(x: np.ndarray, y: np.ndarray, held_out: np.ndarray, shown: np.ndarray | None = None) -> float:
    """`shown` stands in for the held-out samples."""
    classifier = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1).fit(x[~held_out], y[~held_out])
    return 100 * classifier.score(x[held_out] if shown is None else shown, y[held_out])


def pooled(levels: list[np.ndarray], front_end: FrontEnd = POOLED) -> np.ndarray:
    return np.array([front_end.sample(clip).ravel() for clip in levels], dtype=float)


def rerecorded(pcm: np.ndarray, rng: np.random.Generator, folder: Path) -> np.ndarray:
    """Through a 16-bit file: 44.1 kHz stereo, 12 dB quieter, with up to a second of faint noise each side."""
    clip = np.pad(resample(pcm, len(pcm) * 44_100 // RATE), rng.integers(0, 44_100, 2))
    stereo = clip[:, None] * [0.3, 0.2] + rng.normal(0, 1, (len(clip), 2))
    soundfile.write(folder / "clip.wav", np.rint(stereo).astype(np.int16), 44_100)
    return read_pcm(folder / "clip.wav", RATE)


def count_on_cortex_m4(pcm: np.ndarray, folder: Path) -> str:
    for name, text in (render_sound(FrontEnd()) | {"main.c": HARNESS % str(pcm.tolist())[1:-1]}).items():
        (folder / name).write_text(text)

    def run(command: str) -> list[str]:
        done = subprocess.run(
            command.split(), cwd=folder, input="", capture_output=True, text=True, check=True
        )
        return (done.stdout + done.stderr).split()

    gcc = "arm-none-eabi-gcc -std=c99 -O2 -mcpu=cortex-m4 -mthumb -ffreestanding -nostdlib"
    run(f"{gcc} -c sound.c")
    run(f"{gcc} -Wl,--section-start=.vectors=0 main.c sound.o -o main.elf")
    printed = run("qemu-system-arm -M mps2-an386 -nographic -semihosting -icount shift=7 -kernel main.elf")
    ticks, ram, *sample = map(int, printed)
    assert sample == FrontEnd().features(pcm).ravel().tolist()
    flash = int(run("arm-none-eabi-size sound.o")[6])
    return f"{ticks / 3.2:,.0f} instructions for {len(pcm) / RATE:.2f} s, {flash:,} B of flash, {ram:,} B of state"


def main() -> None:
    train = load_data("fsdd").train
    assert train.names is not None
    clips, y = [read_pcm(name, RATE) for name in train.names], train.y
    _, speakers, takes = np.array([Path(name).stem.split("_") for name in train.names]).T
    validation, rng = takes.astype(int) < 15, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        copies = [rerecorded(clips[i], rng, Path(folder)) for i in np.flatnonzero(validation)]

    def report(name: str, levels: list[np.ndarray], again: list[np.ndarray], ending: FrontEnd) -> None:
        x = pooled(levels, ending)
        unseen = np.mean([accuracy(x, y, speakers == speaker) for speaker in np.unique(speakers)])
        scores = accuracy(x, y, validation), accuracy(x, y, validation, pooled(again, ending)), unseen
        print(f"| {name} | {' | '.join(f'{score:.1f}%' for score in scores)} |", flush=True)

    print("| Front end | Validation | The same, rerecorded | Speaker left out |\n|---|---|---|---|")
    front_ends = {
        "Integer band-pass filters, one biquad a band": filter_bank(1),
        "Integer band-pass filters, two biquads a band": filter_bank(2),
        "Log-mel in floats": float_log_mel,
        "Log-mel in integers": POOLED.levels,
    }
    for name, levels_of in front_ends.items():
        levels, again = list(map(levels_of, clips)), list(map(levels_of, copies))
        report(name, levels, again, POOLED)
    for change in {"events": True}, {"silence": 24}, {"silence": 40}, {"depth": 48}, {"depth": 80}:
        report(f"The same, with {change}", levels, again, POOLED.model_copy(update=change))
    if shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm"):
        with tempfile.TemporaryDirectory() as folder:
            print("Cortex-M4:", count_on_cortex_m4(sorted(clips, key=len)[len(clips) // 2], Path(folder)))


if __name__ == "__main__":
    main()
