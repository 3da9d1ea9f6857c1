"""UCI's HAPT (Reyes-Ortiz and others, 2015), from its archive to one log with labels for each recording."""

import re
import zipfile
from pathlib import Path

import numpy as np

LOGS = "person??_take??.csv"
TESTED = {2, 4, 9, 10, 12, 13, 18, 20, 24}  # the people of its official test split
_RATE = 50
_HEADER = "time,ax,ay,az,gx,gy,gz,activity\n"  # seconds, g and rad/s


def person(log: Path) -> int:
    return int(log.name[6:8])


def write_logs(archive: Path, folder: Path) -> None:
    folder.mkdir()
    with zipfile.ZipFile(archive) as files:
        members = {Path(name).name: name for name in files.namelist()}

        def table(name: str, dtype: type) -> np.ndarray:
            return np.loadtxt(files.read(members[name]).decode().splitlines(), dtype, ndmin=2)

        activities = {int(number): name.lower() for number, name in table("activity_labels.txt", str)}
        spans = table("labels.txt", int)
        for found in filter(None, map(re.compile(r"acc(_exp(\d\d)_user(\d\d)\.txt)").fullmatch, members)):
            ending, take, wearer = found.groups()
            rows = np.hstack([table(sensor + ending, float) for sensor in ("acc", "gyro")]).round(3)
            labels = np.full(len(rows), "", object)
            for *_, activity, first, last in spans[spans[:, 0] == int(take)]:
                labels[first - 1 : last] = activities[activity]  # it counts from 1
            cells = np.c_[np.arange(len(rows)) / _RATE, rows, labels]
            lines = (",".join(map(str, row)) + "\n" for row in cells)
            (folder / f"person{wearer}_take{take}.csv").write_text(_HEADER + "".join(lines), "utf-8")
