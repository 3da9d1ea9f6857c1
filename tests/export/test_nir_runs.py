"""Runs and other frameworks' networks on their way through NIR files."""

import json

import nir
import numpy as np
import pytest
from hypothesis import given, settings
from support.networks import model_of
from support.random_graphs import event_counts, graphs, nir_neurons
from support.theirs import NAMES, theirs
from support.tiny import stripes, train_tiny

import nmcil
from export.backends import NirFile
from export.model.prototypes import Prototypes, Space, Table
from export.passes import lower
from nmcil.methods.space import feature_totals


def verdicts(source, x, **options):
    return [(each["class"], each["known"]) for each in nmcil.predict(source, x, **options)["predictions"]]


def test_a_nir_file_knows_what_its_run_knows_also_with_prototypes(tmp_path):
    run = train_tiny(tmp_path / "run", backbone="resnet8", method="alade")
    few = stripes([4, 5])
    nmcil.learn(run, {"x": few["x_test"][::2], "y": few["y_test"][::2]}, quiet=True)
    own = stripes(range(6))["x_test"]
    x = np.concatenate([own, np.random.default_rng(0).permuted(own, axis=2)])
    seen = set()
    for sensitivity in (0.5, 1):
        (file,) = nmcil.export(run.path, "nir", sensitivity=sensitivity, overwrite=True)["files"]
        expected = verdicts(run.path, x, sensitivity=sensitivity)
        assert verdicts(file["path"], x) == expected
        seen |= {known for _, known in expected}
    assert seen == {True, False}
    assert json.loads(nir.read(file["path"]).metadata["nmcil"])["prototypes"]["trained"] == 4


def spike_trains(count):
    """Four classes, each with its own order of the same bursts."""
    y = np.arange(count) % 4
    rates = np.stack([np.random.default_rng(label).permutation(np.eye(12)) for label in y])
    return np.random.default_rng(count).poisson(3 * rates + 0.1).astype(np.uint8), y


def train_in_time(out, *preset, **settings):
    data = dict(
        zip(("x_train", "y_train", "x_test", "y_test"), (*spike_trains(160), *spike_trains(40)), strict=True)
    )
    settings |= {"width": 24, "epochs": 8, "tasks": 1, "batch_size": 16, "learning_rate": 0.01}
    settings |= {"augment": False}
    return nmcil.train(*preset, data=data, series=True, encoding="events", out=out, quiet=True, **settings)


@pytest.mark.parametrize(
    ("backbone", "statuses"), [("recurrent", ["passed", "passed", "not run"]), ("delayed", ["not run"] * 3)]
)
def test_a_run_that_learns_in_time_is_verified_where_it_loads_and_profiled(tmp_path, backbone, statuses):
    neuron = {"max_spikes": 1, "reset": "zero", "floor": None, "decay": 0.5, "threshold": 1}
    run = train_in_time(tmp_path / "run", backbone=backbone, method="finetune", **neuron)
    (file,) = nmcil.export(run.path, "nir")["files"]
    result = nmcil.verify(file["path"])
    assert result["passed"] and [each["status"] for each in result["consumers"].values()] == [
        *statuses,
        "passed",
    ]
    ours, written = (nmcil.profile(source) for source in (run.path, file["path"]))
    assert ours["accuracy"] == run.metrics["last_accuracy"] > 80
    assert ours["per_sample"] == pytest.approx(written["per_sample"], rel=0.01)


def test_a_recurrent_run_loses_little_on_xylo_if_it_was_trained_for_it_and_is_told_the_loss_if_not(tmp_path):
    pytest.importorskip("xylosim")
    for preset in (["xylo"], []):
        run = train_in_time(tmp_path / f"run{len(preset)}", *preset, backbone="recurrent", method="finetune")
        (file,) = nmcil.export(run.path, "xylo")["files"]
        assert ("not trained for Xylo" in file["approximations"][0]) == (not preset)
        assert file["accuracy_after"] == nmcil.evaluate(file["path"])["accuracy"] >= (85 if preset else 50)
        assert nmcil.verify(file["path"])["consumers"]["xylosim"]["identical"]


@pytest.mark.parametrize("name", NAMES)
def test_their_network_keeps_its_spikes_as_a_frozen_backbone(real_data, name):
    network = theirs(name, real_data)
    outputs, spikes = network.by_the_equations()
    assert network.outputs is None or np.array_equal(outputs, network.outputs)
    x, y = network.x, outputs.sum(1).argmax(1) if network.y is None else network.y
    options = {"method": "ridge", "tasks": 1, "series": True, "encoding": "events"} | network.options
    run = nmcil.train(data=(x, y), backbone=network.write(), out="run", quiet=True, **options)
    features = run.network().features(x).detach().transpose(0, 1).numpy()
    assert (features != next(iter(spikes.values()))).mean() < 1e-4
    assert run.metrics["last_accuracy"] > 40


@settings(max_examples=15)
@given(graphs(nir_neurons, any_kernel=False))
def test_a_file_with_prototypes_gives_back_the_features_that_they_are_made_of(tmp_path_factory, graph):
    graph, x, path = lower(graph), event_counts(graph, 3), tmp_path_factory.mktemp("nir") / "graph.nir"
    model = model_of(graph, 3)
    expected = feature_totals(graph, model.input, 3, x)
    nothing = np.zeros((0, 2), int)
    space = Space(
        projection=np.ones((2, expected.shape[1]), int),
        centre=np.zeros(2, int),
        background=nothing,
        typical=3000,
        floor=0,
        share=0,
    )
    table = Table.empty(2).added(np.ones((3, 2), int), np.arange(3))
    NirFile.write(model.with_header(prototypes=Prototypes(space=space, table=table, trained=2)), path)
    np.testing.assert_array_equal(feature_totals(NirFile(path).graph, model.input, 3, x), expected)
