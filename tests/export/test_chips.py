import json
import re
import shutil
import sys
import zipfile
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from support.snippets import run_script
from support.tiny import contents, stripes

import nmcil
from export.backends.speck.folder import SpeckFolder
from export.backends.speck.peer import without_driver
from export.backends.stream import mixed_order
from export.backends.xylo.folder import XyloFolder
from export.backends.xylo.peer import in_xylosim
from export.model import INPUT, Conv, Dense, Graph, Model, Neuron, Pool, Sum
from export.model.format import Binning
from export.model.metadata import Conversion, Metadata
from export.model.prototypes import LOGIT, threshold_offset
from export.model.trace import Batch
from nmcil import InputError
from nmcil.backbones.builder import Builder
from nmcil.backbones.chips import MOST_CLASSES, SPECK_WIDTH, XYLO_WIDTH, speck, xylo
from nmcil.config.resolve import resolve_settings
from nmcil.data import InputFormat
from nmcil.data.samples import join
from nmcil.measuring.pricing import tuning
from nmcil.measuring.trained import Trained
from nmcil.methods.background import made_up_for_threshold
from nmcil.metrics import known_threshold

FOLDERS = {"speck": SpeckFolder, "xylo": XyloFolder}
PEERS = {"speck": "sinabs", "xylo": "xylosim"}
SMALL = {
    "speck": {"width": 16, "frames": 4, "epochs": 8},
    "xylo": {"method": "derpp", "width": 32, "series": True, "epochs": 24, "learning_rate": 0.005},
}
IF = Neuron(decay=1, reset="subtract", max_spikes=255)
CUBA = Neuron(reset="subtract", max_spikes=31, synaptic_decay=0.5)
RELEASED = Path(__file__).parents[1] / "fixtures/exports-2"
needs_sinabs = pytest.mark.skipif(not find_spec("sinabs"), reason="sinabs is not installed")
both_chips = pytest.mark.parametrize("chip", FOLDERS)


def events(chip, labels=range(4)):
    """The keys of an .npz. Each class has its own rate at each input."""
    steps, shape, most = (4, (2, 10, 10), 2) if chip == "speck" else (12, (16,), 10)
    parts = {}
    for split, count in (("train", 24), ("test", 8)):
        y = np.repeat(labels, count)
        rates = np.stack([most * np.random.default_rng(label).random((1, *shape)) ** 2 for label in y])
        x = np.random.default_rng(count).poisson(rates.repeat(steps, axis=1))
        parts |= {f"x_{split}": x.astype(np.uint8), f"y_{split}": y}
    return parts


def train(chip, out, data=None, **settings):
    settings = SMALL[chip] | {"memory": 60, "batch_size": 16, "validation_per_class": 2} | settings
    return nmcil.train(chip, data=events(chip) if data is None else data, out=out, quiet=True, **settings)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two tasks, and one more from `learn`."""
    folder = tmp_path_factory.mktemp("chips")
    return {chip: nmcil.learn(train(chip, folder / chip), events(chip, [4]), quiet=True) for chip in FOLDERS}


def exported(runs, chip, tmp_path):
    nmcil.export(runs[chip], chip, out=tmp_path / chip)
    return tmp_path / chip


@both_chips
def test_after_every_task_the_makers_tools_compute_what_we_do(runs, chip):
    if not find_spec(PEERS[chip]):
        pytest.skip(f"{PEERS[chip]} is not installed")
    files = nmcil.export(runs[chip], chip, task="all")["files"]
    assert [file["classes"] for file in files] == [2, 4, 5]
    for file in files:
        result = nmcil.verify(file["path"], runs[chip])
        verdict = result["consumers"][PEERS[chip]]
        assert result["passed"] and verdict["identical"] and verdict["spikes"] > 100
        on_chip = nmcil.evaluate(runs[chip], task=file["task"])["on_chip"]
        assert file["accuracy_after"] == nmcil.evaluate(file["path"])["accuracy"] == on_chip["accuracy"] >= 85
    assert not [name for name in sys.modules if name.startswith("samna")]


@pytest.mark.parametrize(
    ("chip", "target", "key", "cores"),
    [
        ("speck", "speck", "per_event", 3),
        ("xylo", "xylo", "in_integers", 1),
        ("xylo", "xylo-audio3", "in_integers", 1),
    ],
)
def test_profile_reports_what_the_chip_does(runs, chip, target, key, cores):
    result = nmcil.profile(runs[chip], targets=[target])
    estimate, stepped = result["targets"][target], result["per_sample"]["synaptic_ops"]
    assert (estimate["runs"], estimate["fits"], estimate["cores"]) == (True, True, cores)
    assert not any(each["blocks"] for each in estimate["unsupported"])
    evaluated = nmcil.evaluate(runs[chip])
    assert estimate[key]["accuracy"] == evaluated["on_chip"]["accuracy"] >= 85
    assert estimate[key]["samples"] == evaluated["samples"] == 40
    assert evaluated["accuracy"] == runs[chip].metrics["last_accuracy"]
    assert stepped != estimate[key]["synaptic_ops"] == pytest.approx(stepped, rel=0.3)


@both_chips
def test_the_layers_are_trained_in_8_bits_and_nothing_has_a_bias(runs, chip):
    network = runs[chip].network()
    assert not network.classifier.bias.any()
    for layer in network.layers:
        weights = layer.weight.detach().numpy()
        multiples = weights / np.diff(np.unique(weights)).min()
        assert layer.bias is None
        assert (multiples == multiples.round()).all() and 64 <= np.abs(multiples).max() <= 127


def test_under_the_same_floor_specks_cores_fire_as_the_run_does(runs):
    batch, trained = Batch(runs["speck"].test_samples().x), Trained(runs["speck"])
    ours = trained.trace(batch, record=True).spikes
    stepped = SpeckFolder.holding(trained, floor=0).reference()[1](batch).spikes
    assert len(stepped) == len(ours) + 1
    for expected, got in zip(ours.values(), stepped.values(), strict=False):
        assert expected.any()
        np.testing.assert_array_equal(got.reshape(expected.shape), expected)


@both_chips
def test_the_chips_logits_are_near_the_runs(runs, chip, tmp_path):
    batch = Batch(runs[chip].test_samples().x)
    folder, x = FOLDERS[chip](exported(runs, chip, tmp_path)), batch.values
    if chip == "xylo":  # its outputs go on adding up in the silence after a sample
        x = np.pad(x, ((0, 0), (0, folder.trailing_steps), (0, 0)))
    expected = Trained(runs[chip]).trace(Batch(x)).outputs.sum(1) / batch.values.shape[1]
    if chip == "speck":  # its outputs count how far a logit is above their mean
        expected = np.maximum(expected - expected.mean(1, keepdims=True), 0)
    got = folder.trace(batch).logits
    assert np.abs(got - expected).sum() < 0.3 * np.abs(expected).sum()


@needs_sinabs
def test_the_loader_needs_nothing_of_ours(runs, tmp_path):
    folder = exported(runs, "speck", tmp_path)
    code = """
from unittest.mock import MagicMock
for name in "samna samnagui samna.speck2e samna.speck2f".split():
    sys.modules[name] = sys.modules[f"{name}.configuration"] = MagicMock()
from load import load
network, cores = load(dvs_input=True)
print(list(cores.values()), network.has_dvs_layer(), list(cores) == list(network.dynapcnn_layers))
"""
    cores = [layer["core"] for layer in json.loads((folder / "speck.json").read_text())["layers"]]
    assert run_script(code, folder, ours=False).strip() == f"{cores} True True"


def test_speck_is_measured_with_no_reset_and_needs_its_floors_for_that(runs, tmp_path):
    folder = exported(runs, "speck", tmp_path)
    data = events("speck", range(5))
    with_floors = nmcil.evaluate(folder, data)["accuracy"]
    description = json.loads((folder / "speck.json").read_text())
    for layer in description["layers"]:
        layer["floor"] = -(2**15)
    (folder / "speck.json").write_text(json.dumps(description))
    from_rest = SpeckFolder(folder).trace(Batch(data["x_test"])).logits.argmax(1) == data["y_test"]
    assert with_floors >= 85 and 100 * from_rest.mean() - nmcil.evaluate(folder, data)["accuracy"] > 20


@both_chips
def test_a_folders_threshold_comes_from_its_own_logits(runs, chip, tmp_path):
    run, folder = runs[chip], exported(runs, chip, tmp_path)
    held_out = join(run.held_out("validation"))
    nothing = made_up_for_threshold(run.input, run.kept_samples(), 1, len(held_out))
    predictions = [nmcil.predict(folder, x)["predictions"] for x in (held_out.x, nothing)]
    own, junk = (np.array([each["familiarity"] for each in part]) for part in predictions)
    threshold = FOLDERS[chip](folder).known_threshold
    assert threshold == pytest.approx(known_threshold(own, held_out.y, junk, np.zeros(0)))
    assert threshold != pytest.approx(Trained(run).metadata.known_threshold)
    assert np.mean([each["known"] for each in predictions[0]]) >= 0.75


@both_chips
def test_the_sensitivity_moves_a_folders_threshold_as_it_does_the_hosts(runs, chip, tmp_path):
    x = runs[chip].test_samples().x
    nmcil.export(runs[chip], chip, out=tmp_path / "strict", sensitivity=0.3)
    usual, predictions = exported(runs, chip, tmp_path), nmcil.predict(tmp_path / "strict", x)["predictions"]
    assert predictions == nmcil.predict(usual, x, sensitivity=0.3)["predictions"]
    bar = FOLDERS[chip](usual).known_threshold + threshold_offset(0.3) / LOGIT
    assert [each["known"] for each in predictions] == [each["familiarity"] >= bar for each in predictions]
    assert predictions != nmcil.predict(usual, x)["predictions"]


def test_a_neuron_that_the_chip_does_not_have_is_refused_and_the_report_says_how_badly_it_does(tmp_path):
    """The classes differ in whether equal events come at once. Only a neuron that fires once a step can tell."""
    data, random = {}, np.random.default_rng(0)
    for split in ("train", "test"):
        y = np.arange(100) % 2
        counts = np.where(y[:, None], 12, np.eye(4, dtype=int)[random.integers(4, size=100)] * 48)
        x = random.poisson(counts[:, :, None, None, None] * np.ones((2, 6, 6)))
        data |= {f"x_{split}": x.astype(np.uint8), f"y_{split}": y}
    run = train("speck", tmp_path / "run", data, max_spikes=1, reset="zero")
    with pytest.raises(InputError, match=r"would fall from .* preset speck"):
        nmcil.export(run, "speck")
    on_chip = nmcil.evaluate(run)["on_chip"]["accuracy"]
    assert f"<bdi>{on_chip:.1f}%" in Path(nmcil.report(run)["path"]).read_text("utf-8")


def test_any_backbone_for_speck_gets_a_floor():
    assert resolve_settings(None, {"chip": "speck", "decay": 1}).neuron_node().floor == 0


def test_a_stream_mixes_samples_that_come_class_by_class():
    labels = np.repeat(range(4), 50)[mixed_order(200)]
    assert np.count_nonzero(np.diff(labels)) > 130


def test_sparse_events_get_a_higher_floor_than_dense_ones():
    """An output is excited by one input and inhibited by the other, and its class is the busier input."""
    weights = np.float32([[0.5, -0.5], [-0.5, 0.5]]).reshape(2, 2, 1, 1)
    model = small_model((2, 1, 1), Conv(weights), replace(IF, floor=0))
    labels, floors = np.random.default_rng(0).integers(2, size=64), []
    for weak, strong in (0, 3), (400, 440):
        counts = np.where(np.eye(2)[labels], strong, weak).reshape(-1, 1, 2, 1, 1)
        floors.append(SpeckFolder.tune(model, Batch(counts, labels=labels))["floor"])
    assert floors[0] >= -0.5 and floors[1] <= -2


def test_the_floor_is_chosen_without_the_test_samples(runs, monkeypatch):
    monkeypatch.setattr(nmcil.Run, "test_samples", None)
    assert tuning(SpeckFolder, Trained(runs["speck"]))["floor"] <= 0


def test_a_converted_network_gets_floors_and_can_be_measured_with_no_reset(real_data, tmp_path):
    theirs = real_data / "nir-paper/cnn_sinabs.nir"
    nmcil.export(theirs, "speck", dt=1, out=tmp_path / "speck")
    assert all(core.floor >= -2 * core.threshold for core in SpeckFolder(tmp_path / "speck").cores.layers)
    result = nmcil.profile(theirs, dt=1, data=real_data / "NMNIST", targets=["speck"], samples=30)
    assert result["targets"]["speck"]["per_event"]["accuracy"] >= 85


def test_xylo_comes_to_rest_between_clips_in_the_makers_simulator(runs, tmp_path):
    pytest.importorskip("xylosim")
    folder, tested = XyloFolder(exported(runs, "xylo", tmp_path)), runs["xylo"].test_samples()
    order = mixed_order(len(tested))
    clips = np.pad(np.minimum(tested.x[order], 15), ((0, 0), (0, folder.trailing_steps), (0, 0)))
    voltages = in_xylosim(folder.arrays)(np.concatenate(clips)[None]).outputs.reshape(*clips.shape[:2], -1)
    assert not voltages[:, -1].any()
    accuracy = 100 * np.mean(voltages.sum(1).argmax(1) == tested.y[order])
    assert nmcil.evaluate(runs["xylo"])["on_chip"]["accuracy"] == pytest.approx(accuracy) and accuracy >= 95


def for_camera(path, side, sensor=128, classes=3, binary=False):
    """A folder with random weights, as if from a run on recordings of this sensor."""
    random = np.random.default_rng(0)
    first = Conv(random.random((2, 2, 8, 8), np.float32) / 8, stride=(8, 8))
    last = Dense(random.random((classes, 2 * (side // 8) ** 2), np.float32) / 2)
    graph = small_model((2, side, side), first, IF, last).graph
    binning = Binning(by="time", binary=binary)
    form = InputFormat(
        kind="events", shape=(2, side, side), frames=2, sensor_size=(sensor, sensor), binning=binning
    )
    names = list(map(str, range(classes)))
    header = Metadata(task=1, time_steps=2, class_names=names, input=form, neurons=1, network_id="")
    SpeckFolder.write(Model(graph, header), path)
    return path


def load(folder, **options):
    with without_driver():
        return import_module("export.backends.speck.load").load(folder, **options)[0]


@needs_sinabs
@pytest.mark.parametrize(
    ("side", "sensor", "pool", "first"),
    [(32, 128, 4, 0), (32, 32, 4, 0), (64, 128, 2, 0), (128, 128, 1, 0), (34, 34, 2, 15)],
)
@torch.no_grad()
def test_the_camera_shows_what_was_trained_on(side, sensor, pool, first, tmp_path):
    folder = for_camera(tmp_path / "speck", side, sensor)
    pixels = torch.tensor(np.random.default_rng(0).poisson(0.2, (2, 2, 128, 128)), dtype=torch.float32)
    cells = pixels.reshape(2, 2, 128 // pool, pool, 128 // pool, pool).sum((3, 5))
    expected = load(folder)(cells[..., first : first + side, first : first + side])
    seeing = load(folder, dvs_input=True)
    assert expected.any() and torch.equal(seeing(pixels), expected)
    upload = seeing.dvs_layer.get_config_dict()
    assert upload["pass_sensor_events"]
    assert [upload[key]["x"] for key in ("pooling", "origin", "cut")] == [pool, first, first + side - 1]


@needs_sinabs
@pytest.mark.parametrize("options", [{"side": 48}, {"side": 16}, {"side": 32, "binary": True}])
def test_a_view_that_the_camera_cannot_give_is_refused(options, tmp_path):
    folder = for_camera(tmp_path / "speck", **options)
    assert not load(folder).has_dvs_layer()
    with pytest.raises(ValueError, match="image_size of 32, 64 or 128"):
        load(folder, dvs_input=True)


@needs_sinabs
@torch.no_grad()
def test_the_readout_gets_the_channels_that_sinabs_would_give_it(tmp_path):
    folder = for_camera(tmp_path / "speck", 32, classes=15)
    with without_driver():
        theirs = import_module("sinabs.backend.dynapcnn.utils").extend_readout_layer
        loader = import_module("export.backends.speck.load").load
        plain, ours = (loader(folder, readout=readout)[0] for readout in (False, True))
        plain.exit_layers[0].spk_layer.v_mem = torch.zeros(0)
        (expected,), (got,) = theirs(plain).exit_layers, ours.exit_layers
    assert len(got.conv_layer.weight) == 57 and torch.equal(got.conv_layer.weight, expected.conv_layer.weight)
    with pytest.raises(ValueError, match="up to 15 classes"):
        load(for_camera(tmp_path / "many", 32, classes=16), readout=True)


def recordings(folder, microseconds):
    """Two classes of 500 events on a sensor of 8x8, one in each half of it."""
    random = np.random.default_rng(0)
    for label in range(2):
        (folder / str(label)).mkdir(parents=True)
        for number in range(10):
            x, y, p = random.integers([[4], [8], [2]], size=(3, 500))
            t = np.linspace(0, microseconds, 500).astype(int)
            np.savez(folder / f"{label}/{number}.npz", x=x + 4 * label, y=y, t=t, p=p)
    return folder


@pytest.mark.parametrize("binning", [{}, {"bin_width": "50us", "frames": None}])
def test_recordings_that_would_stall_a_core_do_not_fit(binning, tmp_path):
    run = train("speck", tmp_path / "run", recordings(tmp_path / "fast", 199), epochs=1, **binning)
    estimate = nmcil.profile(run, targets=["speck"])["targets"]["speck"]
    assert not estimate["fits"] and estimate["broken_limits"][0]["limit"] == "operations_per_second"
    # Each of 500 events reaches 4 channels at one position or more, in 0.2 ms.
    assert estimate["per_event"]["operations_per_second"] >= 500 * 4 / 2e-4
    with pytest.raises(InputError, match="stalls"):
        nmcil.export(run, "speck")


def test_the_rate_of_operations_follows_the_length_of_the_recordings(tmp_path):
    run = train("speck", tmp_path / "run", recordings(tmp_path / "slow", 200_000), epochs=1)
    slow, quick = (
        nmcil.profile(run, targets=["speck"], data=recordings(tmp_path / name, length))["targets"]["speck"]
        for name, length in (("a", 200_000), ("b", 50_000))
    )
    rates = [each["per_event"]["operations_per_second"] for each in (slow, quick)]
    assert slow["fits"] and rates[1] == pytest.approx(4 * rates[0], rel=0.05)


@pytest.mark.parametrize(
    ("chip", "classes", "logits"),
    [
        ("speck", "10111031", [0.25, 0.25, 0.75, 0.75, 0.75, 0, 0.25, 0.25]),
        ("xylo", "00110000", [0.16699, 0.15495, 0.90234, 0.71875, 0, 0, 0, 0]),
    ],
)
def test_a_released_folder_predicts_what_its_release_did(chip, classes, logits):
    predictions = nmcil.predict(RELEASED / chip, events(chip)["x_test"][::4])["predictions"]
    assert "".join(each["class"] for each in predictions) == classes
    assert [each["familiarity"] for each in predictions] == pytest.approx(logits, abs=1e-5)


def test_a_released_speck_folder_says_that_it_fails_on_the_chip(caplog):
    (prediction,) = nmcil.predict(RELEASED / "speck", events("speck")["x_test"][:1])["predictions"]
    assert prediction["known"] is True and "Export it again" in caplog.text


@both_chips
def test_the_array_that_numpy_2_0_added_to_a_folder_is_passed_over(chip, tmp_path):
    pytest.importorskip(PEERS[chip])
    file = shutil.copytree(RELEASED / chip, tmp_path / chip) / f"{chip}.npz"
    with zipfile.ZipFile(file, "a") as archive, archive.open("allow_pickle.npy", "w") as entry:
        np.save(entry, False)
    assert not nmcil.verify(file.parent, samples=2)["problems"]


def small_model(shape, *nodes):
    graph, x = Graph(shape), INPUT
    for number, node in enumerate(nodes):
        x = graph.add(f"n{number}", node, *[x] * (2 if isinstance(node, Sum) else 1))
    graph = graph.finish(x)
    return Model(
        graph, Conversion(source="test", neurons=graph.neuron_count, input_shape=shape, outputs=graph.size(x))
    )


def full(*shape, value=0.5):
    return np.full(shape, value, np.float32)


def classifier(inputs, classes=2):
    return Dense(np.eye(classes, inputs, dtype=np.float32))


@needs_sinabs
def test_sinabs_follows_pools_floors_and_a_reset_to_zero(tmp_path):
    random = np.random.default_rng(0)
    weights = [(random.normal(0, 0.2, shape)).astype(np.float32) for shape in [(3, 2, 3, 3), (4, 27)]]
    first = Conv(weights[0], None, padding=(1, 1)), replace(IF, floor=-1, reset="zero")
    model = small_model((2, 6, 6), *first, Pool("sum", (2, 2), (2, 2)), Dense(weights[1]), IF)
    assert not SpeckFolder.obstacles(model)
    SpeckFolder.write(model, tmp_path / "speck")
    assert nmcil.verify(tmp_path / "speck")["consumers"]["sinabs"]["identical"]


def test_speck_takes_a_sum_over_a_map_of_any_size(tmp_path):
    random, ones = np.random.default_rng(0), Conv(np.eye(2, dtype=np.float32)[..., None, None])
    dense = Dense(np.array([[0.125, 0], [0.25, 0.0625]], np.float32))
    model = small_model((2, 7, 7), ones, IF, Pool("sum"), dense, IF)
    assert not SpeckFolder.obstacles(model)
    SpeckFolder.write(model, tmp_path / "speck")
    events = random.integers(2, size=(3, 1, 2, 7, 7))
    spikes = SpeckFolder(tmp_path / "speck").trace(Batch(events)).logits
    assert np.array_equal(spikes, np.floor(events.sum((1, 3, 4)) @ dense.weight.T))


@pytest.mark.parametrize(
    ("chip", "shape", "nodes", "message"),
    [
        ("speck", (1, 4, 4), [Conv(full(1, 1, 1, 1)), replace(IF, decay=0.5)], "'n1' leaks"),
        ("speck", (1, 4, 4), [Conv(full(1, 1, 1, 1), full(1)), IF], "'n0' has a bias"),
        ("speck", (1, 4, 4), [Conv(full(1, 1, 1, 3)), IF], "'n0' has a window that is not square"),
        ("speck", (1, 4, 4), [Conv(full(1, 1, 1, 1)), IF, Pool("max", (2, 2), (2, 2))], "'n2' is not a sum"),
        ("speck", (1, 4, 4), [Conv(full(1, 1, 1, 1)), Pool("sum"), IF], "'n1' is out of the order"),
        ("speck", (1, 4, 4), [Conv(full(1, 1, 1, 1)), IF, Sum()], "'n1' feeds several"),
        ("speck", (1, 4, 4), [Conv(full(1, 1, 1, 1, value=1e-4)), IF], "'n1' has a threshold"),
        ("speck", (1, 9, 9), [Conv(full(1, 1, 1, 1), stride=(3, 3)), IF], "'n0_spikes' .* stride of 3"),
        ("speck", (2, 34, 34), [Conv(full(17, 2, 1, 1)), IF], "'n0_spikes' .* neuron entries"),
        ("speck", (1, 2, 2), [Conv(full(1, 1, 1, 1)), IF] * 10, "no room left"),
        ("xylo", (1, 2, 2), [Conv(full(1, 1, 1, 1)), CUBA, classifier(4)], "'n0' is a convolution"),
        ("xylo", (4,), [Dense(full(3, 4)), Neuron("relu"), classifier(3)], "'n1' is a relu"),
        (
            "xylo",
            (4,),
            [Dense(full(3, 4)), replace(CUBA, threshold=1e4), classifier(3)],
            "'n1' has a threshold",
        ),
        ("xylo", (17,), [Dense(full(3, 17)), CUBA, classifier(3)], "17 inputs"),
        ("xylo", (4,), [Dense(full(129, 4)), CUBA, classifier(129)], "'n1' .* input reaches 129"),
        ("xylo", (4,), [Dense(full(20, 4)), CUBA, classifier(20, 17)], "17 outputs"),
    ],
)
def test_what_a_chip_cannot_run_is_named(chip, shape, nodes, message):
    obstacles = FOLDERS[chip].obstacles(small_model(shape, *nodes))
    assert re.search(message, " ".join(map(str, obstacles)))


@pytest.mark.parametrize(
    ("backbone", "shape"),
    [
        *((speck, (2, side, side)) for side in (1, 3, 5, 17, 34, 35, 48, 66, 67, 127, 128)),
        *((xylo, (inputs,)) for inputs in (1, 16)),
    ],
)
def test_the_widest_backbone_fits_with_the_most_classes(backbone, shape):
    chip = backbone.__name__
    settings = resolve_settings(chip, {"width": {"speck": SPECK_WIDTH, "xylo": XYLO_WIDTH}[chip]})
    extractor = backbone(Builder(shape, settings))
    weight = np.random.default_rng(0).random((MOST_CLASSES[chip], extractor.size("output")), np.float32)
    nodes = (node for _, node, _ in extractor.inner())
    assert FOLDERS[chip].obstacles(small_model(shape, *nodes, Dense(weight))) == []


@both_chips
def test_another_kind_of_run_is_told_the_preset(run, chip, tmp_path):
    with pytest.raises(InputError, match=f"'input' is analog.*nmcil train {chip}"):
        nmcil.export(run, chip, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("chip", "data", "settings", "message"),
    [
        ("speck", None, {"method": "alade"}, "adds a network"),
        ("speck", None, {"width": 33}, "width of 32"),
        ("speck", stripes(), {"frames": None}, "event camera"),
        ("xylo", events("speck"), {"series": None, "encoding": "analog"}, "up to 16 channels"),
        ("xylo", events("xylo", range(17)), {}, "16 outputs"),
    ],
)
def test_what_would_leave_the_chip_is_refused_before_training(chip, data, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(chip, tmp_path / "run", data, **settings)


def test_learn_stops_where_the_outputs_are_used_up(runs, tmp_path):
    before = contents(folder := shutil.copytree(runs["xylo"].path, tmp_path / "run"))
    with pytest.raises(InputError, match="16 outputs, and this would take 17"):
        nmcil.learn(folder, events("xylo", range(5, 17)), quiet=True)
    assert contents(folder) == before


def test_saturation_is_reported(tmp_path):
    slow = replace(CUBA, decay=1 - 2**-7, synaptic_decay=1 - 2**-7)
    XyloFolder.write(small_model((4,), Dense(full(2, 4, value=-0.5)), slow, classifier(2)), tmp_path / "xylo")
    counts = np.zeros((3, 50, 4), np.uint8)
    counts[mixed_order(3)[-1]] = 15  # the last of the stream, so that no other inherits its state
    stream = XyloFolder(tmp_path / "xylo").stream(Batch(counts))
    assert stream.figures["saturated"] == 1 and "In 1 of them a sum could pass 16 bits" in stream.in_words()
    assert not XyloFolder(tmp_path / "xylo").stream(Batch(0 * counts)).remark


@both_chips
def test_a_changed_weight_is_found(runs, chip, tmp_path):
    file = exported(runs, chip, tmp_path) / f"{chip}.npz"
    arrays = dict(np.load(file))
    arrays[name := next(iter(arrays))].flat[0] ^= 1
    np.savez(file, **arrays)
    result = nmcil.verify(file.parent, runs[chip], samples=4)
    assert not result["passed"] and name in result["problems"][0]


def test_a_folders_loader_is_checked_and_never_run(runs, tmp_path):
    folder = exported(runs, "speck", tmp_path)
    (folder / "load.py").write_text("open('ran', 'w')")
    assert nmcil.verify(folder, runs["speck"], samples=4)["problems"][0].endswith(" in load.py.")
    assert not (tmp_path / "ran").exists()


@both_chips
@pytest.mark.parametrize("suffix", [".json", ".npz"])
@pytest.mark.parametrize("damage", [lambda old: old[: len(old) // 2], lambda old: b"[]", lambda old: b""])
def test_a_damaged_folder_is_refused(runs, chip, suffix, damage, tmp_path):
    file = exported(runs, chip, tmp_path) / f"{chip}{suffix}"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        nmcil.verify(file.parent)


@both_chips
def test_a_run_for_a_chip_is_exported_for_it_by_default(runs, chip, tmp_path):
    assert nmcil.export(runs[chip], out=tmp_path / "network")["format"] == chip
