"""The recordings of UCI HAPT as folders of logs, and how detections in them are scored."""

import datetime
from pathlib import Path

import numpy as np

from nmcil.data import locate
from nmcil.data.hapt import LOGS, TESTED, person

LASTING = ["laying", "sitting", "standing", "walking", "walking_downstairs", "walking_upstairs"]
TRANSITIONS = ["stand_to_sit", "sit_to_stand", "lie_to_sit", "sit_to_lie", "stand_to_lie", "lie_to_stand"]
TUNED_ON = {1, 7, 14, 19, 23, 28}  # with --validation, these stand in for UCI's own test people
RATE = 50


def recordings(people=None):
    files = sorted(Path(locate("motion")).glob(LOGS))
    return [file for file in files if people is None or person(file) in people]


def rows_of(file):
    """The header, and each row's cells: the time, six channels and the activity."""
    header, *rows = (line.split(",") for line in file.read_text().splitlines())
    return header, rows


def write(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(row) + "\n" for row in [header, *rows]))


def split(folder, tested, keep=lambda activity: True):
    """Train and test folders, in which only the activities to `keep` are labelled."""
    for file in recordings():
        if person(file) in tested or person(file) not in TESTED:
            header, rows = rows_of(file)
            side = "test" if person(file) in tested else "train"
            write(
                folder / side / file.name,
                header,
                [[*row[:7], row[7] if keep(row[7]) else ""] for row in rows],
            )
    return folder


def faster(header, rows):
    """100 Hz, with each row up to 3 ms early or late."""
    values = np.array([row[:7] for row in rows], float)
    times = np.arange(1, 2 * len(rows) - 2) / 100
    times += np.random.default_rng(0).uniform(-0.003, 0.003, len(times))
    table = np.column_stack([np.interp(times, values[:, 0], column) for column in values.T])
    return header, [
        [*(f"{value:.4f}" for value in row), rows[round(row[0] * RATE)][7]] for row in table.tolist()
    ]


def stamped(header, rows):
    start = datetime.datetime(2024, 12, 31, 23, 58)
    stamps = (start + datetime.timedelta(seconds=float(row[0])) for row in rows)
    return ["recorded", *header[1:]], [
        [stamp.isoformat(" ", "milliseconds"), *row[1:]] for stamp, row in zip(stamps, rows, strict=True)
    ]


def reordered(header, rows):
    header, *rows = ([row[column] for column in (7, 6, 2, 4, 0, 3, 1, 5)] for row in [header, *rows])
    return header, rows


def by_row(spans, rows):
    """Each row's label, or "", from spans (label, start, end) in seconds."""
    labels = np.full(rows, "", object)
    for label, start, end in spans:
        labels[max(round(start * RATE), 0) : max(round(end * RATE), 0)] = label
    return labels


def overlapping(span, others):
    return [other for other in others if other[1] < span[2] and span[1] < other[2]]
