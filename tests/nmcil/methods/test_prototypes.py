"""A few samples become a prototype: on the host, on a device, and out of a run again."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support.tiny import TINY, stripes, train_tiny

import nmcil
from export.backends.c.running import Board, Host
from export.backends.c.table import read_table
from nmcil.data import Samples
from nmcil.measuring.models import open_model
from nmcil.measuring.trained import Trained
from nmcil.store.writer import writing
from nmcil.training.editing import take_table
from nmcil.training.likeness import doubts

MLP = {"backbone": "mlp", "width": 64, "time_steps": 1, "max_spikes": 7, "epochs": 4, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_tiny(tmp_path_factory.mktemp("trained"), stripes(range(5)), tasks=1, memory=100, **MLP).path


@pytest.fixture
def run(trained, tmp_path):
    return nmcil.Run(shutil.copytree(trained, tmp_path / "run"))


def few(labels, count=5):
    data = stripes(labels, count)
    return data["x_train"], data["y_train"]


def held(run):
    """All that the last task holds. A run's files are named by their content."""
    record, state = run.records()[-1], {name: tensor.tolist() for name, tensor in run.state().items()}
    files = [record[key] for key in ("extractors", "classifier")]
    return run.class_names(), files, run.prototypes(), record["results"]["known_threshold"], state


def said(source, inputs):
    found = nmcil.predict(source, inputs)["predictions"]
    return [(each["class"], each["known"], each["familiarity"]) for each in found]


def photos(folder, real_data, classes, count):
    for name in classes:
        (folder / name).mkdir(parents=True)
        for file in sorted((real_data / "objects/validation" / name).iterdir())[:count]:
            shutil.copy(file, folder / name)
    return folder


@pytest.mark.parametrize("build", [Host, Board])
def test_firmware_and_the_host_learn_the_same_table_and_give_the_same_answers(run, tmp_path, build):
    if reason := build.missing():
        pytest.skip(reason)
    (x, y), inputs = few([7, 8]), stripes(range(10))["x_test"][::3]
    folder = tmp_path / "network"
    nmcil.export(run, "c", out=folder)
    device = build(folder).run(inputs, [x[y == 7], x[y == 8]])
    taken = nmcil.learn(shutil.copytree(run.path, tmp_path / "taken"), table=device.table)
    host = nmcil.learn(run, (x, y), quiet=True)
    assert read_table(device.table, Trained(host, bits=8))[1] == host.prototypes().table[5:]
    assert taken.prototypes() == host.prototypes() and host.prototypes().table.counts[5:].tolist() == [5, 5]
    found = said(nmcil.export(host, "onnx", bits=8)["files"][0]["path"], inputs)
    assert [host.class_names().index(name) for name, _, _ in found] == device.logits.argmax(1).tolist()
    assert [known for _, known, _ in found] == device.known.tolist() and 0 < device.known.mean() < 1
    with pytest.raises(nmcil.InputError, match="nothing new"):
        nmcil.learn(taken, table=device.table)
    with pytest.raises(nmcil.InputError, match="no table of this backbone"):
        nmcil.learn(taken, table=device.table[::-1])


def test_forgetting_a_learnt_class_leaves_the_run_that_never_learnt_it(run, tmp_path):
    never = nmcil.learn(shutil.copytree(run.path, tmp_path / "never"), few([8]), quiet=True)
    nmcil.learn(run, few([7]), quiet=True)
    nmcil.learn(run, few([8]), quiet=True)
    assert held(nmcil.forget(run, "7")) == held(never)


def test_forgetting_a_class_of_the_first_photos_leaves_no_trace(weights, real_data, tmp_path):
    def train(*classes):
        data = photos(tmp_path / f"photos-{len(classes)}", real_data, classes, 3)
        return nmcil.train(data=data, out=tmp_path / f"run-{len(classes)}", quiet=True)

    forgotten = nmcil.forget(train("buddha", "emu", "ketch"), "buddha")
    assert forgotten.settings.method == "prototypes" and forgotten["traces"] == []
    assert held(forgotten) == held(train("emu", "ketch"))


def test_one_photo_a_class_has_a_threshold_and_no_accuracy(weights, real_data, tmp_path):
    data = photos(tmp_path / "photos", real_data, ["airplanes", "ketch"], 1)
    run = nmcil.train("photos-small", data=data, out=tmp_path / "run", quiet=True)
    assert run["last_accuracy"] is None and [each[:2] for each in said(run, data)] == [
        ("airplanes", True),
        ("ketch", True),
    ]
    assert nmcil.train("photos-small", data=data, out=run.path, resume=True, quiet=True).tasks == 1
    strangers = nmcil.evaluate(
        run, real_data / "objects/validation", background=real_data / "objects/validation/emu"
    )
    assert strangers["background_known"] <= 10 < strangers["right_and_known"]


def test_a_class_without_test_samples_is_measured_with_each_left_out(run, tmp_path):
    x, y = few([7, 8], 3)
    x[0] = x[-1] // 2 + x[-2] // 2  # only its own point could make this one right
    right = []
    for row in range(len(x)):
        without = nmcil.learn(run, (np.delete(x, row, 0), np.delete(y, row)), quiet=True)
        right.append(said(without, x[row])[0][0] == str(y[row]))
        nmcil.undo(run)
    expected = pytest.approx(100 * np.reshape(right, (2, 3)).mean(1))
    assert (
        not right[0] and nmcil.learn(run, (x, y), quiet=True)["tasks"][-1]["class_accuracy"][5:] == expected
    )
    assert [each["accuracy"] for each in nmcil.evaluate(run.path)["classes"][5:]] == expected


def test_the_space_outlives_updates_that_keep_the_backbone(tmp_path):
    def space(run):
        return open_model(nmcil.export(run, "c", overwrite=True)["files"][0]["path"]).prototypes.space.id

    run = train_tiny(tmp_path, stripes(range(4)), method="ridge", tasks=1, memory=100, **MLP)
    first = space(run)
    nmcil.learn(run, stripes([4]), quiet=True)
    nmcil.forget(run, "0")
    nmcil.learn(run, few([7]), quiet=True)
    solved = nmcil.learn(run, stripes([5]), quiet=True)
    assert solved.prototypes() is None and {each[0] for each in said(solved, few([7])[0])} == {"7"}
    assert space(solved) == first


def test_classes_too_alike_and_a_stray_sample_are_named(tmp_path, caplog):
    settings = MLP | {"epochs": 12}  # until the samples of an untrained class lie together
    run = train_tiny(tmp_path / "run", stripes(range(5)), tasks=1, memory=100, **settings)
    (x, _), (other, _) = few([7], 12), few([8], 6)
    samples = {"twin": x[:6], "double": x[6:], "single": [*other, few([2], 50)[0][-1]]}
    for name, images in samples.items():
        (tmp_path / "new" / name).mkdir(parents=True)
        for index, image in enumerate(images):
            Image.fromarray(image[0]).save(tmp_path / "new" / name / f"{index}.png")
    nmcil.learn(run, tmp_path / "new", quiet=True)
    alike, odd = caplog.messages
    assert "confuses 'double' and 'twin'. Give them" in alike
    assert odd.count(".png") == 1 and "single/6.png" in odd


@pytest.mark.parametrize("classes", [1, 3])
def test_only_a_sample_that_is_unlike_its_class_is_named(classes):
    labels = np.arange(classes).repeat(6)
    logits = 9 * np.eye(classes)[labels] + np.random.default_rng(0).normal(size=(len(labels), classes))
    samples = Samples(labels, labels, np.array([f"{row}.png" for row in range(len(labels))], object))
    assert doubts(logits, samples, list("abc"), was_trained=False) == []
    logits[4] = 0
    (odd,) = doubts(logits, samples, list("abc"), was_trained=False)
    assert odd.count(".png") == 1 and " 4.png" in odd


@pytest.mark.parametrize(("classes", "count"), [(5, 5), (3, 1000)])
def test_samples_that_only_vary_by_chance_are_not_named(classes, count):
    labels, random = np.arange(classes).repeat(count), np.random.default_rng(0)
    samples = Samples(labels, labels, np.array([f"{row}.png" for row in range(len(labels))], object))
    for _ in range(30):
        logits = 4 * np.eye(classes)[labels] + random.normal(size=(len(labels), classes))
        assert doubts(logits, samples, list("abcde"), was_trained=False) == []


@pytest.mark.parametrize("was_trained", [False, True])
def test_more_epochs_are_advised_for_confused_classes_only_where_there_were_epochs(was_trained):
    labels = np.arange(2).repeat(6)
    samples = Samples(labels, labels, np.array([f"{row}.png" for row in range(12)], object))
    (doubt,) = doubts(np.eye(2)[np.arange(12) % 2], samples, list("ab"), was_trained)
    assert "confuses 'a' and 'b'" in doubt and ("epochs" in doubt) == was_trained


@pytest.mark.parametrize("method", ["ridge", "icarl"])
def test_a_class_that_came_without_samples_outlives_later_tasks(tmp_path, method):
    run = train_tiny(tmp_path, stripes(range(4)), method=method, tasks=1, memory=100, **MLP)
    row = nmcil.learn(run, few([7]), quiet=True).prototypes().table[4:]
    run = take_table(nmcil.undo(run), ["lamp"], row)
    with pytest.raises(nmcil.InputError, match="'lamp' and 'Lamp'"):
        take_table(run, ["Lamp"], row)
    with pytest.raises(nmcil.InputError, match="kept none of 1"):
        nmcil.learn(run, stripes([8]), method=method, quiet=True)
    assert nmcil.learn(run, stripes([8]), quiet=True).prototypes().table[4:5] == row


def test_other_things_count_for_classes_that_are_learnt_later_and_whenever_they_are_given(tmp_path):
    (x, _), (more, _) = few([9], 20), few([10], 20)
    np.save(other := tmp_path / "other.npy", x)
    run = train_tiny(tmp_path / "run", stripes(range(4)), tasks=1, memory=100, background=other, **MLP)
    run = nmcil.learn(run, few([7]), quiet=True)
    assert not any(known for name, known, _ in said(run, x) if name == "7")
    rows = len(run.prototypes().space.background)
    assert rows > 16  # which is what the made-up ones take
    np.save(other, more)
    run = nmcil.learn(run, few([8]), background=other, quiet=True)
    assert len(run.background()) == 40 and len(run.prototypes().space.background) > rows


def test_a_run_that_stored_no_threshold_exports_the_one_that_it_predicts_with(run):
    manifest = run.manifest
    expected, manifest["tasks"][-1]["results"]["known_threshold"] = (
        manifest["tasks"][-1]["results"]["known_threshold"],
        None,
    )
    with writing(run.path) as writer:
        writer.commit(manifest)
    assert open_model(nmcil.export(run.path, "nir")["files"][0]["path"]).known_threshold == pytest.approx(
        expected
    )


def test_a_run_resumes_with_its_own_number_of_made_up_samples(run):
    settings = {name: value for name, value in (TINY | MLP).items() if name != "background_samples"}
    nmcil.train(
        data=stripes(range(5)),
        out=run.path,
        resume=True,
        quiet=True,
        **settings | {"tasks": 1, "memory": 100},
    )
    assert nmcil.Run(run.path).manifest == run.manifest
