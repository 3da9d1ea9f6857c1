"""What is taught, and the unbroken streams in which it has to be found."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.words.splits import files
from nmcil.data.pcm import pcm_pieces

RATE = 16000
GAP_SECONDS = 0.4, 1.5  # between two clips
ROOM = 8  # the deviation of a quiet room's hiss, in units of PCM
LATE = 0.5  # seconds after a clip in which a detection still belongs to it


class Trial(NamedTuple):
    taught: dict  # the recordings of each class
    heard: list  # other recordings, of those classes and of other words


class Stream(NamedTuple):
    pcm: np.ndarray
    words: list  # the name, and the start and the end in seconds, of each clip's sound


@cache
def pcm_of(path):
    return np.concatenate(list(pcm_pieces(path, RATE)))


def _grouped(paths, key):
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return groups


def _by_word(paths):
    return _grouped(paths, lambda path: path.parent.name)


def _speaker(path):
    return path.stem.split("_")[0]


def one_voice(part, commands=5):
    """Each speaker teaches commands with three takes each. The stream has their other takes, and other words."""
    trials = []
    for turn, paths in enumerate(_grouped(files("words-ar", part), _speaker).values()):
        words = _by_word(paths)
        names = np.roll(list(words), 3 * turn).tolist()[:commands]
        heard = [path for name, takes in words.items() for path in (takes[3:] if name in names else takes)]
        trials.append(Trial({name: words[name][:3] for name in names}, heard))
    return trials


def other_voices(part, draws=3, clips=40):
    """English words, each taught by five people who are not in the stream."""
    words, trials = _by_word(files("words-en", part)), []
    plentiful = [name for name, paths in words.items() if len(paths) >= clips + 10]
    for seed in range(draws):
        random = np.random.default_rng(seed)
        taught = {}
        for name in random.permutation(plentiful)[:5].tolist():
            voices = list(_grouped(words[name], _speaker).values())
            taught[name] = [voices[index][0] for index in random.permutation(len(voices))[:5]]
        teachers = {_speaker(path) for paths in taught.values() for path in paths}
        heard = [
            [path for path in paths if _speaker(path) not in teachers][:clips] for paths in words.values()
        ]
        trials.append(Trial(taught, [path for paths in heard for path in paths]))
    return trials


def wake_phrases(part, draws=2):
    """One phrase, taught by five recordings. Their speakers are not named, so one may also be in the stream."""
    trials = []
    for name, paths in _by_word(files("phrases", part)).items():
        for seed in range(draws):
            drawn = np.random.default_rng(seed).permutation(paths).tolist()
            trials.append(Trial({name: drawn[:5]}, drawn[5:]))
    return trials


@cache
def background(name, part):
    """All of "read" or of "noises", as one stream."""
    return np.concatenate([piece for path in files(name, part) for piece in pcm_pieces(path, RATE)])


def stream_of(paths, noise=None, below=10, seed=0):
    """The clips in a random order, in a quiet room or with `noise` so many decibels below the words."""
    random, parts, words, powers = np.random.default_rng(seed), [np.zeros(3 * RATE)], [], []
    for path in random.permutation(paths):
        pcm, before = pcm_of(path), sum(map(len, parts))
        start, end = _sounding(pcm)
        words.append((path.parent.name, (before + start) / RATE, (before + end) / RATE))
        powers.append(pcm[start:end].var())
        parts += [pcm, np.zeros(round(random.uniform(*GAP_SECONDS) * RATE))]
    pcm = np.concatenate(parts)
    pcm += random.normal(0, ROOM, len(pcm))
    if noise is not None:
        # Each second of noise that is not silent is brought to the same level.
        seconds = noise[: len(noise) // RATE * RATE].reshape(-1, RATE).astype(float)
        seconds = seconds[seconds.std(1) > 30]
        levelled = np.roll(seconds / seconds.std(1, keepdims=True), random.integers(len(seconds)), axis=0)
        pcm += np.resize(levelled, len(pcm)) * np.sqrt(np.median(powers) / 10 ** (below / 10))
    return Stream(np.rint(pcm).clip(-32768, 32767).astype(np.int16), words)


def _sounding(pcm, hop=RATE // 50):
    """From the first to the last 20 ms that come within 25 dB of the loudest, and stand out of the noise."""
    power = pcm[: len(pcm) // hop * hop].reshape(-1, hop).var(1)
    loud = np.flatnonzero(power >= min(max(power.max() / 316, 8 * np.percentile(power, 10)), power.max() / 4))
    return loud[0] * hop, (loud[-1] + 1) * hop


def score(stream, detections, names):
    """For each word of a class, whether it alone was detected; and for each other word, whether anything was.

    `detections` are pairs of a class's name and the time at which it ends.
    """
    found, fired = [], []
    for word, start, end in stream.words:
        said = [name for name, time in detections if start < time <= end + LATE]
        if word in names:
            found.append(said == [word])
        else:
            fired.append(bool(said))
    return found, fired
