"""`fit` on networks that use time, and on runs with prototypes."""

import shutil

import numpy as np
import pytest
from support.tiny import stripes, train_tiny

import nmcil
from nmcil.compress import search
from nmcil.store.run import Run

QUICK = {"width": 6, "epochs": 5, "learning_rate": 0.01, "fit_effort": 0.05, "validation_per_class": 6}


def energy(run):
    return nmcil.profile(run, targets=["cmos45"])["targets"]["cmos45"]["energy_j"]


def fit_to(run, share, **options):
    return nmcil.fit(run, target="cmos45", energy=f"{share * energy(run)}J", out="fit", quiet=True, **options)


def rhythms(count):
    """Series of 2 channels and 40 rows. Each class has its own pattern, under noise."""
    labels, patterns = np.arange(3 * count) % 3, np.random.default_rng(0).normal(size=(3, 8, 2)).repeat(5, 1)
    return np.float32(
        patterns[labels] + np.random.default_rng(count).normal(0, 1, (len(labels), 40, 2))
    ), labels


@pytest.mark.parametrize(("backbone", "epochs"), [("recurrent", 15), ("delayed", 5)])
def test_a_network_in_time_is_cut_and_keeps_its_design(backbone, epochs):
    data = dict(zip(("x_train", "y_train", "x_test", "y_test"), (*rhythms(40), *rhythms(10)), strict=True))
    settings = QUICK | {"backbone": backbone, "width": 16, "tasks": 1, "method": "er", "memory": 90}
    run = train_tiny("run", data, series=True, encoding="stream", **settings | {"epochs": epochs})
    result = fit_to(run, 0.6)
    assert result["passed"] and result["after"]["accuracy"] >= 55  # of three classes
    assert energy("fit") <= 0.6 * energy(run)
    before, after = (Run(each).network().graph() for each in ("run", "fit"))
    assert after.sources == before.sources and run.input.frames
    assert all(
        0 < np.min(each) <= np.max(each) < 1
        for node in after.neurons.values()
        for each in node.arrays.values()
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_tiny(
        tmp_path_factory.mktemp("whole") / "run", tasks=1, memory=80, background_samples=64, **QUICK
    )


def test_a_network_that_only_guesses_is_never_chosen(trained, monkeypatch):
    """Here the cheapest by far."""
    train = search.Distiller.train

    def silenced(distiller, network, *arguments):
        train(distiller, network, 1)
        for layer in network.layers:
            layer.norm.bias.fill_(-1e3)

    monkeypatch.setattr(search.Distiller, "train", silenced)
    monkeypatch.setattr(search, "PATIENCE", 1)
    result = nmcil.fit(trained, target="cmos45", max_drop=1000, out="fit", quiet=True)
    first, *silent = result["curve"]
    assert silent and all(point["energy_j"] < first["energy_j"] for point in silent)
    assert first["chosen"] and not any(point["within_drop"] for point in silent)


def test_learnt_classes_are_learnt_again_in_the_cut_network(trained):
    run = nmcil.learn(
        shutil.copytree(trained.path, "run"), stripes([4], count=8), method="prototypes", quiet=True
    )
    result, data = fit_to(run, 0.5, effort=0.2), stripes(range(5))
    assert result["passed"] and energy("fit") <= 0.5 * energy(run)
    prototypes = Run("fit").prototypes()
    assert (prototypes.trained, prototypes.learnt) == (
        4,
        1,
    ) and prototypes.space.id != run.prototypes().space.id
    thresholds = [each.metrics["tasks"][-1]["known_threshold"] for each in (run, Run("fit"))]
    assert thresholds[0] != thresholds[1]
    before, after = (nmcil.evaluate(each, data) for each in ("run", "fit"))
    assert (
        after["classes"][4]["accuracy"] >= 60 and after["right_and_known"] >= before["right_and_known"] - 10
    )
    blanks = np.stack([np.full((1, 6, 6), level, np.uint8) for level in (0, 128, 255)])
    assert not any(each["known"] for each in nmcil.predict("fit", blanks)["predictions"])


def test_prototypes_alone_are_cut_if_their_classes_have_samples_to_train_on():
    run = train_tiny("run", method="prototypes", tasks=1, **QUICK)
    result = fit_to(run, 0.5, effort=0.2)
    assert result["passed"] and result["after"]["accuracy"] >= 90
    assert nmcil.evaluate("fit")["right_and_known"] >= 75

    few = train_tiny("few", stripes(count=5), method="prototypes", tasks=1, **QUICK)
    refused = nmcil.fit(few, target="cmos45", energy="1nJ", out="none", quiet=True)
    assert not refused["passed"] and "20 samples of each class" in refused["obstacle"]
    assert nmcil.fit(few, target="cmos45", energy="1J", out="same", quiet=True)["passed"]
    assert Run("same").prototypes() == few.prototypes()
