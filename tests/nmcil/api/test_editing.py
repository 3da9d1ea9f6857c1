"""Changing what a run knows, and saying honestly how that went."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.tiny import TINY, contents, learnt, stripes, train_tiny

import nmcil
from export.wording import accuracy_of, interval
from nmcil.config.registry import METHODS
from nmcil.loop.optimiser import Optimiser

QUICK = {"backbone": "mlp", "width": 32, "epochs": 8, "learning_rate": 0.01, "backward_momentum": 0.5}
LEARNERS = {learner: name for name, (learner, _) in reversed(METHODS.items())}.values()


def save_photos(folder, labels, count=10):
    data = stripes(labels, count)
    for index, (image, label) in enumerate(zip(data["x_train"], data["y_train"], strict=True)):
        (folder / f"c{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(folder / f"c{label}" / f"{index}.png")
    return folder


@pytest.mark.parametrize("method", LEARNERS)
def test_every_method_forgets_takes_more_samples_and_undoes_what_it_may(tmp_path, method):
    run = train_tiny(tmp_path, method=method, **QUICK)
    extractors = len(run.network().extractors)

    run = nmcil.forget(run, "1")
    assert run.class_names() == ["0", "2", "3"]
    np.testing.assert_array_equal(run.test_samples().x, stripes([0, 2, 3])["x_test"])
    assert run.test_samples().y.tolist() == [0] * 10 + [1] * 10 + [2] * 10
    before, stored = contents(tmp_path), b"".join(contents(tmp_path).values())
    assert not any(
        sample.tobytes() in stored for key in ("x_train", "x_test") for sample in stripes([1])[key]
    )
    assert all(sample.tobytes() in stored for sample in stripes([0])["x_test"])

    run = nmcil.learn(nmcil.rename(run, "2", "two"), stripes([0, 3], count=60), update=True, quiet=True)
    assert (run.class_names(), len(run.network().extractors)) == (["0", "two", "3"], extractors)
    run = nmcil.learn(run, stripes([1, 3]), update=True, quiet=True)
    assert run.class_names() == ["0", "two", "3", "1"]
    assert run.metrics["last_accuracy"] >= (40 if method == "finetune" else 80)
    assert nmcil.evaluate(run)["accuracy"] == pytest.approx(run.metrics["last_accuracy"])

    changes = [nmcil.undo(run)["change"] for _ in range(3)]
    assert [change.split()[3] for change in changes] == ["learning", "learning", "renaming"]
    assert contents(tmp_path).keys() == before.keys()
    with pytest.raises(nmcil.InputError, match="erased samples, so it cannot be undone"):
        nmcil.undo(run)


@pytest.fixture
def run(tmp_path):
    return train_tiny(tmp_path / "run", save_photos(tmp_path / "photos", range(3), 20), tasks=1, **QUICK)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda run: nmcil.forget(run, "c7"), "Unknown class 'c7'"),
        (lambda run: nmcil.forget(run, "c0", "c1", "C2"), "leave at least one"),
        (lambda run: nmcil.rename(run, "c0", "C1 "), "already has a class"),
        (lambda run: nmcil.rename(run, "c0", " "), "needs a name"),
        (lambda run: nmcil.learn(run, stripes([5]), width=3), "cannot change it"),
        (lambda run: nmcil.learn(run, run.path.parent / "photos/c1"), "already knows 'c1'.*update=True"),
    ],
)
def test_a_refused_edit_changes_nothing(run, edit, message):
    before = contents(run.path)
    with pytest.raises(nmcil.InputError, match=message):
        edit(run)
    assert contents(run.path) == before


def test_one_photo_makes_a_class_that_has_no_accuracy_yet(run, tmp_path):
    result = nmcil.learn(run, save_photos(tmp_path / "new", [7], 1) / "c7", method="ridge", quiet=True)
    assert (result["after"]["classes"], result["tasks"][-1]["new_accuracy"]) == (4, None)
    assert result["after"]["energy_j"] < 1.05 * result["before"]["energy_j"]
    assert nmcil.report(run.path)["runs"] == [str(run.path)]


def test_learn_names_the_classes_that_got_worse(run, tmp_path):
    result = nmcil.learn(
        run, save_photos(tmp_path / "new", [5, 6], 30), method="finetune", epochs=30, quiet=True
    )
    now = {each["name"]: each["accuracy"] for each in nmcil.evaluate(run.path)["classes"]}
    worse = {each["name"]: each["after"] for each in result["worse"]}
    assert worse == {name: now[name] for name in ("c0", "c1", "c2") if now[name] < 100} != {}


def test_eval_leaves_out_what_was_trained_on_and_names_the_wrong_files(run, tmp_path):
    Image.fromarray(stripes([2])["x_test"][0, 0]).save(stray := tmp_path / "photos/c0/stray.png")
    result = nmcil.evaluate(run, tmp_path / "photos")
    assert (result["seen_in_training"], result["samples"]) == (3 * 13, 3 * 7 + 1)
    assert result["mistakes"] == [{"input": str(stray), "actual": "c0", "predicted": "c2"}]
    assert result["confusion_matrix"] == [[7, 0, 1], [0, 7, 0], [0, 0, 7]]


def test_the_threshold_for_known_passes_all_but_a_twentieth_of_the_held_out_samples(tmp_path):
    run = train_tiny(tmp_path, stripes(count=100), validation_per_class=20, **QUICK)
    held_out = np.concatenate([part.x for part in run.held_out("validation")])
    for source in (run, nmcil.export(run, "onnx")["files"][0]["path"]):
        predictions = nmcil.predict(source, held_out)["predictions"]
        known, unknown = (
            [each["familiarity"] for each in predictions if each["known"] == k] for k in (True, False)
        )
        assert 1 <= len(unknown) <= 5
        assert max(unknown) < min(known)


def test_wilsons_interval():
    # Newcombe (1998), Statistics in Medicine 17, table II: 81 of 263, and 0 of 20.
    assert interval(100 * 81 / 263, 263) == pytest.approx((25.53, 36.62), abs=0.01)
    assert accuracy_of(0, 20) == "0.0% of 20 (0 to 16%)"
    assert accuracy_of(50, 5000) == "50.0% of 5,000"


def test_a_lack_of_memory_gets_one_message_and_strands_nothing(tmp_path, monkeypatch):
    def step(optimiser, *arguments):
        calls.append(optimiser.task)
        if optimiser.settings.batch_size == 16 and calls.count(optimiser.task) > 5:
            torch.empty(2**50)
        ordinary(optimiser, *arguments)

    ordinary, calls = Optimiser.step, []
    monkeypatch.setattr(Optimiser, "step", step)
    with pytest.raises(nmcil.InputError, match="not enough memory for task 1"):
        train_tiny(tmp_path, checkpoint_seconds=0)
    assert list(tmp_path.glob("tensors/checkpoint-*"))
    assert train_tiny(tmp_path, batch_size=8, checkpoint_seconds=0).tasks == 2
    with pytest.raises(nmcil.InputError, match="not enough memory for task 3"):
        nmcil.learn(tmp_path, stripes([4, 5]), batch_size=16, quiet=True)
    assert list(tmp_path.glob("tensors/checkpoint-*"))


def test_another_budget_goes_on_from_what_was_trained(tmp_path, monkeypatch):
    settings = TINY | {"data": stripes(), "tasks": 1, "target": "loihi", "quiet": True}
    nmcil.train(out=tmp_path / "unbroken", energy="1J", **settings)
    with pytest.raises(nmcil.InputError, match="within the budget"):
        nmcil.train(out=tmp_path / "run", energy="1pJ", **settings)
    monkeypatch.delattr(Optimiser, "step")
    nmcil.train(out=tmp_path / "run", energy="1J", **settings)
    assert learnt(tmp_path / "run") == learnt(tmp_path / "unbroken")
