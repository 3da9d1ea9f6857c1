"""A synthetic voice, which stands in for the owner of a device. It needs the program espeak-ng."""

import io
import subprocess
import wave
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly

import nmcil

RATE = 16_000
_random = np.random.default_rng(0)


def say(text: str) -> np.ndarray:
    """Never at quite the same speed and pitch twice."""
    speed, pitch = _random.integers([145, 42], [175, 58])
    command = ["espeak-ng", "--stdout", "-s", str(speed), "-p", str(pitch), text]
    with wave.open(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)) as wav:
        pcm = np.frombuffer(wav.readframes(wav.getnframes()), "<i2")
        return resample_poly(pcm / 4, RATE, wav.getframerate())


def in_a_room(script: dict[float, str], seconds: float) -> np.ndarray:
    """16-bit PCM in which each text is said at its time, over a faint hiss."""
    pcm = _random.normal(0, 10, round(seconds * RATE))
    for start, text in script.items():
        speech = say(text)
        pcm[round(start * RATE) :][: len(speech)] += speech
    return pcm.astype(np.int16)


def train_on(commands: Iterable[str], build: Path) -> Path:
    """The run of a network that has heard each command three times."""
    for command in commands:
        (folder := build / "words" / command).mkdir(parents=True, exist_ok=True)
        for take in range(3):
            wavfile.write(folder / f"{take}.wav", RATE, in_a_room({0.3: command}, 2))
    nmcil.train("words", data=build / "words", out=(run := build / "words-run"), resume=True)
    return run
