"""`forget` erases, and what is passed on holds no path of the user's."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.tiny import contents, stripes, train_tiny

import nmcil

QUICK = {"backbone": "mlp", "width": 32, "epochs": 4, "learning_rate": 0.01}


def save(folder, label, count=20):
    folder.mkdir(parents=True)
    for index, image in enumerate(stripes([label], count)["x_train"]):
        Image.fromarray(image[0]).save(folder / f"{folder.name}_{index}.png")
    return folder


def stored(folder):
    return b"".join(contents(folder).values())


def test_nothing_is_left_in_earlier_tasks_reports_or_unfinished_work(tmp_path):
    def stop(*_):
        raise KeyboardInterrupt

    for label, name in enumerate(["ann", "bob", "cid", "dee"]):
        save(tmp_path / "people" / name, label)
    run = train_tiny(tmp_path / "run", tmp_path / "people", **QUICK)
    run = nmcil.learn(run, save(tmp_path / "secret_eve", 4), quiet=True)
    nmcil.report(run)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(run.path, tmp_path / "people", overwrite=True, after_task=stop, checkpoint_seconds=0)

    result = nmcil.forget(run, "ann", "bob", "secret_eve")  # the whole of the first task, and of the last
    left = stored(run.path)
    assert not any(image.tobytes() in left for image in stripes([0, 1, 4], 20)["x_train"])
    assert not any(text in left for text in (b"ann_", b"bob_", b"/secret_eve", b"<html")) and b"cid_" in left
    assert result["traces"] == ["trained"]
    assert nmcil.report(run.path) and nmcil.export(run.path, "onnx", task="all", bits=8)

    again = nmcil.learn(run, tmp_path / "people/ann", quiet=True)
    assert again.class_names() == ["cid", "dee", "ann"]


def test_it_says_when_no_weight_was_trained_on_the_class(tmp_path):
    run = train_tiny(tmp_path, method="ridge", tasks=1, **QUICK)
    before = run.network().classifier.weight
    result = nmcil.forget(nmcil.learn(run, stripes([7]), quiet=True), "7")
    assert result["traces"] == []
    np.testing.assert_allclose(
        nmcil.Run(tmp_path).network().classifier.weight.detach(), before.detach(), atol=1e-5
    )


def test_recordings_leave_the_cache_of_frames(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    random = np.random.default_rng(0)
    for index in range(18):
        (folder := tmp_path / "events" / "abc"[index % 3]).mkdir(parents=True, exist_ok=True)
        x, y, p = (random.integers(size, size=200) for size in (6, 6, 2))
        np.savez(folder / f"{index}.npz", x=x, y=y, t=np.arange(200), p=p)
    run = train_tiny(tmp_path / "run", tmp_path / "events", frames=2, **QUICK)
    assert stored(tmp_path / "cache")
    nmcil.forget(run, "a")
    assert not stored(tmp_path / "cache")


def test_a_run_of_format_2_loses_what_its_own_forget_had_kept(tmp_path):
    run = nmcil.Run(shutil.copytree(Path(__file__).parents[2] / "fixtures/format-2/edited", tmp_path / "run"))
    task = next(each["task"] for each in run.metrics["tasks"] if "forgotten" in each)
    old = {each.tobytes() for each in run.test_samples(task - 1).x}
    old -= {each.tobytes() for each in run.test_samples().x}
    assert old and all(each in stored(run.path) for each in old)
    nmcil.forget(run, run.class_names()[0])
    assert not any(each in stored(run.path) for each in old)


def test_a_report_holds_no_path_above_the_run_or_the_data(tmp_path):
    home = tmp_path / "some_user"
    for label, name in enumerate("ab"):
        save(home / "photos" / name, label)
    for image in sorted((home / "photos/b").iterdir())[:8]:  # wrong labels, for mistakes to show
        image.rename(home / "photos/a" / image.name)
    nmcil.train(data=home / "photos", out=home / "runs", seeds=2, quiet=True, **QUICK)
    page = Path(nmcil.report(home / "runs")["path"]).read_text()
    assert "some_user" not in page and "seed-1" in page
    assert 'title="a/b_' in page or 'title="b/b_' in page
