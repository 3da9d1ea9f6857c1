"""Junk that training did not make up is no class, while a quiet class of the user's is one."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.datasets import load_digits
from support.families import write_classes
from support.firmware import needs_compiler

import nmcil
from export.backends.c.running import Host
from nmcil.data.sound import sound_sample
from nmcil.metrics import known_threshold

SMALL = {
    "backbone": "mlp",
    "width": 64,
    "time_steps": 1,
    "max_spikes": 7,
    "tasks": 1,
    "epochs": 5,
    "quiet": True,
}
RANDOM = np.random.default_rng(0)


def known(source, inputs, **options):
    return np.array([each["known"] for each in nmcil.predict(source, inputs, **options)["predictions"]])


@pytest.fixture(scope="module")
def digits():
    found = load_digits()
    return (found.images[:, None] * 15).astype(np.uint8), found.target


@pytest.fixture(scope="module")
def junk():
    flat = np.arange(0, 256, 4).repeat(64).reshape(-1, 1, 8, 8)
    shot_noise = 8 * RANDOM.poisson(flat / 8)
    ramps = flat * (1 - RANDOM.uniform(0, 0.05, (64, 1, 1, 1)) * np.arange(8))
    return np.concatenate([flat, shot_noise, ramps]).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def run(digits, tmp_path_factory):
    x, y = digits
    return nmcil.train(data=(x[y < 6], y[y < 6]), out=tmp_path_factory.mktemp("run"), **SMALL)


@needs_compiler
def test_junk_is_unknown_in_python_and_in_c(run, junk, tmp_path):
    assert known(run, junk).mean() <= 0.01 and known(run, run.test_samples().x).mean() > 0.88
    nmcil.export(run, "c", out=tmp_path / "network")
    assert Host(tmp_path / "network").run(junk).known.mean() <= 0.01


def test_the_output_for_nothing_changes_no_class_and_no_probability(run, digits, junk, tmp_path):
    x, y = digits
    plain = nmcil.train(data=(x[y < 6], y[y < 6]), out=tmp_path, background_samples=0, **SMALL)
    ours, theirs = (nmcil.predict(each, x[::20])["predictions"] for each in (run, plain))
    assert [each["class"] for each in ours] == [each["class"] for each in theirs]
    assert [each["probability"] for each in ours] == pytest.approx(
        [each["probability"] for each in theirs], abs=1e-4
    )
    ours, theirs = (
        np.median([each["familiarity"] for each in nmcil.predict(one, junk)["predictions"]])
        for one in (run, plain)
    )
    assert ours < theirs - 2


def test_other_things_and_sensitivity_move_what_is_known(run, digits, tmp_path):
    x, y = digits
    np.save(tmp_path / "other.npy", x[y >= 6][::2])
    better = nmcil.train(
        data=(x[y < 6], y[y < 6]), out=tmp_path / "run", background=tmp_path / "other.npy", **SMALL
    )
    before, after = (nmcil.evaluate(each, background=x[y >= 6][1::2]) for each in (run, better))
    assert after["background_known"] < before["background_known"] / 2 and after["right_and_known"] > 80
    shares = [known(run, x[y >= 6], sensitivity=each).mean() for each in (0.3, None, 0.7)]
    assert shares[0] < shares[1] < shares[2]
    file = nmcil.export(run, "onnx", out=tmp_path / "keen.onnx", sensitivity=0.7)["files"][0]["path"]
    assert known(file, x[y >= 6]).mean() == pytest.approx(shares[2], abs=0.01)
    with pytest.raises(nmcil.InputError, match="from 0 to 1"):
        known(run, x[:1], sensitivity=50)


def test_three_samples_a_class_give_a_threshold_too(digits, junk, tmp_path):
    x, y = digits
    rows = np.flatnonzero(y < 3)[:12]
    run = nmcil.train(data=(x[rows], y[rows]), out=tmp_path, **SMALL | {"epochs": 40})
    assert known(run, junk).mean() <= 0.01 and known(run, x[rows]).mean() > 0.5


def test_a_class_that_is_itself_dark_noise_is_learnt(digits, junk, tmp_path):
    x, y = digits
    dark = RANDOM.poisson(6, (150, 1, 8, 8)).astype(np.uint8)
    data = np.concatenate([x[y < 3], dark[:100]]), np.r_[y[y < 3], [3] * 100]
    found = nmcil.predict(run := nmcil.train(data=data, out=tmp_path, **SMALL), dark[100:])["predictions"]
    assert np.mean([each["known"] and each["class"] == "3" for each in found]) >= 0.7
    assert known(run, junk[junk.mean((1, 2, 3)) > 40]).mean() <= 0.02


def test_xylos_folder_knows_its_tones_and_no_rumble(tmp_path):
    data = write_classes(tmp_path / "tones", "xylo", range(3), count=30)
    small = {"width": 32, "tasks": 1, "epochs": 3, "background_samples": 256, "quiet": True}
    run = nmcil.train("xylo", method="rehearsal", data=data, out=tmp_path / "run", **small)
    folder = nmcil.export(run, "xylo")["files"][0]["path"]
    rumbles = lfilter([1], [1, -0.99], np.random.default_rng(0).normal(0, 300, (30, 2400))).astype(np.int16)
    found = nmcil.predict(folder, np.stack([sound_sample(run.input, pcm) for pcm in rumbles]))["predictions"]
    assert not any(each["known"] for each in found) and nmcil.evaluate(folder)["right_and_known"] >= 75
    assert np.median([each["familiarity"] for each in found]) < 0  # the logit of nothing


def test_the_threshold_rises_over_nothing_but_keeps_most_of_each_class():
    own, labels, none = np.arange(101.0), np.arange(101) % 2, np.zeros(0)
    assert (
        known_threshold(own, labels, none, none) == known_threshold(own, labels, np.array([-50]), none) == 5
    )
    assert known_threshold(own, labels, np.array([10]), none) == 14
    assert known_threshold(own, labels, none, np.array([90])) == 25
    assert known_threshold(own, own > 20, none, np.array([90])) == 10
