"""The preset motion, on made-up gestures in a stream of a sensor at rest."""

import numpy as np
import pytest
import torch

import nmcil
from export.model.sensors import FEATURES
from nmcil.config.settings import Settings
from nmcil.data import DataOptions, load_data
from nmcil.loop.inputs import Inputs

GESTURES = {"left": (0, 1), "right": (0, -1), "up": (2, 1)}  # the axis, and the sign of the first push


def gesture(name, random):
    """[rows, 3] at 50 Hz: a push, and a pull that stops it."""
    rows, (axis, sign) = random.integers(32, 44), GESTURES[name]
    moved = sign * random.uniform(0.7, 1.3) * np.sin(2 * np.pi * np.arange(rows) / rows)
    return rest(rows, random) + moved[:, None] * np.eye(3)[axis]


def rest(rows, random):
    return random.normal([0, 0, 1], 0.01, (rows, 3))


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = np.c_[20 * np.arange(len(values)), values]
    np.savetxt(path, table, "%.3f", ",", header="millis,accX,accY,accZ", comments="")
    return path


@pytest.fixture
def takes(tmp_path):
    random = np.random.default_rng(0)
    for name in GESTURES:
        for take in range(10):
            margins = [rest(rows, random) for rows in random.integers(5, 15, 2)]
            save(
                tmp_path / "takes" / name / f"{take}.csv",
                np.vstack([margins[0], gesture(name, random), margins[1]]),
            )
    return tmp_path / "takes"


def test_short_gestures_are_found_in_a_stream_and_rest_is_nothing(tmp_path, takes):
    run = nmcil.train(data=takes, out=tmp_path / "run", quiet=True)
    random, made = np.random.default_rng(1), ["up", "left", "left", "right", "up", "right"]
    parts = [part for name in made for part in (rest(200, random), gesture(name, random))]
    detections = nmcil.listen(run, save(tmp_path / "day.csv", np.vstack([*parts, rest(200, random)])))[
        "detections"
    ]
    assert [each["class"] for each in detections] == made
    middles = (np.cumsum(list(map(len, parts)))[1::2] - 19) / 50
    assert all(
        each["start"] - 0.3 < middle < each["end"] for each, middle in zip(detections, middles, strict=True)
    )
    for stuck in 0, 1, 8:
        assert not nmcil.listen(run, save(tmp_path / "stuck.csv", np.full((300, 3), stuck)))["detections"]


def test_augmented_frames_are_those_of_a_sensor_that_was_turned(takes):
    form = load_data(takes, DataOptions(encoding="stream")).input
    inputs, sensors = Inputs(form, Settings(augment=True), torch.device("cpu")), form.sensors
    random = np.random.default_rng(2)
    rows = np.vstack([gesture("left", random), rest(40, random)])[: form.frames * sensors.rows]
    raw, moves = torch.from_numpy(sensors.frames(sensors.readings(rows)))[None], torch.zeros(1, 12)
    torch.testing.assert_close(inputs.augmented(raw, moves), inputs.plain(raw), atol=1 / 32, rtol=0)

    moves[0, 4] = 20  # about the y axis
    augmented = inputs.augmented(raw, moves)[0].numpy()

    def error(angle):
        turn = np.array([[np.cos(angle), 0, np.sin(angle)], [0, 1, 0], [-np.sin(angle), 0, np.cos(angle)]])
        wanted = form.preprocess(sensors.frames(sensors.readings(rows @ turn)))
        return abs(augmented - wanted).reshape(-1, len(FEATURES), 3)[:, :3].mean()

    assert min(map(error, np.linspace(-1.5, 1.5, 61))) < 0.1 < error(0) / 2
