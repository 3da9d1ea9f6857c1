"""Trains and exports a network for words and one for motion, and makes up what the wearable senses."""

import sys
from pathlib import Path

import numpy as np
from voice import in_a_room, train_on

import nmcil

RATE = 50  # rows a second
# Each is gravity, a swing along the three axes in g, and the swings a second.
ACTIVITIES = {
    "resting": ([0, 0, 1], [0.01, 0.01, 0.01], 0.3),
    "walking": ([0, 1, 0], [0.1, 0.3, 0.15], 1.8),
    "running": ([0, 1, 0], [0.4, 1.0, 0.5], 2.8),
    "rowing": ([0.8, 0.3, 0.5], [0.7, 0.1, 0.3], 0.6),  # which the wearable has to learn
}
DAY = [("resting", 10), ("walking", 10), ("rowing", 20), ("running", 10), ("rowing", 10)]
SAID = {4.0: "good morning", 22.0: "remember this"}
random = np.random.default_rng(0)


def log_of(activity: str, seconds: int) -> np.ndarray:
    """[rows, 3], in g."""
    gravity, swing, hertz = ACTIVITIES[activity]
    phase = 2 * np.pi * hertz * random.uniform(0.9, 1.1) * np.arange(seconds * RATE)[:, None] / RATE
    return gravity + swing * np.sin(phase + np.arange(3)) + random.normal(0, 0.02, (seconds * RATE, 3))


def main(build: Path) -> None:
    for activity in ("resting", "walking", "running"):
        (folder := build / "logs" / activity).mkdir(parents=True, exist_ok=True)
        for take in range(6):
            rows = np.column_stack([np.arange(20 * RATE) / RATE, log_of(activity, 20)])
            np.savetxt(folder / f"{take}.csv", rows, "%.3f", ",", header="time,x,y,z", comments="")
    nmcil.train("motion", data=build / "logs", out=build / "motion-run", resume=True)
    nmcil.export(build / "motion-run", "c", out=build / "body", name="body", overwrite=True)
    nmcil.export(train_on(SAID.values(), build), "c", out=build / "ears", name="ears", overwrite=True)

    day = np.vstack([log_of(*part) for part in DAY])
    np.rint(1000 * day).astype("<i4").tofile(build / "sensors.bin")  # body.h gives this scale
    in_a_room(SAID, len(day) / RATE).tofile(build / "microphone.bin")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
