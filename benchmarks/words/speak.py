"""Have Flite's four voices say short words, which sound otherwise alone than in a sentence.

    python -m benchmarks.words.speak aligned.jsonl FOLDER

It takes the commonest words of the aligned sentences, and adds its own recordings to that file.
"""

import argparse
import json
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.words.splits import UNHEARD

VOICES = "slt", "rms", "awb", "kal16"
WORDS, MOST_PHONES = 1000, 5
SOUND_ALIKE = "won", "to", "too", "for", "fore", "ate"  # words that are tested


def say(word: str, voice: str, path: Path, random: np.random.Generator) -> list:
    """The phones, as benchmarks.words.align gives them."""
    changes = {"duration_stretch": random.uniform(0.9, 1.3), "f0_shift": random.uniform(0.8, 1.4)}
    options = [part for name, value in changes.items() for part in ("--setf", f"{name}={value}")]
    command = ["flite", "-voice", voice, *options, "-psdur", "-t", f"{word}.", "-o", path]
    ends = [each.split(":") for each in subprocess.check_output(command, text=True).split()]
    steps = [round(100 * float(seconds)) for _, seconds in ends]
    names = [name.upper().replace("AX", "AH") for name, _ in ends]
    return [list(phone) for phone in zip(names, [0, *steps], steps, strict=False) if phone[0] != "PAU"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aligned", type=Path)
    parser.add_argument("folder", type=Path)
    args, random = parser.parse_args(), np.random.default_rng(0)
    said = (each for line in args.aligned.read_text().splitlines() for each in json.loads(line)["words"])
    counts = Counter(word for word, phones in said if 2 <= len(phones) <= MOST_PHONES and word.isalpha())
    with args.aligned.open("a") as out:
        for word in [word for word, _ in counts.most_common() if word not in (*UNHEARD, *SOUND_ALIKE)][
            :WORDS
        ]:
            (args.folder / word).mkdir(parents=True)
            for voice in random.choice(VOICES, 3, replace=False):
                path = (args.folder / word / f"{voice}.wav").resolve()
                print(
                    json.dumps({"file": str(path), "words": [[word, say(word, voice, path, random)]]}),
                    file=out,
                )


if __name__ == "__main__":
    main()
